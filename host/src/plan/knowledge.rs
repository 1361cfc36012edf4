//! Whether enough is known about a resource to act on it.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    Document, Freshness, Inventory, Plan, Provisioning, Read, ResourceId, Snapshot,
};

/// For what rarely changes, and is read again anyway when a write fails.
pub const SELDOM: Duration = Duration::from_secs(600);
/// For a resource on which someone else's operation is running.
const WHILE_BUSY: Duration = Duration::from_secs(3);

/// Why something cannot be planned now.
#[derive(Debug)]
pub enum Blocked {
    /// It will pass by itself.
    Waiting,
    /// The cause and the fix, for a Warning event.
    By(String),
}

/// Asks for a read, and succeeds once one that began after `after` has been answered.
pub fn require(
    azure: &Inventory,
    plan: &mut Plan,
    read: Read,
    after: Timestamp,
) -> Result<(), Blocked> {
    let outcome = answered_since(azure, &read, after);
    plan.wants.add(read, Freshness::after(after));
    outcome
}

pub fn answered_since(azure: &Inventory, read: &Read, after: Timestamp) -> Result<(), Blocked> {
    if azure
        .answered(read)
        .is_some_and(|answered| answered >= after)
    {
        return Ok(());
    }
    let of_its_list = || match read {
        Read::Get(id) => azure.error(&Read::List(id.collection())),
        _ => None,
    };
    let error = azure
        .error(read)
        .or_else(of_its_list)
        .ok_or(Blocked::Waiting)?;
    Err(Blocked::By(format!(
        "cannot read {}: {error}",
        read.describe()
    )))
}

/// Whether no operation is running on a network resource. A write now would cancel that operation.
pub fn is_at_rest(snapshot: &Snapshot, plan: &mut Plan, id: &ResourceId) -> bool {
    if snapshot.activity.writing.contains_key(id) {
        return false;
    }
    let busy = snapshot
        .azure
        .provisioning(id)
        .is_some_and(Provisioning::is_transient);
    if busy {
        plan.wants
            .add(Read::Get(id.clone()), Freshness::every(WHILE_BUSY));
    }
    // An operation of ours that never ended is only got rid of by another write.
    !busy || snapshot.activity.failing.contains_key(id)
}

/// Whether only another write can make it usable: its last operation failed, or is not going to end.
pub fn is_broken(snapshot: &Snapshot, id: &ResourceId, state: Provisioning) -> bool {
    match state {
        Provisioning::Failed => true,
        Provisioning::Creating | Provisioning::Updating => {
            snapshot.activity.failing.contains_key(id)
        }
        Provisioning::Succeeded | Provisioning::Deleting => false,
    }
}

pub fn needs_repair(snapshot: &Snapshot, document: &Document) -> bool {
    is_broken(snapshot, &document.id, document.provisioning())
}
