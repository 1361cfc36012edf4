//! How many instances of one scale set are written at once. Halves on a conflict, and grows back one at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tracing::info;

use crate::{
    azure::Class,
    model::{Kind, ResourceId, Snapshot},
};

#[derive(Default)]
pub(super) struct ScaleSetConcurrency(BTreeMap<ResourceId, SetWrites>);

#[derive(Default)]
struct SetWrites {
    in_flight: usize,
    reduced: Option<Reduced>,
}

struct Reduced {
    limit: usize,
    since: Timestamp,
    successes: usize,
}

impl ScaleSetConcurrency {
    pub fn has_room(&self, id: &ResourceId, snapshot: &Snapshot) -> bool {
        let Some((set, writes)) = scale_set(id).and_then(|set| self.0.get_key_value(&set)) else {
            return true;
        };
        let reduced = writes
            .reduced
            .as_ref()
            .map_or(usize::MAX, |reduced| reduced.limit);
        writes.in_flight < reduced.min(configured_limit(set, snapshot))
    }

    pub fn write_began(&mut self, id: &ResourceId) {
        if let Some(set) = scale_set(id) {
            self.0.entry(set).or_default().in_flight += 1;
        }
    }

    pub fn write_ended(
        &mut self,
        id: &ResourceId,
        began: Timestamp,
        now: Timestamp,
        failure: Option<Class>,
        snapshot: &Snapshot,
    ) {
        let Some(set) = scale_set(id) else { return };
        let Some(writes) = self.0.get_mut(&set) else {
            return;
        };
        match (failure, &mut writes.reduced) {
            // Writes that were sent together conflict together, so only one sent after the last halving halves again.
            (Some(Class::Busy), reduced)
                if reduced.as_ref().is_none_or(|reduced| reduced.since < began) =>
            {
                let before = reduced
                    .as_ref()
                    .map_or(writes.in_flight, |reduced| reduced.limit);
                let limit = (before / 2).max(1);
                info!(
                    "Azure reports conflicts in {}; writing {limit} of its instances at a time",
                    set.describe()
                );
                *reduced = Some(Reduced {
                    limit,
                    since: now,
                    successes: 0,
                });
            }
            (None, Some(reduced)) => {
                reduced.successes += 1;
                if reduced.successes >= reduced.limit {
                    (reduced.limit, reduced.successes) = (reduced.limit + 1, 0);
                }
            }
            _ => {}
        }
        writes.in_flight -= 1;
        writes
            .reduced
            .take_if(|reduced| reduced.limit >= configured_limit(&set, snapshot));
        self.0.retain(|set, writes| {
            writes.in_flight > 0 || (writes.reduced.is_some() && snapshot.azure.contains(set))
        });
    }
}

fn scale_set(id: &ResourceId) -> Option<ResourceId> {
    (id.kind() == Kind::Instance).then(|| id.parent())?
}

fn configured_limit(set: &ResourceId, snapshot: &Snapshot) -> usize {
    let is_coordinated = snapshot
        .azure
        .scale_sets
        .get(set)
        .is_some_and(|set| set.is_coordinated());
    let coordinated = snapshot
        .settings
        .coordinated_scale_set_concurrency
        .filter(|_| is_coordinated);
    coordinated
        .unwrap_or(snapshot.settings.scale_set_concurrency)
        .max(1)
}
