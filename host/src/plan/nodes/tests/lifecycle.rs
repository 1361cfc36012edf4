use std::time::Duration;

use serde_json::json;

use crate::{
    model::{ClusterEdit, Kind, ProviderId, Read, ResourceId, Taint},
    plan::nodes::{
        fixture::*,
        plan,
        power::{OUT_OF_SERVICE, SHUTDOWN},
    },
};

fn fixture() -> Fixture {
    let mut fixture = Fixture::new(plan);
    fixture.snapshot.settings.controllers.node_initialisation = false;
    fixture
}

fn taints(fixture: &mut Fixture) -> Vec<String> {
    fixture
        .edit("pool1")
        .spec
        .taints
        .iter()
        .map(|taint| taint.key.to_string())
        .collect()
}

#[test]
fn taints_follow_a_power_state_that_was_read_since_the_node_failed() {
    let mut fixture = fixture();
    fixture.instance(1, "deallocated", &[]);
    fixture.node("pool1", Some(instance_id(1)));
    fixture.set_ready("pool1", "Unknown");
    let waiting = fixture.plan();
    assert!(waiting.cluster_changes.is_empty());
    assert_eq!(
        waiting.wants.0[&Read::Get(instance_id(1))].every,
        Some(Duration::from_secs(5))
    );

    for (power, wanted) in [
        ("running", &[][..]),
        ("deallocating", &[SHUTDOWN]),
        ("deallocated", &[SHUTDOWN, OUT_OF_SERVICE]),
    ] {
        fixture.instance(1, power, &[]);
        fixture.step();
        assert_eq!(taints(&mut fixture), wanted);
    }
    fixture.set_ready("pool1", "True");
    fixture.step();
    assert!(taints(&mut fixture).is_empty());
}

#[test]
fn an_admins_out_of_service_taint_stays() {
    let mut fixture = fixture();
    let taint = Taint {
        key: OUT_OF_SERVICE.into(),
        value: "nodeshutdown".into(),
        ..Taint::default()
    };
    fixture
        .node("pool1", Some(instance_id(1)))
        .spec
        .taints
        .push(taint);
    assert!(fixture.plan().cluster_changes.is_empty());
}

#[test]
fn upstreams_out_of_service_taint_goes_with_its_shutdown_taint() {
    let mut fixture = fixture();
    let taint = |key: &str| Taint {
        key: key.into(),
        ..Taint::default()
    };
    let node = fixture.node("pool1", Some(instance_id(1)));
    node.spec.taints.push(taint(OUT_OF_SERVICE));
    assert!(fixture.plan().cluster_changes.is_empty());
    fixture.edit("pool1").spec.taints.push(taint(SHUTDOWN));
    fixture.step();
    assert!(taints(&mut fixture).is_empty());
}

#[test]
fn many_failed_vms_are_looked_at_less_often() {
    let mut fixture = fixture();
    for name in (0..200).map(|number| format!("vm-{number}")) {
        fixture.insert(json!({"id": id(Kind::Vm, &name)}));
        fixture.node(&name, Some(id(Kind::Vm, &name)));
        fixture.set_ready(&name, "Unknown");
    }
    let wants = fixture.plan().wants.0;
    assert_eq!(wants.len(), 200);
    assert!(
        wants
            .values()
            .all(|freshness| freshness.every == Some(Duration::from_secs(100)))
    );
}

/// A Node that has failed, in a scale set that has no such instance.
fn orphan() -> Fixture {
    let mut fixture = fixture();
    fixture.instance(0, "running", &[]);
    fixture.node("pool1", Some(instance_id(1)));
    fixture.set_ready("pool1", "Unknown");
    fixture
}

fn deny_twice(fixture: &mut Fixture, id: &ResourceId) {
    fixture.answer(Read::Direct(id.clone())).absent = true;
    fixture.wait(5);
    fixture.answer(Read::Get(id.clone()));
}

fn deletes(fixture: &Fixture) -> bool {
    edits(&fixture.plan()).contains(&&ClusterEdit::DeleteNode)
}

#[test]
fn a_node_goes_after_two_answers_some_seconds_apart() {
    let (mut fixture, machine) = (orphan(), instance_id(1));
    fixture.answer(Read::List(machine.collection()));
    assert!(
        !deletes(&fixture)
            && fixture
                .plan()
                .wants
                .0
                .contains_key(&Read::Direct(machine.clone()))
    );
    fixture.answer(Read::Direct(machine.clone())).absent = true;
    fixture.answer(Read::List(machine.collection()));
    assert!(!deletes(&fixture));
    fixture.snapshot.now = fixture.plan().revisit_at.unwrap();
    assert!(
        !deletes(&fixture)
            && fixture
                .plan()
                .wants
                .0
                .contains_key(&Read::Get(machine.clone()))
    );
    fixture.answer(Read::Get(machine));
    fixture.step();
    assert!(fixture.snapshot.cluster.nodes.is_empty());
}

#[test]
fn every_doubt_keeps_the_node() {
    type Doubt = (&'static str, fn(&mut Fixture));
    let doubts: [Doubt; 10] = [
        ("it is Ready", |f| f.set_ready("pool1", "True")),
        ("it failed after the answers", |f| {
            f.set_ready("pool1", "False")
        }),
        ("it is young", |f| {
            f.snapshot.settings.nodes.not_found_grace = Duration::from_secs(90_000)
        }),
        ("the answers are old", |f| _ = f.wait(600)),
        ("the last read failed", |f| {
            f.fail(Read::Direct(instance_id(1)))
        }),
        ("only a list missed it", |f| {
            f.snapshot
                .azure
                .readings
                .values_mut()
                .for_each(|reading| reading.absent = false)
        }),
        ("the machine is back", |f| f.instance(1, "running", &[])),
        ("it has no provider ID", |f| {
            f.edit("pool1").spec.provider_id = ProviderId::Unset
        }),
        ("it is in another subscription", |f| {
            f.snapshot.settings.subscription = "other".into()
        }),
        ("it is unmanaged", |f| {
            f.edit("pool1").metadata.labels = [("kubernetes.azure.com/managed", "false")]
                .into_iter()
                .collect();
        }),
    ];
    for (doubt, raise) in doubts {
        let mut fixture = orphan();
        deny_twice(&mut fixture, &instance_id(1));
        assert!(deletes(&fixture));
        raise(&mut fixture);
        assert!(!deletes(&fixture), "deleted although {doubt}");
    }
}

#[test]
fn the_answers_about_a_deleted_scale_set_serve_all_its_nodes() {
    let mut fixture = fixture();
    for number in 0..20 {
        fixture.node(&format!("pool{number}"), Some(instance_id(number)));
        fixture.set_ready(&format!("pool{number}"), "Unknown");
    }
    assert_eq!(fixture.plan().wants.0.len(), 1);
    deny_twice(&mut fixture, &id(Kind::ScaleSet, "pool"));
    assert_eq!(fixture.plan().cluster_changes.len(), 20);
}

#[test]
fn a_flexible_sets_member_under_an_unexpected_name_keeps_its_node() {
    let (mut fixture, set, inferred) =
        (orphan(), id(Kind::ScaleSet, "pool"), id(Kind::Vm, "pool_1"));
    fixture.insert(json!({"id": set, "properties": {"orchestrationMode": "Flexible"}}));
    fixture.answer(Read::List(inferred.collection()));
    deny_twice(&mut fixture, &inferred);
    assert!(deletes(&fixture));
    fixture.insert(
        json!({"id": id(Kind::Vm, "pool1"), "properties": {"virtualMachineScaleSet": {"id": set}}}),
    );
    assert!(!deletes(&fixture));
}
