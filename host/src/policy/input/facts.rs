//! The part of the input that both hooks get: the cluster, its Services, load balancers and VM sets.

use rustc_hash::FxHashMap;

use super::{
    strings::{NONE, Strings},
    vm_sets::vm_sets,
};
use crate::{
    model::{
        LabelSelector, Labels, LoadBalancerProfile, PoolChoice, Service, Settings, Target,
        Topology, names,
        service::{RequestedAddress, bounded},
    },
    policy::wire,
};

pub fn facts<'a>(
    topology: &Topology<'a>,
    current: &[Option<Target>],
    strings: &mut Strings<'a>,
) -> wire::Facts {
    let load_balancers = topology
        .snapshot
        .azure
        .load_balancers
        .values()
        .map(|found| wire::LoadBalancer {
            name: strings.word(names::base_name(found.id().name())),
            internal: found.is_internal(),
            sku: strings.word(super::sku(found.document.sku())),
            rule_count: found.load_balancing_rules().count() as u32,
            extensions: NONE,
        });
    wire::Facts {
        load_balancers: load_balancers.collect(),
        cluster: cluster(topology, strings),
        services: services(topology, current, strings),
        vm_sets: vm_sets(topology, strings),
        table: strings.table.clone(),
    }
}

fn cluster<'a>(topology: &Topology<'a>, strings: &mut Strings<'a>) -> wire::Cluster {
    let settings = &topology.snapshot.settings;
    wire::Cluster {
        name: strings.word(&settings.cluster_name),
        now: topology.snapshot.now.as_second(),
        location: strings.word(&settings.location),
        resource_group: strings.word(&settings.resource_group),
        sku: strings.word(super::sku(settings.sku)),
        vm_type: strings.word(&settings.vm_type),
        default_load_balancer: strings.unique(&settings.default_load_balancer()),
        primary_scale_set: strings.word(settings.primary_scale_set.as_deref().unwrap_or_default()),
        primary_availability_set: strings.word(
            settings
                .primary_availability_set
                .as_deref()
                .unwrap_or_default(),
        ),
        exclude_control_plane: settings.exclude_control_plane,
        maximum_rule_count: settings.maximum_rule_count,
        profiles: settings
            .load_balancer_profiles
            .iter()
            .map(|one| profile(one, settings, strings))
            .collect(),
        extensions: NONE,
    }
}

fn profile<'a>(
    profile: &'a LoadBalancerProfile,
    settings: &Settings,
    strings: &mut Strings<'a>,
) -> wire::Profile {
    wire::Profile {
        name: strings.word(&profile.name),
        load_balancer: strings.unique(&settings.with_class(&profile.name)),
        primary_vm_set: strings.word(&profile.primary_vm_set),
        allow_service_placement: profile.allow_service_placement,
        service_selector: profile
            .service_selector
            .as_ref()
            .map(|selector| requirements(selector, strings)),
        namespace_selector: profile
            .namespace_selector
            .as_ref()
            .map(|selector| requirements(selector, strings)),
        node_selector: profile
            .node_selector
            .as_ref()
            .map(|selector| requirements(selector, strings)),
        extensions: NONE,
    }
}

fn requirements<'a>(
    selector: &'a LabelSelector,
    strings: &mut Strings<'a>,
) -> Vec<wire::Requirement> {
    let equal = selector
        .match_labels
        .iter()
        .map(|(key, value)| (key, "In", std::slice::from_ref(value)));
    let others = selector
        .match_expressions
        .iter()
        .map(|term| (&term.key, term.operator.as_str(), &term.values[..]));
    let terms = equal
        .chain(others)
        .map(|(key, operator, values)| wire::Requirement {
            key: strings.word(key),
            operator: strings.word(operator),
            values: strings.list(values.iter().map(String::as_str), Strings::word),
        });
    terms.collect()
}

fn services<'a>(
    topology: &Topology<'a>,
    current: &[Option<Target>],
    strings: &mut Strings<'a>,
) -> Vec<wire::Service> {
    let cluster = &topology.snapshot.cluster;
    let mut frontend_users = FxHashMap::<_, usize>::default();
    for service_frontend in topology
        .frontend_prefixes()
        .flat_map(|prefix| topology.service_frontends(prefix))
    {
        *frontend_users
            .entry(std::ptr::from_ref(service_frontend.frontend))
            .or_default() += usize::from(!service_frontend.rules.is_empty());
    }
    let mut records = Vec::with_capacity(current.len());
    for (&service, current) in topology.services.iter().zip(current) {
        let namespace = service.metadata.namespace.as_deref().unwrap_or("default");
        let ports = service.spec.ports.iter().map(|port| wire::Port {
            name: strings.text(&port.name),
            protocol: strings.unique(&port.protocol.to_string()),
            port: port.port,
            node_port: port.node_port,
        });
        let pins = service.options.pins.values().filter_map(|pin| match pin {
            RequestedAddress::Address(address) => Some(address.to_string()),
            RequestedAddress::Name(name) => Some(name.clone()),
            RequestedAddress::Prefix(_) => None,
        });
        let annotations = service.metadata.annotations.iter();
        let annotations = annotations.map(|(key, value)| (key.as_str(), bounded(key, value)));
        let endpoint_nodes = cluster.endpoint_nodes(&service.key).into_iter();
        let shares_frontend = topology
            .service_frontends(&service.prefix)
            .iter()
            // A Service that turns internal or public gives up its address in any case.
            .filter(|service_frontend| {
                service_frontend.load_balancer.is_internal() == service.options.internal
            })
            .any(|service_frontend| {
                frontend_users[&std::ptr::from_ref(service_frontend.frontend)]
                    > usize::from(!service_frontend.rules.is_empty())
            });
        records.push(wire::Service {
            ports: ports.collect(),
            namespace: strings.word(namespace),
            name: strings.unique(&service.metadata.name),
            labels: strings.pairs(service.metadata.labels.iter()),
            annotations: strings.word_pairs(annotations),
            namespace_labels: strings.pairs(
                cluster
                    .namespace_labels
                    .get(namespace)
                    .into_iter()
                    .flat_map(Labels::iter),
            ),
            families: strings.list(
                service.families().iter().copied().map(super::family),
                |strings, name| strings.word(name),
            ),
            internal: service.options.internal,
            traffic_policy: strings.word(if service.has_local_traffic() {
                "Local"
            } else {
                "Cluster"
            }),
            endpoint_nodes: endpoint_nodes
                .filter_map(|name| topology.node_position(name))
                .collect(),
            rule_count: service.rule_count(topology.snapshot.settings.sku) as u32,
            pins: strings.list(pins, |strings, pin| strings.unique(&pin)),
            pinned_load_balancer: strings
                .word(topology.pinned_load_balancer(service).unwrap_or_default()),
            shares_frontend,
            current: current
                .clone()
                .or_else(|| being_written(topology, service))
                .as_ref()
                .map(super::target),
            extensions: extensions(topology, service, strings),
        });
    }
    records
}

/// A key repeats for each entry of a list, and is absent for `false`.
fn extensions(topology: &Topology, service: &Service, strings: &mut Strings) -> wire::Pairs {
    let access = &service.access;
    let mut entries: Vec<(&str, String)> = Vec::new();
    for (key, is_set) in [
        ("restricted", access.restricted),
        ("denies-other-sources", access.deny_rest),
        ("no-security-rules", access.unmanaged),
    ] {
        if is_set {
            entries.push((key, "true".into()));
        }
    }
    for range in &access.ranges {
        entries.push(("source-range", range.to_string()));
    }
    for tag in &access.service_tags {
        entries.push(("service-tag", tag.clone()));
    }
    for name in topology
        .snapshot
        .cluster
        .unready_endpoint_nodes(&service.key)
    {
        if let Some(node) = topology.node_position(name) {
            entries.push(("unready-endpoint-node", node.to_string()));
        }
    }
    let keys = strings.list(entries.iter().map(|(key, _)| *key), Strings::word);
    let values = strings.list(&entries, |strings, (_, value)| strings.unique(value));
    wire::Pairs {
        keys: keys.start,
        values: values.start,
        count: keys.count,
    }
}

/// Where a write in flight is putting the Service. Policies see that as its current place, or they could send it
/// elsewhere before its first write has landed.
fn being_written(topology: &Topology, service: &Service) -> Option<Target> {
    let id = topology
        .snapshot
        .activity
        .load_balancer_written_for(&service.subject())?;
    Some(Target {
        load_balancer: names::base_name(id.name()).into(),
        pool: PoolChoice::Shared,
    })
}
