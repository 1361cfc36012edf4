//! Whether enough is known about a resource to act on it.

use std::time::Duration;

use jiff::Timestamp;

use super::fact::{Doubt, answered};
use crate::model::{
    Document, Freshness, Inventory, Plan, Provisioning, Read, ResourceId, Snapshot,
};

/// For what rarely changes, and is read again anyway when a write fails.
pub const SLOW_REFRESH: Duration = Duration::from_secs(600);
/// For a resource on which someone else's operation is running.
pub const WHILE_BUSY: Duration = Duration::from_secs(3);

/// Asks for a read, and succeeds once one that began after `after` has been answered.
pub fn require(
    azure: &Inventory,
    plan: &mut Plan,
    read: Read,
    after: Timestamp,
) -> Result<(), Doubt> {
    plan.wants.add(read.clone(), Freshness::after(after));
    answered(azure, read, after)
}

/// `Some` while someone's operation is running on a network resource. A write now would cancel it.
pub fn running_operation(snapshot: &Snapshot, id: &ResourceId) -> Option<Doubt> {
    let is_busy = snapshot
        .azure
        .provisioning(id)
        .is_some_and(Provisioning::is_transient);
    // If the controller's own operation has timed out, only another write ends it, so that one is not waited for.
    (is_busy && !snapshot.activity.failing.contains_key(id))
        .then(|| Doubt::recurring(id, WHILE_BUSY))
}

/// Whether only another write can make the resource usable: its last operation failed, or is not going to end.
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
