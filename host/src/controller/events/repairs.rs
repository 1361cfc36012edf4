//! Tells a repair of drift from an ordinary write: it puts back what somebody else changed since this controller last
//! wrote the resource, or first saw it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use crate::model::{
    Action, ArmJson, Change, Document, Inventory, LoadBalancer, Part, Plan, ResourceId, Snapshot,
    Subject,
};

/// How many differences an event names.
const NAMED: usize = 5;

enum StoredResource {
    LoadBalancer(Arc<LoadBalancer>),
    Other(Arc<Document>),
}

impl StoredResource {
    fn of(azure: &Inventory, id: &ResourceId) -> Option<Self> {
        let load_balancer = azure
            .load_balancers
            .get(id)
            .cloned()
            .map(Self::LoadBalancer);
        load_balancer.or_else(|| azure.documents.get(id).cloned().map(Self::Other))
    }

    /// Without what Azure derives, such as the frontend that uses a public IP.
    fn writable(&self) -> Value {
        match self {
            Self::LoadBalancer(load_balancer) => load_balancer.document.writable(),
            Self::Other(document) => document.writable(),
        }
    }
}

/// One thing that a write puts back.
struct Repair {
    /// The rule, probe, frontend or pool, in lower case. Empty for the resource itself.
    entry: String,
    what: String,
}

#[derive(Default)]
pub struct Repairs {
    /// Each resource as this controller left or first found it.
    known: BTreeMap<ResourceId, StoredResource>,
    /// The messages to send when a part lands, by its subject and its reason.
    planned: BTreeMap<(Subject, String), String>,
}

impl Repairs {
    pub fn planned(&mut self, snapshot: &Snapshot, plan: &Plan) {
        let azure = &snapshot.azure;
        self.planned.retain(|(subject, _), _| {
            matches!(subject, Subject::Service(key) if plan.unfinished.contains(key))
        });
        let mut changing = BTreeSet::new();
        for change in &plan.changes {
            let lock = change.lock();
            if let Some(known) = self.known.remove(&lock).filter(|_| lock == change.target) {
                self.prepare_messages(snapshot, change, &repairs(azure, &known.writable(), change));
            }
            changing.insert(lock);
        }
        for id in azure.load_balancers.keys().chain(azure.documents.keys()) {
            if !self.known.contains_key(id)
                && !changing.contains(id)
                && !snapshot.activity.pending.contains_key(id)
            {
                self.known
                    .extend(StoredResource::of(azure, id).map(|found| (id.clone(), found)));
            }
        }
        if plan.unfinished.is_empty() {
            self.known
                .retain(|id, _| StoredResource::of(azure, id).is_some());
        }
    }

    /// For a part that has landed, what it repaired.
    pub fn take(&mut self, part: &Part) -> Option<String> {
        if self.planned.is_empty() {
            return None;
        }
        self.planned
            .remove(&(part.subject.clone()?, part.reason.clone()))
    }

    /// A repair of an entry with a Service's prefix is reported to that Service alone, and any other repair to each
    /// Service of the write.
    fn prepare_messages(&mut self, snapshot: &Snapshot, change: &Change, repairs: &[Repair]) {
        if repairs.is_empty() {
            return;
        }
        let mut services = BTreeMap::new();
        for part in &change.parts {
            if let Some(Subject::Service(key)) = &part.subject
                && let Some(service) = snapshot.cluster.services.get(key)
            {
                services.entry(&service.prefix).or_insert((service, part));
            }
        }
        let mut by_prefix = BTreeMap::<_, Vec<&str>>::new();
        for repair in repairs {
            let mut prefixes = services.keys();
            let prefix = prefixes.find(|prefix| repair.entry.starts_with(prefix.as_str()));
            by_prefix.entry(prefix).or_default().push(&repair.what);
        }
        for (prefix, (service, part)) in &services {
            let lists = [Some(prefix), None].map(|prefix| by_prefix.get(&prefix));
            let mut own = lists.into_iter().flatten().flatten().copied();
            let named = Vec::from_iter(own.by_ref().take(NAMED)).join("; ");
            let more = if own.next().is_some() {
                "; and more"
            } else {
                ""
            };
            if !named.is_empty() {
                let message = format!(
                    "Undid a change that something else made to {}: {named}{more}",
                    change.target.describe()
                );
                self.planned
                    .insert((service.subject(), part.reason.clone()), message);
            }
        }
    }
}

/// Compares three versions: the one that this controller knew, the one that it found, and the one that it writes.
fn repairs(azure: &Inventory, known: &Value, change: &Change) -> Vec<Repair> {
    let of_resource = |what| Repair {
        entry: String::new(),
        what,
    };
    let (written, found) = match (&change.action, StoredResource::of(azure, &change.target)) {
        (Action::Create(_), _) => {
            return vec![of_resource("it was deleted, and is made again".into())];
        }
        (Action::Update(written), Some(found)) => (written, found.writable()),
        _ => return Vec::new(),
    };
    let versions = [known, &found, written];
    let mut repairs = Vec::new();
    for name in property_names(versions) {
        let values = versions.map(|version| version.property(name));
        let lists = values.map(|list| {
            let named = list
                .items()
                .iter()
                .filter(|entry| entry["name"].is_string());
            BTreeMap::from_iter(named.map(|entry| (entry["name"].text().to_lowercase(), entry)))
        });
        if lists.iter().all(BTreeMap::is_empty) {
            repairs.extend(restored(name, values).map(of_resource));
        }
        for key in BTreeSet::from_iter(lists.iter().flat_map(BTreeMap::keys)) {
            let mut note = |entry: &Value, what: &str| {
                repairs.push(Repair {
                    entry: key.clone(),
                    what: format!("{name}/{} {what}", entry["name"].text()),
                });
            };
            match lists.each_ref().map(|list| list.get(key).copied()) {
                [Some(entry), None, Some(_)] => note(entry, "was deleted, and is restored"),
                [None, Some(entry), None] => note(entry, "was added, and is removed"),
                [Some(known), Some(found), Some(written)] => {
                    for property in property_names([known, found, written]) {
                        let values = [known, found, written].map(|one| one.property(property));
                        if let Some(what) = restored(property, values) {
                            note(known, &what);
                        }
                    }
                }
                _ => {}
            }
        }
    }
    repairs
}

fn property_names(versions: [&Value; 3]) -> BTreeSet<&String> {
    let objects = versions.map(|version| version["properties"].as_object());
    objects
        .into_iter()
        .flatten()
        .flat_map(|all| all.keys())
        .collect()
}

/// Describes a value that something else changed and that the write sets back.
fn restored(name: &str, [known, found, written]: [&Value; 3]) -> Option<String> {
    if known == found {
        return None;
    }
    let [known, found, written] = [known, found, written].map(|value| match value {
        Value::Null => "unset".into(),
        _ => value
            .referenced_name()
            .map_or_else(|| value.to_string(), String::from),
    });
    (written.eq_ignore_ascii_case(&known) && !written.eq_ignore_ascii_case(&found))
        .then(|| format!("{name} was {found}, is {written} again"))
}
