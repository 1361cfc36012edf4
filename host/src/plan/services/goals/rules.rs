//! The load-balancing rules and probes of one Service and family.

use super::Goal;
use crate::{
    model::{
        Family, Service, Settings, Sku, names,
        service::{ANNOTATION_PREFIX, Port, PortOptions, ProbeProtocol, ProbeTiming, Protocol},
    },
    plan::knowledge::Blocked,
};

pub struct WantedRule {
    pub name: String,
    /// `Tcp`, `Udp` or `All`.
    pub protocol: &'static str,
    pub frontend_port: u16,
    pub backend_port: u16,
    pub floating_ip: bool,
    /// `None` where Azure has no such setting.
    pub tcp_reset: Option<bool>,
    pub disable_snat: bool,
    pub probe: Option<String>,
}

#[derive(Clone)]
pub struct WantedProbe {
    pub name: String,
    /// `Tcp`, `Http` or `Https`.
    pub protocol: &'static str,
    pub port: u16,
    pub path: Option<String>,
    pub timing: ProbeTiming,
}

pub fn wanted(
    settings: &Settings,
    goal: &Goal,
    family: Family,
    has_outbound_rule: bool,
) -> Result<(Vec<WantedRule>, Vec<WantedProbe>), Blocked> {
    let (service, options) = (goal.service, &goal.service.options);
    let ports = || service.spec.ports.iter().zip(&options.ports);
    let common = common_probe(settings, service, family);
    let rule = |port: &Port, probe: &Option<WantedProbe>| {
        let floating_ip = options.floating_ip && !(options.internal && family == Family::IPv6);
        WantedRule {
            name: name_of(service, port, family),
            protocol: match port.protocol {
                Protocol::Tcp => "Tcp",
                Protocol::Udp => "Udp",
                Protocol::Sctp => "All",
            },
            frontend_port: port.port,
            backend_port: if floating_ip {
                port.port
            } else {
                port.node_port
            },
            floating_ip,
            tcp_reset: (goal.sku == Sku::Standard && port.protocol == Protocol::Tcp)
                .then_some(options.tcp_reset),
            // Azure refuses a rule that offers SNAT on a frontend that an outbound rule uses.
            disable_snat: settings.disable_outbound_snat || has_outbound_rule,
            probe: probe.as_ref().map(|probe| probe.name.clone()),
        }
    };

    if let Some(first) = service
        .spec
        .ports
        .first()
        .filter(|_| service.uses_ha_ports(goal.sku))
    {
        let probe = common
            .or_else(|| ports().find_map(|(port, asked)| port_probe(goal, port, asked, family)));
        check_node_port(first, probe.as_ref().map(|probe| probe.port))?;
        let all_ports = WantedRule {
            protocol: "All",
            frontend_port: 0,
            backend_port: 0,
            floating_ip: true,
            tcp_reset: Some(options.tcp_reset),
            ..rule(first, &probe)
        };
        return Ok((vec![all_ports], probe.into_iter().collect()));
    }

    let (mut rules, mut probes) = (Vec::new(), Vec::<WantedProbe>::new());
    for (port, asked) in ports().filter(|(_, asked)| asked.has_rule) {
        let own = || port_probe(goal, port, asked, family);
        let probe = match &common {
            _ if !asked.has_probe => None,
            Some(_) if service.has_local_traffic() && asked.probe_port.is_some() => {
                own().or_else(|| common.clone())
            }
            Some(common) => Some(common.clone()),
            None => own(),
        };
        let wanted = rule(port, &probe);
        check_node_port(
            port,
            probe
                .iter()
                .map(|probe| probe.port)
                .chain([wanted.backend_port])
                .min(),
        )?;
        rules.push(wanted);
        if let Some(probe) =
            probe.filter(|probe| probes.iter().all(|known| known.name != probe.name))
        {
            probes.push(probe);
        }
    }
    Ok((rules, probes))
}

fn name_of(service: &Service, port: &Port, family: Family) -> String {
    names::rule(service, &port.protocol.to_string(), port.port, family)
}

fn check_node_port(port: &Port, needed: Option<u16>) -> Result<(), Blocked> {
    if needed != Some(0) {
        return Ok(());
    }
    let number = port.port;
    Err(Blocked::By(format!(
        "port {number} has no node port for Azure to probe or send to; set allocateLoadBalancerNodePorts to true, or \
         name a port in {ANNOTATION_PREFIX}port_{number}_health-probe_port"
    )))
}

/// The one probe that all rules use: kube-proxy's answer for this Local Service, or for the whole node.
fn common_probe(settings: &Settings, service: &Service, family: Family) -> Option<WantedProbe> {
    let http = |name: String, port: u16, path: &str, timing: ProbeTiming| WantedProbe {
        name,
        protocol: "Http",
        port,
        path: Some(path.into()),
        timing,
    };
    if !service.has_local_traffic() {
        let shared = settings.shared_probe.as_ref()?;
        return Some(http(
            names::SHARED_PROBE.into(),
            shared.port,
            &shared.path,
            ProbeTiming::default(),
        ));
    }
    // The health check node port does not speak the PROXY protocol.
    let proxied = service
        .options
        .private_link
        .as_ref()
        .is_some_and(|link| link.proxy_protocol);
    let port = service.spec.health_check_node_port;
    (!proxied).then(|| {
        http(
            names::rule(service, "TCP", port, family),
            port,
            "/healthz",
            service.options.local_probe_timing,
        )
    })
}

fn port_probe(
    goal: &Goal,
    port: &Port,
    asked: &PortOptions,
    family: Family,
) -> Option<WantedProbe> {
    let protocol = match asked.probe_protocol {
        ProbeProtocol::Http => "Http",
        ProbeProtocol::Https if goal.sku == Sku::Standard => "Https",
        ProbeProtocol::Https | ProbeProtocol::Tcp => "Tcp",
    };
    (port.protocol == Protocol::Tcp).then(|| WantedProbe {
        name: name_of(goal.service, port, family),
        protocol,
        port: asked.probe_port.unwrap_or(port.node_port),
        path: (protocol != "Tcp").then(|| asked.probe_path.clone()),
        timing: asked.probe_timing,
    })
}
