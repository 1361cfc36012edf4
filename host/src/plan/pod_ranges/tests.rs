use serde_json::json;

use super::plan;
use crate::{
    model::{Kind, Read},
    plan::nodes::fixture::*,
};

fn ranges(fixture: &mut Fixture, node: &str) -> String {
    fixture
        .edit(node)
        .spec
        .pod_ranges
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn ranges_of_both_families_avoid_other_nodes_and_the_service_range() {
    let mut fixture = Fixture::new(plan);
    let settings = &mut fixture.snapshot.settings.nodes;
    settings
        .cluster_ranges
        .insert(0, "fd00::/56".parse().unwrap());
    settings.service_ranges = vec!["10.244.0.0/23".parse().unwrap()];
    fixture.node("old", None).spec.pod_ranges = vec!["10.244.3.128/25".parse().unwrap()];
    fixture.node("a", None).metadata.creation_timestamp =
        Some("2030-01-01T12:00:00Z".parse().unwrap());
    fixture.node("b", None);
    assert!(fixture.step().wants.0.is_empty());
    assert_eq!(ranges(&mut fixture, "b"), "fd00::/64 10.244.2.0/24");
    assert_eq!(ranges(&mut fixture, "a"), "fd00:0:0:1::/64 10.244.4.0/24");
    assert!(fixture.plan().cluster_changes.is_empty());
}

#[test]
fn a_node_that_finds_no_range_is_told_so_and_gets_the_next_that_is_freed() {
    let mut fixture = Fixture::new(plan);
    fixture.snapshot.settings.nodes.mask_size_ipv4 = 17;
    for name in ["a", "b", "c"] {
        fixture.node(name, None);
    }
    assert!(
        warnings(&fixture.step())
            .starts_with("node c: CIDRNotAvailable: no /17 is free in 10.244.0.0/16")
    );
    fixture.snapshot.cluster.nodes.remove("a");
    fixture.step();
    assert_eq!(ranges(&mut fixture, "c"), "10.244.0.0/17");
}

#[test]
fn the_cloud_allocator_waits_for_a_sets_tags_and_follows_them() {
    let mut fixture = Fixture::new(plan);
    fixture.snapshot.settings.nodes.cloud_allocator = true;
    let (scale_set, availability_set) =
        (id(Kind::ScaleSet, "pool"), id(Kind::AvailabilitySet, "old"));
    fixture.instance(1, "running", &[]);
    fixture.insert(json!({"id": id(Kind::Vm, "vm"), "properties": {"availabilitySet": {"id": availability_set}}}));
    for name in ["pool1", "vm", "no-machine"] {
        fixture.node(name, None);
    }
    assert!(fixture.plan().cluster_changes.is_empty());

    let mut tag = |set: &crate::model::ResourceId, size: &str| {
        fixture.insert(json!({"id": set, "tags": {"kubernetesNodeCIDRMaskIPv4": size}}));
        fixture.answer(Read::Get(set.clone()));
        fixture.step()
    };
    assert!(
        warnings(&tag(&scale_set, "8")).contains("is \"8\", but must be a number from 16 to 32")
    );
    tag(&scale_set, "26");
    tag(&availability_set, "23");
    assert_eq!(
        ["pool1", "vm", "no-machine"].map(|node| ranges(&mut fixture, node)),
        ["10.244.0.0/26", "10.244.2.0/23", ""]
    );
}
