//! The checks that follow every write to Azure. The [`Checker`] compares the state before a write with the state after
//! it, and keeps the first failure.

use std::collections::{BTreeMap, BTreeSet};

use arm_simulator::{Call, Cloud, Kind};
use http::Method;
use poolkeeper::model::Cluster;

use super::{
    CheckResult, Failure, check, foreign,
    paths::{Member, Path, PathState, Paths, paths},
    sources::{Source, Sources},
    spec::Spec,
};

/// What the checker knows of a Service, which may have been deleted.
pub struct ServiceRecord {
    pub name: String,
    /// Each spec that it has had since it was last seen served, since the controller may be acting on any.
    pub versions: Vec<Spec>,
    /// It was changed or deleted since it was last seen served, so its address and backends may change.
    pub touched: bool,
    /// The addresses in its status, once it has any and until it is touched.
    pub published: Vec<String>,
}

/// Outside changes since the last quiet period. The controller cannot know of them at once, so the checks that they
/// would upset are suspended.
#[derive(Default)]
pub struct Exceptions {
    /// A pool has lost or gained a member, or is changing its type.
    pub lost_members: bool,
    pub lost_security_rules: bool,
    /// Machines that may have taken their pools from a scale set's model.
    pub new_machines: BTreeSet<String>,
    /// Instances that an automatic upgrade has put into a pool.
    pub upgraded: BTreeSet<String>,
    /// Machines that the controller may take to be running, though they have stopped.
    pub unnoticed_stops: BTreeSet<String>,
    /// Machines that the controller may take to be stopped, though they run again.
    pub unnoticed_starts: BTreeSet<String>,
}

pub struct Checker {
    /// By the prefix of their names in Azure.
    pub services: BTreeMap<String, ServiceRecord>,
    /// The Nodes that are registered and have a VM.
    pub nodes: BTreeSet<String>,
    /// The Nodes whose condition says that they are drained.
    pub drained: BTreeSet<String>,
    pub exceptions: Exceptions,
    pub failure: Option<Failure>,
    /// Before each of this many next writes, another writer changes the same resource.
    pub pending_races: usize,
    /// The next call of `after_write` is for the acceptance of a write, and not for the end of its operation.
    pub is_accepting_write: bool,
    cloud: Cloud,
    pub paths: Paths,
}

impl Checker {
    pub fn new(cloud: Cloud) -> Self {
        Self {
            services: BTreeMap::new(),
            nodes: BTreeSet::new(),
            drained: BTreeSet::new(),
            exceptions: Exceptions::default(),
            failure: None,
            pending_races: 0,
            is_accepting_write: false,
            paths: paths(&cloud),
            cloud,
        }
    }

    /// Takes note of a change that was not the controller's.
    pub fn note_outside_change(&mut self, cloud: &Cloud) {
        self.cloud = cloud.clone();
        self.paths = paths(cloud);
    }

    pub fn after_write(&mut self, cloud: &Cloud, call: &Call) {
        // When its operation ends, a write does something only if it has not landed before.
        let may_land = call.method == Method::DELETE || self.cloud.has_unlanded_writes();
        let is_acceptance = std::mem::take(&mut self.is_accepting_write);
        if !is_acceptance && !may_land {
            return;
        }
        let cloud_before = std::mem::replace(&mut self.cloud, cloud.clone());
        let before = std::mem::replace(&mut self.paths, paths(cloud));
        if call.kind() == Some(Kind::ScaleSet) {
            self.note_automatic_upgrades(&before);
        }
        tracing::info!(
            "{} {}{}",
            call.method,
            call.short_path(),
            self.describe_changes(&before)
        );
        let result = self.check_write(&cloud_before, &before, call);
        if let (None, Err(failure)) = (&self.failure, result) {
            let detail = format!(
                "after {} {}, {}",
                call.method,
                call.short_path(),
                failure.detail
            );
            tracing::error!("{detail}");
            self.failure = Some(Failure { detail, ..failure });
        }
    }

    fn check_write(&self, cloud_before: &Cloud, paths_before: &Paths, call: &Call) -> CheckResult {
        foreign::check_unchanged(cloud_before, &self.cloud)?;
        self.check_paths(paths_before)?;
        self.check_drained()?;
        if call.kind() == Some(Kind::SecurityGroup) {
            check_node_to_node(&self.cloud.in_effect())?;
        }
        Ok(())
    }

    /// Records the instances that joined a pool with a write of their scale set's model. Azure's automatic upgrade put
    /// them there, so the controller had no chance to prepare the security group.
    fn note_automatic_upgrades(&mut self, before: &Paths) {
        for (path, new) in &self.paths {
            let Some(old) = before.get(path) else {
                continue;
            };
            for name in new.names() {
                if old.member(&name).is_none() {
                    self.exceptions.upgraded.insert(name);
                }
            }
        }
    }

    /// No Node with a VM has been deleted, and no untouched Service's status has changed its addresses.
    pub fn check_cluster(&mut self, cluster: &Cluster) -> CheckResult {
        for node in &self.nodes {
            let exists = cluster.nodes.contains_key(node.as_str());
            check!(
                LiveNodeKept,
                exists,
                "{node} was deleted although its machine exists"
            );
        }
        for service in cluster.services.values() {
            let Some(record) = self
                .services
                .get_mut(service.prefix.as_str())
                .filter(|record| !record.touched)
            else {
                continue;
            };
            let now: Vec<String> = service
                .ingress()
                .map(|address| address.to_string())
                .collect();
            let was = std::mem::replace(&mut record.published, now);
            let is_kept = was.is_empty() || was == record.published;
            check!(
                AddressKept,
                is_kept,
                "the status of {} went from {was:?} to {:?}",
                record.name,
                record.published
            );
        }
        Ok(())
    }

    fn check_paths(&self, before: &Paths) -> CheckResult {
        for (path, old) in before {
            if let Some(service) = self
                .services
                .get(&path.prefix)
                .filter(|service| !service.touched)
            {
                self.check_kept(service, path, old)?;
            }
        }
        if self.exceptions.lost_security_rules {
            return Ok(());
        }
        for (path, new) in &self.paths {
            let Some(service) = self.services.get(&path.prefix) else {
                continue;
            };
            let was_open = before
                .get(path)
                .map(|old| self.open_to(path, old))
                .unwrap_or_default();
            for source in self.open_to(path, new).iter() {
                let is_wanted = service.versions.iter().any(|spec| spec.permits(source));
                check!(
                    NeverLooser,
                    is_wanted || was_open.contains(source),
                    "{} is open to {source:?} at {path}",
                    service.name
                );
            }
        }
        Ok(())
    }

    /// The sources that get in, among those that the controller could have kept out.
    pub fn open_to(&self, path: &Path, state: &PathState) -> Sources {
        state.open_to(|name| {
            path.is_filtered()
                && self.nodes.contains(name)
                && !self.exceptions.lost_members
                && !self.exceptions.new_machines.contains(name)
                && !self.exceptions.upgraded.contains(name)
        })
    }

    /// The members that are running Nodes.
    pub fn serving<'a>(&'a self, state: &'a PathState) -> impl Iterator<Item = &'a Member> {
        state.members.iter().filter(|member| {
            member.is_running && member.gets_new_connections && self.nodes.contains(&member.name)
        })
    }

    /// The members that are running Nodes, or stopped ones that the controller may still take to be running.
    fn believed_serving<'a>(&'a self, state: &'a PathState) -> impl Iterator<Item = &'a Member> {
        state.members.iter().filter(|member| {
            self.nodes.contains(&member.name)
                && member.gets_new_connections
                && (member.is_running || self.exceptions.unnoticed_stops.contains(&member.name))
        })
    }

    /// An untouched Service keeps this rule, a running backend, and its members' access.
    fn check_kept(&self, service: &ServiceRecord, path: &Path, old: &PathState) -> CheckResult {
        let (name, new) = (&service.name, self.paths.get(path));
        check!(AddressKept, new.is_some(), "{name} has lost {path}");
        let Some(new) = new.filter(|_| !self.exceptions.lost_members) else {
            return Ok(());
        };
        if self
            .serving(old)
            .all(|member| self.exceptions.unnoticed_starts.contains(&member.name))
        {
            return Ok(());
        }
        check!(
            BackendsKept,
            self.believed_serving(new).next().is_some(),
            "{name} has no running backend left: {:?} became {:?}",
            old.names(),
            new.names()
        );
        if self.exceptions.lost_security_rules {
            return Ok(());
        }
        let is_wanted = |source: &Source| service.versions.iter().all(|spec| spec.permits(*source));
        for was in self.serving(old) {
            let stayed = new
                .member(&was.name)
                .filter(|_| !self.exceptions.upgraded.contains(&was.name));
            check!(
                ProbesKept,
                !was.admits_probes || stayed.is_none_or(|now| now.admits_probes),
                "{} is shut to the probes of {name} at {path}",
                was.name
            );
            for source in was.admits.iter().filter(is_wanted) {
                check!(
                    AccessKept,
                    stayed.is_none_or(|now| now.admits.contains(source)),
                    "{name} is shut to {source:?} at {path} on {}",
                    was.name
                );
                check!(
                    AccessKept,
                    !was.answers(source)
                        || self.believed_serving(new).any(|now| now.answers(source)),
                    "no member of {name} answers {source:?} at {path}"
                );
            }
        }
        Ok(())
    }

    /// One line of the log for each path that a write has changed.
    fn describe_changes(&self, before: &Paths) -> String {
        let mut lines = String::new();
        for path in BTreeSet::from_iter(before.keys().chain(self.paths.keys())) {
            let now = self.paths.get(path);
            if before.get(path) == now {
                continue;
            }
            let name = self
                .services
                .get(&path.prefix)
                .map_or(&path.prefix, |service| &service.name);
            let state = match now {
                None => "gone".to_owned(),
                Some(now) => {
                    let down = now
                        .members
                        .iter()
                        .filter(|member| !member.gets_new_connections);
                    let down = Vec::from_iter(down.map(|member| &member.name));
                    format!(
                        "{:?}, down {down:?}, open to {:?}",
                        now.names(),
                        now.open_to(|_| true)
                    )
                }
            };
            lines += &format!("\n    {name} {path}: {state}");
        }
        lines
    }
}

/// The security group lets the virtual network reach every VM's kubelet and overlay ports.
fn check_node_to_node(cloud: &Cloud) -> CheckResult {
    const KUBELET: (&str, u16) = ("Tcp", 10250);
    const VXLAN: (&str, u16) = ("Udp", 4789);
    let firewall = cloud.firewall();
    for address in cloud.machine_addresses() {
        let source = Source::Neighbour.address(address.contains(':'));
        for (protocol, port) in [KUBELET, VXLAN] {
            check!(
                NodesConnected,
                firewall.admits(source, &address, protocol, port),
                "the virtual network is shut out of {protocol} {address}:{port}"
            );
        }
    }
    Ok(())
}
