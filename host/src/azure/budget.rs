//! Paces requests so that they stay within Azure's quotas and the configured limits. It waits; it never fails.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::HeaderMap;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use super::{
    ArmError,
    bucket::{Bucket, Reservation},
    route::{Route, Verb},
};
use crate::{
    config::{Rate, RateLimits},
    telemetry::metrics,
};

/// The most reads, and the most writes, that await a reply at one time.
const CONNECTIONS: usize = 32;
const UNLIMITED: Rate = Rate {
    burst: 1e9,
    per_second: 1e9,
};
/// How many buckets are made between two sweeps.
const SWEEP_EVERY: usize = 512;

/// The layers that a request passes, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    /// Compute's limit on one machine or scale set.
    Resource,
    /// azure.json's limit on one resource type.
    Configured,
    Provider,
    Subscription,
}

/// A bucket's layer, its scope, and the calls that it counts.
type Key = (Layer, String, &'static str);

pub struct Budget {
    hourly: bool,
    configured: RateLimits,
    /// Azure's documented quotas count once the server has shown that it keeps any.
    metered: AtomicBool,
    /// For reads and for writes.
    connections: [Semaphore; 2],
    buckets: Mutex<Buckets>,
}

struct Buckets {
    by_key: BTreeMap<Key, Arc<Bucket>>,
    /// At this size, the full buckets of single resources are dropped.
    sweep_at: usize,
}

impl Buckets {
    fn get(&mut self, key: Key, rate: Rate) -> Arc<Bucket> {
        // Only the subscription's bucket is likely to have been spent by an earlier process.
        let is_level_known = key.0 != Layer::Subscription;
        let new = || Arc::new(Bucket::new(rate, is_level_known));
        self.by_key.entry(key).or_insert_with(new).clone()
    }

    fn sweep_if_due(&mut self) {
        if self.by_key.len() >= self.sweep_at {
            self.by_key.retain(|(layer, ..), bucket| {
                *layer != Layer::Resource || Arc::strong_count(bucket) > 1 || !bucket.is_at_rest()
            });
            self.sweep_at = self.by_key.len() + SWEEP_EVERY;
        }
    }
}

fn rate(burst: u32, refill: u32, seconds: u32) -> Rate {
    Rate {
        burst: burst.into(),
        per_second: f64::from(refill) / f64::from(seconds),
    }
}

/// Compute's buckets hold three minutes' refill.
fn per_minute(refill: u32) -> Rate {
    rate(3 * refill, refill, 60)
}

fn quota(verb: Verb) -> &'static str {
    match verb {
        Verb::Write => "writes",
        Verb::Delete => "deletes",
        _ => "reads",
    }
}

/// The provider's policy for a call: its name, its limit for the subscription, and its limit for one resource.
fn provider_policy(route: &Route, verb: Verb) -> (&'static str, Rate, Option<Rate>) {
    if !route.is_compute {
        return match verb.is_write() {
            true => ("network writes", rate(1_000, 1_000, 300), None),
            false => ("network reads", rate(10_000, 10_000, 300), None),
        };
    }
    let (name, subscription, resource) = match (route.resource_type, route.depth, verb) {
        ("virtualMachines", _, Verb::Write) => ("VM updates", 500, Some(4)),
        ("virtualMachines", _, Verb::Get) => ("VM gets", 8_000, Some(12)),
        ("virtualMachines", _, Verb::List) => ("VM lists", 300, None),
        ("virtualMachineScaleSets", 1, Verb::List) => ("scale set lists", 360, None),
        ("virtualMachineScaleSets", 2, Verb::Write) => ("scale set updates", 500, Some(4)),
        ("virtualMachineScaleSets", 2, Verb::Get) => ("scale set gets", 800, Some(12)),
        ("virtualMachineScaleSets", _, Verb::Write) => ("instance updates", 500, Some(4)),
        ("virtualMachineScaleSets", _, Verb::Get) => ("instance gets", 2_000, Some(12)),
        (_, _, Verb::Poll) => ("compute polls", 5_000, Some(15)),
        _ => return ("other compute calls", UNLIMITED, None),
    };
    (name, per_minute(subscription), resource.map(per_minute))
}

impl Budget {
    pub fn new(hourly: bool, configured: RateLimits) -> Self {
        let connections = [(); 2].map(|()| Semaphore::new(CONNECTIONS));
        Self {
            hourly,
            configured,
            connections,
            metered: false.into(),
            buckets: Mutex::new(Buckets {
                by_key: BTreeMap::new(),
                sweep_at: SWEEP_EVERY,
            }),
        }
    }

    fn subscription_rate(&self, verb: Verb) -> Rate {
        match (self.hourly, verb) {
            (false, Verb::Write | Verb::Delete) => rate(200, 10, 1),
            (false, _) => rate(250, 25, 1),
            (true, Verb::Write) => rate(1_200, 1_200, 3600),
            (true, Verb::Delete) => rate(15_000, 15_000, 3600),
            (true, _) => rate(12_000, 12_000, 3600),
        }
    }

    fn buckets_for(&self, route: &Route, verb: Verb) -> Vec<(Layer, Arc<Bucket>)> {
        let (policy, provider_rate, resource_rate) = provider_policy(route, verb);
        let (calls, configured) = match verb {
            Verb::Poll => ("polls", None),
            _ if verb.is_write() => ("writes", self.configured.of(route.resource_type, true)),
            _ => ("reads", self.configured.of(route.resource_type, false)),
        };
        let wanted = resource_rate
            .map(|rate| (Layer::Resource, route.path.as_str(), policy, rate))
            .into_iter()
            .chain([
                (
                    Layer::Configured,
                    route.resource_type,
                    calls,
                    configured.unwrap_or(UNLIMITED),
                ),
                (Layer::Provider, &route.subscription, policy, provider_rate),
                (
                    Layer::Subscription,
                    &route.subscription,
                    quota(verb),
                    self.subscription_rate(verb),
                ),
            ]);
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        buckets.sweep_if_due();
        let mut found = Vec::new();
        for (layer, scope, calls, rate) in wanted {
            found.push((layer, buckets.get((layer, scope.into(), calls), rate)));
        }
        found
    }

    /// Waits until every bucket that the call draws on has a token.
    pub async fn admit(&self, route: &Route, verb: Verb, is_urgent: bool) -> Permit<'_> {
        let (began, buckets) = (Instant::now(), self.buckets_for(route, verb));
        let (mut turns, mut reservations, mut connection) = (Vec::new(), Vec::new(), None);
        // A request stays at the front of the earlier queues, so only one of each resource type waits in the later ones, and
        // a load balancer's write does not wait behind those of a thousand instances.
        for (layer, bucket) in &buckets {
            // The last token is taken just before sending, so that it reflects the newest replies.
            if *layer == Layer::Subscription {
                connection = self.connections[usize::from(verb.is_write())]
                    .acquire()
                    .await
                    .ok();
            }
            turns.push(bucket.turn(is_urgent).await);
            reservations.push((*layer, bucket.take().await));
        }
        metrics().arm_waited(quota(verb), began.elapsed());
        Permit {
            budget: self,
            quota: quota(verb),
            reservations,
            _connection: connection,
        }
    }
}

/// The right to send one request.
pub struct Permit<'a> {
    budget: &'a Budget,
    quota: &'static str,
    reservations: Vec<(Layer, Reservation)>,
    _connection: Option<SemaphorePermit<'a>>,
}

impl Permit<'_> {
    /// Waits out a `Retry-After` that came since the permit was given.
    pub async fn wait_while_throttled(&self) {
        while let Some(until) = self
            .reservations
            .iter()
            .filter_map(|(_, reservation)| reservation.closed_until())
            .max()
        {
            tokio::time::sleep_until(until).await;
        }
    }

    pub fn sent(&mut self) {
        let metered = self.budget.metered.load(Ordering::Relaxed);
        for (layer, reservation) in &mut self.reservations {
            reservation.spent = metered || *layer == Layer::Configured;
        }
    }

    /// Learns from a reply's remaining-quota headers.
    pub fn answered(&mut self, headers: &HeaderMap) {
        let number = |scope: &str| {
            let name = format!(
                "x-ms-ratelimit-remaining-subscription-{scope}{}",
                self.quota
            );
            headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok()
        };
        let subscription = number("").into_iter().chain(number("global-")).min();
        let lists = headers
            .get_all("x-ms-ratelimit-remaining-resource")
            .iter()
            .filter_map(|value| value.to_str().ok());
        let policies: Vec<(&str, &str)> = lists
            .flat_map(|list| list.split(','))
            .filter_map(|item| item.split_once(';'))
            // This entry counts operations that wait, and is no quota.
            .filter(|(name, _)| !name.ends_with("VmssQueuedVMOperations"))
            .collect();
        let least = |of_resource: bool| {
            let matching = policies
                .iter()
                .filter(|(name, _)| name.ends_with("Resource") == of_resource);
            matching
                .filter_map(|(_, left)| left.trim().parse::<u32>().ok())
                .min()
        };
        if let Some(left) = subscription {
            metrics().set_arm_remaining(self.quota, left);
        }
        if headers
            .keys()
            .any(|name| name.as_str().starts_with("x-ms-ratelimit-remaining-"))
        {
            self.budget.metered.store(true, Ordering::Relaxed);
            self.sent();
        }
        for (layer, reservation) in &mut self.reservations {
            reservation.remaining = match layer {
                Layer::Resource => least(true),
                Layer::Configured => None,
                Layer::Provider => least(false),
                Layer::Subscription => subscription,
            };
        }
    }

    /// Closes the one bucket that a 429 speaks of, so that other kinds of call go on.
    pub fn throttled(&mut self, error: &ArmError, wait: Duration) {
        self.budget.metered.store(true, Ordering::Relaxed);
        metrics().arm_throttled(self.quota);
        let is_empty = |wanted| {
            self.reservations
                .iter()
                .any(|(layer, reservation)| *layer == wanted && reservation.remaining == Some(0))
        };
        let narrowest = if error.code.ends_with("RequestsThrottled") {
            Layer::Subscription
        } else if is_empty(Layer::Provider) {
            Layer::Provider
        } else {
            Layer::Resource
        };
        let mut candidates = self
            .reservations
            .iter()
            .filter(|(layer, _)| *layer >= narrowest && *layer != Layer::Configured);
        if let Some((_, reservation)) = candidates.next() {
            reservation.close_for(wait);
        }
    }
}
