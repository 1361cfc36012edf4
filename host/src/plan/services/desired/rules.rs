//! The load-balancing rules and probes of one Service and family.

use std::sync::Arc;

use super::{DesiredService, needs_fix};
use crate::{
    model::{
        Family, FrontendSpec, LoadDistribution, ProbeSpec, ResourceId, RuleProtocol, RuleSpec,
        Service, Settings, Sku, names,
        service::{ANNOTATION_PREFIX, Port, PortOptions, ProbeProtocol, ProbeTiming, Protocol},
    },
    plan::services::step::Wait,
};

pub fn wanted(
    settings: &Settings,
    desired: &DesiredService,
    frontend: &Arc<FrontendSpec>,
    pool: &ResourceId,
    has_outbound_rule: bool,
) -> Result<(Vec<RuleSpec>, Vec<ProbeSpec>), Wait> {
    let (service, options) = (desired.service, &desired.service.options);
    let family = frontend.family;
    let ports = || service.spec.ports.iter().zip(&options.ports);
    let common = common_probe(settings, service, family);
    let rule = |port: &Port, probe: &Option<ProbeSpec>| {
        let floating_ip = options.floating_ip && !(options.internal && family == Family::IPv6);
        RuleSpec {
            name: name_of(service, port, family),
            frontend: frontend.clone(),
            pool: pool.clone(),
            protocol: port.protocol.into(),
            frontend_port: port.port,
            backend_port: if floating_ip {
                port.port
            } else {
                port.node_port
            },
            floating_ip,
            tcp_reset: (desired.sku == Sku::Standard && port.protocol == Protocol::Tcp)
                .then_some(options.tcp_reset),
            // Azure refuses a rule that offers SNAT on a frontend that an outbound rule uses.
            disable_snat: settings.disable_outbound_snat || has_outbound_rule,
            probe: probe.as_ref().map(|probe| probe.name.clone()),
            distribution: if service.spec.session_affinity.as_str() == "ClientIP" {
                LoadDistribution::SourceIp
            } else {
                LoadDistribution::Default
            },
            idle_timeout: options.idle_timeout,
        }
    };

    if let Some(first) = service
        .spec
        .ports
        .first()
        .filter(|_| service.uses_ha_ports(desired.sku))
    {
        let probe = common
            .or_else(|| ports().find_map(|(port, asked)| port_probe(desired, port, asked, family)));
        check_node_port(first, probe.as_ref().map(|probe| probe.port))?;
        let all_ports = RuleSpec {
            protocol: RuleProtocol::All,
            frontend_port: 0,
            backend_port: 0,
            floating_ip: true,
            tcp_reset: Some(options.tcp_reset),
            ..rule(first, &probe)
        };
        return Ok((vec![all_ports], probe.into_iter().collect()));
    }

    let (mut rules, mut probes) = (Vec::new(), Vec::<ProbeSpec>::new());
    for (port, asked) in ports().filter(|(_, asked)| asked.has_rule) {
        let own = || port_probe(desired, port, asked, family);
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
        probes.extend(probe);
    }
    probes.sort_by(|a, b| a.name.cmp(&b.name));
    probes.dedup_by(|a, b| a.name == b.name);
    Ok((rules, probes))
}

fn name_of(service: &Service, port: &Port, family: Family) -> String {
    names::rule(service, &port.protocol.to_string(), port.port, family)
}

fn check_node_port(port: &Port, needed: Option<u16>) -> Result<(), Wait> {
    if needed != Some(0) {
        return Ok(());
    }
    let number = port.port;
    needs_fix(format!(
        "port {number} has no node port for Azure to probe or send to; set allocateLoadBalancerNodePorts to true, or \
         name a port in {ANNOTATION_PREFIX}port_{number}_health-probe_port"
    ))
}

/// The one probe that all rules use: kube-proxy's answer for this Local Service, or for the whole node.
fn common_probe(settings: &Settings, service: &Service, family: Family) -> Option<ProbeSpec> {
    let http = |name: String, port: u16, path: &str, timing: ProbeTiming| ProbeSpec {
        name,
        protocol: ProbeProtocol::Http,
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
    desired: &DesiredService,
    port: &Port,
    asked: &PortOptions,
    family: Family,
) -> Option<ProbeSpec> {
    let protocol = match asked.probe_protocol {
        ProbeProtocol::Https if desired.sku != Sku::Standard => ProbeProtocol::Tcp,
        asked => asked,
    };
    (port.protocol == Protocol::Tcp).then(|| ProbeSpec {
        name: name_of(desired.service, port, family),
        protocol,
        port: asked.probe_port.unwrap_or(port.node_port),
        path: (protocol != ProbeProtocol::Tcp).then(|| asked.probe_path.to_string()),
        timing: asked.probe_timing,
    })
}
