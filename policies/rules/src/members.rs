//! The rules for members.

use std::{rc::Rc, time::Duration};

use common::{Eligibility, is_proposed_member};
use poolkeeper_sdk::{Node, Pool, PoolKind, Selection};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    condition::{Conditions, Scope},
    fields::PoolFacts,
    values::{Subject, Variables},
};

/// How often rules that read the time are evaluated again.
const CLOCK_PERIOD: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "MemberRule")]
pub struct Rule {
    /// A CEL expression that is true or false.
    when: String,
    then: Action,
    /// The reason that events and `poolkeeper explain` show.
    because: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "MemberAction")]
enum Action {
    Join,
    Leave,
    Keep,
    Down,
}

pub fn compile(rules: &[Rule]) -> Result<Conditions, String> {
    Conditions::compile(Scope::Members, rules.iter().map(|rule| &*rule.when))
}

pub fn apply(rules: &[Rule], mut conditions: Conditions, selection: &mut Selection) {
    if rules.is_empty() {
        return;
    }
    let (cluster, nodes) = (selection.cluster, selection.nodes);
    let has_join_rule = rules.iter().any(|rule| rule.then == Action::Join);
    let mut failures: Vec<Option<Rc<str>>> = vec![None; nodes.len()];
    for (at, pool) in selection.pools.iter_mut().enumerate() {
        let facts = PoolFacts::new(at, pool, nodes);
        let excluded_nodes = if has_join_rule {
            excluded_nodes(pool, nodes)
        } else {
            Vec::new()
        };
        for node in facts.candidates.iter().chain(&excluded_nodes) {
            let (member, proposed) = (pool.has_member(node), pool.proposed(node));
            let subject = Subject::Node {
                node,
                pool: facts,
                member,
                proposed,
            };
            // Only `join` overrides an earlier policy that keeps a node out.
            let is_candidate = is_proposed_member(proposed, member);
            match conditions.first_match(&Variables { cluster, subject }) {
                Ok(None) => {}
                Ok(Some(at)) => match (rules[at].then, &rules[at].because) {
                    // A stopped instance cannot be updated.
                    (Action::Join, _)
                        if !is_candidate
                            && pool.member_type == "nic"
                            && Eligibility::of(node, cluster).is_instance_stopped() => {}
                    (Action::Join, because) => pool.join(node, because),
                    (Action::Leave, because) if is_candidate => pool.leave(node, because),
                    (Action::Keep, because) if is_candidate => pool.keep(node, because),
                    (Action::Down, because) if is_candidate => pool.down(node, because),
                    _ => {}
                },
                Err(failure) => {
                    if is_candidate {
                        pool.keep(node, &failure);
                    }
                    failures[node.index()].get_or_insert(failure);
                }
            }
        }
    }
    // A node whose machine is unread already has a Warning about that, and no rule is at fault.
    for node in nodes.iter().filter(|node| !node.is_machine_unread()) {
        if let Some(failure) = &failures[node.index()] {
            selection.warn(node, failure);
        }
    }
    if conditions.reads_clock {
        selection.ask_again_after(CLOCK_PERIOD);
    }
}

/// The nodes that earlier policies keep out. For a Service's own pool, only those with its endpoints count.
fn excluded_nodes(pool: &Pool, nodes: &'static [Node]) -> Vec<&'static Node> {
    let is_out = |node: &&Node| !is_proposed_member(pool.proposed(node), pool.has_member(node));
    match pool.kind {
        PoolKind::PerService => pool.endpoint_nodes().filter(is_out).collect(),
        _ => nodes.iter().filter(is_out).collect(),
    }
}
