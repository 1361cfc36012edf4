//! Views for assertions: where traffic would go, given the stored resources.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Cloud, Entry, Power,
    firewall::PROBE_SOURCE,
    id::{Kind, key, name_of, names_in, owner_of},
    links::{address_key, ip_configurations, pools_of},
};
use crate::{
    json::Json,
    refusal::Refusal,
    resources::{
        admin_state::NIC_ADMIN_STATES,
        load_balancer::{ip_members, pools_of_rule},
    },
};

/// A member of a pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    /// The computer name, or else the NIC's name or the address.
    pub host: String,
    pub address: String,
    /// It has a machine that runs.
    pub is_running: bool,
    /// Its admin state is `Down`.
    pub is_down: bool,
}

impl Backend {
    /// Whether the rule may send this member a new connection. Azure applies an admin state by overriding the health
    /// probe, so a rule without a probe ignores it.
    pub fn is_chosen_by(&self, rule: &Value) -> bool {
        !self.is_down || rule.link("probe").is_none()
    }
}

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
        let mut user = self.links.users(&address_key(address)).next()?;
        if Kind::of(user) == Some(Kind::PublicIp) {
            user = self.links.users(user).next()?;
        }
        (Kind::of(user) == Some(Kind::LoadBalancer)).then(|| user.to_owned())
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
                .map(|member| self.computer_name_of(member)),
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
                        .map_or_else(|| address.to_owned(), |user| self.computer_name_of(user))
                }),
        )
    }

    /// The size of a pool, without walking its members.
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
        sorted(pools.map(|pool| key(&names_in(pool).join("/"))))
    }

    /// The VM or instance behind an IP configuration.
    fn machine_of(&self, member: &str) -> Option<&Entry> {
        let owner = owner_of(member);
        match Kind::of(owner)? {
            Kind::Nic => self.entry(self.links.users(owner).next()?),
            Kind::Instance => self.entry(owner),
            _ => None,
        }
    }

    fn is_running(&self, member: &str) -> bool {
        self.machine_of(member)
            .is_some_and(|machine| machine.power == Power::Running)
    }

    /// The computer name behind an IP configuration.
    pub(crate) fn computer_name_of(&self, member: &str) -> String {
        let name = self
            .machine_of(member)
            .and_then(|machine| machine.body.prop("osProfile")["computerName"].as_str());
        key(name.unwrap_or_else(|| name_of(owner_of(member))))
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

    /// The members of a pool, by NIC or by address.
    pub fn backends(&self, pool_path: &str) -> Vec<Backend> {
        let id = self.id(pool_path);
        let states = self
            .body(&id)
            .map_or(&Value::Null, |pool| pool.prop(NIC_ADMIN_STATES));
        let by_nic = self.links.users(&id).filter_map(|member| {
            Some(Backend {
                host: self.computer_name_of(member),
                address: self.address_of(member)?,
                is_running: self.is_running(member),
                is_down: !states.is_null() && states[key(member)].is("Down"),
            })
        });
        let listed = self
            .body(&id)
            .map_or(&[][..], |pool| pool.list("loadBalancerBackendAddresses"));
        let by_address = listed.iter().filter_map(|member| {
            let address = member.prop("ipAddress").as_str()?;
            let user = self.links.users(&address_key(address)).next();
            Some(Backend {
                host: user.map_or_else(|| address.to_owned(), |user| self.computer_name_of(user)),
                address: address.to_owned(),
                is_running: user.is_some_and(|user| self.is_running(user)),
                is_down: member.prop("adminState").is("Down"),
            })
        });
        by_nic.chain(by_address).collect()
    }

    /// The members of a pool whose admin state is `Down`, sorted.
    pub fn down_members(&self, pool_path: &str) -> Vec<String> {
        let down = self
            .backends(pool_path)
            .into_iter()
            .filter(|backend| backend.is_down);
        sorted(down.map(|backend| backend.host))
    }

    /// Sets a member's admin state as the portal would.
    pub fn set_admin_state(
        &mut self,
        pool_path: &str,
        host: &str,
        state: &str,
    ) -> Result<Value, Refusal> {
        let mut pool = self.get(pool_path);
        for member in pool.list_mut("loadBalancerBackendAddresses") {
            let address = address_key(member.prop("ipAddress").text());
            let nic = member.link("networkInterfaceIPConfiguration");
            let configuration = nic.or_else(|| self.links.users(&address).next());
            if configuration.is_some_and(|id| self.computer_name_of(id) == host) {
                *member.prop_mut("adminState") = state.into();
            }
        }
        self.put(pool_path, pool)
    }

    /// The private addresses of all NICs and scale-set instances.
    pub fn machine_addresses(&self) -> Vec<String> {
        let of_nics = self
            .stored(Kind::Nic)
            .flat_map(|nic| nic.list("ipConfigurations"))
            .filter_map(|configuration| configuration.prop("privateIPAddress").as_str())
            .map(str::to_owned);
        let of_instances = self
            .entries(Kind::Instance)
            .flat_map(|instance| &instance.addresses);
        of_nics
            .chain(of_instances.map(ToString::to_string))
            .collect()
    }

    /// Whether `source` (an address or a service tag) gets through to `address:port`: a rule takes
    /// the traffic, and the security group admits it at one or more of the addresses that the rule
    /// sends it to.
    pub fn reaches(&self, source: &str, address: &str, protocol: &str, port: u16) -> bool {
        let Some(rule) = self.rule_for(address, protocol, port) else {
            return false;
        };
        let (firewall, port) = (self.firewall(), backend_port(rule, port));
        if rule.prop("enableFloatingIP") == true {
            return firewall.admits(source, address, protocol, port);
        }
        self.backends_of(rule)
            .any(|backend| firewall.admits(source, &backend.address, protocol, port))
    }

    /// The machines that answer `source` at `address:port`, sorted: each is up, and the security
    /// group admits both that traffic and Azure's probes to it.
    pub fn answering(&self, source: &str, address: &str, protocol: &str, port: u16) -> Vec<String> {
        let Some(rule) = self.rule_for(address, protocol, port) else {
            return Vec::new();
        };
        let (firewall, probe_port) = (self.firewall(), self.probe_port(rule));
        let is_floating = rule.prop("enableFloatingIP") == true;
        let answers = |backend: &Backend| {
            let destination = if is_floating {
                address
            } else {
                &backend.address
            };
            backend.is_running
                && backend.is_chosen_by(rule)
                && firewall.admits(source, destination, protocol, backend_port(rule, port))
                && probe_port
                    .is_none_or(|port| firewall.admits(PROBE_SOURCE, &backend.address, "Tcp", port))
        };
        sorted(
            self.backends_of(rule)
                .filter(answers)
                .map(|backend| backend.host),
        )
    }

    pub fn probe_port(&self, rule: &Value) -> Option<u16> {
        Some(self.probe_of(rule)?.prop("port").as_u64()? as u16)
    }

    fn backends_of(&self, rule: &Value) -> impl Iterator<Item = Backend> {
        pools_of_rule(rule)
            .into_iter()
            .flat_map(|pool| self.backends(&pool))
    }

    /// Whether the cluster's security group lets a packet in, whatever the load balancers do.
    pub fn admits(&self, source: &str, destination: &str, protocol: &str, port: u16) -> bool {
        self.firewall().admits(source, destination, protocol, port)
    }
}

/// The port at which a rule's traffic for `frontend_port` arrives.
pub fn backend_port(rule: &Value, frontend_port: u16) -> u16 {
    match rule.prop("backendPort").as_u64() {
        None | Some(0) => frontend_port,
        Some(port) => port as u16,
    }
}

fn sorted(names: impl Iterator<Item = String>) -> Vec<String> {
    names.collect::<BTreeSet<_>>().into_iter().collect()
}
