//! A topology in the form that policies are given: the types of `wit/policy.wit`, with their strings in one table.

mod facts;
mod nodes;
mod strings;
mod vm_sets;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::strings::{NONE, Strings};
use super::wire;
use crate::model::{
    AdminStateChoice, Family, InternedStr, Membership, NodeMachine, Placement, Pool, PoolChoice,
    PoolDecision, PoolType, Sku, Target, Topology, Verdict, names,
};

/// Roughly what a record takes in the policy's memory.
const RECORD_BYTES: usize = 128;
/// What looking at one node for one pool counts as.
const VISIT_BYTES: usize = 16;

pub struct PlaceInput<'a> {
    pub wire: wire::PlaceInput,
    strings: Strings<'a>,
}

pub struct SelectInput {
    pub wire: wire::SelectInput,
}

impl<'a> PlaceInput<'a> {
    pub fn new(topology: &Topology<'a>, current: &[Option<Target>]) -> Self {
        let mut strings = Strings::new();
        let facts = facts::facts(topology, current, &mut strings);
        Self {
            wire: wire::PlaceInput {
                facts,
                proposed: Vec::new(),
            },
            strings,
        }
    }

    pub fn propose(&mut self, placements: &[Option<Placement>]) {
        let proposed = placements
            .iter()
            .zip(0..)
            .filter_map(|(placement, service)| {
                let placement = placement.as_ref()?;
                Some(wire::Placement {
                    service,
                    target: placement.target().map(target),
                    reason: placement.why().reason.to_string(),
                })
            });
        self.wire.proposed = proposed.collect();
    }

    /// The measure that fuel grows with.
    pub fn bytes(&self) -> usize {
        facts_bytes(&self.wire.facts)
    }

    pub fn has_nodes(&self) -> bool {
        self.wire.facts.cluster.extensions.count > 0
    }

    /// A copy with each node's name, labels and readiness in the cluster's extension `nodes`.
    pub fn with_nodes<'t>(&self, topology: &Topology<'t>) -> PlaceInput<'t> {
        let mut wire = self.wire.clone();
        let (mut strings, mut previous) = (Strings::extending(wire.facts.table.clone()), None);
        let mut nodes = Vec::new();
        for &NodeMachine { node, .. } in &topology.node_machines {
            let labels = strings.pairs_like(&node.metadata.labels, &mut previous);
            nodes.extend([
                strings.unique(node.name()),
                labels.keys,
                labels.values,
                labels.count,
                node.is_ready().into(),
            ]);
        }
        let start = strings.table.items.len();
        strings.table.items.extend(nodes);
        let extension = ["nodes", &format!("{start}:{}", strings.table.items.len())];
        let keys = strings.list(extension, Strings::unique).start;
        wire.facts.cluster.extensions = wire::Pairs {
            keys,
            values: keys + 1,
            count: 1,
        };
        wire.facts.table = strings.table.clone();
        PlaceInput { wire, strings }
    }

    /// Adds nodes and pools to the same facts.
    pub fn into_select(self, topology: &Topology<'a>, pools: &[Pool]) -> SelectInput {
        let Self {
            wire: wire::PlaceInput { mut facts, .. },
            mut strings,
        } = self;
        let positions = topology
            .services
            .iter()
            .map(|service| service.key.identity())
            .zip(0..)
            .collect();
        let pools = pools
            .iter()
            .map(|one| pool(one, &positions, &mut strings))
            .collect();
        let nodes::Nodes {
            nodes,
            taints,
            times,
            machines,
        } = nodes::nodes(topology, &mut strings);
        facts.table = strings.table;
        SelectInput {
            wire: wire::SelectInput {
                facts,
                nodes,
                taints,
                times,
                machines,
                pools,
                verdicts: Vec::new(),
            },
        }
    }
}

impl SelectInput {
    pub fn propose(&mut self, decisions: &[PoolDecision]) {
        let (mut verdicts, mut positions) = (Vec::new(), FxHashMap::default());
        let mut position = |verdict: &Arc<Verdict>| {
            *positions.entry(Arc::as_ptr(verdict)).or_insert_with(|| {
                let membership = match verdict.membership {
                    // To a later policy, a node that is to be down is one that serves nothing.
                    _ if verdict.admin_state == AdminStateChoice::Down => wire::Membership::Leave,
                    Membership::Join => wire::Membership::Join,
                    Membership::Leave => wire::Membership::Leave,
                    Membership::Keep => wire::Membership::Keep,
                };
                verdicts.push(wire::Verdict {
                    membership,
                    reason: verdict.why.reason.to_string(),
                });
                verdicts.len() as u32 - 1
            })
        };
        for (pool, decision) in self.wire.pools.iter_mut().zip(decisions) {
            let listed = decision.listed.iter();
            pool.proposed = listed
                .map(|(node, verdict)| wire::NodeVerdict {
                    node: *node,
                    verdict: position(verdict),
                })
                .collect();
            pool.proposed_rest = position(&decision.rest);
        }
        self.wire.verdicts = verdicts;
    }

    /// The measure that fuel grows with.
    pub fn bytes(&self, decisions: &[PoolDecision]) -> usize {
        let visits = decisions.iter().map(|decision| match decision.pool.choice {
            PoolChoice::PerService => decision.listed.len() + decision.pool.members.len(),
            _ => self.wire.nodes.len(),
        });
        let records = self.wire.nodes.len() + self.wire.pools.len();
        facts_bytes(&self.wire.facts) + RECORD_BYTES * records + VISIT_BYTES * visits.sum::<usize>()
    }
}

fn facts_bytes(facts: &wire::Facts) -> usize {
    let table = &facts.table;
    table.bytes.len()
        + 4 * (table.ends.len() + table.items.len())
        + RECORD_BYTES * facts.services.len()
}

fn pool(
    pool: &Pool,
    service_positions: &FxHashMap<usize, u32>,
    strings: &mut Strings,
) -> wire::Pool {
    let (kind, given_name) = pool_kind(&pool.choice);
    let position = |key: &InternedStr| service_positions.get(&key.identity()).copied();
    wire::Pool {
        name: strings.unique(pool.id.name()),
        load_balancer: strings.unique(names::base_name(pool.load_balancer.name())),
        internal: pool.internal,
        sku: strings.word(sku(pool.sku)),
        kind: strings.word(kind),
        given_name: strings.unique(given_name),
        family: strings.word(family(pool.family)),
        member_type: strings.word(if pool.pool_type == PoolType::Nic {
            "nic"
        } else {
            "ip"
        }),
        outbound: pool.outbound,
        services: pool.services.iter().filter_map(position).collect(),
        members: pool.members.clone(),
        proposed: Vec::new(),
        proposed_rest: 0,
        extensions: NONE,
    }
}

fn target(target: &Target) -> wire::Target {
    let (kind, name) = pool_kind(&target.pool);
    wire::Target {
        load_balancer: target.load_balancer.clone(),
        pool_kind: kind.into(),
        pool_name: name.into(),
    }
}

fn pool_kind(choice: &PoolChoice) -> (&'static str, &str) {
    match choice {
        PoolChoice::Shared => ("shared", ""),
        PoolChoice::PerService => ("per-service", ""),
        PoolChoice::Named(name) => ("named", name),
    }
}

fn sku(sku: Sku) -> &'static str {
    match sku {
        Sku::Basic => "basic",
        Sku::Standard => "standard",
    }
}

fn family(family: Family) -> &'static str {
    match family {
        Family::IPv4 => "IPv4",
        Family::IPv6 => "IPv6",
    }
}
