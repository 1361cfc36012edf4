use std::hash::BuildHasher;

use proptest::prelude::*;

use crate::{
    model::{Collection, Kind, ResourceId},
    seeded,
};

const NAME: &str = "[A-Za-z0-9][A-Za-z0-9_.()-]{0,10}[A-Za-z0-9]";
/// Short texts, rich in what paths and URLs treat specially.
const AWKWARD: &str = "[a-cA-C0-9_./\\\\?#% \n\u{e9}\u{130}]{0,6}";
const COMPUTE: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";

proptest! {
    #![proptest_config(seeded::cases(1000))]

    #[test]
    fn an_id_gives_back_its_parts_and_ignores_letter_case(subscription in NAME, group in NAME, name in NAME, pool in NAME) {
        let balancer = ResourceId::new(&subscription, &group, Kind::LoadBalancer, &name);
        let id = balancer.child("backendAddressPools", &pool);
        prop_assert_eq!([id.subscription(), id.group(), id.name()], [&subscription, &group, &pool]);
        let shouted: ResourceId = id.as_str().to_uppercase().parse().unwrap();
        let hash = |id: &ResourceId| rustc_hash::FxBuildHasher.hash_one(id);
        prop_assert!(shouted == id && shouted.cmp(&id).is_eq() && hash(&shouted) == hash(&id));
        prop_assert_eq!((shouted.kind(), shouted.parent()), (Kind::Pool, Some(balancer.clone())));
        prop_assert!(shouted.is_under(&balancer) && id.collection().contains(&shouted));
        prop_assert_eq!(Collection::try_from(String::from(id.collection())).unwrap().member(&pool), id);
    }

    #[test]
    fn no_name_moves_an_id_or_makes_it_unreadable(group in AWKWARD, name in AWKWARD) {
        let id = ResourceId::new("s", &group, Kind::PublicIp, &name);
        prop_assert_eq!(id.as_str().split('/').count(), 9);
        prop_assert_eq!(id.as_str().parse::<ResourceId>().map(|id| id.kind()).ok(), Some(Kind::PublicIp));
    }

    #[test]
    fn whatever_parses_has_only_whole_segments(tail in prop::collection::vec(AWKWARD, 0..5)) {
        if let Ok(id) = format!("{COMPUTE}/{}", tail.join("/")).parse::<ResourceId>() {
            prop_assert!(id.as_str().split('/').skip(1).all(|part| !["", ".", ".."].contains(&part)));
            prop_assert_eq!(id.collection().member(id.name()), id);
        }
    }

    #[test]
    fn a_provider_id_names_its_machine_in_each_known_form(scheme in "(azure|AZURE):///?/?", set in NAME, number in 0..5000u32) {
        let (vm, instances) = (format!("{COMPUTE}/virtualMachines/{set}"), format!("{COMPUTE}/virtualMachineScaleSets/{set}/virtualMachines"));
        let read = |path: &str| ResourceId::from_provider_id(&format!("{scheme}{}", &path[1..])).map(String::from);
        prop_assert_eq!(read(&vm), Some(vm));
        for last in [number.to_string(), format!("{set}_{number}")] {
            prop_assert_eq!(read(&format!("{instances}/{last}")), Some(format!("{instances}/{number}")));
        }
    }

    /// A made-up machine would not be found in Azure, and its Node would be deleted for that.
    #[test]
    fn a_garbled_provider_id_names_no_machine(last in AWKWARD, of_set in any::<bool>()) {
        let list = if of_set { "virtualMachineScaleSets/set/virtualMachines" } else { "virtualMachines" };
        if let Some(id) = ResourceId::from_provider_id(&format!("azure://{COMPUTE}/{list}/{last}")) {
            prop_assert!(last.ends_with(id.name()) && crate::model::is_resource_name(id.name()), "{id}");
            prop_assert!(!of_set || id.name().parse::<u64>().is_ok(), "{id}");
        }
    }
}

#[test]
fn other_providers_ids_name_no_machine() {
    for text in [
        "",
        "azure://",
        "aws:///eu-west-1a/i-0",
        "kind://docker/a/b",
        &format!("azure://{COMPUTE}/disks/a"),
    ] {
        assert_eq!(ResourceId::from_provider_id(text), None);
    }
}
