use proptest::prelude::*;
use serde_json::json;

use crate::{
    model::{
        Family, Kind, PoolChoice, ResourceId, Service, Settings, Snapshot, Topology,
        is_resource_name, names, service::ANNOTATION_PREFIX,
    },
    seeded,
};

const AZURE_NAME: &str = "[a-zA-Z0-9]([a-z._-]{0,78}[a-z0-9_])?";
const LABEL: &str = "[a-z]([a-z-]{0,61}[a-z0-9])?";

proptest! {
    #![proptest_config(seeded::cases(1000))]

    /// Load balancers and shared pools bear the names that an admin gave.
#[test]
 fn azure_takes_every_name_that_is_made(
        cluster_name in "[a-z]([a-z.-]{0,78}[a-z0-9])?",
        class in prop::option::of("[a-z][a-z./_-]{0,60}[a-z]"),
        (namespace, name) in (LABEL, LABEL),
        (subnet, ip_prefix) in (AZURE_NAME, prop::option::of(AZURE_NAME)),
        label in "[a-z._-]{0,199}[a-z0-9]",
        families in prop::sample::subsequence(vec![Family::IPv4, Family::IPv6], 1..=2),
        port in 1..=u16::MAX,
    ) {
        let annotations = json!({
            format!("{ANNOTATION_PREFIX}azure-load-balancer-internal"): "true",
            format!("{ANNOTATION_PREFIX}azure-load-balancer-internal-subnet"): subnet,
        });
        let service: Service = serde_json::from_value(json!({
            "metadata": {"namespace": namespace, "name": name, "uid": "1e5761c0-b944-44d6-bb0b-07360dbfb64a", "annotations": annotations},
            "spec": {"type": "LoadBalancer", "ipFamilies": families, "loadBalancerClass": class},
        })).unwrap();
        let settings = Settings { cluster_name, load_balancer_class: class, ..Settings::default() };

        let mut snapshot = Snapshot { settings, ..Snapshot::default() };
        snapshot.cluster.services.insert(service.key.clone(), service.clone().into());
        let (topology, settings) = (Topology::new(&snapshot), &snapshot.settings);
        let ip_prefix = ip_prefix.map(|name| ResourceId::new("s", "g", Kind::PublicIp, &name));
        for family in families {
            let pools = [ PoolChoice::PerService, PoolChoice::Named(label.as_str().into())];
            let others = [
                names::frontend(&service, family),
                names::rule(&service, "SCTP", port, family),
                settings.public_ip_name(&service, ip_prefix.as_ref(), family),

            ];
            for name in pools.iter().map(|pool| topology.pool_name(pool, &service, family)).chain(others) {
                let ends_well = name.ends_with(|last: char| last.is_ascii_alphanumeric() || last == '_');
                prop_assert!(name.len() <= 80 && is_resource_name(&name) && ends_well, "{name}");
            }
        }
    }
}
