//! Keeps this process from giving one podCIDR to two Nodes. A plan made before the watch shows a write may offer the
//! same range again, and Kubernetes never lets a Node's podCIDR change.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ipnet::IpNet;
use tokio::time::Instant;

use crate::model::{InternedStr, Node};

/// Longer than the API server works on a request.
const MAX_WRITE_TIME: Duration = Duration::from_secs(90);

#[derive(Clone, PartialEq)]
pub struct RangeClaim {
    pub node: InternedStr,
    uid: String,
    made: Instant,
}

impl RangeClaim {
    /// Whether the claiming Node has the range or may yet get it. `node` is the Node that has its name now.
    pub fn is_valid(&self, range: &IpNet, node: Option<&Node>) -> bool {
        node.filter(|node| node.metadata.uid == self.uid)
            .is_some_and(|node| match node.spec.pod_ranges.as_slice() {
                [] => self.made.elapsed() < MAX_WRITE_TIME,
                existing => existing.contains(range),
            })
    }
}

/// At most one claim for each range of the cluster, so its size is bounded.
#[derive(Default)]
pub struct RangeClaims(Mutex<BTreeMap<IpNet, RangeClaim>>);

impl RangeClaims {
    /// Claims all of the ranges, or returns another Node's claim that is in the way.
    pub fn claim(&self, node: &Node, ranges: &[IpNet]) -> Result<(), (IpNet, RangeClaim)> {
        let mut claims = self.lock();
        let overlaps = |existing: &IpNet| {
            ranges
                .iter()
                .any(|range| range.contains(existing) || existing.contains(range))
        };
        if let Some((range, other)) = claims
            .iter()
            .find(|(existing, claim)| overlaps(existing) && claim.uid != node.metadata.uid)
        {
            return Err((*range, other.clone()));
        }
        let claim = RangeClaim {
            node: node.name().clone(),
            uid: node.metadata.uid.clone(),
            made: Instant::now(),
        };
        claims.extend(ranges.iter().map(|range| (*range, claim.clone())));
        Ok(())
    }

    /// Does nothing if the range has been claimed again since.
    pub fn forget(&self, range: &IpNet, claim: &RangeClaim) {
        let mut claims = self.lock();
        if claims.get(range) == Some(claim) {
            claims.remove(range);
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<IpNet, RangeClaim>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
