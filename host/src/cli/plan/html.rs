//! A plan as one page that loads nothing. The data is JSON, which the page's script shows a part at a time.

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{outline::Outline, report::Report};
use crate::model::{Decision, InternedStr, Topology, Verdict};

const PAGE: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = include_str!("page/script.js");

#[derive(Serialize)]
struct Data<'a> {
    cluster: &'a str,
    time: Timestamp,
    outline: Outline,
    grid: Grid<'a>,
}

/// Nodes and verdicts are given once, and pools refer to them by position.
#[derive(Serialize)]
struct Grid<'a> {
    /// Each node's name and VM set.
    nodes: Vec<(&'a str, &'a str)>,
    pools: Vec<Column<'a>>,
    verdicts: Vec<&'a Verdict>,
}

#[derive(Serialize)]
struct Column<'a> {
    name: &'a str,
    services: &'a [InternedStr],
    removed: bool,
    members: &'a [u32],
    joins: Vec<u32>,
    leaves: Vec<u32>,
    /// The members that are down once the plan is done.
    down: Vec<u32>,
    /// The nodes whose verdict is not `rest`, each with its own.
    listed: Vec<(u32, usize)>,
    rest: usize,
}

pub fn render(report: &Report, topology: &Topology, decision: &Decision) -> String {
    let grid = grid(report, topology, decision);
    let data = Data {
        cluster: &report.cluster,
        time: report.time,
        outline: Outline::of(report),
        grid,
    };
    // With no `<` in it, nothing in the data can end its element.
    let data = serde_json::to_string(&data)
        .unwrap_or_default()
        .replace('<', "\\u003c");
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    let allowed = format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'",
        hash(STYLE),
        hash(SCRIPT)
    );
    let head = format!(
        "<meta http-equiv=\"Content-Security-Policy\" content=\"{allowed}\">\n<style>{STYLE}</style>"
    );
    let scripts = format!(
        "<script type=\"application/json\" id=\"data\">{data}</script>\n<script type=\"module\">{SCRIPT}</script>"
    );
    PAGE.replacen("<!-- style -->", &head, 1)
        .replacen("<!-- scripts -->", &scripts, 1)
}

fn grid<'a>(report: &'a Report, topology: &Topology<'a>, decision: &'a Decision) -> Grid<'a> {
    let mut verdicts = Vec::<&Verdict>::new();
    let mut by_reason = FxHashMap::<_, Vec<usize>>::default();
    let mut position = |verdict: &'a Verdict| {
        let alike = by_reason.entry(verdict.why.reason.identity()).or_default();
        let known = alike.iter().copied().find(|at| verdicts[*at] == verdict);
        known.unwrap_or_else(|| {
            alike.push(verdicts.len());
            verdicts.push(verdict);
            verdicts.len() - 1
        })
    };
    let node_positions = |names: &[InternedStr]| {
        Vec::from_iter(names.iter().filter_map(|name| topology.node_position(name)))
    };
    let mut pools = Vec::new();
    for (decided, summary) in decision.pools.values().zip(&report.pools) {
        let listed = decided
            .listed
            .iter()
            .map(|(node, verdict)| (*node, position(verdict)));
        let (listed, rest) = sparse(
            listed.collect(),
            position(&decided.rest),
            topology.node_machines.len(),
        );
        pools.push(Column {
            name: &summary.name,
            services: &summary.services,
            removed: summary.removed,
            members: &decided.pool.members,
            joins: node_positions(&summary.joins),
            leaves: node_positions(&summary.leaves),
            down: node_positions(&summary.down_after),
            listed,
            rest,
        });
    }
    let mut nodes = Vec::new();
    for node_machine in &topology.node_machines {
        let vm_set = node_machine.machine.map_or("no machine", |machine| {
            machine.vm_set.as_ref().map_or("", |set| set.name())
        });
        nodes.push((node_machine.node.name().as_str(), vm_set));
    }
    Grid {
        nodes,
        pools,
        verdicts,
    }
}

/// Makes the commonest verdict that of the rest, since a policy may list every node that it keeps out.
fn sparse(listed: Vec<(u32, usize)>, rest: usize, nodes: usize) -> (Vec<(u32, usize)>, usize) {
    let counts = listed.iter().counts_by(|(_, verdict)| *verdict);
    let commonest = counts
        .into_iter()
        .max_by_key(|(verdict, count)| (*count, *verdict));
    let Some((commonest, _)) = commonest.filter(|(_, count)| *count > nodes - listed.len()) else {
        return (listed, rest);
    };
    let mut all = vec![rest; nodes];
    for (node, verdict) in listed {
        all[node as usize] = verdict;
    }
    let others = (0..).zip(all).filter(|(_, verdict)| *verdict != commonest);
    (others.collect(), commonest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commonest_verdict_is_not_listed() {
        assert_eq!(
            sparse(vec![(0, 7), (1, 7), (3, 7)], 5, 4),
            (vec![(2, 5)], 7)
        );
        assert_eq!(sparse(vec![(3, 7)], 5, 4), (vec![(3, 7)], 5));
    }
}
