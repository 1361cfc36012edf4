//! Keeps the view of a Node's drain from going back. The watch can bring versions from before the controller's last
//! writes, and a plan made on one would trust a record or a condition that is gone.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{
    Cluster, ClusterChange, ClusterEdit, DrainStatus, DrainUpdate, InternedStr, Subject,
};

/// By Node, its UID and the updates that were written and that the watch has yet to show, oldest first.
#[derive(Default)]
pub(super) struct DrainUpdates(BTreeMap<InternedStr, (String, Vec<DrainUpdate>)>);

impl DrainUpdates {
    /// To be called before the change is applied to `cluster`.
    pub fn written(&mut self, change: &ClusterChange, cluster: &mut Cluster) {
        let (Subject::Node(name), ClusterEdit::SetDrainStatus(update)) =
            (&change.subject, &change.edit)
        else {
            return;
        };
        let node = cluster.nodes.get_mut(name);
        let Some(node) = node.filter(|node| node.metadata.uid == change.uid) else {
            return;
        };
        if DrainStatus::of(node, &update.keys) == update.from {
            update.to.write_to(Arc::make_mut(node), &update.keys);
            let (uid, updates) = self.0.entry(name.clone()).or_default();
            uid.clone_from(&change.uid);
            updates.push(DrainUpdate::clone(update));
        }
    }

    /// To be called when the watch has brought this Node, or its deletion. Applies again the updates that it lacks.
    pub fn reapply(&mut self, name: &InternedStr, cluster: &mut Cluster) {
        let (Some((uid, mut updates)), Some(node)) =
            (self.0.remove(name), cluster.nodes.get_mut(name))
        else {
            return;
        };
        let shown = updates
            .first()
            .and_then(|first| DrainStatus::of(node, &first.keys));
        let next = updates.iter().position(|update| update.from == shown);
        let Some(next) = next.filter(|_| node.metadata.uid == uid) else {
            return;
        };
        updates.drain(..next);
        if let Some(last) = updates.last() {
            last.to.write_to(Arc::make_mut(node), &last.keys);
        }
        self.0.insert(name.clone(), (uid, updates));
    }
}
