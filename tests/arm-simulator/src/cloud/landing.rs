//! Writes that ARM shows already, but that carry no traffic until their operations end. A write has *landed* once
//! traffic follows it.

use std::{borrow::Cow, sync::Arc};

use super::{
    Change, Cloud, Entry,
    id::{Kind, key, owner_of},
};
use crate::json::Json;

impl Cloud {
    /// Commits a write, but leaves the resource's earlier version in effect until its operation ends.
    pub(crate) fn commit_without_landing(&mut self, change: Change) {
        let (kind, id) = match &change {
            Change::Store(
                kind @ (Kind::LoadBalancer | Kind::SecurityGroup | Kind::Nic | Kind::Instance),
                body,
            ) => (*kind, key(body["id"].text())),
            // A deletion always lands at its end, and the other kinds carry no traffic.
            _ => return self.commit(change),
        };
        let earlier = self
            .entries
            .get(&kind)
            .and_then(|entries| entries.get(id.as_str()))
            .cloned();
        let members_before = self.nic_member_count(earlier.as_deref());
        self.commit(change);
        if self.nic_member_count(earlier.as_deref()) == members_before {
            self.unlanded.entry(id).or_insert(earlier);
        } else {
            // The write removed a pool, and its NICs have left at once. So the rest of the write takes effect now too.
            self.land(&id);
        }
    }

    fn nic_member_count(&self, load_balancer: Option<&Entry>) -> usize {
        load_balancer
            .into_iter()
            .flat_map(|entry| entry.body.list("backendAddressPools"))
            .map(|pool| self.links.count(pool["id"].text()))
            .sum()
    }

    /// Puts a resource's stored version in effect.
    pub(crate) fn land(&mut self, id: &str) {
        if !self.unlanded.is_empty() {
            self.unlanded.remove(&key(owner_of(id)));
        }
    }

    pub fn has_unlanded_writes(&self) -> bool {
        !self.unlanded.is_empty()
    }

    /// The resources as traffic meets them: without the writes that have yet to land.
    pub fn in_effect(&self) -> Cow<'_, Self> {
        if self.unlanded.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut cloud = self.clone();
        for (id, earlier) in std::mem::take(&mut cloud.unlanded) {
            let Some(current) = self.entry(&id) else {
                continue;
            };
            let earlier = earlier.map(|mut earlier| {
                if earlier.power != current.power {
                    Arc::make_mut(&mut earlier).power = current.power;
                }
                earlier
            });
            cloud.links.replace(Some(current), earlier.as_deref());
            let entries = cloud.entries_mut(current.kind);
            match earlier {
                Some(earlier) => entries.insert(id.into(), earlier),
                None => entries.remove(id.as_str()),
            };
        }
        Cow::Owned(cloud)
    }
}
