//! The ways in which traffic can reach a Service, as Azure has them.

use std::collections::{BTreeMap, BTreeSet};

use arm_simulator::{Cloud, Kind, json::Json};
use serde_json::Value;

use super::spec::Source;

/// One load-balancing rule, as a client meets it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    /// The start of the rule's name, which is made from its Service's UID.
    pub prefix: String,
    pub address: String,
    pub protocol: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reach {
    /// The machines in its pool.
    pub backends: Vec<String>,
    pub open_to: BTreeSet<Source>,
}

pub type Paths = BTreeMap<Path, Reach>;

impl Path {
    pub fn is_ipv6(&self) -> bool {
        self.address.contains(':')
    }

    /// Internal IPv6 rules lead to the nodes, while the security rules name the frontend, as upstream's do.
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
    let mut members = BTreeMap::new();
    let with_reach = |(path, rule)| {
        let (path, rule): (Path, &Value) = (path, rule);
        let pool = rule
            .link("backendAddressPool")
            .unwrap_or("loadBalancers/none");
        let backends: &mut Vec<String> = members.entry(pool).or_insert_with(|| cloud.members(pool));
        // Without a floating IP the rule leads to a node port, which a neighbour has no need of a rule to reach.
        let matters =
            |source: &Source| *source != Source::Neighbour || rule.prop("enableFloatingIP") == true;
        let passes = |source: &Source| {
            cloud.passes(
                rule,
                source.address(path.is_ipv6()),
                &path.address,
                &path.protocol,
                path.port,
            )
        };
        let open_to = Source::ALL
            .into_iter()
            .filter(matters)
            .filter(passes)
            .collect();
        let reach = Reach {
            backends: backends.clone(),
            open_to,
        };
        (path, reach)
    };
    rules(cloud).map(with_reach).collect()
}
