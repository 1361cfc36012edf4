//! What a Service asks of the rule and health probe of one port. An annotation for that port overrides the one for all
//! ports.

use super::{Port, Protocol, ServiceSpec, annotations::Annotations};
use crate::model::InternedStr;

#[derive(Clone, Debug, PartialEq)]
pub struct PortOptions {
    pub has_rule: bool,
    pub has_probe: bool,
    pub probe_protocol: ProbeProtocol,
    /// Set only by the `health-probe_port` annotation.
    pub probe_port: Option<u16>,
    pub probe_path: InternedStr,
    pub probe_timing: ProbeTiming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeProtocol {
    Tcp,
    Http,
    Https,
}

impl ProbeProtocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "Tcp",
            Self::Http => "Http",
            Self::Https => "Https",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeTiming {
    pub interval: u16,
    pub threshold: u16,
}

impl Default for ProbeTiming {
    fn default() -> Self {
        Self {
            interval: 5,
            threshold: 2,
        }
    }
}

impl ProbeProtocol {
    fn parse(text: &str) -> Option<Self> {
        let known = [
            ("tcp", Self::Tcp),
            ("http", Self::Http),
            ("https", Self::Https),
        ];
        known
            .into_iter()
            .find(|(name, _)| text.eq_ignore_ascii_case(name))
            .map(|(_, protocol)| protocol)
    }
}

/// The key for this port if the Service has it, else the one for all ports.
fn key_for(annotations: &Annotations, port: u16, setting: &str) -> String {
    let own = format!("port_{port}_health-probe_{setting}");
    if annotations.text(&own).is_some() {
        own
    } else {
        format!("azure-load-balancer-health-probe-{setting}")
    }
}

impl ProbeTiming {
    pub(super) fn parse(port: u16, annotations: &mut Annotations) -> Self {
        let keys = ["interval", "num-of-probe"].map(|setting| key_for(annotations, port, setting));
        let default = Self::default();
        let interval = annotations
            .number(&keys[0], 5..=59)
            .unwrap_or(default.interval);
        let threshold = annotations
            .number(&keys[1], 2..=23)
            .unwrap_or(default.threshold);
        if interval * threshold >= 120 {
            let [interval_key, count_key] = keys;
            annotations.problem(format!(
                "annotations {interval_key} ({interval}) and {count_key} ({threshold}) must multiply to less than 120 seconds"
            ));
        }
        Self {
            interval,
            threshold,
        }
    }
}

impl PortOptions {
    pub(super) fn parse(spec: &ServiceSpec, port: &Port, annotations: &mut Annotations) -> Self {
        let number = port.port;
        let accepted = "the name of one of the Service's ports, or a number from 0 to 65535";
        let probe_port = annotations.checked(
            &format!("port_{number}_health-probe_port"),
            accepted,
            |value| {
                let literal = value.parse().ok();
                let named = spec.ports.iter().find(|other| {
                    other.name.eq_ignore_ascii_case(value) || Some(other.port) == literal
                });
                named.map(|other| other.node_port).or(literal)
            },
        );
        Self {
            has_rule: !annotations.flag(&format!("port_{number}_no_lb_rule")),
            has_probe: !annotations.flag(&format!("port_{number}_no_probe_rule")),
            probe_protocol: protocol(port, annotations),
            probe_port,
            probe_path: annotations
                .text(&key_for(annotations, number, "request-path"))
                .unwrap_or("/")
                .into(),
            probe_timing: match port.protocol {
                Protocol::Tcp => ProbeTiming::parse(number, annotations),
                _ => ProbeTiming::default(),
            },
        }
    }
}

fn protocol(port: &Port, annotations: &mut Annotations) -> ProbeProtocol {
    let key = key_for(annotations, port.port, "protocol");
    if let Some(declared) = port
        .app_protocol
        .as_ref()
        .filter(|_| !key.starts_with("port_"))
    {
        return ProbeProtocol::parse(declared).unwrap_or(ProbeProtocol::Tcp);
    }
    let value = annotations.text(&key).unwrap_or("tcp");
    ProbeProtocol::parse(value).unwrap_or_else(|| {
        annotations.tolerate(&key, &[value], "tcp, http or https", "the probe uses TCP");
        ProbeProtocol::Tcp
    })
}
