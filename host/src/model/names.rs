//! Names and tags in Azure. They are upstream's, so that either controller can take over from the other.

use md5::{Digest, Md5};

use super::{Family, PoolChoice, ResourceId, Service, Settings, Text, starts_with_ignoring_case};

pub const SERVICES_TAG: &str = "k8s-azure-service";
pub const CLUSTER_TAG: &str = "k8s-azure-cluster-name";
pub const DNS_LABEL_TAG: &str = "k8s-azure-dns-label-service";
pub const PRIVATE_LINK_OWNER_TAG: &str = "k8s-azure-owner-service";
/// Older keys that are still read, with the key that replaced each.
pub const LEGACY_TAGS: [(&str, &str); 3] = [
    ("service", SERVICES_TAG),
    ("kubernetes-cluster-name", CLUSTER_TAG),
    ("kubernetes-dns-label-service", DNS_LABEL_TAG),
];
/// On a public IP: which cluster made it, where the name alone could be another cluster's too.
pub const CLUSTER_ID_TAG: &str = "poolkeeper-cluster-id";
/// On someone else's load balancer: the cluster pools that were added to it.
pub const MADE_POOLS_TAG: &str = "poolkeeper-made-pools";
pub const SHARED_PROBE: &str = "cluster-service-shared-health-probe";

const INTERNAL: &str = "-internal";
const IPV6: &str = "-IPv6";
const PREFIX_LENGTH: usize = 32;
/// Azure allows 80 characters, of which the family suffix may take five.
const STEM_LENGTH: usize = 75;

/// What the names of a Service's frontends, rules and probes begin with.
pub fn service_prefix(uid: &str) -> Text {
    cut(&format!("a{}", uid.replace('-', "")), PREFIX_LENGTH)
        .to_lowercase()
        .into()
}

/// The Service prefix that a name begins with, if it has that form.
pub fn owner_prefix(name: &str) -> Option<Text> {
    let prefix = name.get(..PREFIX_LENGTH)?.to_ascii_lowercase();
    (prefix.starts_with('a') && prefix.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| prefix.into())
}

pub fn is_internal(load_balancer: &str) -> bool {
    without_suffix(load_balancer, INTERNAL).is_some()
}

/// The name that a public load balancer shares with its internal twin.
pub fn base_name(load_balancer: &str) -> &str {
    without_suffix(load_balancer, INTERNAL).unwrap_or(load_balancer)
}

pub fn frontend(service: &Service, family: Family) -> String {
    let mut name = service.prefix.to_string();
    if let Some(subnet) = service.named_subnet() {
        name = format!("{name}-{subnet}");
    }
    if name.len() > STEM_LENGTH {
        name = cut(&name, STEM_LENGTH).into();
        if !name.ends_with(char::is_alphabetic) {
            name.pop();
            name.push('_');
        }
    }
    name + family_suffix(service, family)
}

/// Also the name of the rule's probe.
pub fn rule(service: &Service, protocol: &str, port: u16, family: Family) -> String {
    let (prefix, tail) = (&service.prefix, format!("{protocol}-{port}"));
    let room = STEM_LENGTH.saturating_sub(prefix.len() + tail.len() + 2);
    let subnet = service
        .named_subnet()
        .map(|subnet| format!("{}-", cut(subnet, room)))
        .unwrap_or_default();
    format!("{prefix}-{subnet}{tail}{}", family_suffix(service, family))
}

fn family_suffix(service: &Service, family: Family) -> &'static str {
    if family == Family::IPv6 && service.families().len() > 1 {
        IPV6
    } else {
        ""
    }
}

fn cut(text: &str, length: usize) -> &str {
    &text[..text.floor_char_boundary(length)]
}

fn without_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(stem)
}

pub fn md5_hex(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

/// Whether a policy may give this as `PoolChoice::Named`.
pub fn is_pool_label(label: &str) -> bool {
    let allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(&byte);
    (1..=200).contains(&label.len())
        && label.bytes().all(allowed)
        && label.ends_with(|c: char| c.is_ascii_alphanumeric())
}

impl Settings {
    /// The class as part of a name. Classes are often written `example.com/name`.
    pub fn class_label(&self) -> Option<String> {
        let class = self
            .load_balancer_class
            .as_deref()?
            .to_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Some(shortened(&class, 24))
    }

    pub fn with_class(&self, name: &str) -> String {
        self.class_label()
            .map_or_else(|| name.into(), |class| format!("{name}-{class}"))
    }

    pub fn finalizer(&self) -> String {
        match self.class_label() {
            Some(class) => format!("poolkeeper.io/cleanup-{class}"),
            None => "service.kubernetes.io/load-balancer-cleanup".into(),
        }
    }

    /// The load balancer of a Standard cluster, and of a Basic cluster's primary VM set.
    pub fn default_load_balancer(&self) -> String {
        self.with_class(
            self.load_balancer_name
                .as_deref()
                .unwrap_or(&self.cluster_name),
        )
    }

    pub fn load_balancer_id(&self, base_name: &str, internal: bool) -> ResourceId {
        self.load_balancers().member(&format!(
            "{base_name}{}",
            if internal { INTERNAL } else { "" }
        ))
    }

    pub fn pool_name(&self, choice: &PoolChoice, service: &Service, family: Family) -> String {
        let suffix = if family == Family::IPv6 { IPV6 } else { "" };
        match choice {
            PoolChoice::Shared => self.with_class(&self.cluster_name) + suffix,
            PoolChoice::PerService => (service.key.replace('/', "-") + suffix).to_lowercase(),
            PoolChoice::Named(label) => {
                shortened(&(self.named_pool_prefix() + label), STEM_LENGTH) + suffix
            }
        }
    }

    fn named_pool_prefix(&self) -> String {
        format!(
            "{}.pool.",
            shortened(&self.with_class(&self.cluster_name), 40)
        )
    }

    /// The reverse of `pool_name`, for the pools that are this cluster's by name alone.
    pub fn pool_choice(&self, pool_name: &str) -> Option<(PoolChoice, Family)> {
        let (stem, family) = without_suffix(pool_name, IPV6)
            .map_or((pool_name, Family::IPv4), |stem| (stem, Family::IPv6));
        let (shared, prefix) = (
            self.with_class(&self.cluster_name),
            self.named_pool_prefix(),
        );
        if pool_name.eq_ignore_ascii_case(&shared) {
            Some((PoolChoice::Shared, Family::IPv4))
        } else if stem.eq_ignore_ascii_case(&shared) {
            Some((PoolChoice::Shared, family))
        } else {
            starts_with_ignoring_case(stem, &prefix).then(|| {
                (
                    PoolChoice::Named(stem[prefix.len()..].to_lowercase()),
                    family,
                )
            })
        }
    }

    pub fn public_ip_name(
        &self,
        service: &Service,
        ip_prefix: Option<&ResourceId>,
        family: Family,
    ) -> String {
        let from_prefix = ip_prefix
            .map(|id| format!("-{}", id.name()))
            .unwrap_or_default();
        let name = format!("{}-{}{from_prefix}", self.cluster_name, service.prefix);
        format!(
            "{}{}",
            cut(&name, STEM_LENGTH),
            family_suffix(service, family)
        )
    }

    /// The Service prefix in a public IP's name, if a controller of this cluster generated the name. A long cluster
    /// name leaves only the start of it.
    pub fn public_ip_maker(&self, name: &str) -> Option<String> {
        let start = self.cluster_name.len() + 1;
        let length = PREFIX_LENGTH.min(STEM_LENGTH.checked_sub(start)?);
        let prefix = name.get(start..start + length)?.to_ascii_lowercase();
        let generated = starts_with_ignoring_case(name, &format!("{}-a", self.cluster_name))
            && prefix.bytes().all(|byte| byte.is_ascii_hexdigit());
        generated.then_some(prefix)
    }

    /// What the names of this controller's security rules begin with.
    pub fn security_rule_prefix(&self) -> String {
        self.class_label().map_or_else(
            || "k8s-azure-lb".into(),
            |class| format!("poolkeeper-{class}_"),
        )
    }
}

/// Cuts a long name and keeps it unique.
fn shortened(name: &str, length: usize) -> String {
    if name.len() <= length {
        name.into()
    } else {
        format!("{}-{}", cut(name, length - 9), &md5_hex(name)[..8])
    }
}
