use std::{path::Path, sync::Arc};

use super::*;
use crate::{
    model::{Action, ClusterEdit, Membership, ProviderId, Subject},
    policy::{Chain, ChainEntry},
    snapshot_file,
};

/// Four nodes with podCIDRs and routes, and a public and an internal Service, all as they should be.
fn settled_cluster() -> Snapshot {
    snapshot_file::read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/snapshot-v1.json"),
    )
    .unwrap()
    .snapshot
}

fn default_chain() -> Chain {
    Chain::new(vec![ChainEntry::default_policy().unwrap()])
}

fn forecast(snapshot: &Snapshot) -> Forecast {
    let chain = default_chain();
    Forecast::of(snapshot, |topology| chain.decide(topology))
}

#[test]
fn a_settled_cluster_has_no_steps() {
    let forecast = forecast(&settled_cluster());
    assert!(
        forecast.settles && forecast.steps.is_empty(),
        "{forecast:#?}"
    );
}

#[test]
fn clearing_up_is_followed_to_its_end() {
    let mut snapshot = settled_cluster();
    let service = snapshot.cluster.services.get_mut("default/shop").unwrap();
    Arc::make_mut(service).manifest.metadata.deletion_timestamp = Some(snapshot.now);
    let forecast = forecast(&snapshot);
    let changes = forecast.steps.iter().flat_map(|step| &step.changes);
    let deleted = changes
        .filter(|change| matches!(change.action, Action::Delete))
        .map(|change| change.target.kind());
    assert_eq!(
        deleted.collect::<Vec<_>>(),
        [Kind::LoadBalancer, Kind::PublicIp],
        "{forecast:#?}"
    );
    let last = forecast.steps.last().unwrap();
    assert!(
        forecast.settles && matches!(last.cluster_changes[0].edit, ClusterEdit::Release(_)),
        "{forecast:#?}"
    );
}

#[test]
fn a_node_is_deleted_only_once_its_machine_has_been_asked_for() {
    let mut snapshot = settled_cluster();
    let node = Arc::make_mut(snapshot.cluster.nodes.get_mut("control-0").unwrap());
    node.metadata.creation_timestamp = Some(snapshot.now - Duration::from_secs(3600));
    node.status
        .conditions
        .iter_mut()
        .for_each(|condition| condition.status = "Unknown".into());
    node.status
        .conditions
        .iter_mut()
        .for_each(|condition| condition.since = node.metadata.creation_timestamp);
    let ProviderId::Azure(machine) = node.spec.provider_id.clone() else {
        panic!("it has a provider ID")
    };
    snapshot.azure.remove(&machine);
    let own = Read::Direct(machine);
    snapshot.azure.readings.remove(&own);
    let deleted = |forecast: &Forecast| -> Vec<Subject> {
        let changes = forecast.steps.iter().flat_map(|step| &step.cluster_changes);
        changes
            .filter(|change| change.edit == ClusterEdit::DeleteNode)
            .map(|change| change.subject.clone())
            .collect()
    };
    let unsure = forecast(&snapshot);
    assert!(
        unsure.unread.contains(&own) && deleted(&unsure).is_empty(),
        "{unsure:#?}"
    );

    let reading = snapshot.azure.readings.entry(own).or_default();
    (reading.answered, reading.absent) = (Some(snapshot.now), true);
    assert_eq!(
        deleted(&forecast(&snapshot)),
        [Subject::Node("control-0".into())]
    );
}

#[test]
fn a_decision_that_flips_does_not_settle() {
    let chain = default_chain();
    let forecast = Forecast::of(&settled_cluster(), |topology| {
        let (mut decision, node) = (
            chain.decide(topology),
            topology.node_position("db-0").unwrap(),
        );
        for decided in decision.pools.values_mut() {
            let mut verdict = decided.verdict(node).clone();
            verdict.membership = if decided.pool.members.contains(&node) {
                Membership::Leave
            } else {
                Membership::Join
            };
            decided.listed.retain(|(listed, _)| *listed != node);
            decided.listed.push((node, verdict.into()));
            decided.listed.sort_by_key(|(listed, _)| *listed);
        }
        decision
    });
    assert!(!forecast.settles && forecast.steps.len() > 10);
}
