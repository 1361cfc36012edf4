//! Lets one write of a load balancer or security group serve a whole burst of Services.
//!
//! A resource takes one write at a time, so a write that leaves with the first few Services of a burst costs all the
//! others a round. Such a change therefore waits for as long as it keeps growing, up to a limit. A change that restricts
//! a Service or is about a Node never waits, and a public IP that is slow to come is not waited for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{Candidate, OwnerVersion, PendingWrite};
use crate::model::{
    Cluster, Intent, Kind, ResourceId, Subject,
    time::{between, later},
};

/// Services that arrive within this time of the first are one burst.
const BURST_LENGTH: Duration = Duration::from_secs(2);
/// A change that has not grown for this long is sent.
const GAP: Duration = Duration::from_millis(100);
/// Public IPs are awaited only in a burst of at least this many Services.
const FEWEST_TO_AWAIT_PUBLIC_IPS: usize = 4;
const LONGEST_GAP_FOR_PUBLIC_IPS: Duration = Duration::from_secs(3);
const LONGEST_WAIT_FOR_PUBLIC_IPS: Duration = Duration::from_secs(15);

/// By target, the changes of the last plan that may wait for more Services.
#[derive(Default)]
pub(super) struct Bursts(BTreeMap<ResourceId, Burst>);

#[derive(Clone, Copy)]
struct Burst {
    first_planned: Timestamp,
    last_grew: Timestamp,
    services: usize,
    send_at: Timestamp,
}

impl Bursts {
    /// Takes in the changes of a new plan. `new_public_ips` are the creations that no read shows yet.
    pub fn update<'a>(
        &mut self,
        candidates: impl Iterator<Item = &'a Candidate>,
        new_public_ips: &[&PendingWrite],
        cluster: &Cluster,
        now: Timestamp,
    ) {
        let earlier = std::mem::take(&mut self.0);
        for candidate in candidates {
            let Some(services) = services_that_can_wait(candidate, cluster) else {
                continue;
            };
            let target = &candidate.change.target;
            let mut burst = earlier.get(target).copied().unwrap_or(Burst {
                first_planned: now,
                last_grew: now,
                services: 0,
                send_at: now,
            });
            if services.len() > burst.services {
                (burst.services, burst.last_grew) = (services.len(), now);
            }
            let (gap, longest) = burst.patience(&services, new_public_ips, cluster);
            burst.send_at = later(burst.last_grew, gap).min(later(burst.first_planned, longest));
            self.0.insert(target.clone(), burst);
        }
    }

    pub fn is_waiting(&self, target: &ResourceId, now: Timestamp) -> bool {
        self.0.get(target).is_some_and(|burst| burst.send_at > now)
    }

    pub fn send_times(&self) -> impl Iterator<Item = Timestamp> {
        self.0.values().map(|burst| burst.send_at)
    }
}

impl Burst {
    /// How long to wait for one more Service, and how long for all of them.
    fn patience(
        &self,
        services: &BTreeSet<&Subject>,
        new_public_ips: &[&PendingWrite],
        cluster: &Cluster,
    ) -> (Duration, Duration) {
        let arrivals = services.iter().map(|service| cluster.arrival(service));
        let burst_end = later(arrivals.min().unwrap_or(Timestamp::MIN), BURST_LENGTH);
        let mut awaited_since = Vec::new();
        for write in new_public_ips {
            let mut owners = write.subjects.iter();
            if owners.any(|owner| cluster.arrival(owner) <= burst_end) {
                awaited_since.push(write.began);
            }
        }
        if let Some(began) = awaited_since.iter().min()
            && services.len() + awaited_since.len() >= FEWEST_TO_AWAIT_PUBLIC_IPS
        {
            // The longer that Azure takes, the further apart the ends of its operations lie.
            let gap = (between(*began, self.last_grew) / 2).clamp(GAP, LONGEST_GAP_FOR_PUBLIC_IPS);
            return (gap, LONGEST_WAIT_FOR_PUBLIC_IPS);
        }
        // A deletion needs no earlier write, so the first of a burst reaches this point alone.
        let is_leaving = |service: &&Subject| !OwnerVersion::of(service, cluster).is_wanted;
        if services.len() > 1 || services.iter().any(is_leaving) {
            (GAP, BURST_LENGTH)
        } else {
            (Duration::ZERO, Duration::ZERO)
        }
    }
}

/// The Services that a change is for, or `None` if it must be sent at once.
fn services_that_can_wait<'a>(
    candidate: &'a Candidate,
    cluster: &Cluster,
) -> Option<BTreeSet<&'a Subject>> {
    let kind = candidate.change.target.kind();
    if !matches!(kind, Kind::LoadBalancer | Kind::SecurityGroup) {
        return None;
    }
    let mut services = BTreeSet::new();
    for step in &candidate.steps {
        let tightens = step.intent == Intent::Tighten;
        match &step.owner {
            None if !tightens => {}
            None | Some(Subject::Node(_)) => return None,
            Some(service) if tightens && OwnerVersion::of(service, cluster).is_wanted => {
                return None;
            }
            Some(service) => _ = services.insert(service),
        }
    }
    (!services.is_empty()).then_some(services)
}
