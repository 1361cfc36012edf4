use serde_json::json;

use super::*;
use crate::model::{Node, Topology};

const VERSION_1: &str = include_str!("../../tests/fixtures/snapshot-v1.json");

fn refusal(text: &str) -> String {
    format!("{:#}", parse(text).err().expect("the text is refused"))
}

fn chain(policies: Vec<SavedEntry>) -> Chain {
    Chain::new(policies.into_iter().map(Into::into).collect())
}

#[test]
fn the_stored_file_of_version_1_opens() {
    let Saved {
        snapshot, policies, ..
    } = parse(VERSION_1).unwrap();
    let topology = Topology::new(&snapshot);
    assert!(
        topology
            .node_machines
            .iter()
            .all(|node_machine| node_machine.machine.is_some() && node_machine.profile.is_some())
    );
    let decision = chain(policies).decide(&topology);
    let pool = &decision
        .pools
        .values()
        .find(|decided| !decided.pool.internal)
        .unwrap()
        .pool;
    let members: Vec<&str> = pool
        .members
        .iter()
        .map(|at| topology.node_machines[*at as usize].node.name().as_str())
        .collect();
    assert_eq!(members, ["db-0", "web000000", "web000001"]);
    assert_eq!(snapshot.settings.cluster_name, "alpha");
}

/// Most fields have defaults, so a renamed one would otherwise be dropped without a word.
#[test]
fn nothing_in_the_stored_file_is_lost_by_reading_it() {
    fn assert_within(stored: &Value, again: &Value, path: &str) {
        match stored.as_object() {
            Some(fields) => fields.iter().for_each(|(key, value)| {
                assert_within(value, &again[key], &format!("{path}.{key}"))
            }),
            None => assert_eq!(stored, again, "at {path}"),
        }
    }
    let Saved {
        snapshot, policies, ..
    } = parse(VERSION_1).unwrap();
    let again = Saved::new(snapshot, &chain(policies), None)
        .to_text()
        .unwrap();
    assert_within(&VERSION_1.parse().unwrap(), &again.parse().unwrap(), "");
}

#[test]
fn annotations_that_may_hold_secrets_are_left_out() {
    let annotations = json!({
        "example.com/API-Key": "hunter2",
        "kubectl.kubernetes.io/last-applied-configuration": "hunter2",
        "example.com/team": "shop",
    });
    let node: Node =
        serde_json::from_value(json!({"metadata": {"name": "a", "annotations": annotations}}))
            .unwrap();
    let mut snapshot = Snapshot::default();
    snapshot.cluster.nodes.insert("a".into(), node.into());
    let text = Saved::new(snapshot, &Chain::new(Vec::new()), None)
        .to_text()
        .unwrap();
    assert!(!text.contains("hunter2") && text.contains("shop"), "{text}");
}

#[test]
fn an_answer_holds_the_snapshot_and_a_damaged_one_is_refused() {
    let saved = parse(VERSION_1).unwrap();
    let (snapshot, policies) = (saved.snapshot, chain(saved.policies));
    let packed = answer::pack(snapshot.clone(), &policies, ControllerState::default()).unwrap();
    let (again, entries, _) = answer::unpack(&packed).unwrap();
    let text = |snapshot, chain: &Chain| Saved::new(snapshot, chain, None).to_text().unwrap();
    assert_eq!(text(again, &Chain::new(entries)), text(snapshot, &policies));
    for damaged in [&[], &packed[1..], &packed[..packed.len() - 1]] {
        assert!(answer::unpack(damaged).is_err());
    }
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let faults = [
        (String::new(), "not a snapshot"),
        ("{\"kind\": \"List\"}".into(), "not a snapshot"),
        (VERSION_1[..VERSION_1.len() / 2].into(), "ends too early"),
        (
            json!({"format": FORMAT, "version": 2, "snapshot": 7}).to_string(),
            "use a newer one",
        ),
        (
            format!(
                "{{\"format\": \"{FORMAT}\", \"version\": 1, \"policies\": [{{\"settings\": {deep}}}]}}"
            ),
            "recursion limit",
        ),
        (
            VERSION_1.replace("\"db-0\": {", "\"db-9\": {"),
            "give both the same name",
        ),
    ];
    for (text, cause) in faults {
        assert!(
            refusal(&text).contains(cause),
            "{cause}: {}",
            refusal(&text)
        );
    }
}
