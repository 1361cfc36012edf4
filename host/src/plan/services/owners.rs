//! Whose the things in Azure are, judged by the Service prefix in their names.

use rustc_hash::FxHashMap;

use super::public_ip;
use crate::model::{
    Attachment, LoadBalancer, Rule, Service, Settings, Snapshot, Subject, Text, Topology, names,
};

#[derive(Clone, Copy)]
pub enum Standing<'a> {
    Served(&'a Service),
    /// It has this controller's finalizer and no longer wants a load balancer.
    Leaving(&'a Service),
    /// Left on one of this cluster's load balancers by a Service that lost its finalizer.
    Abandoned,
    /// Another controller's, or not provably this one's.
    Foreign,
}

pub struct Owners<'a> {
    by_prefix: FxHashMap<Text, Standing<'a>>,
    pub leaving: Vec<&'a Service>,
}

impl<'a> Owners<'a> {
    pub fn new(topology: &Topology<'a>) -> Self {
        let snapshot = topology.snapshot;
        let finalizer = snapshot.settings.finalizer();
        let mut owners = Self {
            by_prefix: FxHashMap::default(),
            leaving: Vec::new(),
        };
        for service in snapshot.cluster.services.values() {
            let standing = if service.is_served(&snapshot.settings) {
                Standing::Served(service)
            } else if service.wants_load_balancer() {
                Standing::Foreign
            } else if service.has_finalizer(&finalizer) {
                owners.leaving.push(service);
                Standing::Leaving(service)
            } else {
                continue;
            };
            owners.by_prefix.insert(service.prefix.clone(), standing);
        }
        for prefix in topology.attached_prefixes() {
            owners.by_prefix.entry(prefix.clone()).or_insert_with(|| {
                let ours = topology
                    .attachments(prefix)
                    .iter()
                    .all(|attachment| is_ours(snapshot, attachment));
                if ours {
                    Standing::Abandoned
                } else {
                    Standing::Foreign
                }
            });
        }
        owners
    }

    /// `None` if neither a Service nor a load balancer knows the prefix.
    pub fn known(&self, prefix: &str) -> Option<Standing<'a>> {
        self.by_prefix.get(prefix).copied()
    }

    pub fn standing(&self, prefix: Option<&Text>) -> Standing<'a> {
        prefix
            .and_then(|prefix| self.known(prefix))
            .unwrap_or(Standing::Foreign)
    }

    /// Whether all that bears this prefix is to be removed.
    pub fn is_departing(&self, prefix: Option<&Text>) -> bool {
        matches!(
            self.standing(prefix),
            Standing::Leaving(_) | Standing::Abandoned
        )
    }

    pub fn subject(&self, prefix: &Text) -> Subject {
        match self.standing(Some(prefix)) {
            Standing::Served(service) | Standing::Leaving(service) => service.subject(),
            Standing::Abandoned | Standing::Foreign => Subject::Service(prefix.clone()),
        }
    }
}

fn is_ours(snapshot: &Snapshot, attachment: &Attachment) -> bool {
    let (settings, load_balancer) = (&snapshot.settings, attachment.load_balancer);
    if let Some(id) = &attachment.frontend.public_ip
        && snapshot
            .azure
            .documents
            .get(id)
            .is_none_or(|address| public_ip::is_another_clusters(snapshot, address))
    {
        return false;
    }
    // There, a pool may bear the name of a Service that no longer exists.
    if is_profile(settings, load_balancer) {
        return true;
    }
    let uses_our_pools = |rule: &Rule| {
        rule.pools
            .iter()
            .all(|pool| settings.pool_choice(pool).is_some())
    };
    let has_our_pool = load_balancer
        .pools
        .iter()
        .any(|pool| settings.pool_choice(pool.id.name()).is_some());
    let has_our_name = names::base_name(load_balancer.id().name())
        .eq_ignore_ascii_case(&settings.default_load_balancer());
    if attachment.rules.is_empty() {
        (has_our_pool || has_our_name)
            && load_balancer
                .rules
                .iter()
                .filter(|rule| rule.owner.is_some())
                .all(uses_our_pools)
    } else {
        has_our_pool && attachment.rules.iter().all(|rule| uses_our_pools(rule))
    }
}

fn is_profile(settings: &Settings, load_balancer: &LoadBalancer) -> bool {
    let name = names::base_name(load_balancer.id().name());
    settings.load_balancer_class.is_none()
        && settings
            .load_balancer_profiles
            .iter()
            .any(|profile| profile.name.eq_ignore_ascii_case(name))
}
