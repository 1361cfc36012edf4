//! Turns load-balancing rules into flows, and edits into their effects on traffic.

use super::{Contents, Effect, Flow, PacketTarget, World};
use crate::{
    model::{
        Edit, Family, FrontendAddress, InternedStr, LoadBalancer, PoolEdit, ResourceId, Rule,
        RuleSpec, lower, names,
    },
    plan::knowledge::running_operation,
};

impl World<'_> {
    pub(super) fn observe_flows(&mut self) {
        self.traffic.identified.extend(self.public_ips.addresses());
        for load_balancer in self.snapshot.azure.load_balancers.values() {
            let addresses = load_balancer
                .frontends
                .iter()
                .flat_map(|frontend| frontend.private_address);
            self.traffic.identified.extend(addresses);
            let is_at_rest = running_operation(self.snapshot, load_balancer.id()).is_none();
            for rule in &load_balancer.rules {
                if let Some(mut flow) = self.flow_of(load_balancer, rule) {
                    flow.exists.sure = is_at_rest;
                    self.traffic.add_flow(flow);
                }
            }
        }
    }

    /// `None` for a rule that is no Service's.
    fn flow_of(&self, load_balancer: &LoadBalancer, rule: &Rule) -> Option<Flow> {
        let frontend = self
            .frontends
            .get(load_balancer.id(), rule.frontends.first()?)?
            .frontend;
        let pool = rule.pools.first().map_or("none", |name| name.as_str());
        let by_pool_name = if pool.ends_with("-ipv6") {
            Family::IPv6
        } else {
            Family::IPv4
        };
        Some(Flow {
            owner: rule.owner.clone()?,
            load_balancer: load_balancer.id().clone(),
            name: rule.name.clone(),
            frontend: frontend.name.clone(),
            address: self.topology.address_of(frontend),
            internal: frontend.public_ip.is_none(),
            family: self.topology.family_of(frontend).unwrap_or(by_pool_name),
            protocol: rule.protocol,
            port: *rule.frontend_ports.start(),
            pool: load_balancer.pool_id(pool),
            target: target(rule.floating_ip, rule.backend_port),
            has_probe: rule.probe.is_some(),
            exists: Contents::exactly(true),
        })
    }

    /// `resource` is the one that is written, or the load balancer of a pool that is.
    pub fn effects<'e>(
        &mut self,
        resource: &ResourceId,
        edits: impl Iterator<Item = &'e Edit>,
    ) -> Vec<Effect> {
        let mut effects = Vec::new();
        for edit in edits {
            match edit {
                Edit::PutRule(rule) => {
                    effects.extend(self.removal_of_rule(resource, &lower(&rule.name)));
                    effects.push(Effect::AddFlow(Flow::planned(resource, rule)));
                }
                Edit::RemoveRule(name) => effects.extend(self.removal_of_rule(resource, name)),
                Edit::AddAddress { pool, address, .. } => {
                    effects.push(Effect::Join(pool.clone(), self.backend_listed_as(*address)));
                }
                Edit::RemoveAddress { pool, address } => {
                    effects.push(Effect::Leave(
                        pool.clone(),
                        self.backend_listed_as(*address),
                    ));
                }
                Edit::SetAdminState {
                    pool,
                    member,
                    is_down,
                } => {
                    let effect = if *is_down {
                        Effect::SetDown
                    } else {
                        Effect::ClearAdminState
                    };
                    effects.extend(
                        self.backend_of(member)
                            .map(|member| effect(pool.clone(), member)),
                    );
                }
                Edit::Pools(PoolEdit::Join { pool, .. }) => {
                    let members = self.members.joining_with(resource);
                    effects.extend(
                        members
                            .into_iter()
                            .map(|member| Effect::Join(pool.clone(), member)),
                    );
                }
                Edit::Pools(PoolEdit::Leave { pool }) => {
                    let members = self.members.leaving_with(resource);
                    effects.extend(
                        members
                            .into_iter()
                            .map(|member| Effect::Leave(pool.clone(), member)),
                    );
                }
                Edit::AddDestinations(filter, addresses) => {
                    effects.push(Effect::AddFilter(filter.clone(), addresses.clone()));
                }
                Edit::RemoveDestinations(filter, addresses) => {
                    effects.push(Effect::RemoveFilter(filter.clone(), addresses.clone()));
                }
                _ => {}
            }
        }
        effects
    }

    fn removal_of_rule(&self, load_balancer: &ResourceId, name: &InternedStr) -> Option<Effect> {
        let own = self.traffic.flows_of(&names::owner_prefix(name)?);
        let found = own.iter().find(|flow| {
            let flow = &self.traffic.flows[**flow];
            flow.exists.planned && flow.name == *name && flow.load_balancer == *load_balancer
        });
        found.map(|flow| Effect::RemoveFlow(*flow))
    }
}

impl Flow {
    pub fn has_port_of(&self, rule: &RuleSpec) -> bool {
        (self.protocol, self.port) == (rule.protocol, rule.frontend_port)
    }

    pub fn has_target_of(&self, rule: &RuleSpec) -> bool {
        self.target == target(rule.floating_ip, rule.backend_port)
    }

    /// The flow that writing this rule makes.
    pub fn planned(load_balancer: &ResourceId, rule: &RuleSpec) -> Self {
        Self {
            owner: names::owner_prefix(&rule.name).unwrap_or_default(),
            load_balancer: load_balancer.clone(),
            name: lower(&rule.name),
            frontend: lower(&rule.frontend.name),
            address: rule.frontend.ip,
            internal: matches!(rule.frontend.address, FrontendAddress::Private { .. }),
            family: rule.frontend.family,
            protocol: rule.protocol,
            port: rule.frontend_port,
            pool: rule.pool.clone(),
            target: target(rule.floating_ip, rule.backend_port),
            has_probe: rule.probe.is_some(),
            exists: Contents {
                sure: false,
                possible: true,
                planned: true,
            },
        }
    }
}

fn target(floating_ip: bool, backend_port: u16) -> PacketTarget {
    if floating_ip {
        PacketTarget::Frontend
    } else {
        PacketTarget::NodePort(backend_port)
    }
}
