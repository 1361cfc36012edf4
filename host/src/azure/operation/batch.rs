//! The operations that run in one collection. While there are many, one list stands in for their polls.
//!
//! A list can lag, so it ends only a creation, which has no earlier version to be mistaken for. For any other write it
//! only says that a poll would be too early.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::Value;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use crate::{azure::Arm, model::ArmJson};

/// A list is made if it stands in for this many polls on each of its pages.
const POLLS_PER_PAGE: usize = 4;
const LIKELY_PAGE_SIZE: usize = 100;

/// Each operation holds an `Arc` of its batch, so the count of those is the number of running operations.
pub struct Batch {
    collection: String,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Whether polls find their operation still running. `None` until the first poll has been answered.
    pub are_polls_early: Option<bool>,
    /// The identity may have rights to single resources only.
    has_list_failed: bool,
    listed_at: Option<Instant>,
    /// By name in lower case.
    listed: FxHashMap<String, Listed>,
}

struct Listed {
    is_running: bool,
    has_succeeded: bool,
    guid: Box<str>,
}

/// One operation of a batch.
pub struct BatchedOperation<'a> {
    pub name: &'a str,
    /// For a creation, the `resourceGuid` of the new resource. It tells that resource from a deleted one of the same name.
    pub created: Option<&'a str>,
    /// Only a list that began after this time is used.
    pub last_look: Instant,
    /// An older list is made again.
    pub max_list_age: Duration,
    /// How many operations the batch has.
    pub running: usize,
}

/// What a list says of one operation.
pub enum ListResult<'a> {
    Created,
    /// It was running when the list began, at this time.
    Running(Instant),
    /// Only a poll can tell. The first poll of a batch holds the lock, since its answer tells the others whether to poll.
    Poll(Option<MutexGuard<'a, State>>),
}

impl Batch {
    pub fn new(collection: String) -> Self {
        let state = Mutex::default();
        Self { collection, state }
    }

    pub async fn look(&self, arm: &Arm, operation: BatchedOperation<'_>) -> ListResult<'_> {
        if operation.running < POLLS_PER_PAGE {
            return ListResult::Poll(None);
        }
        let mut state = self.state.lock().await;
        if operation.created.is_none() {
            match state.are_polls_early {
                None => return ListResult::Poll(Some(state)),
                Some(false) => return ListResult::Poll(None),
                Some(true) => {}
            }
        }
        let is_usable =
            |at: &Instant| *at > operation.last_look && at.elapsed() < operation.max_list_age;
        if state.listed_at.filter(is_usable).is_none() {
            let pages = state.listed.len().div_ceil(LIKELY_PAGE_SIZE);
            if state.has_list_failed || operation.running < POLLS_PER_PAGE * pages {
                return ListResult::Poll(None);
            }
            self.list(arm, &mut state).await;
        }
        match (
            state.listed.get(&operation.name.to_lowercase()),
            state.listed_at,
        ) {
            (Some(listed), _)
                if listed.has_succeeded && operation.created == Some(&listed.guid) =>
            {
                ListResult::Created
            }
            (Some(listed), Some(at)) if listed.is_running => ListResult::Running(at),
            _ => ListResult::Poll(None),
        }
    }

    pub async fn found_running(&self) {
        self.state.lock().await.are_polls_early = Some(true);
    }

    async fn list(&self, arm: &Arm, state: &mut State) {
        let (began, mut listed) = (Instant::now(), FxHashMap::default());
        let keep = |item: Value| {
            let is = |state: &str| {
                item.property("provisioningState")
                    .text()
                    .eq_ignore_ascii_case(state)
            };
            // An instance's `name` is not the last part of its id.
            let name = item["id"].text().rsplit('/').next().unwrap_or_default();
            let shown = Listed {
                is_running: is("Creating") || is("Updating") || is("Deleting"),
                has_succeeded: is("Succeeded"),
                guid: item.property("resourceGuid").text().into(),
            };
            listed.insert(name.to_lowercase(), shown);
        };
        state.has_list_failed = arm.list(&self.collection, &[], keep).await.is_err();
        (state.listed, state.listed_at) = (listed, Some(began));
    }
}
