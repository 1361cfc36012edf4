//! Works out from Azure's resources which sources each load-balancing rule lets through to which VMs.

use std::collections::BTreeMap;

use arm_simulator::{Backend, Cloud, Firewall, Kind, PROBE_SOURCE, backend_port, json::Json};
use serde_json::Value;

use super::sources::{Source, Sources};

/// One load-balancing rule, as a client meets it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    /// The start of the rule's name, which is made from its Service's UID.
    pub prefix: String,
    pub address: String,
    pub protocol: String,
    pub port: u16,
}

/// The members behind one [`Path`], and the sources that get through to them.
#[derive(Clone, Debug, PartialEq)]
pub struct PathState {
    /// Sorted by name.
    pub members: Vec<Member>,
    /// With a floating IP, the sources that are admitted at the frontend's address.
    pub at_frontend: Option<Sources>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub is_running: bool,
    /// Its admin state does not keep the rule from sending it a new connection.
    pub gets_new_connections: bool,
    /// The sources whose traffic the security group lets through to this member.
    pub admits: Sources,
    /// Azure's health probes are let through, or the rule has no probe.
    pub admits_probes: bool,
}

impl PathState {
    pub fn names(&self) -> Vec<String> {
        self.members
            .iter()
            .map(|member| member.name.clone())
            .collect()
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// The sources that get in anywhere. The virtual network reaches a machine until a rule denies
    /// it, so for that source only the members count that the controller can be expected to know.
    pub fn open_to(&self, is_known: impl Fn(&str) -> bool) -> Sources {
        self.at_frontend.unwrap_or_else(|| {
            self.members
                .iter()
                .flat_map(|member| {
                    let counts =
                        |source: &Source| *source != Source::Neighbour || is_known(&member.name);
                    member.admits.iter().filter(counts)
                })
                .collect()
        })
    }
}

impl Member {
    pub fn answers(&self, source: Source) -> bool {
        self.admits_probes && self.admits.contains(source)
    }
}

pub type Paths = BTreeMap<Path, PathState>;

impl Path {
    pub fn is_ipv6(&self) -> bool {
        self.address.contains(':')
    }

    pub fn is_internal(&self) -> bool {
        self.address.starts_with("10.") || self.address.starts_with("fd")
    }

    /// Whether the security rules apply to this path. They do not for an internal IPv6 frontend: its traffic is
    /// addressed to the nodes, while the security rules name the frontend, as upstream's do.
    pub fn is_filtered(&self) -> bool {
        !self.address.starts_with("fd")
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}:{}", self.protocol, self.address, self.port)
    }
}

/// Every rule that leads from an address.
pub fn rules(cloud: &Cloud) -> impl Iterator<Item = (Path, &Value)> {
    cloud
        .stored(Kind::LoadBalancer)
        .flat_map(|balancer| balancer.list("loadBalancingRules"))
        .filter_map(|rule| {
            let path = Path {
                prefix: rule["name"].text().get(..32)?.into(),
                address: cloud
                    .frontend_address(rule.link("frontendIPConfiguration")?)?
                    .into(),
                protocol: rule.prop("protocol").text().into(),
                port: rule.prop("frontendPort").as_u64()? as u16,
            };
            Some((path, rule))
        })
}

pub fn paths(cloud: &Cloud) -> Paths {
    let cloud = &*cloud.in_effect();
    let firewall = cloud.firewall();
    let mut pools = BTreeMap::new();
    let mut paths = Paths::new();
    for (path, rule) in rules(cloud) {
        let pool = rule
            .link("backendAddressPool")
            .unwrap_or("loadBalancers/none");
        let backends = pools.entry(pool).or_insert_with(|| {
            let mut backends = cloud.backends(pool);
            backends.sort_by(|a, b| a.host.cmp(&b.host));
            backends
        });
        let state = path_state(&firewall, &path, rule, cloud.probe_port(rule), backends);
        paths.insert(path, state);
    }
    paths
}

fn path_state(
    firewall: &Firewall,
    path: &Path,
    rule: &Value,
    probe_port: Option<u16>,
    backends: &[Backend],
) -> PathState {
    let port = backend_port(rule, path.port);
    let admitted_at = |destination: &str| -> Sources {
        Source::ALL
            .into_iter()
            // A neighbour that calls a public address arrives from the internet.
            .filter(|source| *source != Source::Neighbour || path.is_internal())
            .filter(|source| {
                firewall.admits(
                    source.address(path.is_ipv6()),
                    destination,
                    &path.protocol,
                    port,
                )
            })
            .collect()
    };
    let at_frontend = (rule.prop("enableFloatingIP") == true).then(|| admitted_at(&path.address));
    let member = |backend: &Backend| Member {
        name: backend.host.clone(),
        is_running: backend.is_running,
        gets_new_connections: backend.is_chosen_by(rule),
        admits: at_frontend.unwrap_or_else(|| admitted_at(&backend.address)),
        admits_probes: probe_port
            .is_none_or(|port| firewall.admits(PROBE_SOURCE, &backend.address, "Tcp", port)),
    };
    PathState {
        members: backends.iter().map(member).collect(),
        at_frontend,
    }
}
