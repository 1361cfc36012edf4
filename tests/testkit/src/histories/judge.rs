//! The checks that follow every write to Azure.

use std::collections::{BTreeMap, BTreeSet};

use arm_simulator::{Call, Cloud};
use http::Method;
use poolkeeper::model::Cluster;

use super::{
    Failure, Finding, check, foreign,
    paths::{Path, Paths, Reach, paths},
    spec::{Source, Spec},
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
#[derive(Clone, Copy, Default)]
pub struct Excuses {
    pub lost_members: bool,
    pub lost_security_rules: bool,
}

pub struct Judge {
    /// By the prefix of their names in Azure.
    pub services: BTreeMap<String, Record>,
    pub nodes: BTreeSet<String>,
    pub excuses: Excuses,
    pub failure: Option<Failure>,
    /// So many of the next writes meet another writer's.
    pub races: usize,
    /// A write is being looked at, as opposed to its operation ending.
    pub accepting: bool,
    cloud: Cloud,
    paths: Paths,
}

impl Judge {
    pub fn new(cloud: Cloud) -> Self {
        Self {
            services: BTreeMap::new(),
            nodes: BTreeSet::new(),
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
        // Only a deletion does anything when its operation ends.
        if !std::mem::take(&mut self.accepting) && call.method != Method::DELETE {
            return;
        }
        let (cloud_before, before) = (
            std::mem::replace(&mut self.cloud, cloud.clone()),
            std::mem::take(&mut self.paths),
        );
        self.paths = paths(cloud);
        tracing::info!(
            "{} {}{}",
            call.method,
            call.short_path(),
            self.describe_changes(&before)
        );
        let finding =
            foreign::check_unchanged(&cloud_before, cloud).and_then(|()| self.check_paths(&before));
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
            let was_open = |source: &Source| {
                before
                    .get(path)
                    .is_some_and(|old| old.open_to.contains(source))
            };
            for &source in new.open_to.iter().filter(|source| !was_open(source)) {
                let is_wanted = service.versions.iter().any(|spec| spec.permits(source));
                check!(
                    NeverLooser,
                    is_wanted,
                    "{} is open to {source:?} at {path}",
                    service.name
                );
            }
        }
        Ok(())
    }

    fn check_kept(&self, service: &Record, path: &Path, old: &Reach) -> Finding {
        let (name, new) = (&service.name, self.paths.get(path));
        check!(AddressKept, new.is_some(), "{name} has lost {path}");
        let Some(new) = new.filter(|_| !self.excuses.lost_members) else {
            return Ok(());
        };
        let has_nodes = |reach: &Reach| {
            reach
                .backends
                .iter()
                .any(|machine| self.nodes.contains(machine))
        };
        check!(
            BackendsKept,
            has_nodes(new) || !has_nodes(old),
            "{name} has lost its last backends {:?}",
            old.backends
        );
        if !has_nodes(old) {
            return Ok(());
        }
        // The rule that shuts neighbours out covers the whole of a shared address.
        for &source in old
            .open_to
            .difference(&new.open_to)
            .filter(|source| **source != Source::Neighbour)
        {
            let is_wanted = service.versions.iter().all(|spec| spec.permits(source));
            check!(
                AccessKept,
                !is_wanted || self.excuses.lost_security_rules,
                "{name} is shut to {source:?} at {path}"
            );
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
            let now = self
                .paths
                .get(path)
                .map(|now| format!("{:?}, open to {:?}", now.backends, now.open_to));
            format!("\n    {name} {path}: {}", now.as_deref().unwrap_or("gone"))
        };
        changed
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(line)
            .collect()
    }
}
