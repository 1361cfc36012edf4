//! A node's machine, and for each pool whether it is a member, what each policy said and what will happen.

use serde::Serialize;

use super::{Explainable, PolicyAnswer, RelatedObjects};
use crate::{
    cli::{
        page::{Page, some_of},
        survey::why_no_machine,
    },
    model::{
        AdminStateChoice, Condition, DRAINED_CONDITION, InternedStr, Machine, MachineKind,
        Membership, NetworkProfile, PoolDecision, ProviderId, ResourceId, Topology, Verdict,
    },
    policy::Evaluation,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeFacts {
    #[serde(skip)]
    related: RelatedObjects,
    ready: bool,
    cordoned: bool,
    /// `poolkeeper.io/LoadBalancerDrained`, as in its status.
    condition: Option<Condition>,
    taints: Vec<String>,
    addresses: Vec<String>,
    pod_ranges: Vec<String>,
    machine: Option<MachineFacts>,
    /// Why no machine was found.
    no_machine: Option<String>,
    pools: Vec<NodeInPool>,
    /// Pools that hold its NIC and that no Service of this controller uses.
    other_pools: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MachineFacts {
    id: ResourceId,
    kind: MachineKind,
    found_by: &'static str,
    vm_set: Option<String>,
    size: InternedStr,
    zone: Option<InternedStr>,
    power: Option<InternedStr>,
    provisioning: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeInPool {
    name: String,
    services: Vec<InternedStr>,
    #[serde(flatten)]
    outcome: MemberState,
    policies: Vec<PolicyAnswer>,
    /// Why a guard rail overrides the policies.
    held: Option<InternedStr>,
}

/// What a node is in one pool, and what it is to become.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberState {
    member_now: bool,
    member_after: bool,
    down_now: bool,
    down_after: bool,
}

impl MemberState {
    /// Returns a function from a node's position to its state in this pool.
    pub fn in_pool(topology: &Topology, decided: &PoolDecision) -> impl Fn(u32) -> Self {
        let after = decided.members_after(&topology.node_machines);
        let serving = decided.serving_members(topology.node_machines.len());
        move |node| {
            let is_in = |nodes: &[u32]| nodes.binary_search(&node).is_ok();
            Self {
                member_now: is_in(&decided.pool.members),
                member_after: is_in(&after),
                down_now: is_in(&decided.pool.down),
                down_after: is_in(&after) && !is_in(&serving),
            }
        }
    }

    pub fn describe(&self) -> &'static str {
        match (self.member_now, self.member_after) {
            (false, true) => "joins",
            (true, false) => "leaves",
            (true, true) if self.down_after => "stays in, and gets no new connection",
            (true, true) => "stays in",
            (false, false) => "stays out",
        }
    }
}

impl NodeFacts {
    pub fn new(topology: &Topology, evaluation: &Evaluation, position: u32) -> Self {
        let node_machine = topology.node_machines[position as usize];
        let (node, decided) = (node_machine.node, &evaluation.decision.pools);
        let pools = decided.iter().map(|(id, pool)| NodeInPool {
            name: id.short_name(),
            services: pool.pool.services.clone(),
            outcome: MemberState::in_pool(topology, pool)(position),
            policies: PolicyAnswer::of_each_policy(evaluation, |report| {
                report.verdicts.get(id)?.verdict(position).map(describe)
            }),
            held: pool.verdict(position).held.clone(),
        });
        let other_pools = node_machine
            .profile
            .into_iter()
            .flat_map(NetworkProfile::pools)
            .filter(|id| !decided.contains_key(id));
        Self {
            related: RelatedObjects {
                subjects: [node.subject()].into(),
                resources: node_machine
                    .profile
                    .iter()
                    .map(|profile| profile.id.lock())
                    .collect(),
            },
            ready: node.is_ready(),
            cordoned: node.spec.unschedulable,
            condition: node.condition(DRAINED_CONDITION).cloned(),
            taints: node
                .spec
                .taints
                .iter()
                .map(|taint| format!("{}:{}", taint.key, taint.effect))
                .collect(),
            addresses: node
                .internal_ips()
                .map(|address| address.to_string())
                .collect(),
            pod_ranges: node
                .spec
                .pod_ranges
                .iter()
                .map(ToString::to_string)
                .collect(),
            machine: node_machine
                .machine
                .map(|machine| MachineFacts::new(machine, &node.spec.provider_id)),
            no_machine: node_machine
                .machine
                .is_none()
                .then(|| why_no_machine(&node_machine)),
            pools: pools.collect(),
            other_pools: other_pools.map(ResourceId::short_name).collect(),
        }
    }
}

impl MachineFacts {
    fn new(machine: &Machine, provider_id: &ProviderId) -> Self {
        Self {
            id: machine.id.clone(),
            kind: machine.kind,
            found_by: if *provider_id == ProviderId::Unset {
                "name"
            } else {
                "provider ID"
            },
            vm_set: machine.vm_set.as_ref().map(|set| set.name().into()),
            size: machine.size.clone(),
            zone: machine.zone.clone(),
            power: machine.power.clone().map(|power| power.0),
            provisioning: format!("{:?}", machine.provisioning),
        }
    }

    fn show(&self, page: &mut Page) {
        let set = self.vm_set.as_deref().unwrap_or_default();
        page.field("id", &self.id);
        page.field("found by", self.found_by);
        page.field(
            "kind",
            match self.kind {
                MachineKind::UniformScaleSet => format!("instance of uniform scale set {set}"),
                MachineKind::FlexibleScaleSet => format!("VM in flexible scale set {set}"),
                MachineKind::AvailabilitySet => format!("VM in availability set {set}"),
                MachineKind::Standalone => "standalone VM".into(),
            },
        );
        page.field("size", &self.size);
        page.field("zone", self.zone.as_deref().unwrap_or("none"));
        page.field("power", self.power.as_deref().unwrap_or("not read"));
        page.field("provisioning", &self.provisioning);
    }
}

fn describe(verdict: &Verdict) -> String {
    let word = match verdict.membership {
        _ if verdict.admin_state == AdminStateChoice::Down => "down",
        Membership::Join => "join",
        Membership::Leave => "leave",
        Membership::Keep => "keep as is",
    };
    format!("{word}: {}", verdict.why.reason)
}

impl Explainable for NodeFacts {
    fn related(&self) -> RelatedObjects {
        self.related.clone()
    }

    fn show(&self, page: &mut Page) {
        let cordon = if self.cordoned { ", cordoned" } else { "" };
        page.field(
            "state",
            format_args!("{}{cordon}", if self.ready { "Ready" } else { "not Ready" }),
        );
        if let Some(it) = &self.condition {
            let said = format!("{} ({}): {}", it.status, it.reason, it.message);
            page.field("drained", said);
        }
        page.field("taints", some_of(&self.taints));
        page.field("addresses", some_of(&self.addresses));
        page.field("podCIDRs", some_of(&self.pod_ranges));
        page.heading("Machine");
        if let Some(machine) = &self.machine {
            machine.show(page);
        }
        if let Some(why) = &self.no_machine {
            page.line(format_args!("  none: {why}"));
        }
        for pool in &self.pools {
            page.heading(format_args!("Pool {}", pool.name));
            page.field("serves", some_of(&pool.services));
            let now = match (pool.outcome.member_now, pool.outcome.down_now) {
                (true, true) => "a member, with the admin state Down",
                (true, false) => "a member",
                (false, _) => "not a member",
            };
            page.field("in Azure now", now);
            for answer in &pool.policies {
                answer.show(page);
            }
            if let Some(why) = &pool.held {
                page.field("guard rail", why);
            }
            page.field("outcome", pool.outcome.describe());
        }
        page.list("Other pools that hold its NIC", &self.other_pools);
    }
}
