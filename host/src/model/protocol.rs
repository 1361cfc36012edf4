//! The protocol of a load-balancing rule or an NSG rule.

use super::{ANY, service::Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RuleProtocol {
    /// Azure has no rule for SCTP alone, so SCTP needs this.
    All,
    Tcp,
    Udp,
}

impl RuleProtocol {
    /// An unknown protocol counts as `All`, so that no traffic of its rule is overlooked.
    pub fn from_arm(text: &str) -> Self {
        let is_it = |known: &Self| known.in_load_balancer().eq_ignore_ascii_case(text);
        [Self::Tcp, Self::Udp]
            .into_iter()
            .find(is_it)
            .unwrap_or(Self::All)
    }

    pub fn in_load_balancer(self) -> &'static str {
        match self {
            Self::All => "All",
            Self::Tcp => "Tcp",
            Self::Udp => "Udp",
        }
    }

    pub fn in_security_group(self) -> &'static str {
        match self {
            Self::All => ANY,
            Self::Tcp | Self::Udp => self.in_load_balancer(),
        }
    }

    /// Whether a rule with this protocol carries all the traffic of one with the other.
    pub fn includes(self, other: Self) -> bool {
        self == Self::All || self == other
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.includes(other) || other.includes(self)
    }
}

impl From<Protocol> for RuleProtocol {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => Self::Tcp,
            Protocol::Udp => Self::Udp,
            Protocol::Sctp => Self::All,
        }
    }
}
