//! A plan as one page that loads nothing. The data is JSON, which the page's script shows a part at a time.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{report::Report, text};
use crate::model::{Decision, Topology, Verdict};

const PAGE: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = include_str!("page/script.js");

pub fn render(report: &Report, topology: &Topology, decision: &Decision) -> String {
    let data = json!({"report": report, "total": text::total(&report.changes), "grid": grid(topology, decision)});
    // With no `<` in it, nothing in the data can end its element.
    let data = data.to_string().replace('<', "\\u003c");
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

/// Sparse like the decision, and with each distinct verdict given once.
fn grid<'a>(topology: &Topology, decision: &'a Decision) -> Value {
    let (mut verdicts, mut positions) = (Vec::new(), FxHashMap::default());
    let mut position = |verdict: &'a Verdict| {
        *positions
            .entry((
                verdict.membership as u8,
                &verdict.why.policy,
                &verdict.why.reason,
                &verdict.held,
            ))
            .or_insert_with(|| {
                verdicts.push(verdict);
                verdicts.len() - 1
            })
    };
    let pools = decision.pools.values().map(|decided| {
        let listed: Vec<(u32, usize)> =
            decided.listed.iter().map(|(node, verdict)| (*node, position(verdict))).collect();
        let after = decided.members_after(&topology.hosts);
        let mut unable = decided.wanted_members(topology.hosts.len());
        unable.retain(|node| after.binary_search(node).is_err());
        json!({"members": decided.pool.members, "unable": unable, "listed": listed, "rest": position(&decided.rest)})
    });
    let pools: Value = pools.collect();
    let nodes = topology.hosts.iter().map(|host| {
        let vm_set = host.machine.map_or("no machine", |machine| {
            machine.vm_set.as_ref().map_or("", |set| set.name())
        });
        json!([host.node.name(), vm_set])
    });
    json!({"nodes": nodes.collect::<Value>(), "pools": pools, "verdicts": verdicts})
}
