//! Plans everything that Services of type LoadBalancer need, one Azure resource at a time.

mod firewall;
mod goals;
mod index;
mod load_balancer;
mod members;
mod owners;
mod pools;
mod private_link;
mod public_ip;
mod reads;
mod status;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

pub use self::reads::first_reads;
use self::{goals::Goal, index::Index, owners::Owners};
use super::knowledge::{Blocked, answered_since};
use crate::model::{
    Decision, Host, Plan, Read, ResourceId, Service, Settings, Snapshot, Subject, Text, Topology,
};

const SYNC_FAILED: &str = "SyncLoadBalancerFailed";
const DELETE_FAILED: &str = "DeleteLoadBalancerFailed";
const INVALID_ANNOTATION: &str = "InvalidAnnotation";
const KEPT: &str = "ResourceKept";

/// What all the planners of Services look at.
struct Scene<'a> {
    topology: &'a Topology<'a>,
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    decision: &'a Decision,
    owners: Owners<'a>,
    index: Index<'a>,
    /// By Service prefix. A served Service without a goal keeps what it has.
    goals: FxHashMap<Text, Goal<'a>>,
}

pub fn plan(topology: &Topology, decision: &Decision, plan: &mut Plan) {
    let snapshot = topology.snapshot;
    let (settings, owners, index) = (
        &snapshot.settings,
        Owners::new(topology),
        Index::new(snapshot),
    );
    let mut scene = Scene {
        topology,
        snapshot,
        settings,
        decision,
        owners,
        index,
        goals: FxHashMap::default(),
    };
    reads::keep_current(&scene, &mut plan.wants);
    status::add_finalizers(&scene, plan);
    if let Err(blocked) = answered_since(
        &snapshot.azure,
        &Read::List(settings.load_balancers()),
        Timestamp::MIN,
    ) {
        for service in scene.topology.services.iter().chain(&scene.owners.leaving) {
            hold(plan, service, &blocked);
        }
        return;
    }
    scene.goals = goals::resolve(&scene, plan);

    let firewall = firewall::plan(&scene, plan);
    let pools = pools::Uses::new(&scene, plan);
    load_balancer::plan(&scene, &firewall, &pools, plan);
    members::plan(&scene, &firewall, &pools, plan);
    status::publish(&scene, plan);
    public_ip::plan(&scene, &firewall, plan);
    private_link::plan(&scene, &pools, plan);
    status::release(&scene, plan);
}

impl<'a> Scene<'a> {
    /// Oldest Service first.
    fn goals(&self) -> impl Iterator<Item = &Goal<'a>> {
        self.topology
            .services
            .iter()
            .filter_map(|service| self.goals.get(&service.prefix))
    }

    fn is_left_out(&self, resource: &ResourceId, subject: &Subject) -> bool {
        self.snapshot.activity.left_out(resource, subject).is_some()
    }

    /// Such a write may be taking the node out of a pool, on the word of an earlier verdict.
    fn is_being_written(&self, host: &Host) -> bool {
        host.holder
            .is_some_and(|holder| self.snapshot.activity.writing.contains_key(&holder.id))
    }

    /// The start of a network resource's body.
    fn new_resource(&self) -> Value {
        let mut body = json!({"location": self.settings.location, "properties": {}});
        if let Some(zone) = &self.settings.edge_zone {
            body["extendedLocation"] = json!(zone);
        }
        body
    }
}

/// Marks a Service as unfinished, and says why if that needs someone's attention.
fn hold(plan: &mut Plan, service: &Service, blocked: &Blocked) {
    plan.unfinished.insert(service.key.clone());
    if let Blocked::By(cause) = blocked {
        let reason = if service.wants_load_balancer() {
            SYNC_FAILED
        } else {
            DELETE_FAILED
        };
        plan.warn(service.subject(), reason, cause);
    }
}

fn mark_unfinished(plan: &mut Plan, subject: &Subject) {
    if let Subject::Service(key) = subject
        && !is_abandoned(subject)
    {
        plan.unfinished.insert(key.clone());
    }
}

/// What a vanished Service left behind goes by its name prefix.
fn is_abandoned(subject: &Subject) -> bool {
    matches!(subject, Subject::Service(key) if !key.contains('/'))
}

fn warn_kept(plan: &mut Plan, subject: &Subject, message: String) {
    if !is_abandoned(subject) {
        plan.warn(subject.clone(), KEPT, message);
    }
}
