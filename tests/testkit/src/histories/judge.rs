//! The checks that follow every write to Azure.

use std::collections::{BTreeMap, BTreeSet};

use arm_simulator::{Call, Cloud, Kind};
use http::Method;
use poolkeeper::model::Cluster;

use super::{
    Failure, Finding, check, foreign,
    paths::{Member, Path, Paths, Reach, paths},
    sources::{Source, Sources},
    spec::Spec,
};

/// What the judge knows of a Service, which may have been deleted.
pub struct Record {
    pub name: String,
    /// Each spec that it has had since it was last seen served, since the controller may be acting on any.
    pub versions: Vec<Spec>,
    pub touched: bool,
    /// The addresses in its status, once it has any and until it is touched.
    pub published: Vec<String>,
}

/// What has happened since the last calm that the controller cannot know of at once.
#[derive(Default)]
pub struct Excuses {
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

pub struct Judge {
    /// By the prefix of their names in Azure.
    pub services: BTreeMap<String, Record>,
    pub nodes: BTreeSet<String>,
    /// Those that say that they are drained.
    pub drained: BTreeSet<String>,
    pub excuses: Excuses,
    pub failure: Option<Failure>,
    /// So many of the next writes meet another writer's.
    pub races: usize,
    /// A write is being looked at, as opposed to its operation ending.
    pub accepting: bool,
    cloud: Cloud,
    pub paths: Paths,
}

impl Judge {
    pub fn new(cloud: Cloud) -> Self {
        Self {
            services: BTreeMap::new(),
            nodes: BTreeSet::new(),
            drained: BTreeSet::new(),
            excuses: Excuses::default(),
            failure: None,
            races: 0,
            accepting: false,
            paths: paths(&cloud),
            cloud,
        }
    }

    /// Takes note of a change that was not the controller's.
    pub fn rebase(&mut self, cloud: &Cloud) {
        (self.cloud, self.paths) = (cloud.clone(), paths(cloud));
    }

    pub fn after_write(&mut self, cloud: &Cloud, call: &Call) {
        // When its operation ends, a write does something only if it has not landed before.
        let may_land = call.method == Method::DELETE || self.cloud.has_unlanded_writes();
        if !std::mem::take(&mut self.accepting) && !may_land {
            return;
        }
        let (cloud_before, before) = (
            std::mem::replace(&mut self.cloud, cloud.clone()),
            std::mem::take(&mut self.paths),
        );
        self.paths = paths(cloud);
        if call.kind() == Some(Kind::ScaleSet) {
            self.excuse_upgrades(&before);
        }
        tracing::info!(
            "{} {}{}",
            call.method,
            call.short_path(),
            self.describe_changes(&before)
        );
        let finding = foreign::check_unchanged(&cloud_before, cloud)
            .and_then(|()| self.check_paths(&before))
            .and_then(|()| self.check_drained())
            .and_then(|()| match call.kind() {
                Some(Kind::SecurityGroup) => check_node_to_node(&cloud.in_effect()),
                _ => Ok(()),
            });
        if let (None, Err(failure)) = (&self.failure, finding) {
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

    /// A scale set that upgrades its instances by itself is an outside writer.
    fn excuse_upgrades(&mut self, before: &Paths) {
        for (path, new) in &self.paths {
            let has_joined = |name: &String| {
                before
                    .get(path)
                    .is_some_and(|old| old.member(name).is_none())
            };
            self.excuses
                .upgraded
                .extend(new.names().into_iter().filter(has_joined));
        }
    }

    pub fn check_cluster(&mut self, cluster: &Cluster) -> Finding {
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

    fn check_paths(&self, before: &Paths) -> Finding {
        for (path, old) in before {
            if let Some(service) = self
                .services
                .get(&path.prefix)
                .filter(|service| !service.touched)
            {
                self.check_kept(service, path, old)?;
            }
        }
        for (path, new) in self
            .paths
            .iter()
            .filter(|_| !self.excuses.lost_security_rules)
        {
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
    pub fn open_to(&self, path: &Path, reach: &Reach) -> Sources {
        reach.open_to(|name| {
            path.is_filtered()
                && self.nodes.contains(name)
                && !self.excuses.lost_members
                && !self.excuses.new_machines.contains(name)
                && !self.excuses.upgraded.contains(name)
        })
    }

    /// The members that are running Nodes.
    pub fn serving<'a>(&'a self, reach: &'a Reach) -> impl Iterator<Item = &'a Member> {
        reach.members.iter().filter(|member| {
            member.is_running && member.is_chosen && self.nodes.contains(&member.name)
        })
    }

    /// Those, and the ones whose stop the controller may not have seen.
    fn thought_serving<'a>(&'a self, reach: &'a Reach) -> impl Iterator<Item = &'a Member> {
        reach.members.iter().filter(|member| {
            self.nodes.contains(&member.name)
                && member.is_chosen
                && (member.is_running || self.excuses.unnoticed_stops.contains(&member.name))
        })
    }

    fn check_kept(&self, service: &Record, path: &Path, old: &Reach) -> Finding {
        let (name, new) = (&service.name, self.paths.get(path));
        check!(AddressKept, new.is_some(), "{name} has lost {path}");
        let Some(new) = new.filter(|_| !self.excuses.lost_members) else {
            return Ok(());
        };
        if self
            .serving(old)
            .all(|member| self.excuses.unnoticed_starts.contains(&member.name))
        {
            return Ok(());
        }
        check!(
            BackendsKept,
            self.thought_serving(new).next().is_some(),
            "{name} has no running backend left: {:?} became {:?}",
            old.names(),
            new.names()
        );
        if self.excuses.lost_security_rules {
            return Ok(());
        }
        let is_wanted = |source: &Source| service.versions.iter().all(|spec| spec.permits(*source));
        for was in self.serving(old) {
            let stayed = new
                .member(&was.name)
                .filter(|_| !self.excuses.upgraded.contains(&was.name));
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
                        || self.thought_serving(new).any(|now| now.answers(source)),
                    "no member of {name} answers {source:?} at {path}"
                );
            }
        }
        Ok(())
    }

    fn describe_changes(&self, before: &Paths) -> String {
        let changed = before
            .keys()
            .chain(self.paths.keys())
            .filter(|path| before.get(path) != self.paths.get(path));
        let line = |path: &Path| {
            let name = self
                .services
                .get(&path.prefix)
                .map_or(&path.prefix, |service| &service.name);
            let now = self.paths.get(path).map(|now| {
                let down = now.members.iter().filter(|member| !member.is_chosen);
                let down = Vec::from_iter(down.map(|member| &member.name));
                format!(
                    "{:?}, down {down:?}, open to {:?}",
                    now.names(),
                    now.open_to(|_| true)
                )
            });
            format!("\n    {name} {path}: {}", now.as_deref().unwrap_or("gone"))
        };
        changed
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(line)
            .collect()
    }
}

/// No Service may come between the nodes, or between the control plane and a kubelet.
fn check_node_to_node(cloud: &Cloud) -> Finding {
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
