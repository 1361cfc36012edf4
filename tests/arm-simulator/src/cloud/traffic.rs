//! Where traffic would go: views for assertions.

use std::{collections::BTreeSet, net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use serde_json::Value;

use super::{
    Cloud,
    id::{Kind, key, owner_of},
    links::{address_key, ip_configurations, pools_of},
};
use crate::{
    json::Json,
    resources::{
        load_balancer::{ip_members, pools_of_rule},
        security_group::{default_rules, port_range, prefix, values},
    },
};

impl Cloud {
    /// The names of all load balancers, public IPs, private link services and security rules.
    pub fn traces_of_services(&self) -> Vec<String> {
        let whole = [Kind::LoadBalancer, Kind::PublicIp, Kind::PrivateLinkService]
            .map(|kind| self.stored(kind));
        let rules = self
            .stored(Kind::SecurityGroup)
            .flat_map(|group| group.list("securityRules"));
        whole
            .into_iter()
            .flatten()
            .chain(rules)
            .map(|part| part["name"].text().to_owned())
            .collect()
    }

    /// The public IP resource that holds an address.
    pub fn public_ip_at(&self, address: &str) -> Option<Value> {
        self.find(
            self.links
                .users(&address_key(address))
                .find(|user| Kind::of(user) == Some(Kind::PublicIp))?,
        )
    }

    /// The id of the frontend that answers at a public or private address.
    pub fn frontend_at(&self, address: &str) -> Option<String> {
        let mut holder = self.links.users(&address_key(address)).next()?;
        if Kind::of(holder) == Some(Kind::PublicIp) {
            holder = self.links.users(holder).next()?;
        }
        (Kind::of(holder) == Some(Kind::LoadBalancer)).then(|| holder.to_owned())
    }

    /// The public or private address of a frontend.
    pub fn frontend_address(&self, frontend: &str) -> Option<&str> {
        let frontend = self.body(frontend)?;
        match frontend.link("publicIPAddress") {
            Some(public) => self.body(public)?.prop("ipAddress").as_str(),
            None => frontend.prop("privateIPAddress").as_str(),
        }
    }

    /// The load-balancing rules of the frontend at an address.
    pub fn rules_at(&self, address: &str) -> Vec<&Value> {
        let Some(frontend) = self.frontend_at(address) else {
            return Vec::new();
        };
        let rules = self
            .body(owner_of(&frontend))
            .map_or(&[][..], |body| body.list("loadBalancingRules"));
        rules
            .iter()
            .filter(|rule| rule.prop("frontendIPConfiguration")["id"].is(&frontend))
            .collect()
    }

    /// The rule that takes `Tcp` or `Udp` traffic for an address and port.
    pub fn rule_for(&self, address: &str, protocol: &str, port: u16) -> Option<&Value> {
        self.rules_at(address).into_iter().find(|rule| {
            (rule.prop("protocol").is(protocol) || rule.prop("protocol").is("All"))
                && (rule.prop("frontendPort") == port || rule.prop("frontendPort") == 0)
        })
    }

    pub fn probe_of(&self, rule: &Value) -> Option<&Value> {
        self.body(rule.link("probe")?)
    }

    /// The computer names of the machines behind an address, sorted.
    pub fn serving(&self, address: &str) -> Vec<String> {
        let pools: BTreeSet<String> = self
            .rules_at(address)
            .into_iter()
            .flat_map(pools_of_rule)
            .collect();
        let hosts: BTreeSet<String> = pools.iter().flat_map(|pool| self.members(pool)).collect();
        hosts.into_iter().collect()
    }

    /// The computer names of a pool's members, by NIC or by address, sorted. A member without a machine shows as
    /// its NIC's name or its address.
    pub fn members(&self, pool_path: &str) -> Vec<String> {
        let mut hosts = self.nic_members(pool_path);
        hosts.extend(self.ip_members(pool_path));
        hosts.sort();
        hosts.dedup();
        hosts
    }

    /// The members that joined through their NIC.
    pub fn nic_members(&self, pool_path: &str) -> Vec<String> {
        sorted(
            self.links
                .users(&self.id(pool_path))
                .map(|member| self.host_of(member)),
        )
    }

    /// The members that the pool lists by address.
    pub fn ip_members(&self, pool_path: &str) -> Vec<String> {
        sorted(
            self.body(&self.id(pool_path))
                .into_iter()
                .flat_map(ip_members)
                .map(|address| {
                    self.links
                        .users(&address_key(address))
                        .next()
                        .map_or_else(|| address.to_owned(), |user| self.host_of(user))
                }),
        )
    }

    /// The size of a pool, at no cost in its size.
    pub fn member_count(&self, pool_path: &str) -> usize {
        let id = self.id(pool_path);
        self.links.count(&id)
            + self
                .body(&id)
                .map_or(0, |pool| pool.list("loadBalancerBackendAddresses").len())
    }

    /// The pools in a scale set's model, each as `load-balancer/pool` in lower case.
    pub fn model_pools(&self, scale_set: &str) -> Vec<String> {
        let model = self.body(&self.id(&format!("virtualMachineScaleSets/{scale_set}")));
        let configurations = model
            .map(|model| ip_configurations(Kind::ScaleSet, model))
            .unwrap_or_default();
        let pools = configurations
            .iter()
            .flat_map(|(_, configuration)| pools_of(configuration));
        sorted(pools.map(|pool| {
            key(&pool
                .split('/')
                .skip(8)
                .step_by(2)
                .collect::<Vec<_>>()
                .join("/"))
        }))
    }

    /// The computer name behind an IP configuration.
    pub(crate) fn host_of(&self, member: &str) -> String {
        let owner = owner_of(member);
        let machine = if Kind::of(owner) == Some(Kind::Nic) {
            self.links.users(owner).next()
        } else {
            Some(owner)
        };
        let name = machine.and_then(|id| self.body(id)?.prop("osProfile")["computerName"].as_str());
        key(name.unwrap_or_else(|| super::id::name_of(owner)))
    }

    /// The private address of an IP configuration.
    pub(crate) fn address_of(&self, member: &str) -> Option<String> {
        let entry = self.entry(member)?;
        let configurations = ip_configurations(entry.kind, &entry.body);
        let index = configurations
            .iter()
            .position(|(id, _)| id.eq_ignore_ascii_case(member))?;
        let own = entry.addresses.get(index).map(ToString::to_string);
        own.or_else(|| {
            configurations[index]
                .1
                .prop("privateIPAddress")
                .as_str()
                .map(str::to_owned)
        })
    }

    /// Whether `source` (an address or a service tag) gets through to `address:port`: a rule takes the traffic, and
    /// the security group admits it to the address that the rule sends it to.
    pub fn reaches(&self, source: &str, address: &str, protocol: &str, port: u16) -> bool {
        self.rule_for(address, protocol, port)
            .is_some_and(|rule| self.passes(rule, source, address, protocol, port))
    }

    /// Like [`Cloud::reaches`], where the rule that takes the traffic is known.
    pub fn passes(
        &self,
        rule: &Value,
        source: &str,
        address: &str,
        protocol: &str,
        port: u16,
    ) -> bool {
        let backend_port = rule
            .prop("backendPort")
            .as_u64()
            .filter(|&port| port != 0)
            .map_or(port, |port| port as u16);
        if rule.prop("enableFloatingIP") == true {
            return self.admits(source, address, protocol, backend_port);
        }
        pools_of_rule(rule).iter().any(|pool| {
            let listed = self
                .body(pool)
                .into_iter()
                .flat_map(ip_members)
                .map(str::to_owned);
            let mut members = self
                .links
                .users(pool)
                .filter_map(|member| self.address_of(member))
                .chain(listed);
            members.any(|member| self.admits(source, &member, protocol, backend_port))
        })
    }

    /// Whether the cluster's security group lets a packet in, whatever the load balancers do.
    pub fn admits(&self, source: &str, destination: &str, protocol: &str, port: u16) -> bool {
        let id = self.id(&self.site.security_group_path());
        let Some(group) = self.body(&id) else {
            return false;
        };
        static DEFAULTS: LazyLock<Value> = LazyLock::new(|| default_rules(""));
        let matching = group
            .list("securityRules")
            .iter()
            .chain(DEFAULTS.items())
            .filter(|rule| {
                rule.prop("direction").is("Inbound")
                    && (rule.prop("protocol").is("*") || rule.prop("protocol").is(protocol))
                    && values(rule, "destinationPortRange")
                        .filter_map(port_range)
                        .any(|range| range.contains(&port))
                    && values(rule, "sourceAddressPrefix")
                        .any(|pattern| self.covers(pattern, source))
                    && values(rule, "destinationAddressPrefix")
                        .any(|pattern| self.covers(pattern, destination))
            });
        matching
            .min_by_key(|rule| rule.prop("priority").as_u64())
            .is_some_and(|rule| rule.prop("access").is("Allow"))
    }

    fn covers(&self, pattern: &str, party: &str) -> bool {
        let Ok(address) = party.parse::<IpAddr>() else {
            return pattern == "*" || pattern.eq_ignore_ascii_case(party);
        };
        let local = || {
            let spaces = self
                .stored(Kind::VirtualNetwork)
                .flat_map(|n| n.prop("addressSpace")["addressPrefixes"].items());
            spaces
                .filter_map(|space| space.text().parse::<IpNet>().ok())
                .any(|space| space.contains(&address))
        };
        match key(pattern).as_str() {
            "*" => true,
            "virtualnetwork" => local(),
            "internet" => !local(),
            _ => prefix(pattern).is_some_and(|range| range.contains(&address)),
        }
    }
}

fn sorted(names: impl Iterator<Item = String>) -> Vec<String> {
    names.collect::<BTreeSet<_>>().into_iter().collect()
}
