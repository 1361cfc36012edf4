use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, advance};

use super::{
    load::{LoadFailure, LoadOutcome, unloaded},
    policy_set::{DueAttempt, PolicySet},
};
use crate::{
    cluster::pool_policy::{Listing, PoolPolicy},
    policy::{Chain, ChainEntry, Mode, Program},
};

fn policy(name: &str, generation: i64, mut spec: Value) -> PoolPolicy {
    if spec["source"].is_null() {
        spec["source"] =
            json!({"oci": {"reference": "registry.example/policy:1", "followTag": true}});
    }
    let metadata = json!({"name": name, "uid": name, "generation": generation});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn started_with(policies: &[PoolPolicy]) -> PolicySet {
    let mut policy_set = PolicySet::new(Chain::new(Vec::new()));
    policy_set.take_listing(&Listing::Known(policies.to_vec()));
    policy_set
}

/// Ends every attempt that is due. Returns the digest that each took as already checked.
fn end_attempts(
    policy_set: &mut PolicySet,
    outcome: impl Fn(ChainEntry) -> LoadOutcome,
) -> Vec<Option<String>> {
    let attempts = policy_set.begin_due();
    let end = |DueAttempt { key, attempt, .. }| {
        let chain_entry = ChainEntry {
            program: Ok(Program::built_in("default").unwrap()),
            ..unloaded(&attempt.name, &attempt.fetch.spec, String::new())
        };
        policy_set.finish(&key, (outcome(chain_entry), None));
        attempt.fetch.checked_digest
    };
    attempts.into_iter().map(end).collect()
}

fn accepted(chain_entry: ChainEntry) -> LoadOutcome {
    LoadOutcome::Accepted {
        digest: "good".into(),
        chain_entry,
        report: None,
    }
}

fn rejected(_: ChainEntry) -> LoadOutcome {
    LoadOutcome::Rejected {
        digest: "bad".into(),
        failure: LoadFailure::of("TrialFailed")("trap"),
    }
}

fn unfetched(_: ChainEntry) -> LoadOutcome {
    LoadOutcome::Unfetched(LoadFailure::of("FetchFailed")("no answer"))
}

/// The names in the new chain, with `!` for a policy that is not loaded and `?` for one that only monitors.
fn new_chain(policy_set: &mut PolicySet) -> Option<String> {
    let describe = |chain_entry: &ChainEntry| {
        let unloaded = if chain_entry.program.is_err() {
            "!"
        } else {
            ""
        };
        format!(
            "{}{unloaded}{}",
            chain_entry.name,
            if chain_entry.mode == Mode::Monitor {
                "?"
            } else {
                ""
            }
        )
    };
    Some(
        policy_set
            .changed_chain()?
            .entries()
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(" "),
    )
}

fn pause(policy_set: &PolicySet) -> Option<Duration> {
    policy_set.next_due().map(|due| due - Instant::now())
}

#[test]
fn there_is_no_chain_before_the_first_listing() {
    let mut policy_set = PolicySet::new(Chain::new(Vec::new()));
    assert_eq!(new_chain(&mut policy_set), None);
    policy_set.take_listing(&Listing::Unreadable("forbidden".into()));
    assert_eq!(new_chain(&mut policy_set).unwrap(), "poolpolicies!");
    policy_set.take_listing(&Listing::Known(vec![policy("a", 1, json!({}))]));
    assert_eq!(new_chain(&mut policy_set).unwrap(), "a!");
}

#[test]
fn with_no_enforced_policy_on_record_a_missing_right_freezes_nothing() {
    let mut policy_set = PolicySet::new(Chain::new(Vec::new()));
    policy_set.take_listing(&Listing::Forbidden);
    assert_eq!(new_chain(&mut policy_set).unwrap(), "");
    assert_eq!(policy_set.not_loaded(), 1);
    policy_set.take_listing(&Listing::Known(Vec::new()));
    assert_eq!(policy_set.not_loaded(), 0);
}

#[test]
fn a_next_version_runs_where_it_would_under_the_old_name() {
    let next = policy("z", 1, json!({"mode": "monitor", "replaces": "a"}));
    let mut policy_set = started_with(&[policy("b", 1, json!({})), next]);
    end_attempts(&mut policy_set, accepted);
    assert_eq!(new_chain(&mut policy_set).unwrap(), "z? b");
    let status = policy_set.statuses().pop_last().unwrap().1.status;
    assert_eq!(status.conditions[0].reason, "NothingToReplace");
}

#[test]
fn policies_run_by_order_and_then_by_name() {
    let orders = [("a", 1), ("c", 0), ("b", 0), ("d", -1)];
    let mut policy_set =
        started_with(&orders.map(|(name, order)| policy(name, 1, json!({"order": order}))));
    end_attempts(&mut policy_set, accepted);
    assert_eq!(new_chain(&mut policy_set).unwrap(), "d b c a");
    assert_eq!(new_chain(&mut policy_set), None);
}

#[test]
fn only_an_inherited_enforced_policy_freezes_and_monitor_mode_lifts_that() {
    let mut policies = vec![
        policy("old", 1, json!({})),
        policy("watcher", 1, json!({"mode": "monitor"})),
    ];
    let mut policy_set = started_with(&policies);
    policies.push(policy("new", 1, json!({})));
    policy_set.take_listing(&Listing::Known(policies));
    end_attempts(&mut policy_set, unfetched);
    assert_eq!(new_chain(&mut policy_set).unwrap(), "old!");
    policy_set.take_listing(&Listing::Known(vec![policy(
        "old",
        2,
        json!({"mode": "monitor"}),
    )]));
    assert_eq!(new_chain(&mut policy_set).unwrap(), "old!?");
}

#[test]
fn a_new_spec_cancels_the_attempt_at_the_old_one() {
    let mut policy_set = started_with(&[policy("a", 1, json!({}))]);
    let registration = policy_set.begin_due().remove(0).registration;
    policy_set.take_listing(&Listing::Known(vec![policy("a", 1, json!({}))]));
    assert!(!registration.handle().is_aborted());
    policy_set.take_listing(&Listing::Known(vec![policy("a", 2, json!({}))]));
    assert!(registration.handle().is_aborted());
}

#[tokio::test(start_paused = true)]
async fn only_a_source_that_can_change_is_read_again() {
    let by_digest = json!({"oci": {"reference": "registry.example/policy@sha256:0"}});
    for (spec, seconds) in [
        (json!({}), Some(300)),
        (
            json!({"source": {"oci": {"reference": "registry.example/policy:1"}}}),
            None,
        ),
        (
            json!({"source": {"oci": {"reference": "registry.example/policy:1", "publicKey": "key"}}}),
            Some(300),
        ),
        (json!({"source": {"configMap": {"name": "a"}}}), Some(10)),
        (json!({"sha256": "0"}), None),
        (json!({"source": by_digest}), None),
        (json!({"source": {"builtin": "drain"}}), None),
    ] {
        let mut policy_set = started_with(&[policy("a", 1, spec)]);
        end_attempts(&mut policy_set, accepted);
        assert_eq!(pause(&policy_set), seconds.map(Duration::from_secs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_push_to_a_tag_leaves_the_chain_alone_and_is_tried_again_only_rarely() {
    let mut policy_set = started_with(&[policy("a", 1, json!({}))]);
    end_attempts(&mut policy_set, accepted);
    new_chain(&mut policy_set);
    advance(pause(&policy_set).unwrap()).await;
    end_attempts(&mut policy_set, rejected);
    let mut pauses = Vec::new();
    loop {
        pauses.push(pause(&policy_set).unwrap().as_secs_f64());
        advance(pause(&policy_set).unwrap()).await;
        if end_attempts(&mut policy_set, |_| LoadOutcome::Unchanged) == [None] {
            break;
        }
    }
    let longest = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0, 60.0, 60.0];
    assert!(pauses.len() >= longest.len(), "{pauses:?}");
    for (pause, longest) in pauses.iter().zip(longest) {
        assert!((longest * 0.75..=longest).contains(pause), "{pauses:?}");
    }
    assert_eq!(
        (new_chain(&mut policy_set), policy_set.not_loaded()),
        (None, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_source_passes_without_a_reload() {
    let mut policy_set = started_with(&[policy("a", 1, json!({}))]);
    end_attempts(&mut policy_set, accepted);
    new_chain(&mut policy_set);
    for (outcome, state) in [
        (unfetched as fn(_) -> _, "FetchFailed"),
        (|_| LoadOutcome::Unchanged, "Enforcing"),
    ] {
        advance(pause(&policy_set).unwrap()).await;
        end_attempts(&mut policy_set, outcome);
        let status = policy_set.statuses().pop_first().unwrap().1.status;
        assert_eq!(
            (
                &*status.conditions[0].reason,
                &*status.last_error.unwrap().message
            ),
            (state, "no answer")
        );
    }
    assert_eq!(new_chain(&mut policy_set), None);
}

#[tokio::test(start_paused = true)]
async fn a_registry_gets_the_pause_that_it_asks_for() {
    let (mut policy_set, retry_after) = (
        started_with(&[policy("a", 1, json!({}))]),
        Some(Duration::from_secs(900)),
    );
    end_attempts(&mut policy_set, |_| {
        LoadOutcome::Unfetched(LoadFailure {
            retry_after,
            ..LoadFailure::of("FetchFailed")("HTTP 429")
        })
    });
    assert_eq!(pause(&policy_set), retry_after);
}

#[test]
fn a_restored_version_does_not_wait_for_the_source_and_obeys_monitor_mode() {
    let good = policy("a", 1, json!({}));
    let mut earlier = started_with(std::slice::from_ref(&good));
    end_attempts(&mut earlier, accepted);
    let status = earlier.statuses().pop_first().unwrap().1.status;
    for (mode, chain) in [("enforce", "a"), ("monitor", "a?")] {
        let mut changed = policy("a", 2, json!({"mode": mode}));
        changed.status = Some(status.clone());
        let mut policy_set = started_with(&[changed]);
        end_attempts(&mut policy_set, |chain_entry| {
            LoadOutcome::Restored(
                good.spec.clone().into(),
                ChainEntry {
                    mode: Mode::Enforce,
                    ..chain_entry
                },
            )
        });
        assert!(!policy_set.awaits_enforced());
        assert_eq!(end_attempts(&mut policy_set, unfetched), [None]);
        assert_eq!(new_chain(&mut policy_set).unwrap(), chain);
        let now = policy_set.statuses().pop_first().unwrap().1.status;
        assert_eq!(
            (now.active_generation, now.last_good),
            (Some(1), status.last_good.clone())
        );
    }
}
