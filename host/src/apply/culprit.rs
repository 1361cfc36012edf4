//! Finds the Service, Node or resource that an error message from Azure names.
//!
//! Azure gives this in prose only, so it is used as a hint: it orders trial writes and causes reads, and blames no step.

use std::collections::BTreeSet;

use crate::model::{ResourceId, Snapshot, Subject, service::RequestedAddress};

/// The one subject that the message names, if it names just one.
pub(super) fn named_in(
    message: &str,
    subjects: &BTreeSet<Subject>,
    snapshot: &Snapshot,
) -> Option<Subject> {
    let message = message.to_lowercase();
    let words = words(&message);
    let is_word = |text: String| words.contains(text.to_lowercase().as_str());
    let mut named = subjects.iter().filter(|subject| match subject {
        Subject::Service(key) => match snapshot.cluster.services.get(key) {
            Some(service) => {
                message.contains(service.prefix.as_str())
                    || service.options.pins.values().any(|pin| match pin {
                        RequestedAddress::Address(address) => is_word(address.to_string()),
                        RequestedAddress::Name(name) => is_word(name.to_string()),
                        RequestedAddress::Prefix(_) => false,
                    })
            }
            // For a Service that is gone, the key is the prefix of its rules' names.
            None => is_word(key.to_string()),
        },
        Subject::Node(name) => {
            let node = snapshot.cluster.nodes.get(name);
            let addresses = node.iter().flat_map(|node| node.internal_ips());
            let ranges = node
                .iter()
                .flat_map(|node| &node.spec.pod_ranges)
                .map(|range| range.addr());
            is_word(name.to_string())
                || addresses
                    .chain(ranges)
                    .any(|address| is_word(address.to_string()))
        }
    });
    named.next().filter(|_| named.next().is_none()).cloned()
}

/// Whole names and addresses, so that 10.0.0.1 is not found in 10.0.0.17.
fn words(message: &str) -> BTreeSet<&str> {
    let words = message.split(|c: char| !c.is_alphanumeric() && !"-_.:".contains(c));
    words
        .flat_map(|word| [word, word.trim_end_matches(['.', ':'])])
        .collect()
}

/// The top-level resources whose ids, or whose parts' ids, are in the message.
pub(super) fn resources_in(message: &str) -> impl Iterator<Item = ResourceId> {
    let words = message.split(|c: char| c.is_whitespace() || ",'\"".contains(c));
    let ids = words.filter_map(|word| word.trim_end_matches('.').parse::<ResourceId>().ok());
    ids.flat_map(|id| std::iter::successors(Some(id), ResourceId::parent))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Service;

    fn culprit(message: &str) -> Option<String> {
        let mut snapshot = Snapshot::default();
        for (name, uid, address) in [("a", "1", "10.0.0.1"), ("b", "2", "10.0.0.17")] {
            let service: Service = serde_json::from_value(json!({
                "metadata": {"name": name, "uid": uid.repeat(32)},
                "spec": {"type": "LoadBalancer", "loadBalancerIP": address},
            }))
            .unwrap();
            snapshot
                .cluster
                .services
                .insert(service.key.clone(), service.into());
        }
        let subjects = snapshot
            .cluster
            .services
            .values()
            .map(|service| service.subject())
            .collect();
        named_in(message, &subjects, &snapshot).map(|subject| subject.to_string())
    }

    #[test]
    fn an_address_matches_only_whole() {
        assert_eq!(
            culprit("10.0.0.17 is taken.").as_deref(),
            Some("service default/b")
        );
        assert_eq!(
            culprit("Already allocated: 10.0.0.1.").as_deref(),
            Some("service default/a")
        );
        assert_eq!(culprit("10.0.0.170 is taken."), None);
    }

    #[test]
    fn a_rule_names_its_service_in_any_letter_case() {
        let rule = format!("loadBalancingRules/A{}-TCP-80 is invalid", "2".repeat(31));
        assert_eq!(culprit(&rule).as_deref(), Some("service default/b"));
    }

    #[test]
    fn two_named_are_no_verdict() {
        assert_eq!(culprit("10.0.0.1 clashes with 10.0.0.17"), None);
    }
}
