//! What the controller would write if it were not stopped: each change is logged once, and those that last are counted.
//!
//! A count of zero must mean that there is nothing to write. So what cannot be planned or read counts too, and there
//! is no count until a difference has had the time to last.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use tracing::info;

use crate::{
    model::{
        Change, ClusterChange, Edit, Held, Part, Plan, ResourceId, Snapshot, Subject, some_of,
        time::{later, soonest},
    },
    telemetry::metrics,
};

/// Time for the other controller to act on a change, and for reads to show that it has.
const LASTING: Duration = Duration::from_secs(300);
/// Time for the reads that the first plans ask for.
const FIRST_READS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DifferenceKind {
    Azure,
    Kubernetes,
    /// Tags that only this controller keeps, so that no other ever removes the difference.
    OwnTags,
    /// A step or a Service that waits, and may be written when it no longer does.
    Held,
    /// A read of Azure fails, which could hide a difference.
    Unread,
}

impl DifferenceKind {
    const ALL: [Self; 5] = [
        Self::Azure,
        Self::Kubernetes,
        Self::OwnTags,
        Self::Held,
        Self::Unread,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Azure => "azure",
            Self::Kubernetes => "kubernetes",
            Self::OwnTags => "own_tags",
            Self::Held => "held",
            Self::Unread => "unread",
        }
    }
}

/// A change that the plan asked for.
pub struct Withheld {
    kind: DifferenceKind,
    pub step: Held,
}

impl Withheld {
    pub fn in_azure(change: Change, because: &str) -> impl Iterator<Item = Self> {
        let Change { target, parts, .. } = change;
        parts.into_iter().map(move |part| Self {
            kind: if sets_only_own_tags(&part) {
                DifferenceKind::OwnTags
            } else {
                DifferenceKind::Azure
            },
            step: Held {
                subject: part.subject,
                target: Some(target.clone()),
                step: part.reason,
                because: because.into(),
            },
        })
    }

    pub fn in_kubernetes(change: ClusterChange, because: &str) -> Self {
        Self {
            kind: DifferenceKind::Kubernetes,
            step: Held {
                subject: Some(change.subject),
                target: None,
                step: format!("{} ({})", change.edit.describe(), change.reason),
                because: because.into(),
            },
        }
    }
}

fn sets_only_own_tags(part: &Part) -> bool {
    let is_own = |edit: &Edit| matches!(edit, Edit::SetTags(tags) if tags.iter().all(|(key, _)| key.starts_with("poolkeeper-")));
    !part.edits.is_empty() && part.edits.iter().all(is_own)
}

/// Identifies a difference by its Service or Node and its resource in Azure. So a difference lasts even if the step
/// that would end it changes.
type DifferenceKey = (Option<Subject>, Option<ResourceId>);

#[derive(Default)]
pub struct Differences {
    logged: BTreeSet<Held>,
    since: BTreeMap<DifferenceKey, Timestamp>,
    first_plan: Option<Timestamp>,
    /// The lasting differences of the last summary.
    summarised: Option<BTreeSet<DifferenceKey>>,
}

impl Differences {
    /// A change that goes away and comes back is logged again.
    pub fn log_changes(&mut self, withheld: &[Withheld]) {
        let mut earlier = std::mem::take(&mut self.logged);
        for Withheld { step, .. } in withheld {
            if self.logged.insert(step.clone()) && !earlier.remove(step) {
                let target = step
                    .target
                    .as_ref()
                    .map_or("it".into(), ResourceId::describe);
                let subject = name(&step.subject);
                info!("{subject}: would change {target}: {}", step.step);
            }
        }
    }

    /// Sets the metric, and logs a summary when the lasting differences change. Returns when another will have lasted.
    pub fn count(
        &mut self,
        withheld: &[Withheld],
        plan: &Plan,
        snapshot: &Snapshot,
    ) -> Option<Timestamp> {
        let now = snapshot.now;
        let present = present(withheld, plan, snapshot);
        self.since.retain(|key, _| present.contains_key(key));
        let mut lasting = BTreeMap::new();
        for (key, kind) in &present {
            let since = *self.since.entry(key.clone()).or_insert(now);
            if later(since, LASTING) <= now {
                lasting.insert(key.clone(), *kind);
            }
        }

        let first_plan = *self.first_plan.get_or_insert(now);
        let (summary_from, counts_from) =
            (later(first_plan, FIRST_READS), later(first_plan, LASTING));
        if counts_from <= now {
            let counts = lasting.values().counts_by(|kind| kind.label());
            for kind in DifferenceKind::ALL.map(DifferenceKind::label) {
                metrics().set_shadow_differences(kind, counts.get(kind).copied().unwrap_or(0));
            }
        }
        let is_due = match &self.summarised {
            Some(summarised) => !summarised.iter().eq(lasting.keys()),
            None => summary_from <= now,
        };
        if is_due {
            info!(
                "shadow summary: differences now: {}; of those, for {} minutes or more: {}",
                summary(&present),
                LASTING.as_secs() / 60,
                summary(&lasting)
            );
            self.summarised = Some(lasting.into_keys().collect());
        }
        let times = self.since.values().map(|since| later(*since, LASTING));
        soonest(now, times.chain([summary_from, counts_from]))
    }
}

fn present(
    withheld: &[Withheld],
    plan: &Plan,
    snapshot: &Snapshot,
) -> BTreeMap<DifferenceKey, DifferenceKind> {
    let changes = withheld.iter().map(|change| (change.kind, &change.step));
    let held = plan.held.iter().map(|step| (DifferenceKind::Held, step));
    let mut present = BTreeMap::new();
    for (kind, step) in changes.chain(held) {
        let key = (step.subject.clone(), step.target.clone());
        let known = present.entry(key).or_insert(kind);
        *known = kind.min(*known);
    }
    let mut reads = plan.wants.0.keys();
    if reads.any(|read| snapshot.azure.error(read).is_some()) {
        present
            .entry((None, None))
            .or_insert(DifferenceKind::Unread);
    }
    present
}

fn summary(differences: &BTreeMap<DifferenceKey, DifferenceKind>) -> String {
    let mut kinds = Vec::new();
    for kind in DifferenceKind::ALL {
        let of_kind = differences.iter().filter(|(_, found)| **found == kind);
        let count = of_kind.clone().count();
        let names = of_kind.map(|((subject, target), _)| match (subject, target) {
            (None, Some(target)) => target.describe(),
            _ => name(subject),
        });
        if count > 0 {
            kinds.push(format!(
                "{count} {} ({})",
                kind.label(),
                some_of(names.dedup())
            ));
        }
    }
    if kinds.is_empty() {
        "none".into()
    } else {
        kinds.join(", ")
    }
}

fn name(subject: &Option<Subject>) -> String {
    subject
        .as_ref()
        .map_or("the cluster".into(), Subject::to_string)
}
