//! How many instances of one scale set are written at once. Halves on a conflict, and grows back one at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tracing::info;

use crate::{
    azure::Class,
    model::{Kind, ResourceId, Snapshot},
};

#[derive(Default)]
pub(super) struct Lanes(BTreeMap<ResourceId, Lane>);

#[derive(Default)]
struct Lane {
    in_flight: usize,
    narrowed: Option<Narrowed>,
}

struct Narrowed {
    width: usize,
    since: Timestamp,
    successes: usize,
}

impl Lanes {
    pub fn has_room(&self, id: &ResourceId, snapshot: &Snapshot) -> bool {
        let Some((set, lane)) = scale_set(id).and_then(|set| self.0.get_key_value(&set)) else {
            return true;
        };
        let narrowed = lane
            .narrowed
            .as_ref()
            .map_or(usize::MAX, |narrowed| narrowed.width);
        lane.in_flight < narrowed.min(configured_width(set, snapshot))
    }

    pub fn enter(&mut self, id: &ResourceId) {
        if let Some(set) = scale_set(id) {
            self.0.entry(set).or_default().in_flight += 1;
        }
    }

    pub fn leave(
        &mut self,
        id: &ResourceId,
        began: Timestamp,
        now: Timestamp,
        failure: Option<Class>,
        snapshot: &Snapshot,
    ) {
        let Some(set) = scale_set(id) else { return };
        let Some(lane) = self.0.get_mut(&set) else {
            return;
        };
        match (failure, &mut lane.narrowed) {
            // Writes that were sent together conflict together, which is one sign and not many.
            (Some(Class::Busy), narrowed)
                if narrowed
                    .as_ref()
                    .is_none_or(|narrowed| narrowed.since < began) =>
            {
                let width = (narrowed
                    .as_ref()
                    .map_or(lane.in_flight, |narrowed| narrowed.width)
                    / 2)
                .max(1);
                info!(
                    "Azure reports conflicts in {}; writing {width} of its instances at a time",
                    set.describe()
                );
                *narrowed = Some(Narrowed {
                    width,
                    since: now,
                    successes: 0,
                });
            }
            (None, Some(narrowed)) => {
                narrowed.successes += 1;
                if narrowed.successes >= narrowed.width {
                    (narrowed.width, narrowed.successes) = (narrowed.width + 1, 0);
                }
            }
            _ => {}
        }
        lane.in_flight -= 1;
        lane.narrowed
            .take_if(|narrowed| narrowed.width >= configured_width(&set, snapshot));
        self.0.retain(|set, lane| {
            lane.in_flight > 0 || (lane.narrowed.is_some() && snapshot.azure.contains(set))
        });
    }
}

fn scale_set(id: &ResourceId) -> Option<ResourceId> {
    (id.kind() == Kind::Instance).then(|| id.parent())?
}

fn configured_width(set: &ResourceId, snapshot: &Snapshot) -> usize {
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
