//! Notices another writer: when the very same write lands again and again, something must be undoing it.

use std::{collections::BTreeMap, hash::BuildHasher, time::Duration};

use jiff::Timestamp;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tracing::warn;

use super::{OwnerVersion, PendingWrite};
use crate::{
    backoff::Backoff,
    model::{Action, Change, Cluster, Kind, PoolEdit, ResourceId, StepKey, time::later},
};

/// A person who undoes a change once or twice sees it repaired at once.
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
    steps: BTreeMap<StepKey, Option<OwnerVersion>>,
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
                .map(|subject| (subject, OwnerVersion::of(subject, cluster))),
        )
    });
    FxBuildHasher.hash_one((content, parts.collect::<Vec<_>>()))
}

impl WriteConflicts {
    pub fn landed(&mut self, write: &PendingWrite, now: Timestamp, random: &mut fastrand::Rng) {
        if write.drops_pools {
            // A deleted pool loses its members, so adding them again repeats a write without another writer.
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

    /// `Some` if the change repeats the last write to its target too soon.
    pub fn repeat_allowed_at(
        &self,
        change: &Change,
        fingerprint: u64,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let last = self.last_writes.get(&change.target)?;
        (last.fingerprint == fingerprint && last.not_again_before > now)
            .then_some(last.not_again_before)
    }

    pub fn is_paused(&self, lock: &ResourceId) -> bool {
        self.pauses.contains_key(lock)
    }

    /// Has plans leave out the steps of the change until that time, or until their owner is edited.
    pub fn pause(&mut self, change: &Change, until: Timestamp, cluster: &Cluster) {
        let mut steps = BTreeMap::new();
        for step in change.steps() {
            let version = OwnerVersion::of_step(&step, cluster);
            steps.insert(step, version);
        }
        if self
            .pauses
            .insert(change.lock(), Pause { until, steps })
            .is_none()
        {
            warn!(
                "something else keeps undoing a change to {}; backing off",
                change.target.describe()
            );
        }
    }

    pub fn expire(&mut self, now: Timestamp, cluster: &Cluster) {
        self.last_writes
            .retain(|_, last| later(last.not_again_before, MEMORY) > now);
        self.pauses.retain(|_, pause| {
            pause
                .steps
                .retain(|step, version| OwnerVersion::of_step(step, cluster) == *version);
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
