//! The documented token buckets of ARM, the Network provider and the Compute provider.

use std::{collections::BTreeMap, time::Duration};

use http::Method;
use tokio::time::Instant;

use super::{
    operations::Operations,
    route::{Route, Target},
};
use crate::{
    Call, Kind, Refusal, Throttling,
    cloud::id::{NETWORK, key},
    refusal::ArmResult,
};

#[derive(Clone, Copy)]
struct Limit {
    capacity: f64,
    per_second: f64,
}

/// A bucket of `capacity` tokens that gains `refill` of them every so many `seconds`.
fn limit(capacity: u32, refill: u32, seconds: u32) -> Limit {
    Limit {
        capacity: capacity.into(),
        per_second: f64::from(refill) / f64::from(seconds),
    }
}

struct Bucket {
    tokens: f64,
    filled: Instant,
    /// Calls made before a `Retry-After` has passed are refused too.
    closed_until: Instant,
}

#[derive(Default)]
pub(crate) struct Buckets(BTreeMap<String, Bucket>);

impl Buckets {
    /// Returns the tokens left, or the seconds to wait.
    fn take(&mut self, name: String, limit: Limit) -> Result<u64, u64> {
        let now = Instant::now();
        let bucket = self.0.entry(name).or_insert(Bucket {
            tokens: limit.capacity,
            filled: now,
            closed_until: now,
        });
        bucket.tokens = limit
            .capacity
            .min(bucket.tokens + (now - bucket.filled).as_secs_f64() * limit.per_second);
        bucket.filled = now;
        if now >= bucket.closed_until && bucket.tokens < 1.0 {
            bucket.closed_until =
                now + Duration::from_secs_f64(((1.0 - bucket.tokens) / limit.per_second).ceil());
        }
        if now < bucket.closed_until {
            return Err((bucket.closed_until - now).as_secs_f64().ceil() as u64);
        }
        bucket.tokens -= 1.0;
        Ok(bucket.tokens as u64)
    }

    /// Charges a call to every bucket that it draws on, and adds the headers that say what is left.
    pub(super) fn spend(
        &mut self,
        throttling: Throttling,
        call: &Call,
        route: &Route,
        operations: &Operations,
        headers: &mut Vec<(&'static str, String)>,
    ) -> ArmResult {
        if throttling == Throttling::Off {
            return Ok(());
        }
        let subscription = key(&route.subscription);
        self.spend_in_arm(throttling, call, &subscription, headers)?;
        if route.provider == NETWORK {
            self.spend_in_network(call, &subscription)
        } else if let Some(policy) = compute_policy(call, route, operations) {
            self.spend_in_compute(policy, subscription, headers)
        } else {
            Ok(())
        }
    }

    fn spend_in_arm(
        &mut self,
        throttling: Throttling,
        call: &Call,
        subscription: &str,
        headers: &mut Vec<(&'static str, String)>,
    ) -> ArmResult {
        let (header, global_header, public, hourly) = match call.method {
            Method::GET => (READS, GLOBAL_READS, limit(250, 25, 1), 12_000),
            Method::DELETE => (DELETES, GLOBAL_DELETES, limit(200, 10, 1), 15_000),
            _ => (WRITES, GLOBAL_WRITES, limit(200, 10, 1), 1_200),
        };
        let is_public = throttling == Throttling::Public;
        let own = if is_public {
            public
        } else {
            limit(hourly, hourly, 3600)
        };
        let left = self.take(format!("{subscription} {header} {throttling:?}"), own);
        headers.push((header, left.unwrap_or(0).to_string()));
        let left = left.map_err(Refusal::throttled)?;
        if is_public {
            // All principals together get 15 times as much, and there is only one here.
            headers.push((global_header, (left + 14 * own.capacity as u64).to_string()));
        }
        Ok(())
    }

    fn spend_in_network(&mut self, call: &Call, subscription: &str) -> ArmResult {
        let (class, count) = if call.is_write() {
            ("writes", 1_000)
        } else {
            ("reads", 10_000)
        };
        let bucket = format!("{subscription} network {class}");
        if let Err(seconds) = self.take(bucket, limit(count, count, 300)) {
            let message = "The Network provider's limit is reached.";
            return Err(Refusal::new(429, "TooManyRequests", message).retry_after(seconds));
        }
        Ok(())
    }

    fn spend_in_compute(
        &mut self,
        policy: ComputePolicy,
        subscription: String,
        headers: &mut Vec<(&'static str, String)>,
    ) -> ArmResult {
        let mut scopes = Vec::new();
        if let Some((id, limit)) = policy.per_resource {
            scopes.push(("Resource", key(id), limit));
        }
        scopes.push(("Subscription", subscription, policy.per_subscription));
        let mut remaining = Vec::new();
        for (level, scope, limit) in scopes {
            let left = self.take(format!("{scope} {}", policy.name), limit);
            let left = left.map_err(|seconds| policy.refusal(seconds))?;
            remaining.push(format!("Microsoft.Compute/{}{level};{left}", policy.name));
        }
        headers.push(("x-ms-ratelimit-remaining-resource", remaining.join(",")));
        headers.push(("x-ms-request-charge", "1".into()));
        Ok(())
    }
}

const READS: &str = "x-ms-ratelimit-remaining-subscription-reads";
const WRITES: &str = "x-ms-ratelimit-remaining-subscription-writes";
const DELETES: &str = "x-ms-ratelimit-remaining-subscription-deletes";
const GLOBAL_READS: &str = "x-ms-ratelimit-remaining-subscription-global-reads";
const GLOBAL_WRITES: &str = "x-ms-ratelimit-remaining-subscription-global-writes";
const GLOBAL_DELETES: &str = "x-ms-ratelimit-remaining-subscription-global-deletes";

/// One of the Compute provider's named throttling policies.
struct ComputePolicy<'a> {
    name: &'static str,
    per_resource: Option<(&'a str, Limit)>,
    per_subscription: Limit,
}

impl ComputePolicy<'_> {
    fn refusal(&self, retry_after: u64) -> Refusal {
        let message =
            "The server rejected the request because too many requests have been received.";
        let refusal = Refusal::new(429, "OperationNotAllowed", message).detail("TooManyRequests");
        Refusal {
            target: Some(self.name),
            ..refusal.retry_after(retry_after)
        }
    }
}

fn compute_policy<'a>(
    call: &Call,
    route: &'a Route,
    operations: &'a Operations,
) -> Option<ComputePolicy<'a>> {
    // Refills per minute. Each bucket holds three minutes' worth.
    let (name, per_resource, per_subscription) = match &route.target {
        Target::Resource { id, .. } | Target::InstanceView { id } => {
            match (Kind::of(id)?, call.is_write()) {
                (Kind::Vm, true) => ("UpdateVM", Some((id.as_str(), 4)), 500),
                (Kind::ScaleSet, true) => ("UpdateVMScaleSet", Some((id.as_str(), 4)), 500),
                (Kind::Instance, true) => ("UpdateVMScaleSetVM", Some((id.as_str(), 4)), 500),
                (Kind::Vm, false) => ("LowCostGet", Some((id.as_str(), 12)), 8_000),
                (Kind::ScaleSet, false) => ("GetVMScaleSet", Some((id.as_str(), 12)), 800),
                (Kind::Instance, false) => ("GetVMScaleSetVM", Some((id.as_str(), 12)), 2_000),
                _ => return None,
            }
        }
        Target::List { kind: Kind::Vm, .. } => ("HighCostGet", None, 300),
        Target::List {
            kind: Kind::ScaleSet,
            ..
        } => ("HighCostGetVMScaleSet", None, 360),
        Target::Operation { number, .. } => (
            "GetOperation",
            Some((operations.resource_of(*number)?, 15)),
            5_000,
        ),
        _ => return None,
    };
    let bucket = |refill| limit(3 * refill, refill, 60);
    let per_resource = per_resource.map(|(id, refill)| (id, bucket(refill)));
    Some(ComputePolicy {
        name,
        per_resource,
        per_subscription: bucket(per_subscription),
    })
}
