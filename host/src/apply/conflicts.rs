//! Notices another writer: when the very same write lands again and again, something must be undoing it.

use std::{collections::BTreeMap, hash::BuildHasher, time::Duration};

use jiff::Timestamp;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tracing::warn;

use super::{PendingWrite, Version};
use crate::{
    backoff::Backoff,
    model::{Action, Change, Cluster, Kind, PoolEdit, ResourceId, Snapshot, StepKey, time::later},
};

/// Someone who tries a thing by hand once or twice is no rival.
const REPEATS_BEFORE_PAUSE: u32 = 3;
const PAUSE: Backoff = Backoff::seconds(120, 600);
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct WriteConflicts {
    /// The last write that landed on each resource.
    last_writes: FxHashMap<ResourceId, LastWrite>,
    /// By lock.
    pauses: BTreeMap<ResourceId, Pause>,
}

struct LastWrite {
    fingerprint: u64,
    repeats: u32,
    not_again_before: Timestamp,
}

struct Pause {
    until: Timestamp,
    steps: BTreeMap<StepKey, Option<Version>>,
}

/// Equal for changes that do the same thing for the same reasons.
pub(super) fn fingerprint(change: &Change, cluster: &Cluster) -> u64 {
    let content = match &change.action {
        // The other writer's tags may differ each time.
        Action::Create(body) | Action::Update(body) => FxBuildHasher.hash_one(&body["properties"]),
        Action::EditPools(edits) => {
            let edits = edits
                .iter()
                .map(|edit| (matches!(edit, PoolEdit::Join { .. }), edit.pool()));
            FxBuildHasher.hash_one(edits.collect::<Vec<_>>())
        }
        Action::MigratePools(pools) => FxBuildHasher.hash_one(pools),
        Action::Delete => 0,
    };
    let parts = change.parts.iter().map(|part| {
        (
            &part.reason,
            part.subject
                .as_ref()
                .map(|subject| (subject, Version::of(subject, cluster))),
        )
    });
    FxBuildHasher.hash_one((content, parts.collect::<Vec<_>>()))
}

impl WriteConflicts {
    pub fn landed(&mut self, write: &PendingWrite, now: Timestamp, random: &mut fastrand::Rng) {
        if write.drops_pools {
            // Its members go with a pool, so filling it once more is nobody's fault.
            self.last_writes
                .retain(|id, _| !matches!(id.kind(), Kind::Nic | Kind::Pool));
        }
        let same = self
            .last_writes
            .get(&write.target)
            .filter(|last| last.fingerprint == write.fingerprint);
        let repeats = same.map_or(1, |last| last.repeats + 1);
        let pause = repeats
            .checked_sub(REPEATS_BEFORE_PAUSE)
            .map(|extra| PAUSE.after(extra + 1, random));
        let not_again_before = later(now, pause.unwrap_or_default());
        let last = LastWrite {
            fingerprint: write.fingerprint,
            repeats,
            not_again_before,
        };
        self.last_writes.insert(write.target.clone(), last);
    }

    /// `Some` if the change must wait: with true the first time.
    pub fn delays(
        &mut self,
        change: &Change,
        fingerprint: u64,
        snapshot: &Snapshot,
    ) -> Option<bool> {
        let last = self.last_writes.get(&change.target)?;
        if last.fingerprint != fingerprint || last.not_again_before <= snapshot.now {
            return None;
        }
        let versions = change.steps().into_iter().map(|step| {
            let version = Version::of_step(&step, &snapshot.cluster);
            (step, version)
        });
        let pause = Pause {
            until: last.not_again_before,
            steps: versions.collect(),
        };
        let is_news = self.pauses.insert(change.lock(), pause).is_none();
        if is_news {
            warn!(
                "something else keeps undoing a change to {}; backing off",
                change.target.describe()
            );
        }
        Some(is_news)
    }

    pub fn expire(&mut self, now: Timestamp, cluster: &Cluster) {
        self.last_writes
            .retain(|_, last| later(last.not_again_before, MEMORY) > now);
        self.pauses.retain(|_, pause| {
            pause
                .steps
                .retain(|step, version| Version::of_step(step, cluster) == *version);
            pause.until > now
        });
    }

    pub fn paused(&self) -> impl Iterator<Item = (&ResourceId, &StepKey, Timestamp)> {
        self.pauses.iter().flat_map(|(target, pause)| {
            pause
                .steps
                .keys()
                .map(move |step| (target, step, pause.until))
        })
    }

    pub fn release_times(&self) -> impl Iterator<Item = Timestamp> {
        self.pauses.values().map(|pause| pause.until)
    }
}
