//! A walk over thousands of nodes mostly waits for memory, since each node's parts lie apart.

use std::hint::black_box;

use crate::model::Host;

const BATCH: usize = 32;

/// The hosts in order. `touch` reads from the parts that the caller will use; doing so for a batch at once lets the
/// processor wait for them together.
pub fn read_ahead<'h, 'a>(
    hosts: &'h [Host<'a>],
    touch: impl Fn(&Host) -> usize,
) -> impl Iterator<Item = &'h Host<'a>> {
    hosts.chunks(BATCH).flat_map(move |batch| {
        black_box(batch.iter().fold(0, |all, host| all ^ touch(host)));
        batch
    })
}

/// The labels, the machine and the pools.
pub fn membership(host: &Host) -> usize {
    let labels = host
        .node
        .metadata
        .labels
        .values()
        .iter()
        .step_by(4)
        .fold(0, |all, value| all ^ value.identity());
    let machine = host.machine.map_or(0, |machine| {
        usize::from(machine.vm_set.is_some()) ^ machine.size.identity()
    });
    labels ^ machine ^ host.holder.map_or(0, |holder| holder.configs.len())
}

/// Those, and the name, the conditions and the addresses.
pub fn everything(host: &Host) -> usize {
    let status = &host.node.status;
    let conditions = status
        .conditions
        .iter()
        .fold(0, |all, condition| all ^ condition.kind.identity());
    let addresses = status
        .addresses
        .iter()
        .fold(0, |all, address| all ^ address.kind.identity());
    membership(host)
        ^ conditions
        ^ addresses
        ^ host.node.name().bytes().next().map_or(0, usize::from)
}
