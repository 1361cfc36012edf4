use serde_json::json;

use super::{
    built_in, faulty,
    fleet::{Fleet, SHARED},
};
use crate::{
    model::{Placement, Target},
    policy::{Allowances, Chain, ChainEntry, Mode},
};

/// The default policy alone would add node 3.
fn serving() -> Fleet {
    Fleet::new(4).service("web").serving(0..3, true)
}

#[test]
fn a_policy_that_fails_freezes_membership_and_names_the_cause() {
    for (fault, cause) in [
        ("loop", "ran out of fuel"),
        ("allocate", "more than 256 MiB of memory"),
        ("overflow", "stack"),
        ("panic", "panicked at faulty/src/lib.rs"),
        ("flood", "flooded the log"),
        ("unknown-node", "unknown node"),
        ("huge-answer", "larger than the limit of 16 MiB"),
        ("no-such-fault", "unknown variant"),
    ] {
        let fleet = serving();
        let outcome = fleet.run(vec![faulty(json!({"fault": fault}))]);
        let report = &outcome.reports[1];
        assert!(
            report
                .error
                .as_ref()
                .is_some_and(|error| error.contains(cause)),
            "{fault}: {:?}",
            report.error
        );
        assert!(report.log.len() <= 1000);
        assert_eq!(fleet.members(&outcome, SHARED), [0, 1, 2], "{fault}");
        assert!(
            Fleet::pool(&outcome, SHARED).warnings[0].contains(cause),
            "{fault}"
        );
        let placement = &outcome.decision.placements["default/web"];
        let is_moved = |target: &Target| target.load_balancer != "kubernetes";
        assert!(!placement.target().is_some_and(is_moved), "{fault}");
    }
}

#[test]
fn a_failure_lasts_no_longer_than_its_cause() {
    let entry = faulty(json!({"fault": "panic", "whenLabel": "poison"}));
    assert!(
        serving()
            .label(2, "poison")
            .run(vec![entry.clone()])
            .reports[1]
            .error
            .is_some()
    );
    assert_eq!(
        serving().members(&serving().run(vec![entry]), SHARED),
        [0, 1, 2, 3]
    );
}

#[test]
fn a_monitored_policy_that_fails_freezes_nothing() {
    let outcome = serving().run(vec![ChainEntry {
        mode: Mode::Monitor,
        ..faulty(json!({"fault": "panic"}))
    }]);
    assert!(outcome.reports[1].error.is_some());
    assert_eq!(serving().members(&outcome, SHARED), [0, 1, 2, 3]);
}

#[test]
fn an_unloadable_policy_freezes_placement_too_and_what_later_ones_decide() {
    let fleet = serving().service("new").label(0, "spot");
    let unloadable = ChainEntry {
        program: Err("the registry is down".into()),
        ..built_in("drain", json!({}))
    };
    let outcome = fleet.run(vec![
        unloadable,
        built_in("selector", json!({"nodes": "!spot"})),
    ]);
    let Placement::Refused(why) = &outcome.decision.placements["default/new"] else {
        panic!("it was placed")
    };
    assert!(why.reason.contains("the registry is down"));
    // The policy may have refused it.
    assert_eq!(
        outcome.decision.placements["default/web"],
        Placement::Refused(why.clone())
    );
    assert_eq!(fleet.members(&outcome, SHARED), [0, 1, 2]);
    let later = &outcome.reports[2];
    assert_eq!(
        (later.leaves(), later.frozen_by.clone()),
        (0, Some("drain".into()))
    );
}

#[test]
fn excluding_everyone_is_held_with_or_without_the_allowances() {
    let everything = Allowances {
        cut_egress: true,
        exclude_majority: true,
        ..Allowances::default()
    };
    for (allow, cause) in [
        (Allowances::default(), "more than half"),
        (everything, "never emptied"),
    ] {
        let outcome = serving().run(vec![ChainEntry {
            allow,
            ..faulty(json!({"fault": "exclude-everyone"}))
        }]);
        assert_eq!(serving().members(&outcome, SHARED), [0, 1, 2]);
        assert!(
            outcome.reports[1].effects[0]
                .held_because
                .as_ref()
                .unwrap()
                .contains(cause)
        );
        assert_eq!(Fleet::pool(&outcome, SHARED).warnings.len(), 1);
    }
}

#[test]
fn excluding_everyone_leaves_a_new_pool_empty_with_a_warning() {
    let fleet = Fleet::new(3).service("web");
    let outcome = fleet.run(vec![faulty(json!({"fault": "exclude-everyone"}))]);
    assert_eq!(fleet.members(&outcome, SHARED), [0; 0]);
    assert!(Fleet::pool(&outcome, SHARED).warnings[0].contains("has no member"));
}

#[test]
fn cutting_egress_needs_its_allowance() {
    let entry = faulty(json!({"fault": "cut-egress"}));
    let held = serving().run(vec![entry.clone()]);
    assert_eq!(serving().members(&held, SHARED), [0, 1, 2, 3]);
    assert!(Fleet::pool(&held, SHARED).warnings[0].contains("--policy-allow faulty=cut-egress"));
    let allowed = serving().run(vec![ChainEntry {
        allow: Allowances {
            cut_egress: true,
            ..entry.allow
        },
        ..entry
    }]);
    assert_eq!(serving().members(&allowed, SHARED), [1, 2, 3]);
}

#[test]
fn removals_cannot_creep_past_half_even_without_the_default_in_the_chain() {
    let fleet = Fleet::new(4)
        .service("web")
        .serving(0..2, false)
        .label(1, "out")
        .label(2, "out")
        .label(3, "out");
    let selector = built_in("selector", json!({"nodes": "!out"}));
    assert_eq!(fleet.members(&fleet.run(vec![selector]), SHARED), [0, 1]);
    let alone = Chain::new(vec![built_in("selector", json!({"nodes": "!out"}))]);
    assert_eq!(
        fleet.members(
            &alone.evaluate(&crate::model::Topology::new(&fleet.0)),
            SHARED
        ),
        [0, 1]
    );
}

#[test]
fn a_service_is_not_moved_to_a_load_balancer_that_no_node_can_join() {
    let fleet = Fleet::new(2).service("web").serving(0..2, false);
    let outcome = fleet.run(vec![faulty(json!({"fault": "move"}))]);
    let Placement::Refused(why) = &outcome.decision.placements["default/web"] else {
        panic!("it was moved")
    };
    assert!(
        why.reason.contains("belongs to load balancer kubernetes"),
        "{}",
        why.reason
    );
    assert_eq!(outcome.decision.pools.len(), 1);
    assert_eq!(fleet.members(&outcome, SHARED), [0, 1]);
}
