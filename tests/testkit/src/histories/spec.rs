//! What a Service asks for, and who may reach it. This uses none of the controller's parsing, so that a mistake there
//! cannot also hide in the checks.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    foreign, pick,
    setup::{Layout, Setup},
    sources::Source,
};
use crate::manifests::Service;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Open,
    Office,
    Partner,
    /// The office, and not even the virtual network.
    OfficeAlone,
    /// The office, beside a range that cannot be read.
    Mistyped,
    /// A service tag that Azure refuses.
    UnknownTag,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Pin {
    #[default]
    None,
    /// One of the user's own public IPs, or a fixed private address.
    Chosen(usize),
    /// An address that was allocated to this Service or another.
    Allocated(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Internal,
    SpareSubnet,
    DualStack,
    Local,
    Affinity,
    NoFloatingIp,
    DnsLabel,
    PrivateLink,
    /// The second load balancer, where there are several.
    Elsewhere,
    /// A pool of its own, if the selector policy runs.
    OwnPool,
    BadAnnotation,
    ClusterIp,
}

#[derive(Clone, Debug)]
pub enum SpecChange {
    Toggle(Feature),
    Ports(&'static [(&'static str, u16)]),
    Access(Access),
    Unpin,
    PinChosen(usize),
    /// Pins the address of the Service in that slot.
    PinAllocated(usize),
}

impl SpecChange {
    pub fn random(random: &mut Rng) -> Self {
        use Feature::*;
        const PORTS: [&[(&str, u16)]; 4] = [
            &[("TCP", 80)],
            &[("TCP", 443)],
            &[("TCP", 80), ("TCP", 443)],
            &[("TCP", 53), ("UDP", 53)],
        ];
        let common = [
            Internal,
            Internal,
            Internal,
            SpareSubnet,
            DualStack,
            Local,
            NoFloatingIp,
            Elsewhere,
            OwnPool,
        ];
        match random.u8(..20) {
            0..8 => Self::Toggle(pick(random, &common)),
            8..11 => Self::Toggle(pick(
                random,
                &[Affinity, DnsLabel, PrivateLink, BadAnnotation, ClusterIp],
            )),
            11..13 => Self::Ports(pick(random, &PORTS)),
            13..17 => {
                let all = [
                    Access::Open,
                    Access::Office,
                    Access::Partner,
                    Access::OfficeAlone,
                    Access::Mistyped,
                ];
                Self::Access(pick(random, &all))
            }
            17 => Self::PinChosen(random.usize(..2)),
            18 => Self::PinAllocated(random.usize(..12)),
            _ => Self::Unpin,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    slot: usize,
    features: std::collections::BTreeSet<Feature>,
    ports: &'static [(&'static str, u16)],
    pub access: Access,
    pub pin: Pin,
}

/// An address that Azure gave to a Service.
pub struct AllocatedAddress {
    pub address: String,
    pub is_private: bool,
}

pub fn service_name(slot: usize) -> String {
    format!("service-{slot}")
}

impl Spec {
    pub fn new(slot: usize) -> Self {
        Self {
            slot,
            features: Default::default(),
            ports: &[("TCP", 80)],
            access: Access::Open,
            pin: Pin::None,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn gains_only_a_bad_annotation(&self, next: &Self) -> bool {
        let mut invalid = self.clone();
        invalid.features.insert(Feature::BadAnnotation);
        invalid == *next
    }

    /// Makes a change, then drops the features that cannot be combined. `allocated` gives the address of a slot.
    pub fn apply(
        &mut self,
        change: &SpecChange,
        setup: &Setup,
        allocated: impl Fn(usize) -> Option<AllocatedAddress>,
    ) {
        use Feature::*;
        // Services that may be on different load balancers cannot share an address, so each pins only its own slot's.
        let own_slot = self.slot;
        let slot_to_pin = |asked| {
            if setup.has_one_load_balancer_per_type() {
                asked
            } else {
                own_slot
            }
        };
        match *change {
            SpecChange::Toggle(feature) => {
                if !self.features.remove(&feature) {
                    self.features.insert(feature);
                }
                if feature == Internal {
                    self.pin = Pin::None;
                }
            }
            SpecChange::Ports(ports) => self.ports = ports,
            SpecChange::Access(access) => self.access = access,
            SpecChange::Unpin => self.pin = Pin::None,
            SpecChange::PinChosen(number) => self.pin = Pin::Chosen(slot_to_pin(number)),
            SpecChange::PinAllocated(slot) => {
                if let Some(found) = allocated(slot_to_pin(slot))
                    && found.is_private == self.has(Internal)
                {
                    self.pin = Pin::Allocated(found.address);
                }
            }
        }
        let (pinned, internal) = (self.pin != Pin::None, self.has(Internal));
        self.features.retain(|feature| match feature {
            DualStack => setup.dual_stack,
            SpareSubnet => internal && !pinned,
            DnsLabel => !internal && !pinned,
            PrivateLink => internal && !pinned && setup.layout == Layout::Plain,
            Elsewhere => !pinned && !setup.has_one_load_balancer_per_type(),
            _ => true,
        });
    }

    /// A Service that pins an address gets ports of its own, so that it can share that address.
    pub fn ports(&self) -> impl Iterator<Item = (&'static str, u16)> {
        let offset = if self.pin == Pin::None {
            0
        } else {
            1000 * (self.slot as u16 + 1)
        };
        self.ports
            .iter()
            .map(move |&(protocol, port)| (protocol, port + offset))
    }

    /// Whether the source may reach the Service once this spec is fully applied.
    pub fn permits(&self, source: Source) -> bool {
        match (self.access, source) {
            (Access::OfficeAlone | Access::Mistyped, source) => source == Source::Office,
            (_, Source::Neighbour) => true,
            (Access::Open, _) => !self.has(Feature::Internal),
            (Access::Office, source) => source == Source::Office,
            (Access::Partner, source) => source == Source::Partner,
            (Access::UnknownTag, _) => false,
        }
    }

    /// Whether its restrictions shut a source out, even from rules that an earlier spec has left.
    pub fn excludes(&self, source: Source) -> bool {
        let applies = match source {
            Source::Neighbour => self.has(Feature::Internal),
            _ => self.access != Access::Open,
        };
        applies && !self.permits(source)
    }

    pub fn chosen_private_address(number: usize) -> String {
        format!("10.224.200.{}", number + 10)
    }

    /// `serial` tells this Service from earlier ones in its slot.
    pub fn manifest(&self, serial: usize, setup: &Setup) -> Value {
        let mut ports = Vec::new();
        for (at, (protocol, port)) in self.ports().enumerate() {
            let node_port = 31_000 + 10 * serial + at;
            ports.push(json!({"name": format!("port-{at}"), "protocol": protocol, "port": port, "nodePort": node_port}));
        }
        let mut service = Service::new(&service_name(self.slot))
            .spec(json!({"ports": ports, "ipFamilies": ["IPv4"]}));
        for feature in &self.features {
            service = match feature {
                Feature::Internal => service.internal(),
                Feature::SpareSubnet => {
                    service.annotate("azure-load-balancer-internal-subnet", "spare")
                }
                Feature::DualStack => service.dual_stack(),
                Feature::Local => service
                    .local()
                    .spec(json!({"healthCheckNodePort": 31_009 + 10 * serial})),
                Feature::Affinity => service.spec(json!({"sessionAffinity": "ClientIP"})),
                Feature::NoFloatingIp => {
                    service.annotate("azure-disable-load-balancer-floating-ip", "true")
                }
                Feature::DnsLabel => {
                    service.annotate("azure-dns-label-name", &format!("label-{serial}"))
                }
                Feature::PrivateLink => service.annotate("azure-pls-create", "true"),
                Feature::Elsewhere if setup.layout == Layout::Basic => {
                    service.annotate("azure-load-balancer-mode", "db")
                }
                Feature::Elsewhere => {
                    service.annotate("azure-load-balancer-configurations", "second")
                }
                Feature::OwnPool => service.annotate("poolkeeper.io/node-selector", "tier=front"),
                Feature::BadAnnotation => {
                    service.annotate("azure-load-balancer-tcp-idle-timeout", "soon")
                }
                Feature::ClusterIp => service.spec(json!({"type": "ClusterIP"})),
            };
        }
        service = match &self.pin {
            Pin::None => service,
            Pin::Chosen(number) if self.has(Feature::Internal) => service.annotate(
                "azure-load-balancer-ipv4",
                &Self::chosen_private_address(*number),
            ),
            Pin::Chosen(number) => service.annotate("azure-pip-name", &foreign::address(*number)),
            Pin::Allocated(address) => service.spec(json!({"loadBalancerIP": address})),
        };
        self.restrict(service).0
    }

    fn restrict(&self, service: Service) -> Service {
        const OFFICE: &str = "203.0.113.0/24,2001:db8:a::/64";
        match self.access {
            Access::Open => service,
            Access::UnknownTag => service.annotate("azure-allowed-service-tags", "No_Such_Tag"),
            Access::Office => service.annotate("azure-allowed-ip-ranges", OFFICE),
            Access::Partner => service
                .spec(json!({"loadBalancerSourceRanges": ["192.0.2.0/24", "2001:db8:b::/64"]})),
            Access::OfficeAlone => service
                .annotate("azure-allowed-ip-ranges", OFFICE)
                .annotate("azure-deny-all-except-load-balancer-source-ranges", "true"),
            Access::Mistyped => {
                service.annotate("azure-allowed-ip-ranges", &format!("{OFFICE},192.0.2.9/24"))
            }
        }
    }
}
