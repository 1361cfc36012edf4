//! A Service's placement, and what it has in Azure.

use std::{collections::BTreeSet, net::IpAddr};

use serde::Serialize;

use super::{Explainable, PolicyAnswer, RelatedObjects};
use crate::{
    cli::{
        page::{Page, count, some_of},
        plan::report::describe_placement,
    },
    model::{
        ArmJson, InternedStr, Placement, Service, ServiceFrontend, Topology,
        service::ServiceCondition,
    },
    policy::{Evaluation, Report},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceFacts {
    #[serde(skip)]
    related: RelatedObjects,
    /// Why this controller does not serve it.
    not_served: Option<String>,
    internal: bool,
    /// As in its status.
    addresses: Vec<IpAddr>,
    /// `poolkeeper.io/Programmed`, as in its status.
    condition: Option<ServiceCondition>,
    policies: Vec<PolicyAnswer>,
    /// After the guard rails.
    placement: Option<String>,
    frontends: Vec<FrontendFacts>,
    pools: Vec<ServicePool>,
    /// Only with the Local traffic policy, where other nodes fail the probe.
    endpoints: Option<Vec<EndpointNode>>,
}

#[derive(Serialize)]
struct EndpointNode {
    node: InternedStr,
    /// Whether any endpoint on the node is ready.
    ready: bool,
    /// Whether one of the Service's pools has it now.
    member: bool,
    /// Whether its admin state there is Down.
    down: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FrontendFacts {
    load_balancer: String,
    name: InternedStr,
    address: Option<IpAddr>,
    public_ip: Option<String>,
    rules: Vec<String>,
    /// The NSG rules that have the frontend's address as a destination.
    security_rules: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ServicePool {
    name: String,
    members_now: Vec<InternedStr>,
    members_after: Vec<InternedStr>,
    /// The members whose admin state is Down.
    down: Vec<InternedStr>,
    /// What the guard rails hold.
    warnings: Vec<String>,
}

impl ServiceFacts {
    pub fn new(topology: &Topology, evaluation: &Evaluation, service: &Service) -> Self {
        let names = |nodes: &[u32]| {
            nodes
                .iter()
                .map(|at| topology.node_machines[*at as usize].node.name().clone())
                .collect()
        };
        let used = evaluation
            .decision
            .pools
            .values()
            .filter(|decided| decided.pool.services.contains(&service.key));
        let load_balancers = used.clone().map(|it| it.pool.load_balancer.clone());
        let security_group = topology.snapshot.settings.security_group.clone();
        let pools = used.map(|decided| ServicePool {
            name: decided.pool.id.short_name(),
            members_now: names(&decided.pool.members),
            members_after: names(&decided.members_after(&topology.node_machines)),
            down: names(&decided.pool.down),
            warnings: decided.warnings.clone(),
        });
        let pools: Vec<ServicePool> = pools.collect();
        let placement = evaluation.decision.placements.get(&service.key);
        let decided = |placement: &Placement| {
            let text = describe_placement(topology, &service.key, placement);
            format!("{text} (policy {})", placement.why().policy)
        };
        Self {
            related: RelatedObjects {
                subjects: [service.subject()].into(),
                resources: load_balancers.chain(security_group).collect(),
            },
            not_served: placement
                .is_none()
                .then(|| why_not_served(topology, service)),
            internal: service.options.internal,
            addresses: service.ingress().collect(),
            condition: service.condition().cloned(),
            policies: PolicyAnswer::of_each_policy(evaluation, |report| {
                describe_answer(topology, report, service)
            }),
            placement: placement.map(decided),
            frontends: topology
                .service_frontends(&service.prefix)
                .iter()
                .map(|at| FrontendFacts::new(topology, at))
                .collect(),
            endpoints: (service.has_local_traffic()).then(|| endpoints(topology, service, &pools)),
            pools,
        }
    }
}

/// Where one policy places the Service and what it warns of. `None` if it said neither.
fn describe_answer(topology: &Topology, report: &Report, service: &Service) -> Option<String> {
    let placement = match report.moves.iter().find(|(key, _)| *key == service.key) {
        Some((_, moved)) => Some(moved),
        None => report.placements.get(&service.key),
    };
    let mut parts = Vec::new();
    if let Some(placement) = placement {
        parts.push(describe_placement(topology, &service.key, placement));
    }
    let subject = service.subject();
    if let Some((_, why)) = report.warnings.iter().find(|(about, _)| *about == subject) {
        parts.push(format!("warns: {}", why.reason));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn endpoints(topology: &Topology, service: &Service, pools: &[ServicePool]) -> Vec<EndpointNode> {
    let cluster = &topology.snapshot.cluster;
    let unready = cluster.unready_endpoint_nodes(&service.key);
    let members: BTreeSet<&InternedStr> = pools.iter().flat_map(|pool| &pool.members_now).collect();
    let down: BTreeSet<&InternedStr> = pools.iter().flat_map(|pool| &pool.down).collect();
    let nodes = cluster.endpoint_nodes(&service.key).into_iter();
    let nodes = nodes.map(|node| EndpointNode {
        node: node.clone(),
        ready: !unready.contains(node),
        member: members.contains(node),
        down: down.contains(node),
    });
    nodes.collect()
}

fn show_endpoints(page: &mut Page, endpoints: &[EndpointNode]) {
    let nodes = |is_meant: fn(&EndpointNode) -> bool| -> Vec<&InternedStr> {
        let meant = endpoints.iter().filter(|it| is_meant(it));
        meant.map(|it| &it.node).collect()
    };
    page.heading("Nodes with endpoints (the traffic policy is Local)");
    match &nodes(|it| it.ready && it.member && !it.down)[..] {
        [] => page.field(
            "taking traffic",
            "none: no member that is up has a ready endpoint",
        ),
        serving => page.field("taking traffic", some_of(serving)),
    }
    for (name, nodes) in [
        ("not members", nodes(|it| it.ready && !it.member)),
        ("down", nodes(|it| it.ready && it.down)),
        ("none ready", nodes(|it| !it.ready)),
    ] {
        if !nodes.is_empty() {
            page.field(name, some_of(&nodes));
        }
    }
}

fn why_not_served(topology: &Topology, service: &Service) -> String {
    let settings = &topology.snapshot.settings;
    let class = |class: &Option<String>| {
        class
            .as_ref()
            .map_or("no class".into(), |class| format!("class {class}"))
    };
    if !service.is_load_balancer() {
        format!("its type is {}, not LoadBalancer", service.spec.kind)
    } else if !service.wants_load_balancer() {
        "it is being deleted".into()
    } else if !service.is_served(settings) {
        format!(
            "it has {}, and the controller serves {}",
            class(&service.spec.load_balancer_class),
            class(&settings.load_balancer_class)
        )
    } else {
        "--controllers leaves out the Service controller".into()
    }
}

impl FrontendFacts {
    fn new(
        topology: &Topology,
        ServiceFrontend {
            load_balancer,
            frontend,
            rules,
        }: &ServiceFrontend,
    ) -> Self {
        let address = topology.address_of(frontend);
        let rules = rules.iter().map(|rule| {
            let (protocol, port) = (
                rule.protocol.in_load_balancer().to_uppercase(),
                rule.frontend_ports.start(),
            );
            format!(
                "{protocol} {port} to port {} of pool {}",
                rule.backend_port,
                some_of(&rule.pools)
            )
        });
        Self {
            load_balancer: load_balancer.id().name().into(),
            name: frontend.name.clone(),
            address,
            public_ip: frontend.public_ip.as_ref().map(|id| id.name().into()),
            rules: rules.collect(),
            security_rules: address
                .map(|address| security_rules(topology, address))
                .unwrap_or_default(),
        }
    }
}

fn security_rules(topology: &Topology, address: IpAddr) -> Vec<String> {
    let snapshot = topology.snapshot;
    let group = snapshot
        .settings
        .security_group
        .as_ref()
        .and_then(|id| snapshot.azure.documents.get(id));
    let rules = group
        .into_iter()
        .flat_map(|group| group.property("securityRules").items());
    let mut described = Vec::new();
    for rule in rules {
        let values = |one: &str, many: &str| -> Vec<&str> {
            std::iter::once(rule.property(one))
                .chain(rule.property(many).items())
                .filter_map(|value| value.as_str())
                .collect()
        };
        let destinations = values("destinationAddressPrefix", "destinationAddressPrefixes");
        if destinations
            .iter()
            .any(|destination| destination.parse() == Ok(address))
        {
            described.push(format!(
                "{} {} {} from {} (priority {})",
                rule.property("access").text(),
                rule.property("protocol").text().to_uppercase(),
                some_of(&values("destinationPortRange", "destinationPortRanges")),
                some_of(&values("sourceAddressPrefix", "sourceAddressPrefixes")),
                rule.property("priority"),
            ));
        }
    }
    described
}

impl Explainable for ServiceFacts {
    fn related(&self) -> RelatedObjects {
        self.related.clone()
    }

    fn show(&self, page: &mut Page) {
        match &self.not_served {
            Some(why) => page.field("not served", why),
            None => page.field("type", if self.internal { "internal" } else { "public" }),
        }
        page.field("status", some_of(&self.addresses));
        if let Some(it) = &self.condition {
            let said = format!("{} ({}): {}", it.status, it.reason, it.message);
            page.field("Programmed", said);
        }
        if let Some(placement) = &self.placement {
            page.heading("Placement");
            for answer in &self.policies {
                answer.show(page);
            }
            page.field("outcome", placement);
        }
        for frontend in &self.frontends {
            page.heading(format_args!(
                "In Azure now: frontend {} of load balancer {}",
                frontend.name, frontend.load_balancer
            ));
            page.field(
                "address",
                frontend
                    .address
                    .map_or("none yet".into(), |address| address.to_string()),
            );
            if let Some(name) = &frontend.public_ip {
                page.field("public IP", name);
            }
            for rule in &frontend.rules {
                page.field("rule", rule);
            }
            for rule in &frontend.security_rules {
                page.field("security rule", rule);
            }
        }
        page.list(
            "In Azure now",
            self.frontends.is_empty().then_some("no frontend"),
        );
        for pool in &self.pools {
            let members = |names: &[InternedStr]| {
                format!("{}: {}", count(names.len(), "member"), some_of(names))
            };
            page.heading(format_args!("Pool {}", pool.name));
            page.field("now", members(&pool.members_now));
            if pool.members_after != pool.members_now {
                page.field("after", members(&pool.members_after));
            }
            if !pool.down.is_empty() {
                page.field("down", some_of(&pool.down));
            }
            for warning in &pool.warnings {
                page.field("guard rail", warning);
            }
        }
        if let Some(endpoints) = &self.endpoints {
            show_endpoints(page, endpoints);
        }
    }
}
