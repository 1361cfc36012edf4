//! What may be true in Azure, and whose it is. Built from the inventory and the writes in flight.

mod destinations;
mod drains;
mod effects;
mod frontends;
mod members;
mod membership;
mod owners;
mod private_links;
mod public_ips;
mod reads;
mod remaining_members;
mod running;
mod security;
mod traffic;

use std::net::IpAddr;

use jiff::Timestamp;

pub use self::{
    destinations::{DestinationOwner, Destinations, destinations_proof},
    frontends::{AddressKey, FrontendUsage, Frontends},
    owners::{Owners, Ownership, cluster_id_tag, services_digest},
    private_links::{connections, takes_private_links},
    public_ips::PublicIps,
    reads::{first_reads, keep_current},
    remaining_members::RemainingMembers,
    running::{endpoints, running_nodes},
    security::{Admission, Filters, Security},
    traffic::{
        Backend, Bounds, Contents, Effect, Flow, MemberSet, PacketTarget, PoolMembers, Traffic,
    },
};
use self::{drains::Drains, members::MemberIndex};
use crate::{
    model::{Document, Edit, Frontend, Read, ResourceId, Settings, Snapshot, Topology},
    plan::{
        fact::{Doubt, Fact, answered},
        knowledge::WHILE_BUSY,
    },
};

/// All that one plan knows of Azure, indexed for the later stages.
pub struct World<'a> {
    pub topology: &'a Topology<'a>,
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub owners: Owners<'a>,
    pub frontends: Frontends<'a>,
    pub public_ips: PublicIps<'a>,
    pub destinations: Destinations,
    pub traffic: Traffic,
    pub drains: Drains,
    members: MemberIndex<'a>,
}

impl<'a> World<'a> {
    pub fn observe(topology: &'a Topology<'a>) -> Self {
        let snapshot = topology.snapshot;
        let owners = Owners::new(topology);
        let public_ips = PublicIps::new(snapshot);
        let mut traffic = Traffic::default();
        let drains = Drains::observe(topology);
        let members = MemberIndex::observe(topology, &drains, &mut traffic);
        traffic.security = Security::observe(topology, &owners);
        let mut world = Self {
            topology,
            snapshot,
            settings: &snapshot.settings,
            destinations: Destinations::new(topology, &owners, &public_ips),
            frontends: Frontends::new(snapshot),
            owners,
            public_ips,
            traffic,
            drains,
            members,
        };
        world.observe_flows();
        for (resource, edit) in world.pending_edits() {
            let effects = world.effects(resource, [edit].into_iter());
            world.traffic.assume_started(effects);
        }
        world
    }

    /// The edits of writes that are in flight, or whose result has not been read yet.
    pub fn pending_edits(&self) -> impl Iterator<Item = (&'a ResourceId, &'a Edit)> + use<'a> {
        let pending = self.snapshot.activity.pending.iter();
        pending.flat_map(|(lock, parts)| {
            parts
                .iter()
                .flat_map(|part| &part.edits)
                .map(move |edit| (lock, edit))
        })
    }

    /// Succeeds once the read has been answered at all.
    pub fn require(&self, read: Read) -> Result<(), Doubt> {
        answered(&self.snapshot.azure, read, Timestamp::MIN)
    }

    /// An absence counts only if it was read after `after`.
    pub fn document(&self, id: &ResourceId, after: Timestamp) -> Fact<&'a Document> {
        let azure = &self.snapshot.azure;
        let found = azure.documents.get(id).map(AsRef::as_ref);
        Fact::of(found, || answered(azure, Read::Get(id.clone()), after))
    }

    /// Whether Azure has said that the configured group does not exist.
    pub fn lacks_security_group(&self) -> bool {
        let group = self.settings.security_group.as_ref();
        group.is_some_and(|id| self.document(id, Timestamp::MIN) == Fact::Absent)
    }

    /// The frontend's address, which is absent until Azure has allocated one.
    pub fn address_of(&self, frontend: &Frontend) -> Fact<IpAddr> {
        Fact::of(self.topology.address_of(frontend), || {
            match &frontend.public_ip {
                // The frontend shows that the public IP exists, whatever a list says.
                Some(id) if !self.snapshot.azure.contains(id) => {
                    Err(Doubt::recurring(id, WHILE_BUSY))
                }
                _ => Ok(()),
            }
        })
    }
}
