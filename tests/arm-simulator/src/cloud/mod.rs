//! What exists in Azure: the resources and an index of who refers to whom. No HTTP and no clock.

mod addresses;
mod change;
pub(crate) mod firewall;
pub(crate) mod id;
mod landing;
pub(crate) mod links;
mod render;
pub(crate) mod traffic;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::Bound,
    sync::Arc,
};

use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::change::Change;
use self::{
    id::{Kind, key, name_of, owner_of, parent_of},
    links::Links,
};
use super::{AzureEnvironment, Quirks, fleet::Machines};
use crate::{json::Json, resources::admin_state::reset_admin_state};

/// A machine's power state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Power {
    Starting,
    #[default]
    Running,
    Stopping,
    Stopped,
    Deallocating,
    Deallocated,
}

/// A resource as stored. Replies add what is derived: see [`Cloud::get`].
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub kind: Kind,
    pub body: Value,
    pub revision: u64,
    pub power: Power,
    /// An instance's addresses, in the order of its IP configurations.
    pub addresses: Vec<IpAddr>,
}

impl Entry {
    pub fn id(&self) -> &str {
        self.body["id"].text()
    }

    pub fn state(&self) -> &str {
        self.body.prop("provisioningState").text()
    }

    pub fn etag(&self) -> Option<String> {
        match self.kind {
            Kind::AvailabilitySet => None,
            kind if kind.is_compute() => Some(format!("\"{}\"", self.revision)),
            _ => Some(format!("W/\"{}\"", guid(self.revision))),
        }
    }
}

/// A GUID that depends on the number alone.
pub(crate) fn guid(number: u64) -> String {
    format!(
        "{:08x}-0000-4000-8000-{number:012x}",
        number.wrapping_mul(0x9e37_79b9) & 0xffff_ffff
    )
}

/// By id, in lower case.
type Entries = BTreeMap<Arc<str>, Arc<Entry>>;

/// The resources of every subscription. A clone shares their bodies, so it serves as a snapshot.
///
/// Methods that take a `path` accept a full resource id or a short one within the cluster's resource group, such as
/// `loadBalancers/alpha/backendAddressPools/alpha`.
#[derive(Clone, Debug)]
pub struct Cloud {
    pub site: AzureEnvironment,
    pub quirks: Quirks,
    groups: BTreeSet<String>,
    entries: BTreeMap<Kind, Arc<Entries>>,
    /// For each resource whose last write has yet to land, the version in effect, if it had one.
    unlanded: BTreeMap<String, Option<Arc<Entry>>>,
    /// Grows with every change to any resource.
    pub(crate) version: u64,
    pub(crate) links: Links,
    /// The last number used for an etag or a GUID.
    serial: u64,
    /// The next number in each address range and group of machines. Numbers are not reused, so a test can tell a
    /// replaced resource from one that was kept.
    counters: BTreeMap<String, u128>,
    /// How each group of machines was described, by name.
    pub(crate) machine_groups: BTreeMap<String, Arc<Machines>>,
}

impl Cloud {
    pub(crate) fn empty(site: AzureEnvironment) -> Self {
        Self {
            site,
            quirks: Quirks::default(),
            groups: BTreeSet::new(),
            entries: BTreeMap::new(),
            unlanded: BTreeMap::new(),
            version: 0,
            links: Links::default(),
            serial: 0,
            counters: BTreeMap::new(),
            machine_groups: BTreeMap::new(),
        }
    }

    /// The full id for a path.
    pub fn id(&self, path: &str) -> String {
        self.id_in(&self.site.resource_group, path)
    }

    /// The full id for a path within another resource group.
    pub fn id_in(&self, group: &str, path: &str) -> String {
        if path.starts_with('/') {
            return path.into();
        }
        let kind = path.split('/').next().and_then(Kind::from_collection);
        let kind = kind.unwrap_or_else(|| {
            panic!("{path} does not start with a resource type, such as loadBalancers")
        });
        let subscription = match &self.site.network_subscription {
            Some(network) if !kind.is_compute() && kind != Kind::Nic => network,
            _ => &self.site.subscription,
        };
        format!(
            "/subscriptions/{subscription}/resourceGroups/{group}/providers/{}/{path}",
            kind.provider()
        )
    }

    /// The full id for `load-balancer/pool`.
    pub(crate) fn pool_id(&self, pool: &str) -> String {
        let path = pool.replace('/', "/backendAddressPools/");
        self.id(&format!("loadBalancers/{path}"))
    }

    /// Creates a resource group in the cluster's subscriptions.
    pub fn add_group(&mut self, name: &str) {
        for subscription in [&self.site.subscription]
            .into_iter()
            .chain(&self.site.network_subscription)
        {
            self.groups.insert(key(&format!(
                "/subscriptions/{subscription}/resourceGroups/{name}"
            )));
        }
    }

    pub(crate) fn has_group(&self, group_id: &str) -> bool {
        self.groups.contains(&key(group_id))
    }

    pub(crate) fn has_subscription(&self, subscription: &str) -> bool {
        self.groups
            .iter()
            .any(|group| id::subscription_of(group).eq_ignore_ascii_case(subscription))
    }

    /// Every resource as stored, without derived fields or etags: cheap to walk and to compare between snapshots.
    pub fn stored(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.entries(kind).map(|entry| &entry.body)
    }

    /// The resources that were written since `earlier` was cloned, as stored then and now.
    pub fn changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> Vec<(Kind, Option<&'a Value>, Option<&'a Value>)> {
        let mut changed = Vec::new();
        for (&kind, entries) in &self.entries {
            let old = earlier.entries.get(&kind);
            if old.is_some_and(|old| Arc::ptr_eq(old, entries)) {
                continue;
            }
            for (id, entry) in entries.iter() {
                let before = old.and_then(|old| old.get(id));
                if before.is_none_or(|before| !Arc::ptr_eq(before, entry)) {
                    changed.push((kind, before.map(|before| &before.body), Some(&entry.body)));
                }
            }
            let gone = old
                .into_iter()
                .flat_map(|old| old.iter())
                .filter(|(id, _)| !entries.contains_key(*id));
            changed.extend(gone.map(|(_, entry)| (kind, Some(&entry.body), None)));
        }
        changed
    }

    /// The names of every resource of a kind.
    pub fn names(&self, kind: Kind) -> Vec<String> {
        self.stored(kind)
            .map(|body| body["name"].text().to_owned())
            .collect()
    }

    pub(crate) fn entries(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.entries
            .get(&kind)
            .into_iter()
            .flat_map(|entries| entries.values().map(Arc::as_ref))
    }

    /// Resources whose id starts with `prefix`, in the order of their ids, from just past `after`.
    pub(crate) fn with_prefix<'a>(
        &'a self,
        kind: Kind,
        prefix: &str,
        after: Option<&str>,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let prefix = key(prefix);
        let after = after.map(key);
        let start = after
            .as_deref()
            .map_or(Bound::Included(prefix.as_str()), Bound::Excluded);
        let range = self
            .entries
            .get(&kind)
            .map(|entries| entries.range::<str, _>((start, Bound::Unbounded)));
        range
            .into_iter()
            .flatten()
            .take_while(move |(id, _)| id.starts_with(&prefix))
            .map(|(_, entry)| entry.as_ref())
    }

    /// The resource that `id` names or lies within.
    pub(crate) fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries
            .get(&Kind::of(id)?)?
            .get(key(owner_of(id)).as_str())
            .map(Arc::as_ref)
    }

    /// For changes that leave the resource's references as they are.
    pub(crate) fn entry_mut(&mut self, id: &str) -> Option<&mut Entry> {
        self.entries_mut(Kind::of(id)?)
            .get_mut(key(owner_of(id)).as_str())
            .map(Arc::make_mut)
    }

    fn entries_mut(&mut self, kind: Kind) -> &mut Entries {
        self.version += 1;
        Arc::make_mut(self.entries.entry(kind).or_default())
    }

    /// The stored body of a resource or of one of its children.
    pub(crate) fn body(&self, id: &str) -> Option<&Value> {
        let entry = self.entry(id)?;
        if id.len() == owner_of(id).len() {
            return Some(&entry.body);
        }
        entry.body.child(child_list(entry.kind, id)?, name_of(id))
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The number of the next machine in a group, from 0.
    pub(crate) fn next_number(&mut self, group: &str) -> usize {
        let next = self.counters.entry(key(group)).or_default();
        *next += 1;
        *next as usize - 1
    }

    /// Gives a resource a new etag.
    pub(crate) fn renew_etag(&mut self, id: &str) {
        let serial = self.next_serial();
        if let Some(entry) = self.entry_mut(id) {
            entry.revision = if entry.kind.is_compute() {
                entry.revision + 1
            } else {
                serial
            };
        }
    }

    /// Stores a resource unchecked and brings the index up to date.
    pub(crate) fn store(&mut self, entry: Entry) {
        let id = entry.id().to_owned();
        self.groups.insert(key(id::group_of(&id)));
        let entry = Arc::new(entry);
        let old = self
            .entries_mut(entry.kind)
            .insert(key(&id).into(), entry.clone());
        self.relink(old.as_deref(), Some(&entry));
    }

    /// Removes a resource unchecked and brings the index up to date.
    pub(crate) fn discard(&mut self, id: &str) {
        let old = Kind::of(id).and_then(|kind| self.entries_mut(kind).remove(key(id).as_str()));
        self.land(id);
        self.relink(old.as_deref(), None);
    }

    /// Brings the index up to date after a resource has changed, and changes what it has joined or left as Azure would.
    fn relink(&mut self, old: Option<&Entry>, new: Option<&Entry>) {
        let user_kind = new.or(old).map(|entry| entry.kind);
        for target in self.links.replace(old, new) {
            if let Some(new) = new.filter(|new| matches!(new.kind, Kind::Nic | Kind::Instance))
                && Kind::of(&target) == Some(Kind::LoadBalancer)
            {
                reset_admin_state(self, &target, new.id());
            }
            // A public IP and a load balancer list their users, so a change of user changes their etag.
            let lists_users = match Kind::of(&target) {
                Some(Kind::PublicIp) => true,
                Some(Kind::LoadBalancer) => {
                    self.quirks.membership_changes_load_balancer_etag
                        && user_kind != Some(Kind::PrivateLinkService)
                }
                _ => false,
            };
            if lists_users {
                self.renew_etag(&target);
            }
        }
    }
}

/// The list in its parent's `properties` that holds the child `id`.
pub(crate) fn child_list(kind: Kind, id: &str) -> Option<&'static str> {
    let list = id.rsplit('/').nth(1)?;
    let direct = parent_of(id).len() == owner_of(id).len();
    kind.children()
        .iter()
        .copied()
        .find(|known| direct && known.eq_ignore_ascii_case(list))
}
