//! A Service, with its annotations parsed once on arrival. An invalid annotation never fails the parse: it is listed in
//! `problems` or `hints`, so one Service's mistake affects no other.

mod access;
mod annotations;
mod condition;
mod limits;
mod options;
mod private_link;
mod probes;
mod spelling;

use std::{fmt, net::IpAddr, ops::Deref};

use serde::{Deserialize, Serialize};

pub use self::{
    access::Access,
    annotations::{ANNOTATION_PREFIX, KEYS, PAUSED_ANNOTATION, PORT_KEYS},
    condition::{PROGRAMMED, ServiceCondition},
    limits::bounded,
    options::{Options, RequestedAddress},
    private_link::PrivateLink,
    probes::{PortOptions, ProbeProtocol, ProbeTiming},
};
use super::{Family, InternedStr, Metadata, Settings, Sku, Subject, names};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "ServiceManifest", into = "ServiceManifest")]
pub struct Service {
    pub manifest: ServiceManifest,
    /// `namespace/name`.
    pub key: InternedStr,
    /// What the names of its parts in Azure begin with.
    pub prefix: InternedStr,
    pub options: Options,
    pub access: Access,
    /// Mistakes that stop the Service from being changed in Azure.
    pub problems: Vec<String>,
    /// Mistakes that it can be served with.
    pub hints: Vec<String>,
    /// The hint about an unknown annotation that was probably meant to restrict access.
    pub misspelt_restriction: Option<String>,
    /// A paused Service keeps what it has in Azure, and can only be tightened.
    pub is_paused: bool,
}

/// The fields of the manifest that matter here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceManifest {
    pub metadata: Metadata,
    pub spec: ServiceSpec,
    pub status: ServiceStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "type")]
    pub kind: InternedStr,
    pub load_balancer_class: Option<String>,
    pub ports: Vec<Port>,
    pub ip_families: Vec<Family>,
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: String,
    pub load_balancer_source_ranges: Vec<String>,
    pub session_affinity: InternedStr,
    pub external_traffic_policy: InternedStr,
    pub health_check_node_port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: InternedStr,
    pub protocol: Protocol,
    pub app_protocol: Option<InternedStr>,
    pub port: u16,
    pub node_port: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    pub load_balancer: LoadBalancerStatus,
    /// Only the controller's own.
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "condition::only_programmed"
    )]
    pub conditions: Vec<ServiceCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadBalancerStatus {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ingress {
    pub ip: String,
}

impl ServiceSpec {
    fn families(&self) -> &[Family] {
        if self.ip_families.is_empty() {
            &[Family::IPv4]
        } else {
            &self.ip_families
        }
    }
}

impl From<ServiceManifest> for Service {
    fn from(manifest: ServiceManifest) -> Self {
        let mut annotations = annotations::Annotations::new(&manifest.metadata.annotations);
        let options = Options::parse(&manifest.spec, &mut annotations);
        let access = Access::parse(&manifest.spec, &mut annotations);
        let is_paused = annotations::parse_paused(&manifest.metadata.annotations, &mut annotations);
        let spelling = spelling::Spelling::check(&manifest.metadata.annotations);
        for hint in spelling.hints {
            annotations.hint(hint);
        }
        let (problems, hints) = annotations.finish();
        let (key, prefix) = (
            manifest.metadata.key(),
            names::service_prefix(&manifest.metadata.uid),
        );
        Self {
            manifest,
            key,
            prefix,
            options,
            access,
            problems,
            hints,
            misspelt_restriction: spelling.restriction,
            is_paused,
        }
    }
}

impl From<Service> for ServiceManifest {
    fn from(service: Service) -> Self {
        service.manifest
    }
}

impl Deref for Service {
    type Target = ServiceManifest;
    fn deref(&self) -> &ServiceManifest {
        &self.manifest
    }
}

impl Service {
    pub fn subject(&self) -> Subject {
        Subject::Service(self.key.clone())
    }

    pub fn is_load_balancer(&self) -> bool {
        self.spec.kind.as_str() == "LoadBalancer"
    }

    /// Whether it has type LoadBalancer and is not being deleted, whichever controller serves it.
    pub fn wants_load_balancer(&self) -> bool {
        self.is_load_balancer() && self.metadata.deletion_timestamp.is_none()
    }

    /// Whether it wants a load balancer and has this controller's class.
    pub fn is_served(&self, settings: &Settings) -> bool {
        self.wants_load_balancer() && self.spec.load_balancer_class == settings.load_balancer_class
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.metadata
            .finalizers
            .iter()
            .any(|existing| existing.as_str() == finalizer)
    }

    pub fn families(&self) -> &[Family] {
        self.spec.families()
    }

    pub fn has_local_traffic(&self) -> bool {
        self.spec.external_traffic_policy.as_str() == "Local"
    }

    pub fn ingress(&self) -> impl Iterator<Item = IpAddr> {
        self.status
            .load_balancer
            .ingress
            .iter()
            .filter_map(|ingress| ingress.ip.parse().ok())
    }

    /// The condition [`PROGRAMMED`].
    pub fn condition(&self) -> Option<&ServiceCondition> {
        self.status.conditions.first()
    }

    pub fn pin(&self, family: Family) -> Option<&RequestedAddress> {
        self.options.pins.get(&family)
    }

    /// The subnet that its annotation names, which becomes part of its names.
    pub fn named_subnet(&self) -> Option<&str> {
        self.options
            .subnet
            .as_deref()
            .filter(|_| self.options.internal)
    }

    pub fn uses_ha_ports(&self, sku: Sku) -> bool {
        self.options.ha_ports && self.options.internal && sku == Sku::Standard
    }

    /// How many load-balancing rules it takes.
    pub fn rule_count(&self, sku: Sku) -> usize {
        let per_family = if self.uses_ha_ports(sku) {
            1
        } else {
            self.options
                .ports
                .iter()
                .filter(|port| port.has_rule)
                .count()
        };
        per_family * self.families().len()
    }
}
