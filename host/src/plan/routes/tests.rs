use serde_json::{Value, json};

use super::{plan, table::routes};
use crate::{
    model::{Action, ClusterEdit, Kind, Plan, Read, ResourceId, Subject},
    plan::nodes::fixture::*,
};

fn table_id() -> ResourceId {
    id(Kind::RouteTable, "routes")
}

fn route(name: &str, prefix: &str, next_hop: &str) -> Value {
    json!({"name": name, "properties": {"addressPrefix": prefix, "nextHopType": "VirtualAppliance", "nextHopIpAddress": next_hop}})
}

fn set_table(fixture: &mut Fixture, routes: &[Value]) {
    fixture.insert(
        json!({"id": table_id(), "etag": "7", "properties": {"routes": routes, "unknown": true}}),
    );
    fixture.answer(Read::Get(table_id()));
}

/// Node `pool<n>` has address 10.0.0.n and range 10.244.n.0/24.
fn with_nodes(numbers: &[u8]) -> Fixture {
    let mut fixture = Fixture::new(plan);
    for number in numbers {
        fixture.instance(
            *number,
            "running",
            &[&format!("10.0.0.{number}"), &format!("fd00::{number}")],
        );
        fixture.node(&format!("pool{number}"), None).spec.pod_ranges =
            vec![format!("10.244.{number}.0/24").parse().unwrap()];
    }
    fixture
}

fn body(plan: &Plan) -> &Value {
    let [change] = plan.changes.as_slice() else {
        panic!("{:?} is not one write", plan.changes)
    };
    let (Action::Create(body) | Action::Update(body)) = &change.action else {
        panic!("{change:?} has no body")
    };
    body
}

fn written(plan: &Plan) -> Vec<String> {
    routes(body(plan))
        .map(|route| format!("{} {}", route.name, route.next_hop.unwrap()))
        .collect()
}

#[test]
fn a_missing_table_is_made_with_all_routes_and_only_then_are_nodes_routed() {
    let mut fixture = with_nodes(&[1, 2]);
    fixture
        .edit("pool2")
        .spec
        .pod_ranges
        .push("fd01:0:0:2::/64".parse().unwrap());
    fixture.fail(Read::Get(table_id()));
    assert!(
        fixture.plan().changes.is_empty()
            && warnings(&fixture.plan()).contains("AuthorizationFailed")
    );

    fixture.answer(Read::Get(table_id()));
    let plan = fixture.plan();
    assert!(matches!(plan.changes[0].action, Action::Create(_)) && plan.cluster_changes.is_empty());
    assert_eq!(
        written(&plan),
        [
            "pool1____102441024 10.0.0.1",
            "pool2____102442024 10.0.0.2",
            "pool2____fd0100264 fd00::2"
        ]
    );

    set_table(
        &mut fixture,
        body(&plan)["properties"]["routes"].as_array().unwrap(),
    );
    assert_eq!(edits(&fixture.step()), [&ClusterEdit::SetRouted(true); 2]);
    assert!(fixture.plan().changes.is_empty() && fixture.plan().cluster_changes.is_empty());
}

#[test]
fn a_table_that_no_subnet_uses_is_warned_of() {
    let mut fixture = with_nodes(&[1]);
    set_table(&mut fixture, &[]);
    assert!(warnings(&fixture.plan()).contains("node pool1: RouteTableNotAttached"));
    let subnet = id(Kind::VirtualNetwork, "net").child("subnets", "nodes");
    fixture.insert(json!({"id": table_id(), "properties": {"subnets": [{"id": subnet}]}}));
    assert_eq!(warnings(&fixture.plan()), "");
}

#[test]
fn only_routes_with_our_name_and_in_our_range_are_removed() {
    let mut fixture = with_nodes(&[10]);
    set_table(
        &mut fixture,
        &[
            route("pool1____102441024", "10.244.1.0/24", "10.0.0.1"),
            route("pool10____102449024", "10.244.9.0/24", "10.0.0.10"),
            route("POOL10____1024410024", "10.244.10.0/24", "10.0.0.10"),
            route("firewall", "10.244.200.0/24", "10.9.0.1"),
            route("mine____too", "10.244.201.0/24", "10.9.0.1"),
            route("neighbour____102450024", "10.245.0.0/24", "10.9.0.2"),
        ],
    );
    let plan = fixture.plan();
    assert_eq!(
        written(&plan),
        [
            "POOL10____1024410024 10.0.0.10",
            "firewall 10.9.0.1",
            "mine____too 10.9.0.1",
            "neighbour____102450024 10.9.0.2"
        ]
    );
    assert_eq!(
        (
            plan.changes[0].etag.as_deref(),
            &body(&plan)["properties"]["unknown"]
        ),
        (Some("7"), &json!(true))
    );
}

#[test]
fn one_write_corrects_next_hops_and_hands_a_freed_range_on() {
    let mut fixture = with_nodes(&[1, 2, 3]);
    set_table(
        &mut fixture,
        &[
            route("pool1____102441024", "10.244.1.0/24", "10.0.0.99"),
            route("gone____102442024", "10.244.2.0/24", "10.0.0.98"),
            route("pool3", "10.244.3.0/24", "10.0.0.97"),
        ],
    );
    assert_eq!(
        written(&fixture.plan()),
        [
            "pool1____102441024 10.0.0.1",
            "pool3 10.0.0.3",
            "pool2____102442024 10.0.0.2"
        ]
    );
}

#[test]
fn a_route_stays_while_its_nodes_machine_or_address_is_unknown() {
    let mut fixture = with_nodes(&[1]);
    set_table(
        &mut fixture,
        &[route("pool1____102441024", "10.244.1.0/24", "10.0.0.1")],
    );
    fixture.snapshot.azure.instance_addresses.clear();
    assert!(fixture.plan().changes.is_empty() && fixture.plan().cluster_changes.is_empty());
    fixture.snapshot.azure.machines.clear();
    assert!(fixture.plan().changes.is_empty() && fixture.plan().cluster_changes.is_empty());
}

#[test]
fn nodes_that_cannot_be_routed_say_so_and_hold_up_no_other() {
    let mut fixture = with_nodes(&[1, 2, 3, 4]);
    set_table(
        &mut fixture,
        &[route("firewall", "10.244.1.0/24", "10.9.0.1")],
    );
    let (refused, activity) = (
        super::step_of(&Subject::Node("pool2".into())),
        &mut fixture.snapshot.activity,
    );
    activity
        .exclusions
        .insert(table_id(), [(refused.clone(), jiff::Timestamp::MAX)].into());
    activity
        .refusals
        .insert(table_id(), [(refused, "InvalidRoute".into())].into());
    fixture.edit("pool4").spec.pod_ranges = fixture.edit("pool3").spec.pod_ranges.clone();
    let plan = fixture.plan();
    assert_eq!(
        written(&plan),
        ["firewall 10.9.0.1", "pool3____102443024 10.0.0.3"]
    );
    assert_eq!(edits(&plan), [&ClusterEdit::SetRouted(false); 3]);
    assert!(
        warnings(&plan)
            .contains("node pool1: FailedToCreateRoute: 10.244.1.0/24 is taken by route firewall")
    );
}
