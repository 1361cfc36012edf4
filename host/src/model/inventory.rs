//! The Azure half of a snapshot: what was read, and how each read ended. A resource that is missing here may only be
//! unread; [`Inventory::is_absent`] alone says that it does not exist.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ArmJson, Collection, Document, InstanceAddresses, Kind, LoadBalancer, Machine, NetworkProfile,
    PoolEdit, Provisioning, Read, ReadStatus, ResourceId, ScaleSet,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    pub load_balancers: BTreeMap<ResourceId, Arc<LoadBalancer>>,
    /// Public IPs, the security group, subnets, private link services and the route table.
    pub documents: BTreeMap<ResourceId, Arc<Document>>,
    pub scale_sets: BTreeMap<ResourceId, Arc<ScaleSet>>,
    pub machines: FxHashMap<ResourceId, Arc<Machine>>,
    #[serde(rename = "holders")]
    pub profiles: FxHashMap<ResourceId, Arc<NetworkProfile>>,
    /// By uniform scale set.
    pub instance_addresses: BTreeMap<ResourceId, Arc<InstanceAddresses>>,
    /// The region's availability zones.
    pub zones: Vec<String>,
    #[serde(with = "super::read::pairs")]
    pub readings: BTreeMap<Read, ReadStatus>,
}

/// One resource, in the form that the inventory keeps.
#[derive(Clone, Debug)]
pub enum Resource {
    LoadBalancer(LoadBalancer),
    Document(Document),
    ScaleSet(ScaleSet, Option<NetworkProfile>),
    Machine(Machine, Option<NetworkProfile>),
    Nic(NetworkProfile),
}

impl Resource {
    pub fn from_arm(json: Value) -> Option<Self> {
        let id = json.reference()?;
        Some(match id.kind() {
            Kind::LoadBalancer => Self::LoadBalancer(LoadBalancer::from_arm(id, json)),
            Kind::ScaleSet => Self::ScaleSet(
                ScaleSet::from_arm(id.clone(), &json),
                NetworkProfile::from_arm(id, json),
            ),
            Kind::Instance => Self::Machine(
                Machine::from_arm(id.clone(), &json),
                NetworkProfile::from_arm(id, json),
            ),
            Kind::Vm => Self::Machine(Machine::from_arm(id, &json), None),
            Kind::Nic => Self::Nic(NetworkProfile::from_arm(id, json)?),
            _ => Self::Document(Document::new(id, without_back_references(json))),
        })
    }

    pub fn id(&self) -> &ResourceId {
        match self {
            Self::LoadBalancer(load_balancer) => load_balancer.id(),
            Self::Document(Document { id, .. })
            | Self::ScaleSet(ScaleSet { id, .. }, _)
            | Self::Machine(Machine { id, .. }, _)
            | Self::Nic(NetworkProfile { id, .. }) => id,
        }
    }

    /// `None` for a resource that the controller never writes, such as a VM.
    pub fn etag(&self) -> Option<&str> {
        match self {
            Self::LoadBalancer(LoadBalancer { document, .. }) | Self::Document(document) => {
                document.etag()
            }
            Self::ScaleSet(_, profile) | Self::Machine(_, profile) => {
                profile.as_ref()?.etag.as_deref()
            }
            Self::Nic(profile) => profile.etag.as_deref(),
        }
    }

    pub fn provisioning(&self) -> Provisioning {
        match self {
            Self::LoadBalancer(LoadBalancer { document, .. }) | Self::Document(document) => {
                document.provisioning()
            }
            Self::ScaleSet(ScaleSet { provisioning, .. }, _)
            | Self::Machine(Machine { provisioning, .. }, _)
            | Self::Nic(NetworkProfile { provisioning, .. }) => *provisioning,
        }
    }
}

/// A subnet or security group lists every NIC that uses it, which nothing here needs.
fn without_back_references(mut json: Value) -> Value {
    let is_subnet = json.reference().is_some_and(|id| id.kind() == Kind::Subnet);
    json.entry("properties").remove(if is_subnet {
        "ipConfigurations"
    } else {
        "networkInterfaces"
    });
    json
}

impl Inventory {
    /// Stores a resource that was read, which ends any proof of its absence. Returns whether the inventory changed.
    pub fn insert(&mut self, resource: Resource) -> bool {
        let id = resource.id().clone();
        if !self.contains(&id) {
            self.forget_absence(&id);
        }
        match resource {
            Resource::LoadBalancer(new) => {
                let new = Arc::new(new);
                self.load_balancers.insert(id, new.clone()) != Some(new)
            }
            Resource::Document(new) => {
                let new = Arc::new(new);
                self.documents.insert(id, new.clone()) != Some(new)
            }
            Resource::ScaleSet(new, model) => {
                let new = Arc::new(new);
                let old = self.scale_sets.insert(id.clone(), new.clone());
                self.set_profile(id, model) || old != Some(new)
            }
            Resource::Machine(mut new, profile) => {
                // A list of VMs has no instance view, and must not erase what a fuller read found.
                if new.power.is_none()
                    && let Some(old) = self.machines.get(&id)
                {
                    new.power = old.power.clone();
                    new.fault_domain = new.fault_domain.or(old.fault_domain);
                }
                let new = Arc::new(new);
                let old = self.machines.insert(id.clone(), new.clone());
                self.set_profile(id, profile) || old != Some(new)
            }
            Resource::Nic(profile) => self.set_profile(id, Some(profile)),
        }
    }

    /// Returns whether anything changed.
    fn set_profile(&mut self, id: ResourceId, profile: Option<NetworkProfile>) -> bool {
        let new = profile.map(Arc::new);
        let old = match &new {
            Some(new) => self.profiles.insert(id, new.clone()),
            None => self.profiles.remove(&id),
        };
        old != new
    }

    /// Removes a resource, and with a scale set its instances too. Returns whether the resource was known.
    pub fn remove(&mut self, id: &ResourceId) -> bool {
        if self.scale_sets.remove(id).is_some() {
            self.instance_addresses.remove(id);
            self.machines.retain(|machine, _| !machine.is_under(id));
            self.profiles
                .retain(|profile, _| profile != id && !profile.is_under(id));
            return true;
        }
        self.load_balancers.remove(id).is_some()
            | self.documents.remove(id).is_some()
            | self.machines.remove(id).is_some()
            | self.profiles.remove(id).is_some()
    }

    /// Removes a resource on proof that it does not exist. Returns whether it was there.
    pub fn mark_absent(&mut self, id: &ResourceId) -> bool {
        self.readings
            .entry(Read::Get(id.clone()))
            .or_default()
            .absent = true;
        self.remove(id)
    }

    /// Forgets the proof that a resource does not exist.
    pub fn forget_absence(&mut self, id: &ResourceId) {
        for read in [Read::Get(id.clone()), Read::Direct(id.clone())] {
            if let Some(reading) = self.readings.get_mut(&read) {
                reading.absent = false;
            }
        }
    }

    /// Whether the resource's own GET found nothing, or its deletion landed, and nothing has shown it since. No list
    /// proves this, so ask with [`Read::Direct`].
    pub fn is_absent(&self, id: &ResourceId) -> bool {
        let says_so = |read| {
            self.readings
                .get(&read)
                .is_some_and(|reading| reading.absent)
        };
        !self.contains(id) && (says_so(Read::Get(id.clone())) || says_so(Read::Direct(id.clone())))
    }

    /// Shows the result of a write of pool edits, on the network profile and on the pools.
    pub fn edit_pools(&mut self, id: &ResourceId, edits: &[PoolEdit]) {
        if let Some(profile) = self.profiles.get_mut(id) {
            let mut edited = profile.edited(edits);
            edited.provisioning = Provisioning::Succeeded;
            *profile = edited.into();
        }
        // A scale set's model is no member itself.
        if id.kind() == Kind::ScaleSet {
            return;
        }
        for edit in edits {
            let load_balancer = edit
                .pool()
                .parent()
                .and_then(|parent| self.load_balancers.get_mut(&parent));
            let pools = load_balancer
                .into_iter()
                .flat_map(|found| &mut Arc::make_mut(found).pools);
            for pool in pools.filter(|pool| pool.id == *edit.pool()) {
                match edit {
                    PoolEdit::Join { .. } => {
                        pool.nic_members.insert(id.clone());
                    }
                    PoolEdit::Leave { .. } => pool.remove_nic(id),
                }
            }
        }
    }

    pub fn provisioning(&self, id: &ResourceId) -> Option<Provisioning> {
        match id.kind() {
            Kind::LoadBalancer => Some(self.load_balancers.get(id)?.document.provisioning()),
            Kind::ScaleSet => Some(self.scale_sets.get(id)?.provisioning),
            Kind::Instance | Kind::Vm => Some(self.machines.get(id)?.provisioning),
            Kind::Nic => Some(self.profiles.get(id)?.provisioning),
            _ => Some(self.documents.get(id)?.provisioning()),
        }
    }

    pub fn etag(&self, id: &ResourceId) -> Option<&str> {
        match id.kind() {
            Kind::LoadBalancer => self.load_balancers.get(id)?.document.etag(),
            Kind::ScaleSet | Kind::Instance | Kind::Nic => self.profiles.get(id)?.etag.as_deref(),
            _ => self.documents.get(id)?.etag(),
        }
    }

    pub fn contains(&self, id: &ResourceId) -> bool {
        self.provisioning(id).is_some()
    }

    /// The known resources of a collection, in no particular order.
    pub fn members(&self, collection: &Collection) -> Vec<ResourceId> {
        let all: Box<dyn Iterator<Item = &ResourceId>> = match collection.kind() {
            Kind::LoadBalancer => Box::new(self.load_balancers.keys()),
            Kind::ScaleSet => Box::new(self.scale_sets.keys()),
            Kind::Instance | Kind::Vm => Box::new(self.machines.keys()),
            Kind::Nic => Box::new(self.profiles.keys()),
            _ => Box::new(self.documents.keys()),
        };
        all.filter(|id| collection.contains(id)).cloned().collect()
    }

    pub fn documents_of(&self, kind: Kind) -> impl Iterator<Item = &Document> {
        self.documents
            .values()
            .map(Arc::as_ref)
            .filter(move |document| document.id.kind() == kind)
    }

    /// When the newest read that answers this one began. A list also answers for its members.
    pub fn answered(&self, read: &Read) -> Option<Timestamp> {
        let reading = self.readings.get(read);
        let own = reading.and_then(|reading| reading.answered);
        match read {
            Read::Get(id) if reading.is_none_or(|reading| !reading.unlisted) => {
                own.max(self.answered(&Read::List(id.collection())))
            }
            _ => own,
        }
    }

    /// Records whether the list that is about to be recorded answers for this resource. If it does not, the resource
    /// keeps the time of its last answer.
    pub fn set_listed(&mut self, id: &ResourceId, is_listed: bool) {
        let get = Read::Get(id.clone());
        if is_listed {
            if let Some(reading) = self.readings.get_mut(&get) {
                reading.unlisted = false;
            }
        } else if self.contains(id) {
            let answered = self.answered(&get);
            let reading = self.readings.entry(get).or_default();
            (reading.answered, reading.unlisted) = (answered, true);
        }
    }

    pub fn error(&self, read: &Read) -> Option<&str> {
        self.readings.get(read)?.error.as_deref()
    }

    /// Whether the read has ever ended, with an answer or an error.
    pub fn attempted(&self, read: &Read) -> bool {
        self.readings.contains_key(read) || self.answered(read).is_some()
    }
}
