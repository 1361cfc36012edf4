//! Every policy's verdicts and every guard rail, for a case that has failed.

use std::collections::BTreeMap;

use crate::{
    model::{Placement, PoolChoice, Subject, Topology},
    policy::Evaluation,
};

/// The most Services, pools, groups of nodes in a pool, and nodes in a group that are shown.
const MAX_SHOWN: usize = 20;

pub fn describe(topology: &Topology, evaluation: &Evaluation) -> Vec<String> {
    let mut lines = describe_services(evaluation);
    lines.extend(describe_pools(topology, evaluation));
    lines
}

fn describe_services(evaluation: &Evaluation) -> Vec<String> {
    let Evaluation {
        decision, reports, ..
    } = evaluation;
    let mut lines = Vec::new();
    for (key, outcome) in decision.placements.iter().take(MAX_SHOWN) {
        lines.push(format!("service {key}: {}", placement(outcome)));
        for report in reports {
            if let Some(proposed) = report.placements.get(key) {
                lines.push(format!("  {}: {}", report.name, placement(proposed)));
            }
            for (subject, why) in &report.warnings {
                if *subject == Subject::Service(key.clone()) {
                    lines.push(format!("  {}: warn ({})", report.name, why.reason));
                }
            }
        }
    }
    lines
}

fn describe_pools(topology: &Topology, evaluation: &Evaluation) -> Vec<String> {
    let Evaluation {
        decision, reports, ..
    } = evaluation;
    let mut lines = Vec::new();
    for (id, decided) in decision.pools.iter().take(MAX_SHOWN) {
        let members = decided.members_after(&topology.node_machines);
        // Nodes with the same outcome and the same verdicts are shown together.
        let mut groups = BTreeMap::<(bool, Vec<String>), Vec<&str>>::new();
        for (node_machine, node) in topology.node_machines.iter().zip(0..) {
            let mut verdicts = Vec::new();
            for report in reports {
                if let Some(of_pool) = report.verdicts.get(id)
                    && let Some(verdict) = of_pool.verdict(node)
                {
                    let (policy, word, reason) =
                        (&report.name, verdict.word(), &verdict.why.reason);
                    verdicts.push(format!("    {policy}: {word} ({reason})"));
                }
            }
            if let Some(held) = &decided.verdict(node).held {
                verdicts.push(format!("    guard rail: {held}"));
            }
            let group = (members.binary_search(&node).is_ok(), verdicts);
            groups
                .entry(group)
                .or_default()
                .push(node_machine.node.name());
        }
        lines.push(format!("pool {}", id.short_name()));
        for ((is_member, verdicts), names) in groups.into_iter().take(MAX_SHOWN) {
            let more = if names.len() > MAX_SHOWN { ", ..." } else { "" };
            let names = names[..names.len().min(MAX_SHOWN)].join(", ");
            lines.push(format!(
                "  {}: {names}{more}",
                if is_member { "in" } else { "out" }
            ));
            lines.extend(verdicts);
        }
    }
    lines
}

fn placement(placement: &Placement) -> String {
    let verdict = match placement {
        Placement::Placed(target, _) => match &target.pool {
            PoolChoice::Shared => format!("{}, shared pool", target.load_balancer),
            PoolChoice::PerService => format!("{}, its own pool", target.load_balancer),
            PoolChoice::Named(name) => format!("{}, pool {name}", target.load_balancer),
        },
        Placement::Refused(_) => "refuse".into(),
        Placement::Closed(_) => "close".into(),
    };
    format!("{verdict} ({})", placement.why().reason)
}
