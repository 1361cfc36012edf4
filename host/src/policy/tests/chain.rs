use serde_json::json;

use super::{
    built_in,
    fleet::{Fleet, SHARED},
};
use crate::{
    model::{InternedStr, Membership, Topology},
    plan::past_limits,
    policy::{Chain, ChainEntry, Mode},
};

#[test]
fn a_monitored_policy_reports_what_it_would_do_and_does_nothing() {
    let fleet = Fleet::new(3)
        .service("web")
        .serving(0..3, false)
        .label(1, "spot");
    let outcome = fleet.run(vec![ChainEntry {
        mode: Mode::Monitor,
        ..built_in("selector", json!({"nodes": "!spot"}))
    }]);
    assert_eq!(fleet.members(&outcome, SHARED), [0, 1, 2]);
    assert_eq!(outcome.reports[0].effects, []);
    assert_eq!(
        outcome.reports[1].effects[0].leaves,
        [InternedStr::from("node-0001")]
    );
    assert!(outcome.reports[1].fuel > 0 && outcome.reports[1].memory > 0);
}

#[test]
fn a_leave_that_only_waits_for_a_join_is_not_held() {
    let fleet = Fleet::new(4)
        .service("web")
        .serving([0], false)
        .label(0, "spot");
    let outcome = fleet.run(vec![built_in("selector", json!({"nodes": "!spot"}))]);
    assert_eq!(fleet.members(&outcome, SHARED), [0, 1, 2, 3]);
    assert_eq!(
        (outcome.reports[1].leaves(), outcome.reports[1].held()),
        (1, 0)
    );
}

#[test]
fn a_member_that_is_set_down_is_no_leave() {
    let fleet = Fleet::new(3)
        .service("web")
        .serving(0..3, false)
        .label(0, "spot");
    let rule = json!({"when": "'spot' in node.labels", "then": "down", "because": "spot"});
    let outcome = fleet.run(vec![built_in("rules", json!({"members": [rule]}))]);
    let effect = &outcome.reports[1].effects[0];
    assert_eq!(
        (effect.leaves.len(), &effect.downs[..]),
        (0, &["node-0000".into()][..])
    );
}

#[test]
fn an_explanation_has_what_each_policy_said() {
    let fleet = Fleet::new(3).service("web").label(1, "spot");
    let chain = Chain::new(vec![
        ChainEntry::default_policy().unwrap(),
        built_in("selector", json!({"nodes": "!spot"})),
    ]);
    let explained = chain.explain(&Topology::new(&fleet.0));
    let pool = &Fleet::pool(&explained, SHARED).pool.id;
    let said = |entry: usize, node| {
        explained.reports[entry].verdicts[pool]
            .verdict(node)
            .map(|verdict| verdict.membership)
    };
    assert_eq!(
        [said(0, 1), said(1, 1), said(1, 0)],
        [Some(Membership::Join), Some(Membership::Leave), None]
    );
    assert_eq!(explained.decision, chain.decide(&Topology::new(&fleet.0)));
}

#[test]
fn a_pool_without_members_gets_a_warning_with_the_cause() {
    let control_plane = Fleet::new(1).label(0, "node-role.kubernetes.io/control-plane");
    let mut without_machines = Fleet::new(1);
    without_machines.0.azure.machines.clear();
    for (fleet, cause) in [
        (control_plane, "excludeMasterFromStandardLB"),
        (Fleet::new(0), "no nodes"),
        (without_machines, "no Azure machine"),
    ] {
        let outcome = fleet.service("web").run(Vec::new());
        let warnings = &Fleet::pool(&outcome, SHARED).warnings;
        assert!(
            warnings[0].contains("has no member") && warnings[0].contains(cause),
            "{warnings:?}"
        );
    }
}

#[test]
fn the_service_that_would_bring_a_301st_rule_to_the_nics_is_refused() {
    let full = (0..299)
        .fold(Fleet::new(1), |fleet, number| {
            fleet.service(&format!("old-{number}"))
        })
        .serving([0], false);
    let fleet = full.service("x-fits").service("y-too-many");
    let refused = past_limits(&Topology::new(&fleet.0), &fleet.run(Vec::new()).decision);
    assert_eq!(
        Vec::from_iter(refused.iter().map(|(service, _)| service.as_str())),
        ["default/y-too-many"]
    );
}
