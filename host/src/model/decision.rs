//! What the policy chain decided, after the guard rails: a placement for every served Service, and a verdict for every
//! node in every pool. A node is named by its position in `Topology::node_machines`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{InternedStr, NodeMachine, Pool, PoolType, ResourceId, Subject};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    /// One entry for each of `Topology::services`, by `namespace/name`.
    pub placements: BTreeMap<InternedStr, Placement>,
    /// One entry for each of `Topology::pools`.
    pub pools: BTreeMap<ResourceId, PoolDecision>,
    /// What enforced policies warn of. A warning changes nothing in Azure.
    pub warnings: Vec<(Subject, Why)>,
    /// When a policy wants to be asked again although nothing has changed.
    pub ask_again_at: Option<Timestamp>,
    /// By name, the Nodes that policies drain. Each gets a condition that says when it takes no new connection.
    pub drains: BTreeMap<InternedStr, Drain>,
    /// A policy has failed or has yet to answer, so a drain that is missing may not have ended.
    pub is_provisional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    pub why: Why,
    /// How long open connections get before the Node says that it is drained.
    pub wait: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    Placed(Target, Why),
    /// The Service gets a Warning event, keeps whatever it has in Azure, and can only be tightened.
    Refused(Why),
    /// The Service keeps its address and takes no traffic. No later policy can place it.
    Closed(Why),
}

impl Placement {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Placed(target, _) => Some(target),
            Self::Refused(_) | Self::Closed(_) => None,
        }
    }

    pub fn why(&self) -> &Why {
        let (Self::Placed(_, why) | Self::Refused(why) | Self::Closed(why)) = self;
        why
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed(_))
    }
}

/// Where a Service's frontends and rules go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// Without `-internal`, which the controller appends for an internal Service.
    pub load_balancer: String,
    pub pool: PoolChoice,
}

/// Policies choose a kind of pool and the controller names it, so that a pool's name alone shows whose it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolChoice {
    /// The cluster's pool.
    Shared,
    /// The Service's own IP-based pool, as for Local Services under several Standard load balancers.
    PerService,
    /// A pool of the policy's making. Services that give the same name share it.
    Named(String),
}

/// The policy that decided something, and the reason that it gave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Why {
    pub policy: InternedStr,
    pub reason: InternedStr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Membership {
    Join,
    Leave,
    /// A member stays and an outsider stays out.
    Keep,
}

/// What is to become of a member's admin state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum AdminStateChoice {
    Keep,
    Down,
    /// Lets the member serve again, if the controller had set it down.
    Clear,
}

/// What is to happen to one node in one pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// What is to be done. `Keep` whenever `held` is set.
    pub membership: Membership,
    /// `Down` goes with the membership `Keep`.
    pub admin_state: AdminStateChoice,
    pub why: Why,
    /// Why a guard rail overrode the policy, and the fix.
    pub held: Option<InternedStr>,
}

impl Verdict {
    /// The verdict as policies and their test cases spell it.
    pub fn word(&self) -> &'static str {
        match (self.membership, self.admin_state) {
            (_, AdminStateChoice::Down) => "down",
            (Membership::Join, _) => "join",
            (Membership::Leave, _) => "leave",
            (Membership::Keep, _) => "keep",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolDecision {
    pub pool: Pool,
    /// Sorted by node position. Sparse, because a pool per Service times every node would be millions.
    pub listed: Vec<(u32, Arc<Verdict>)>,
    /// For every node not listed.
    pub rest: Arc<Verdict>,
    /// Warnings for the pool's Services, such as a guard rail that holds many changes.
    pub warnings: Vec<String>,
}

impl PoolDecision {
    pub fn verdict(&self, node: u32) -> &Verdict {
        self.listed
            .binary_search_by_key(&node, |(listed, _)| *listed)
            .map_or(&self.rest, |at| &self.listed[at].1)
    }

    /// The positions of the nodes that are to be members, ascending, out of `node_count`.
    pub fn wanted_members(&self, node_count: usize) -> Vec<u32> {
        let mut wanted: Vec<u32> = match self.rest.membership {
            Membership::Join => (0..node_count as u32).collect(),
            Membership::Keep => self.pool.members.clone(),
            Membership::Leave => Vec::new(),
        };
        // A node with a verdict of its own does not follow `rest`. Both lists ascend, so one pass removes those nodes.
        let mut listed = self.listed.iter().map(|(node, _)| *node).peekable();
        wanted.retain(|node| {
            while listed.next_if(|other| other < node).is_some() {}
            listed.peek() != Some(node)
        });
        for (node, verdict) in &self.listed {
            let is_wanted = match verdict.membership {
                Membership::Join => true,
                Membership::Leave => false,
                Membership::Keep => self.pool.members.binary_search(node).is_ok(),
            };
            if is_wanted {
                wanted.push(*node);
            }
        }
        // The list is now two ascending runs, which the stable sort merges in linear time.
        wanted.sort();
        wanted
    }

    /// The members that are to be down by admin state, ascending.
    pub fn down_members(&self) -> impl Iterator<Item = u32> {
        let is_down = |(node, verdict): &&(u32, Arc<Verdict>)| {
            verdict.admin_state == AdminStateChoice::Down
                && self.pool.members.binary_search(node).is_ok()
        };
        self.listed.iter().filter(is_down).map(|(node, _)| *node)
    }

    /// The wanted members, less those that are to be down or to stay so.
    pub fn serving_members(&self, node_count: usize) -> Vec<u32> {
        let mut members = self.wanted_members(node_count);
        let stays_down = |node: &u32| self.verdict(*node).admin_state == AdminStateChoice::Keep;
        let staying = self.pool.down.iter().copied().filter(stays_down);
        let mut down: Vec<u32> = self.down_members().chain(staying).collect();
        down.sort_unstable();
        members.retain(|node| down.binary_search(node).is_err());
        members
    }

    /// The wanted members, less those that are not members yet and have no NIC or address to join with.
    pub fn members_after(&self, node_machines: &[NodeMachine]) -> Vec<u32> {
        let can_join = |node_machine: &NodeMachine| match self.pool.pool_type {
            PoolType::Nic => node_machine.profile.is_some(),
            PoolType::Ip => node_machine.node.internal_ip(self.pool.family).is_some(),
        };
        let mut members = self.wanted_members(node_machines.len());
        members.retain(|node| {
            can_join(&node_machines[*node as usize])
                || self.pool.members.binary_search(node).is_ok()
        });
        members
    }
}
