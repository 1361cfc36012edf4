//! What a forecast's steps come to for each Service: found by comparing states of Azure, whatever write is the cause.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{
    Forecast,
    assumed_writes::AssumedWrites,
    reach::{self, Obstacle, Port, Reach},
    without_placeholders,
};
use crate::{
    model::{Family, INTERNET, InternedStr, ResourceId, RuleProtocol, Snapshot, Sources, Topology},
    plan::services::observe::{MemberSet, World},
};

pub struct Consequences {
    /// By Service.
    pub dangers: Vec<Danger>,
    /// Of each pool that exists at the end.
    pub members: FxHashMap<ResourceId, Members>,
}

/// Names of Nodes, sorted.
#[derive(Default)]
pub struct Members {
    pub all: Vec<InternedStr>,
    /// By admin state.
    pub down: Vec<InternedStr>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Danger {
    pub service: InternedStr,
    #[serde(flatten)]
    pub loss: Loss,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "loses", rename_all = "camelCase")]
pub enum Loss {
    /// The addresses that go, and those that come.
    Address { old: Vec<String>, new: Vec<String> },
    /// Ports that take traffic now. If `temporary`, they take it again by the end.
    Traffic {
        ports: Vec<String>,
        cause: Obstacle,
        temporary: bool,
    },
    /// The sources that are let in now, and at the end.
    Restriction { old: Vec<String>, new: Vec<String> },
}

impl Forecast {
    /// `start` is what the forecast was made of. It is `present`, with whatever is being previewed.
    pub fn consequences(&self, present: &Snapshot, start: &Snapshot) -> Consequences {
        let before = reach::of_services(&World::observe(&Topology::new(present)));
        let (mut future, mut assumed_writes) = (start.clone(), AssumedWrites::default());
        let mut interrupted = BTreeMap::<&InternedStr, BTreeMap<Port, Obstacle>>::new();
        for step in &self.steps {
            let meanwhile = reach::of_services(&World::observe(&Topology::new(&future)));
            for (service, old) in &before {
                let stopped = stopped_ports(old, meanwhile.get(service));
                interrupted.entry(service).or_default().extend(stopped);
            }
            assumed_writes.apply(&mut future, &step.changes);
            for change in &step.cluster_changes {
                change.apply(&mut future.cluster, future.now);
            }
        }
        let topology = Topology::new(&future);
        let world = World::observe(&topology);
        let (mut after, mut dangers) = (reach::of_services(&world), Vec::new());
        for (service, old) in &before {
            let new = after.remove(service).unwrap_or_default();
            let interrupted = interrupted.remove(service).unwrap_or_default();
            for loss in losses(old, &new, interrupted) {
                let service = service.clone();
                dangers.push(Danger { service, loss });
            }
        }
        let members = members(&world);
        Consequences { dangers, members }
    }
}

fn members(world: &World) -> FxHashMap<ResourceId, Members> {
    let names = |nodes: &MemberSet| {
        let node_machines = nodes
            .ones()
            .filter_map(|at| world.topology.node_machines.get(at));
        node_machines
            .map(|node_machine| node_machine.node.name().clone())
            .collect()
    };
    let mut pools = FxHashMap::default();
    for (id, pool) in (world.traffic.pools.iter()).filter(|(id, _)| world.has_pool(id)) {
        let members = &pool.members.planned;
        let (all, down) = (names(members), names(&(members & &pool.down.planned)));
        pools.insert(id.clone(), Members { all, down });
    }
    pools
}

/// The ports that took traffic and take none.
fn stopped_ports(old: &Reach, new: Option<&Reach>) -> BTreeMap<Port, Obstacle> {
    let mut stopped = BTreeMap::new();
    for (port, _) in old.ports.iter().filter(|(_, obstacle)| obstacle.is_none()) {
        // A rule for HA ports has port 0, and serves every one.
        let every_port = (port.0, RuleProtocol::All, 0);
        let rule = new.and_then(|new| new.ports.get(port).or(new.ports.get(&every_port)));
        let obstacle = rule.copied().unwrap_or(Some(Obstacle::NoRule));
        stopped.extend(obstacle.map(|obstacle| (*port, obstacle)));
    }
    stopped
}

fn losses(old: &Reach, new: &Reach, interrupted: BTreeMap<Port, Obstacle>) -> Vec<Loss> {
    let mut losses = Vec::new();
    let keeps_addresses = old.addresses.is_subset(&new.addresses);
    if !keeps_addresses {
        losses.push(Loss::Address {
            old: only_in(&old.addresses, &new.addresses),
            new: only_in(&new.addresses, &old.addresses),
        });
    }

    let stopped = stopped_ports(old, Some(new));
    let mut by_cause = BTreeMap::<(bool, Obstacle), Vec<String>>::new();
    // That traffic pauses while an address is replaced goes without saying.
    let paused =
        (interrupted.iter()).filter(|(port, _)| keeps_addresses && !stopped.contains_key(port));
    for (port, cause) in stopped.iter().chain(paused) {
        let temporary = !stopped.contains_key(port);
        by_cause
            .entry((temporary, *cause))
            .or_default()
            .push(describe(*port));
    }
    for ((temporary, cause), ports) in by_cause {
        losses.push(Loss::Traffic {
            ports,
            cause,
            temporary,
        });
    }

    for (family, was) in &old.sources {
        // To let clients in again where none is, as after drift, is a repair.
        let is_restricted = !was.is_empty() && !was.includes_tag(INTERNET);
        if let Some(is) = new.sources.get(family)
            && is_restricted
            && !was.includes(is)
        {
            let (old, new) = (entries(was), entries(is));
            losses.push(Loss::Restriction { old, new });
        }
    }
    losses.dedup();
    losses
}

fn only_in(these: &BTreeSet<IpAddr>, those: &BTreeSet<IpAddr>) -> Vec<String> {
    let addresses = these.difference(those);
    addresses
        .map(|address| without_placeholders(&address.to_string()))
        .collect()
}

fn entries(sources: &Sources) -> Vec<String> {
    sources.per_rule().into_iter().flatten().collect()
}

/// Such as `80/TCP`.
fn describe((family, protocol, port): Port) -> String {
    let suffix = if family == Family::IPv6 {
        " (IPv6)"
    } else {
        ""
    };
    match (port, protocol) {
        (0, _) => format!("all ports{suffix}"),
        (_, RuleProtocol::All) => format!("{port}{suffix}"),
        _ => format!(
            "{port}/{}{suffix}",
            protocol.in_load_balancer().to_uppercase()
        ),
    }
}
