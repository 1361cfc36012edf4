//! What is known of something in Azure. Unknown is a value of its own, so that no planner can take it for absent.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Freshness, Inventory, Read, ResourceId};

#[derive(Clone, Debug, PartialEq)]
pub enum Fact<T> {
    Present(T),
    Absent,
    Unknown(Doubt),
}

/// The read that would settle what is unknown.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    pub read: Read,
    pub freshness: Freshness,
}

impl<T> Fact<T> {
    /// The value or its absence, for callers that pass a doubt on.
    pub fn known(self) -> Result<Option<T>, Doubt> {
        match self {
            Self::Present(value) => Ok(Some(value)),
            Self::Absent => Ok(None),
            Self::Unknown(doubt) => Err(doubt),
        }
    }

    /// From what the inventory holds now, and whether the read that would have found it has been answered.
    pub fn of(found: Option<T>, answered: impl FnOnce() -> Result<(), Doubt>) -> Self {
        match found {
            Some(value) => Self::Present(value),
            None => answered().map_or_else(Self::Unknown, |()| Self::Absent),
        }
    }
}

impl Doubt {
    /// For a resource that is changing, and is to be read until it stops.
    pub fn recurring(id: &ResourceId, period: Duration) -> Self {
        Self {
            read: Read::Get(id.clone()),
            freshness: Freshness::every(period),
        }
    }

    /// Why the read fails, if it does.
    pub fn failure(&self, azure: &Inventory) -> Option<String> {
        let of_its_list = || match &self.read {
            Read::Get(id) => azure.error(&Read::List(id.collection())),
            _ => None,
        };
        let error = azure.error(&self.read).or_else(of_its_list)?;
        Some(format!("cannot read {}: {error}", self.read.describe()))
    }
}

/// Succeeds once a read that began after `after` has been answered.
pub fn answered(azure: &Inventory, read: Read, after: Timestamp) -> Result<(), Doubt> {
    if azure.answered(&read).is_some_and(|began| began >= after) {
        return Ok(());
    }
    Err(Doubt {
        read,
        freshness: Freshness::after(after),
    })
}

/// Succeeds once the resource's own GET has found nothing. A list proves no absence, because it can lag.
pub fn confirmed_absent(azure: &Inventory, id: &ResourceId, after: Timestamp) -> Result<(), Doubt> {
    let own = Read::Direct(id.clone());
    let by_get = azure
        .readings
        .get(&Read::Get(id.clone()))
        .and_then(|reading| reading.answered);
    let last = azure.answered(&own).max(by_get).unwrap_or(Timestamp::MIN);
    if azure.is_absent(id) && last >= after {
        return Ok(());
    }
    Err(Doubt {
        read: own,
        freshness: Freshness::after(after.max(last)),
    })
}
