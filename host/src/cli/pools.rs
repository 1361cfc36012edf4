//! `poolkeeper pools`: every member that Azure lists is shown, whether or not it is a Node.

use std::net::IpAddr;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::json;

use super::{
    Outcome, Output,
    page::{Page, count, some_of},
    plan::report,
    print, print_json,
    survey::SurveySource,
};
use crate::model::{
    BackendPool, Decision, InternedStr, PoolDecision, PoolType, ResourceId, Topology,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  poolkeeper pools
  poolkeeper pools --snapshot prod.json -o json")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: SurveySource,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// `LOAD-BALANCER/POOL`.
    pub name: String,
    pub id: ResourceId,
    /// Absent for a pool that no Service uses.
    #[serde(rename = "type")]
    pool_type: Option<PoolType>,
    exists: bool,
    pub services: Vec<InternedStr>,
    /// The members that are Nodes.
    nodes: Vec<InternedStr>,
    /// Those of them whose admin state is Down.
    down: Vec<InternedStr>,
    pub other_members: Vec<OtherMember>,
    pub joins: Vec<InternedStr>,
    pub leaves: Vec<InternedStr>,
    /// What the guard rails hold.
    held: Vec<String>,
}

/// A member that is not a Node of this cluster.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum OtherMember {
    Id(ResourceId),
    Address(IpAddr),
}

impl std::fmt::Display for OtherMember {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id) => f.write_str(&id.describe()),
            Self::Address(address) => address.fmt(f),
        }
    }
}

pub async fn run(Args { output, source }: Args) -> Result<Outcome> {
    let survey = source.survey(|_| {}).await?;
    let topology = Topology::new(&survey.snapshot);
    let evaluation = survey.chain.evaluate(&topology);
    let pools = overviews(&topology, &evaluation.decision);
    let problems = report::problems(&survey, &evaluation);
    if output.is_json() {
        print_json(&json!({"version": report::VERSION, "pools": pools, "problems": problems}))?;
    } else {
        let mut page = Page::default();
        for pool in &pools {
            page.heading(&pool.name);
            pool.show(&mut page);
        }
        if pools.is_empty() {
            page.line("No Service uses a backend pool.");
        }
        page.list("This may be incomplete", &problems);
        print(page);
    }
    Ok(Outcome::done_if(problems.is_empty()))
}

/// The pools that Services use or are about to, and those with the cluster's name that none uses. Sorted by id.
pub fn overviews(topology: &Topology, decision: &Decision) -> Vec<Overview> {
    let snapshot = topology.snapshot;
    let load_balancers = snapshot.azure.load_balancers.values();
    let mut listed: FxHashMap<&ResourceId, &BackendPool> = load_balancers
        .flat_map(|found| &found.pools)
        .map(|pool| (&pool.id, pool))
        .collect();
    let nodes = NodeNames::new(topology);
    let mut pools = Vec::new();
    for (id, decided) in &decision.pools {
        pools.push(Overview::new(id, listed.remove(id), &nodes).with_decision(topology, decided));
    }
    for (id, pool) in listed {
        if snapshot.settings.pool_choice(id.name()).is_some() {
            pools.push(Overview::new(id, Some(pool), &nodes));
        }
    }
    pools.sort_by(|a, b| a.id.cmp(&b.id));
    pools
}

/// Node names by network profile and by address, the two ways in which a pool lists a member.
struct NodeNames<'a> {
    by_id: FxHashMap<&'a ResourceId, &'a InternedStr>,
    by_address: FxHashMap<IpAddr, &'a InternedStr>,
}

impl<'a> NodeNames<'a> {
    fn new(topology: &Topology<'a>) -> Self {
        let (mut by_id, mut by_address) = (FxHashMap::default(), FxHashMap::default());
        for node_machine in &topology.node_machines {
            let name = node_machine.node.name();
            let id = node_machine
                .machine
                .and_then(|machine| machine.profile.as_ref());
            by_id.extend(id.map(|id| (id, name)));
            by_address.extend(
                node_machine
                    .node
                    .internal_ips()
                    .map(|address| (address, name)),
            );
        }
        Self { by_id, by_address }
    }
}

impl Overview {
    fn new(id: &ResourceId, listed: Option<&BackendPool>, known: &NodeNames) -> Self {
        let (mut nodes, mut other_members) = (Vec::new(), Vec::new());
        for member in listed.iter().flat_map(|pool| &pool.nic_members) {
            match known.by_id.get(member) {
                Some(name) => nodes.push(InternedStr::clone(name)),
                None => other_members.push(OtherMember::Id(member.clone())),
            }
        }
        for address in listed.iter().flat_map(|pool| &pool.ip_members) {
            match known.by_address.get(address) {
                Some(name) => nodes.push(InternedStr::clone(name)),
                None => other_members.push(OtherMember::Address(*address)),
            }
        }
        nodes.sort();
        nodes.dedup();
        Self {
            name: id.short_name(),
            id: id.clone(),
            pool_type: None,
            exists: listed.is_some(),
            services: Vec::new(),
            nodes,
            down: Vec::new(),
            other_members,
            joins: Vec::new(),
            leaves: Vec::new(),
            held: Vec::new(),
        }
    }

    fn with_decision(self, topology: &Topology, decided: &PoolDecision) -> Self {
        let (pool, after) = (
            &decided.pool,
            decided.members_after(&topology.node_machines),
        );
        let names = |these: &[u32], except: &[u32]| {
            let kept = these.iter().filter(|at| except.binary_search(at).is_err());
            kept.map(|at| topology.node_machines[*at as usize].node.name().clone())
                .collect()
        };
        Self {
            pool_type: Some(pool.pool_type),
            services: pool.services.clone(),
            nodes: names(&pool.members, &[]),
            down: names(&pool.down, &[]),
            joins: names(&after, &pool.members),
            leaves: names(&pool.members, &after),
            held: decided.warnings.clone(),
            ..self
        }
    }

    pub fn show(&self, page: &mut Page) {
        let kind = match self.pool_type {
            Some(PoolType::Nic) => "NIC-based, ",
            Some(PoolType::Ip) => "IP-based, ",
            None => "",
        };
        let size = match self.exists {
            true => count(self.nodes.len() + self.other_members.len(), "member"),
            false => "not made yet".into(),
        };
        page.field("in Azure", format_args!("{kind}{size}"));
        page.field("Services", some_of(&self.services));
        page.field("Nodes", some_of(&self.nodes));
        if !self.other_members.is_empty() {
            page.field("not Nodes", some_of(&self.other_members));
        }
        for (name, nodes) in [
            ("down", &self.down),
            ("joining", &self.joins),
            ("leaving", &self.leaves),
        ] {
            if !nodes.is_empty() {
                page.field(name, some_of(nodes));
            }
        }
        for held in &self.held {
            page.field("guard rail", held);
        }
    }
}
