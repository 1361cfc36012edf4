//! The condition of a Node that is being drained. It is True only when Azure has finished, and no rule of the
//! controller's can send the node a new connection. A Node that was never drained is not written.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    desired::Desired,
    gate::BATCH_TIME,
    observe::{Flow, MemberSet, World},
    report::Report,
    step::{Step, Wait},
};
use crate::{
    model::{
        AdminState, AdminStateChoice, ClusterChange, ClusterEdit, Decision, Drain, DrainState,
        DrainStatus, DrainUpdate, InternedStr, LAG_BOUND, Membership, Provisioning, Read,
        ResourceId, Snapshot, Subject, time::later,
    },
    plan::{
        fact::{Doubt, answered},
        knowledge::WHILE_BUSY,
    },
};

const FOREIGN_ADMIN_STATE: &str = "AdminStateKept";

/// By Node, the first cause that blocks one of its steps. A step that only waits for its turn is left out.
#[derive(Default)]
pub struct HeldSteps(BTreeMap<InternedStr, String>);

impl HeldSteps {
    pub fn add(&mut self, snapshot: &Snapshot, step: &Step, wait: &Wait) {
        let Some(Subject::Node(name)) = &step.key.owner else {
            return;
        };
        let refusal = snapshot.activity.refusal(&step.resource.lock(), &step.key);
        let cause = match (wait, refusal) {
            (Wait::Unsafe(cause) | Wait::Fix(cause), _) => cause.clone(),
            (_, Some(answer)) => format!("Azure refuses the change: {answer}"),
            _ => return,
        };
        self.0.entry(name.clone()).or_insert(cause);
    }
}

/// A plan's view of the drains, once its admitted steps count as started.
pub struct DrainReporter<'p> {
    pub world: &'p World<'p>,
    pub desired: &'p Desired<'p>,
    pub decision: &'p Decision,
    pub held: HeldSteps,
    pub about_to_serve: MemberSet,
}

impl DrainReporter<'_> {
    pub fn report(&self, report: &mut Report) {
        self.warn_of_foreign_admin_states(report);
        let (world, known) = (self.world, &self.world.drains);
        let draining = self.decision.drains.keys();
        let draining =
            draining.filter_map(|name| Some(world.topology.node_position(name)? as usize));
        let drained_before = known.statuses.keys().chain(known.inherited.keys()).copied();
        let nodes: BTreeSet<usize> = draining.chain(drained_before).collect();
        if nodes.is_empty() {
            return;
        }
        let reached = world.reached_members();
        let mut down_in = self.pools_to_record();
        for node in nodes {
            let flows = reached.iter().filter(|(_, members)| members.contains(node));
            let flows = Vec::from_iter(flows.map(|(flow, _)| *flow));
            let down_in = down_in.remove(&node).unwrap_or_default();
            let status = self.status(node, &flows, down_in, report);
            let node_machine = &world.topology.node_machines[node];
            if status.state == DrainState::DrainHeld {
                let (subject, reason) = (node_machine.node.subject(), status.state.reason());
                report.plan.warn(subject, reason, status.message.as_str());
            }
            if known.statuses.get(&node) != Some(&status) {
                let reason = format!("{}: {}", status.state.reason(), status.message);
                let edit = ClusterEdit::SetDrainStatus(Box::new(DrainUpdate {
                    keys: known.keys.clone(),
                    from: known.statuses.get(&node).cloned(),
                    to: status,
                }));
                let change = ClusterChange::of_node(node_machine.node, edit, reason);
                report.plan.cluster_changes.push(change);
            }
        }
    }

    /// Per node, the pools in which the controller is about to set it down, or may have.
    fn pools_to_record(&self) -> BTreeMap<usize, BTreeSet<String>> {
        let world = self.world;
        let mut pools = BTreeMap::<usize, BTreeSet<String>>::new();
        for pool in &self.desired.pools {
            for wanted in pool.admin_states.iter().filter(|one| one.is_to_be_down) {
                let name = DrainStatus::pool_name(&pool.listed.id);
                pools.entry(wanted.node).or_default().insert(name);
            }
        }
        for (id, pool) in world
            .traffic
            .pools
            .iter()
            .filter(|(_, pool)| !pool.down.possible.is_clear())
        {
            // A member that is down and no Node may be the machine of a Node that Azure has not shown yet.
            let has_unknown_member = pool
                .down
                .possible
                .ones()
                .any(|member| !world.traffic.backends[member].is_node);
            for node in world.drains.statuses.keys().copied() {
                let may_be_down = pool.down.possible.contains(node)
                    || (has_unknown_member && world.topology.node_machines[node].profile.is_none());
                if may_be_down && world.drains.record(node, id).is_some() {
                    let name = DrainStatus::pool_name(id);
                    pools.entry(node).or_default().insert(name);
                }
            }
        }
        for (node, former) in &world.drains.inherited {
            pools
                .entry(*node)
                .or_default()
                .extend(former.down_in.clone());
        }
        pools
    }

    /// `flows` are those that reach the node.
    fn status(
        &self,
        node: usize,
        flows: &[&Flow],
        mut down_in: BTreeSet<String>,
        report: &mut Report,
    ) -> DrainStatus {
        let world = self.world;
        let old = world.drains.statuses.get(&node);
        let drain = self
            .decision
            .drains
            .get(world.topology.node_machines[node].node.name());
        let is_out = flows.is_empty() && !self.about_to_serve.contains(node);
        let (state, message) = match (drain, old) {
            (Some(drain), _) if self.may_be_unknown_member(node) => {
                let cause = "its VM has not been found, and may be a pool's member that is no Node";
                (DrainState::DrainHeld, describe(drain, cause))
            }
            (Some(drain), Some(old)) if is_out => {
                self.state_once_unreached(node, drain, old, report)
            }
            (Some(drain), _) => self.state_while_reached(node, drain, flows),
            // A policy that has failed or has yet to answer has not ended the drain.
            (None, Some(old)) if self.decision.is_provisional => match old.state {
                DrainState::NotDraining => (old.state, old.message.to_string()),
                DrainState::Drained if is_out => (old.state, old.message.to_string()),
                _ => (
                    DrainState::DrainHeld,
                    "A policy has failed or has yet to answer".into(),
                ),
            },
            (None, _) => (DrainState::NotDraining, "No policy drains it".into()),
        };
        if let Some(old) = old.filter(|old| !old.down_in.is_subset(&down_in))
            && let Err(doubt) = self.require_finished(node, old.since)
        {
            report.read(&doubt);
            down_in.extend(old.down_in.clone());
        }

        // The time stays when a drain is held, so that the read that showed the cause needs no repeat.
        let is_held_now =
            |old: &DrainStatus| (old.state, state) == (DrainState::Draining, DrainState::DrainHeld);
        let unchanged = old.filter(|old| old.state == state || is_held_now(old));
        let now = world.snapshot.now;
        let this_second = || Timestamp::from_second(now.as_second()).unwrap_or(now);
        let since = unchanged.map_or_else(this_second, |old| old.since);
        if matches!(state, DrainState::Draining | DrainState::DrainHeld) {
            report.plan.revisit(now, later(since, BATCH_TIME));
        }
        DrainStatus {
            state,
            message: message.into(),
            since,
            down_in,
        }
    }

    fn may_be_unknown_member(&self, node: usize) -> bool {
        let (node_machine, traffic) = (
            &self.world.topology.node_machines[node],
            &self.world.traffic,
        );
        let is_unknown_nic = |member: usize| {
            let backend = &traffic.backends[member];
            !backend.is_node && backend.addresses.is_empty()
        };
        node_machine.profile.is_none()
            && node_machine.node.is_matched_by_name()
            && (self.desired.pools.iter())
                .filter_map(|pool| traffic.pools.get(&pool.listed.id))
                .any(|pool| pool.members.possible.ones().any(is_unknown_nic))
    }

    /// The next state of a draining node that no rule reaches.
    fn state_once_unreached(
        &self,
        node: usize,
        drain: &Drain,
        old: &DrainStatus,
        report: &mut Report,
    ) -> (DrainState, String) {
        let state = match old.state {
            // The gate must know of the drain before it can be reported.
            DrainState::NotDraining | DrainState::DrainHeld => DrainState::Draining,
            // Until then, reads may lack a rule that was just made, and the watch may show the Node as it was.
            DrainState::Draining => {
                match self.require_finished(node, later(old.since, LAG_BOUND)) {
                    Ok(()) if drain.wait.is_zero() => DrainState::Drained,
                    Ok(()) => DrainState::WaitingForConnections,
                    Err(doubt) => {
                        report.read(&doubt);
                        if let Some(cause) = doubt.failure(&self.world.snapshot.azure) {
                            return (DrainState::Draining, describe(drain, &cause));
                        }
                        DrainState::Draining
                    }
                }
            }
            DrainState::WaitingForConnections => {
                // `since` is cut to the second.
                let end = later(old.since, drain.wait + std::time::Duration::from_secs(1));
                report.plan.revisit(self.world.snapshot.now, end);
                match self.world.snapshot.now < end {
                    true => DrainState::WaitingForConnections,
                    false => DrainState::Drained,
                }
            }
            DrainState::Drained => DrainState::Drained,
        };
        (state, describe_progress(drain, state))
    }

    /// The state of a draining node that a rule reaches, or is about to.
    fn state_while_reached(
        &self,
        node: usize,
        drain: &Drain,
        flows: &[&Flow],
    ) -> (DrainState, String) {
        let name = self.world.topology.node_machines[node].node.name();
        let in_pool = |flow: &&Flow| {
            let cause = self.why_it_stays(node, flow)?;
            Some(format!("it stays in {}: {cause}", flow.pool.describe()))
        };
        let cause = (flows.iter().find_map(in_pool))
            .or_else(|| self.held.0.get(name).filter(|_| !flows.is_empty()).cloned())
            .or_else(|| {
                let cause = "a change is about to let it get new connections";
                self.about_to_serve.contains(node).then(|| cause.into())
            });
        match cause {
            Some(cause) => (DrainState::DrainHeld, describe(drain, &cause)),
            None => (
                DrainState::Draining,
                describe_progress(drain, DrainState::Draining),
            ),
        }
    }

    /// `None` if writes will stop this flow from reaching the node.
    fn why_it_stays(&self, node: usize, flow: &Flow) -> Option<String> {
        let (world, node_machine) = (self.world, &self.world.topology.node_machines[node]);
        let Some(pool) = self.desired.pool(&flow.pool) else {
            let cause = "the controller does not choose that pool's members";
            return self
                .decision
                .pools
                .contains_key(&flow.pool)
                .then(|| cause.into());
        };
        let verdict = pool.decided.verdict(node as u32);
        let is_member = pool
            .decided
            .pool
            .members
            .binary_search(&(node as u32))
            .is_ok();
        let admin_state = (pool
            .listed
            .member_for(node_machine, pool.decided.pool.family))
        .and_then(|member| pool.listed.admin_states.get(&member));
        let other_method = "drain it with method remove";
        if let Some(held) = &verdict.held {
            Some(held.to_string())
        } else if !is_member && verdict.membership != Membership::Join {
            let cause = "its scale set's upgrade policy is not Manual, so Azure may put it back at any time; drain it with method admin-state";
            world
                .follows_model_into(node, &flow.pool)
                .then(|| cause.into())
        } else if verdict.membership == Membership::Leave {
            None
        } else if verdict.admin_state != AdminStateChoice::Down {
            let why = &verdict.why;
            Some(format!("policy {} says: {}", why.policy, why.reason))
        } else if let Some(obstacle) = pool.no_admin_state {
            Some(format!("{obstacle}; {other_method}"))
        } else if admin_state == Some(&AdminState::Up) {
            Some("someone else has set its admin state to Up; set it to None".into())
        } else if !flow.has_probe {
            Some(format!(
                "the rule for {} has no health probe, so Azure ignores admin state for it; {other_method}",
                flow.describe()
            ))
        } else {
            None
        }
    }

    /// Succeeds if what was read is in effect: it was read after `since`, and no operation can still be changing it unseen.
    fn require_finished(&self, node: usize, since: Timestamp) -> Result<(), Doubt> {
        let Snapshot {
            azure,
            activity,
            settings,
            ..
        } = self.world.snapshot;
        let Some(earlier_writes_show_at) = activity.earlier_writes_show_at() else {
            return Ok(());
        };
        let after = since.max(earlier_writes_show_at);
        answered(azure, Read::List(settings.load_balancers()), after)?;
        let profile = self.world.topology.node_machines[node].profile;
        let ours = azure.load_balancers.values().filter(|load_balancer| {
            let mut rules = load_balancer.rules.iter();
            rules.any(|rule| {
                rule.owner.is_some() && !self.world.owners.of(rule.owner.as_ref()).is_foreign()
            })
        });
        let ids = ours.map(|load_balancer| load_balancer.id());
        ids.chain(profile.map(|profile| &profile.id))
            .try_for_each(|id| self.require_in_effect(id))
    }

    fn require_in_effect(&self, id: &ResourceId) -> Result<(), Doubt> {
        let Snapshot {
            azure, activity, ..
        } = self.world.snapshot;
        // What the controller's own write changes is among the bounds already.
        let is_own_write = activity.pending.contains_key(id) && !activity.failing.contains_key(id);
        match azure.provisioning(id) {
            Some(Provisioning::Creating | Provisioning::Updating) if !is_own_write => {
                Err(Doubt::recurring(id, WHILE_BUSY))
            }
            _ => Ok(()),
        }
    }

    /// A node that someone else has set down serves nothing, which is easy to overlook.
    fn warn_of_foreign_admin_states(&self, report: &mut Report) {
        let world = self.world;
        for pool in &self.desired.pools {
            for node in &pool.decided.pool.down {
                let is_to_serve =
                    pool.decided.verdict(*node).admin_state == AdminStateChoice::Clear;
                let node = *node as usize;
                if is_to_serve
                    && world.drains.record(node, &pool.listed.id).is_none()
                    && !world.drains.inherited.contains_key(&node)
                {
                    let message = format!(
                        "its admin state in {} is Down. The Node has no record that the controller set it, so it stays until you set it to None",
                        pool.listed.id.describe()
                    );
                    let subject = world.topology.node_machines[node].node.subject();
                    report.plan.warn(subject, FOREIGN_ADMIN_STATE, message);
                }
            }
        }
    }
}

fn describe(drain: &Drain, detail: &str) -> String {
    let why = &drain.why;
    format!("Policy {} drains it ({}): {detail}", why.policy, why.reason)
}

fn describe_progress(drain: &Drain, state: DrainState) -> String {
    let seconds = drain.wait.as_secs();
    match state {
        DrainState::Drained => describe(drain, "it gets no new connection"),
        DrainState::WaitingForConnections => describe(
            drain,
            &format!("it gets no new connection, and open ones have {seconds} s to end"),
        ),
        _ => describe(drain, "Azure has yet to finish"),
    }
}
