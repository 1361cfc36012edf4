//! What each kind of edit needs before it: referents before referrers and models before instances, the reverse for
//! removals, and proof of ownership for as long as the thing that it proves exists.

use std::{net::IpAddr, time::Duration};

use itertools::Itertools;

use super::{Gate, Outstanding};
use crate::{
    model::{
        Edit, FRONTENDS, FrontendAddress, Intent, InternedStr, Kind, PoolEdit, Provisioning, Read,
        ResourceId, RuleSpec, StepKey, Subject, lower,
    },
    plan::{
        fact::{Doubt, answered},
        knowledge::running_operation,
        services::{
            desired::{PoolForm, UnusedPool},
            observe::{AddressKey, FrontendUsage, RemainingMembers},
            step::{Step, Wait},
        },
    },
};

const WHILE_DELETING: Duration = Duration::from_secs(15);

pub(super) fn needs(is_met: bool, what: &str) -> Result<(), Wait> {
    if is_met {
        Ok(())
    } else {
        Err(Wait::Needs(what.into()))
    }
}

impl Gate<'_, '_> {
    /// For every step: Azure has not just refused it, and its resource can be written now.
    pub(super) fn check_resource(&self, step: &Step) -> Result<(), Wait> {
        let lock = step.resource.lock();
        if self
            .world
            .snapshot
            .activity
            .excluded(&lock, &step.key)
            .is_some()
        {
            return Err(Wait::Retry);
        }
        if self.world.is_rolling_model(&lock) {
            return Err(Wait::Fix(format!(
                "the model of {} is not written, because that can resume a rolling upgrade; its instances are written one by one instead, unless you pass --allow-rolling-upgrades",
                lock.describe()
            )));
        }
        self.require_at_rest(&lock)
    }

    pub(super) fn require_at_rest(&self, id: &ResourceId) -> Result<(), Wait> {
        let snapshot = self.world.snapshot;
        if snapshot.activity.pending.contains_key(id) {
            return Err(Wait::Write(id.clone()));
        }
        let doubt = match id.kind() {
            // Compute orders writes itself, and a scale set that scales often is hardly ever at rest.
            Kind::ScaleSet | Kind::Instance => (snapshot.azure.provisioning(id)
                == Some(Provisioning::Deleting))
            .then(|| Doubt::recurring(id, WHILE_DELETING)),
            _ => running_operation(snapshot, id),
        };
        doubt.map_or(Ok(()), |doubt| Err(doubt.into()))
    }

    pub(super) fn require_no_operation(&self, id: &ResourceId) -> Result<(), Wait> {
        match running_operation(self.world.snapshot, id) {
            Some(doubt) => Err(doubt.into()),
            None => Ok(()),
        }
    }

    pub(super) fn check_edit(&self, step: &Step, edit: &Edit) -> Result<(), Wait> {
        let (id, world) = (&step.resource, &*self.world);
        let layout = || &self.layouts[id];
        match edit {
            Edit::PutFrontend(frontend) => {
                self.require_known(id)?;
                self.require_current_reads_of(step, |service| self.lacks_frontend(service))?;
                if let FrontendAddress::Public(public_ip) = &frontend.address
                    && self.written.contains(public_ip)
                {
                    return Err(Wait::Write(public_ip.clone()));
                }
                world
                    .frontends
                    .get(id, &lower(&frontend.name))
                    .map_or(Ok(()), |replaced| self.require_other_proof(replaced))
            }
            Edit::AddPool(_) => {
                let adds_frontend = step
                    .edits()
                    .any(|edit| matches!(edit, Edit::PutFrontend(_)));
                needs(
                    adds_frontend || !layout().frontends.is_empty(),
                    "its frontend",
                )
            }
            Edit::PutRule(rule) => {
                let address = layout().frontends.get(&lower(&rule.frontend.name));
                needs(
                    address == Some(&AddressKey::wanted(&rule.frontend.address)),
                    "its frontend",
                )?;
                needs(
                    layout().pools.contains(&lower(rule.pool.name())),
                    "its pool",
                )?;
                self.require_no_allow_is_going(id, rule)?;
                self.require_free_port(id, rule)
            }
            Edit::PutProbe(_) => needs(!layout().frontends.is_empty(), "its frontend"),
            Edit::RemoveProbe(name) => needs(
                !layout().has_rule(|rule| rule.probe.as_ref() == Some(name)),
                "the rules that use the probe to go",
            ),
            Edit::RemovePool(pool) => {
                let name = lower(pool.name());
                needs(
                    !layout().has_rule(|rule| rule.pools.contains(&name)),
                    "the rules that use the pool to go",
                )?;
                self.unused_pool(pool).map_or(Ok(()), |unused| {
                    self.require_empty(pool, &unused.remaining_members)
                })
            }
            Edit::RemoveFrontend(name) => self.check_frontend_removal(id, name),
            Edit::MigratePool(_) => match self.written.contains(id) {
                true => Err(Wait::Write(id.clone())),
                false => Ok(()),
            },
            Edit::AddAddress { pool, address, .. } => {
                let desired = self
                    .desired
                    .pool(pool)
                    .filter(|desired| desired.listed.ip_members.is_empty());
                if let Some(PoolForm::BecomingIp(remaining_members)) =
                    desired.map(|desired| &desired.form)
                {
                    self.require_empty(pool, remaining_members)?;
                }
                self.require_room(pool)?;
                self.require_admitted([*address])
            }
            Edit::RemoveAddress { pool, .. } => self.require_no_rules(pool),
            Edit::SetAdminState {
                pool,
                member,
                is_down,
            } => self.check_admin_state(pool, member, *is_down),
            Edit::Pools(PoolEdit::Join { pool, .. }) => {
                let model_joins = |set| {
                    self.outstanding
                        .contains(&Outstanding::ModelJoin(set, pool.clone()))
                };
                needs(
                    !id.parent().is_some_and(model_joins),
                    "its scale set's model to join",
                )?;
                self.require_room(pool)?;
                self.require_admitted(
                    world
                        .host_of(id)
                        .into_iter()
                        .flat_map(|node_machine| node_machine.node.internal_ips()),
                )
            }
            Edit::Pools(PoolEdit::Leave { pool }) => {
                let instances_leave = self
                    .outstanding
                    .contains(&Outstanding::InstanceLeave(id.clone(), pool.clone()));
                needs(!instances_leave, "the scale set's instances to leave")?;
                // A Node is usually deleted because its machine is.
                if let Some(deleted) = world.deletion_of_node(id) {
                    answered(&world.snapshot.azure, Read::Get(id.clone()), deleted)?;
                }
                self.require_no_rules(pool)
            }
            Edit::RemoveDestinations(filter, addresses) => {
                self.check_destination_removal(step, filter, addresses)
            }
            Edit::AddDestinations(_, addresses) => self.check_destination_addition(step, addresses),
            Edit::CreatePublicIp { .. } => match &step.key.owner {
                // Otherwise this process added the finalizer, so nothing can bear the Service's UID yet.
                Some(Subject::Service(key)) if world.snapshot.cluster.inherited.contains(key) => {
                    self.require_known(id)
                }
                _ => Ok(()),
            },
            Edit::PutPrivateLink(link) => self.check_private_link(step, link),
            Edit::Delete if id.kind() == Kind::PublicIp => self.check_public_ip_deletion(step),
            Edit::Delete if id.kind() != Kind::PrivateLinkService => {
                let Some(Subject::Service(key)) = &step.key.owner else {
                    return Ok(());
                };
                let service = world.snapshot.cluster.services.get(key);
                let has_rules = service
                    .is_some_and(|service| !world.traffic.flows_of(&service.prefix).is_empty());
                needs(!has_rules, "its rules to go")
            }
            Edit::SetTags(_) | Edit::SetDnsLabel(_) | Edit::SetIpTags(_) | Edit::Repair
                if id.kind() == Kind::PublicIp && world.snapshot.azure.contains(id) =>
            {
                self.require_no_load_balancer_write(step)
            }
            Edit::RemoveRule(_)
            | Edit::DisableLinkPolicies
            | Edit::SetTags(_)
            | Edit::SetDnsLabel(_)
            | Edit::SetIpTags(_)
            | Edit::Repair
            | Edit::Delete => Ok(()),
        }
    }

    /// Without floating IP, a member that the security group does not admit yet would drop its share of the traffic.
    fn require_admitted(&self, addresses: impl IntoIterator<Item = IpAddr>) -> Result<(), Wait> {
        let is_awaited = addresses
            .into_iter()
            .any(|address| self.outstanding.contains(&Outstanding::Allow(address)));
        needs(!is_awaited, "the security group to admit traffic to it")
    }

    /// A Service that keeps what it has also keeps a port that its manifest has dropped.
    fn require_free_port(&self, id: &ResourceId, rule: &RuleSpec) -> Result<(), Wait> {
        let (world, frontend) = (&*self.world, lower(&rule.frontend.name));
        let present = world
            .frontends
            .get(id, &frontend)
            .into_iter()
            .flat_map(|usage| &usage.rules);
        let keeping = present
            .filter_map(|present| present.owner.as_ref())
            .filter(|owner| self.desired.service(owner).is_none());
        let mut flows = keeping
            .dedup()
            .flat_map(|owner| world.traffic.flows_of(owner))
            .map(|flow| &world.traffic.flows[*flow]);
        let is_taken = flows.any(|flow| {
            flow.exists.planned
                && flow.load_balancer == *id
                && flow.frontend == frontend
                && flow.has_port_of(rule)
        });
        needs(!is_taken, "another Service to give up the port")
    }

    fn require_room(&self, pool: &ResourceId) -> Result<(), Wait> {
        let members = self
            .world
            .traffic
            .pools
            .get(pool)
            .map_or(0, |pool| pool.members.planned.count_ones(..));
        match self.desired.pool(pool) {
            Some(desired) if members >= desired.most_members => {
                Err(Wait::Fix(desired.describe_limit()))
            }
            _ => Ok(()),
        }
    }

    fn unused_pool(&self, pool: &ResourceId) -> Option<&UnusedPool<'_>> {
        let load_balancer = self.desired.load_balancers.get(&pool.parent()?)?;
        load_balancer
            .unused_pools
            .iter()
            .find(|unused| unused.id == pool)
    }

    /// A pool is emptied only once no rule can lead to it.
    fn require_no_rules(&self, pool: &ResourceId) -> Result<(), Wait> {
        if self.unused_pool(pool).is_none() {
            return Ok(());
        }
        needs(
            self.world.traffic.flows_to(pool).is_empty(),
            "the pool's rules to go",
        )?;
        let operation = pool
            .parent()
            .and_then(|id| running_operation(self.world.snapshot, &id));
        operation.map_or(Ok(()), |doubt| Err(doubt.into()))
    }

    fn require_empty(
        &self,
        pool: &ResourceId,
        remaining_members: &RemainingMembers,
    ) -> Result<(), Wait> {
        if let Some(doubt) = remaining_members.doubts.first() {
            return Err(doubt.clone().into());
        }
        let is_changing = self.outstanding.contains(&Outstanding::Leave(pool.clone()))
            || self
                .world
                .pending_edits()
                .any(|(_, edit)| matches!(edit, Edit::Pools(edit) if edit.pool() == pool));
        needs(!is_changing, "the pool's members to leave")?;
        // Azure itself takes a plain NIC out of a pool that it deletes.
        let Some(profile) = remaining_members
            .profiles
            .iter()
            .find(|profile| profile.id.kind() != Kind::Nic)
        else {
            return Ok(());
        };
        let answer = self
            .world
            .snapshot
            .activity
            .failing
            .get(&profile.id)
            .map_or("Azure refuses it", String::as_str);
        Err(Wait::Fix(format!(
            "{} does not leave {}: {answer}",
            profile.id.describe(),
            pool.describe()
        )))
    }

    fn check_frontend_removal(&self, id: &ResourceId, name: &InternedStr) -> Result<(), Wait> {
        let (layout, desired) = (&self.layouts[id], &self.desired.load_balancers[id]);
        needs(
            !layout.has_rule(|rule| rule.frontends.contains(name)),
            "the frontend's rules to go",
        )?;
        if let Some(usage) = self.world.frontends.get(id, name) {
            let gains_link = self
                .outstanding
                .contains(&Outstanding::PrivateLink(id.child(FRONTENDS, name)));
            needs(
                usage.private_links.is_empty() && !gains_link,
                "its private link service to go",
            )?;
            self.require_other_proof(usage)?;
        }
        let is_last = layout.frontends.len() == 1;
        needs(
            !(is_last && desired.is_wanted),
            "another frontend, since a load balancer needs one",
        )?;
        // The last frontend that is to go is the proof that the unused pools are to be cleared.
        let mut others = desired
            .unused_frontends
            .iter()
            .filter(|(other, _)| other.name != *name);
        if others.any(|(other, _)| layout.frontends.contains_key(&other.name)) {
            return Ok(());
        }
        for pool in desired
            .unused_pools
            .iter()
            .filter(|pool| layout.pools.contains(&lower(pool.id.name())))
        {
            let removal = StepKey::new(None, Intent::Remove);
            let is_refused = self.world.snapshot.activity.refusal(id, &removal).is_some();
            needs(
                pool.addresses.is_empty() || is_refused,
                "the pool's members to leave",
            )?;
            match self.require_empty(pool.id, &pool.remaining_members) {
                // A member that will not leave need not keep a Service from being deleted.
                Err(Wait::Fix(_)) if !is_last => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// A frontend may be all that shows whose its address is, in the security group or in another resource group.
    fn require_other_proof(&self, usage: &FrontendUsage) -> Result<(), Wait> {
        let world = &*self.world;
        let Some(address) = world.address_of(usage.frontend).known()? else {
            return Ok(());
        };
        let has_creator = world
            .public_ips
            .at(address)
            .is_some_and(|found| world.public_ips.creator(&world.owners, found).is_some());
        if has_creator || !world.destinations.publishers(address).is_empty() {
            return Ok(());
        }
        let service = world.owners.of(usage.frontend.owner.as_ref()).service();
        self.require_no_security_rules(
            address,
            usage.frontend.public_ip.is_some()
                || service.is_none_or(|service| service.access.restricted),
        )
    }

    pub(super) fn require_no_security_rules(
        &self,
        address: IpAddr,
        may_have_some: bool,
    ) -> Result<(), Wait> {
        let world = &*self.world;
        if let Some(doubt) = world
            .traffic
            .security
            .doubt
            .as_ref()
            .filter(|_| may_have_some && !world.lacks_security_group())
        {
            return Err(doubt.clone().into());
        }
        let mut filters = world.traffic.security.at(address).possible.iter();
        let is_going = self
            .outstanding
            .contains(&Outstanding::SecurityRemoval(address));
        let has_flows = || !world.traffic.flows_at(address).is_empty();
        needs(
            !(is_going || (filters.next().is_some() && has_flows())),
            "its security rules to go",
        )
    }

    /// Such a write holds the public IPs that it names, and changes their ETags.
    fn require_no_load_balancer_write(&self, step: &Step) -> Result<(), Wait> {
        let is_written = |owner: &Subject| {
            self.outstanding
                .contains(&Outstanding::LoadBalancerWrite(owner.clone()))
        };
        let users = self
            .desired
            .public_ips
            .iter()
            .filter(|public_ip| public_ip.id == step.resource)
            .flat_map(|public_ip| &public_ip.users);
        let mut concerned = step
            .key
            .owner
            .iter()
            .cloned()
            .chain(users.map(|service| service.subject()));
        needs(
            !concerned.any(|subject| is_written(&subject)),
            "its load balancer to be written",
        )
    }

    fn check_public_ip_deletion(&self, step: &Step) -> Result<(), Wait> {
        let (id, world) = (&step.resource, &*self.world);
        let address = FrontendAddress::Public(id.clone());
        let is_attaching = world.pending_edits().any(
            |(_, edit)| matches!(edit, Edit::PutFrontend(frontend) if frontend.address == address),
        );
        needs(
            !is_attaching
                && world
                    .frontends
                    .at(&AddressKey::Public(id.clone()))
                    .is_none(),
            "its frontend to go",
        )?;
        // Azure may give the address to anyone next.
        let address = world
            .snapshot
            .azure
            .documents
            .get(id)
            .and_then(|found| found.ip_address());
        address.map_or(Ok(()), |address| {
            self.require_current_reads_of(step, |service| {
                !service.ingress().any(|published| published == address)
            })?;
            self.require_no_security_rules(address, true)
        })
    }
}
