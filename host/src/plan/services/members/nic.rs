//! Members of NIC-based pools. All of a holder's joins and leaves fold into one write. Models go first when joining, so
//! that no new instance misses the pool, and last when a pool is emptied.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Occupants, movement_part};
use crate::{
    model::{
        Action, BackendPool, Change, Family, Freshness, Holder, Host, Kind, Membership, Movement,
        Part, Plan, Pool, PoolDecision, PoolEdit, Provisioning, Read, ResourceId, ScaleSet,
        Snapshot, Subject,
    },
    plan::{
        knowledge::{is_at_rest, is_broken},
        services::{Scene, firewall::Firewall},
    },
};

const WHILE_DELETING: Duration = Duration::from_secs(15);

pub struct Planner<'s, 'a> {
    scene: &'s Scene<'a>,
    firewall: &'s Firewall,
    pending: BTreeMap<&'a ResourceId, (&'a Holder, Vec<PoolEdit>, Vec<Part>)>,
}

/// What the Nodes of one scale set say about its model.
struct Votes<'a> {
    set: &'a ScaleSet,
    joins: Option<Subject>,
    leaves: Option<Subject>,
    has_member: bool,
}

impl<'s, 'a> Planner<'s, 'a> {
    pub fn new(scene: &'s Scene<'a>, firewall: &'s Firewall) -> Self {
        Self {
            scene,
            firewall,
            pending: BTreeMap::new(),
        }
    }

    /// Returns whether the edit is to be made.
    fn edit(&mut self, holder: &'a Holder, edit: Option<PoolEdit>, part: Part) -> bool {
        let left_out = part
            .subject
            .as_ref()
            .is_some_and(|subject| self.scene.is_left_out(&holder.id, subject));
        if left_out || holder.provisioning == Provisioning::Deleting {
            return false;
        }
        let (_, edits, parts) =
            self.pending
                .entry(&holder.id)
                .or_insert((holder, Vec::new(), Vec::new()));
        edits.extend(edit);
        parts.push(part);
        true
    }

    /// Returns whether a node is about to join.
    pub fn fill(&mut self, plan: &mut Plan, decided: &PoolDecision, listed: &BackendPool) -> bool {
        let (scene, pool) = (self.scene, &decided.pool);
        let stays = |position: &u32| {
            decided.verdict(*position).membership != Membership::Leave
                && self
                    .firewall
                    .can_rely_on(scene, &scene.topology.hosts[*position as usize])
        };
        // The last members leave only after their successors have joined.
        let is_served = pool.members.iter().any(stays);
        let may_leave = is_served
            || decided
                .wanted_members(scene.topology.hosts.len())
                .is_empty();
        let waiting_sets = self.plan_models(decided, is_served);
        let listed_at = scene
            .snapshot
            .azure
            .answered(&Read::Get(pool.load_balancer.clone()))
            .unwrap_or(Timestamp::MIN);
        let mut joining = false;
        for (host, position) in scene.topology.hosts.iter().zip(0..) {
            let Some(holder) = host.holder else { continue };
            let (is_member, verdict) = (holder.is_in(&pool.id), decided.verdict(position));
            let writing = scene.snapshot.activity.writing.contains_key(&holder.id);
            if is_member != listed.nic_members.contains(&holder.id) && !writing {
                plan.wants
                    .add(Read::Get(holder.id.clone()), Freshness::after(listed_at));
            }
            match (verdict.membership, is_member) {
                (Membership::Join, false) if holder.config_for(pool.family).is_some() => {
                    let waits = holder.id.kind() == Kind::Instance
                        && host
                            .scale_set
                            .is_some_and(|set| waiting_sets.contains(&set.id));
                    let part = || movement_part(host, Movement::Joins, pool, &verdict.why);
                    let joins = waits || self.edit(holder, Some(join(pool)), part());
                    joining |= joins && !scene.snapshot.activity.failing.contains_key(&holder.id);
                }
                (Membership::Leave, true) if may_leave => {
                    let part = movement_part(host, Movement::Leaves, pool, &verdict.why);
                    self.edit(holder, Some(leave(&pool.id)), part);
                }
                _ => {}
            }
        }
        joining
    }

    /// Returns the sets whose instances must wait for their model. A model leaves only a pool that another member
    /// serves, since under automatic upgrades its instances leave with it.
    fn plan_models(
        &mut self,
        decided: &PoolDecision,
        is_served: bool,
    ) -> FxHashSet<&'a ResourceId> {
        let (scene, pool) = (self.scene, &decided.pool);
        let mut waiting = FxHashSet::default();
        for Votes {
            set,
            joins,
            leaves,
            has_member,
        } in votes(scene, decided)
        {
            let Some(model) = scene.snapshot.azure.holders.get(&set.id) else {
                continue;
            };
            let can_join = model.config_for(pool.family).is_some()
                && !(set.windows_2019 && pool.family == Family::IPv6);
            let name = pool.id.describe();
            if joins.is_some() && can_join && !model.is_in(&pool.id) {
                let part = Part::new(
                    joins,
                    format!("add {name} to the model, so that new instances start in it"),
                );
                if self.edit(model, Some(join(pool)), part)
                    && !scene.snapshot.activity.failing.contains_key(&set.id)
                {
                    waiting.insert(&set.id);
                }
            } else if is_served && leaves.is_some() && !has_member && model.is_in(&pool.id) {
                let part = Part::new(
                    leaves,
                    format!("remove {name} from the model: none of the set's Nodes is a member"),
                );
                self.edit(model, Some(leave(&pool.id)), part);
            }
        }
        waiting
    }

    /// One Failed member makes Azure refuse every write to the load balancer, and another PUT repairs it.
    pub fn repair_failed_nics(&mut self, plan: &mut Plan) {
        let snapshot @ Snapshot {
            azure,
            activity,
            settings,
            ..
        } = self.scene.snapshot;
        for (failing, answer) in &activity.failing {
            let Some(load_balancer) = azure.load_balancers.get(failing) else {
                continue;
            };
            let answer = answer.to_lowercase();
            let listed_at = azure
                .answered(&Read::Get(failing.clone()))
                .unwrap_or(Timestamp::MIN);
            let is_suspect = |id: &&ResourceId| {
                id.kind() == Kind::Nic
                    && (answer.contains(&id.name().to_lowercase())
                        || answer.contains("notprovisioned"))
            };
            for pool in load_balancer
                .pools
                .iter()
                .filter(|pool| settings.pool_choice(pool.id.name()).is_some())
            {
                for id in pool.nic_members.iter().filter(is_suspect) {
                    plan.wants
                        .add(Read::Get(id.clone()), Freshness::after(listed_at));
                    if let Some(nic) = azure
                        .holders
                        .get(id)
                        .filter(|nic| is_broken(snapshot, id, nic.provisioning))
                    {
                        let reason = format!(
                            "repair its Failed state, which blocks {}",
                            pool.id.describe()
                        );
                        self.edit(nic, None, Part::new(None, reason));
                    }
                }
            }
        }
    }

    pub fn empty(
        &mut self,
        plan: &mut Plan,
        pool: &ResourceId,
        occupants: &Occupants<'a>,
        why: &str,
    ) {
        let (hosts, failing) = (
            &self.scene.topology.hosts,
            &self.scene.snapshot.activity.failing,
        );
        let nodes: FxHashMap<&ResourceId, &Host> = hosts
            .iter()
            .filter(|_| !occupants.holders.is_empty())
            .filter_map(|host| Some((&host.holder?.id, host)))
            .collect();
        let instances = occupants
            .holders
            .iter()
            .filter(|holder| !failing.contains_key(&holder.id));
        let occupied_sets: FxHashSet<ResourceId> =
            instances.filter_map(|holder| holder.id.parent()).collect();
        for holder in occupants
            .holders
            .iter()
            .filter(|holder| !occupied_sets.contains(&holder.id))
        {
            let subject = nodes
                .get(&holder.id)
                .map(|host| Subject::Node(host.node.name().clone()));
            let movement = subject.as_ref().map(|_| Movement::Leaves);
            let part = Part {
                movement,
                ..Part::new(subject, format!("leaves {}: {why}", pool.describe()))
            };
            self.edit(holder, Some(leave(pool)), part);
            if holder.provisioning == Provisioning::Deleting {
                plan.wants.add(
                    Read::Get(holder.id.clone()),
                    Freshness::every(WHILE_DELETING),
                );
            }
        }
    }

    pub fn write(self, plan: &mut Plan) {
        let snapshot = self.scene.snapshot;
        for (id, (holder, edits, parts)) in self.pending {
            // Compute orders writes itself, and a scale set that scales often is hardly ever at rest.
            let is_free = match id.kind() {
                Kind::Nic => is_at_rest(snapshot, plan, id),
                _ => !snapshot.activity.writing.contains_key(id),
            };
            if is_free {
                let action = Action::EditPools(edits);
                plan.changes.push(Change {
                    target: id.clone(),
                    action,
                    etag: holder.etag.clone(),
                    parts,
                });
            }
        }
    }
}

fn votes<'a>(scene: &Scene<'a>, decided: &PoolDecision) -> Vec<Votes<'a>> {
    let mut by_set = FxHashMap::<&ResourceId, Votes>::default();
    for (host, position) in scene.topology.hosts.iter().zip(0..) {
        let Some(set) = host.scale_set else { continue };
        let votes = by_set.entry(&set.id).or_insert(Votes {
            set,
            joins: None,
            leaves: None,
            has_member: false,
        });
        let subject = || Subject::Node(host.node.name().clone());
        match decided.verdict(position).membership {
            Membership::Join => {
                votes.joins.get_or_insert_with(subject);
                votes.has_member = true;
            }
            Membership::Leave => drop(votes.leaves.get_or_insert_with(subject)),
            Membership::Keep => {
                votes.has_member |= host
                    .holder
                    .is_some_and(|holder| holder.is_in(&decided.pool.id))
            }
        }
    }
    by_set.into_values().collect()
}

fn join(pool: &Pool) -> PoolEdit {
    PoolEdit::Join {
        pool: pool.id.clone(),
        family: pool.family,
    }
}

fn leave(pool: &ResourceId) -> PoolEdit {
    PoolEdit::Leave { pool: pool.clone() }
}
