//! Names and tags in Azure. They are upstream's, so that either controller can take over from the other.

use md5::{Digest, Md5};

use super::{
    Family, InternedStr, PoolChoice, ResourceId, Service, Settings, starts_with_ignoring_case,
};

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
/// On a public IP or a load balancer: the ID of the cluster that owns it, since two clusters can have one name.
pub const CLUSTER_ID_TAG: &str = "poolkeeper-cluster-id";
/// On someone else's load balancer: the cluster pools that were added to it.
pub const MADE_POOLS_TAG: &str = "poolkeeper-made-pools";
/// On a load balancer: a digest of the Services on it, written when all of them belonged to the cluster in
/// [`CLUSTER_ID_TAG`]. While the digest matches, no other cluster has added a Service.
pub const SERVICES_DIGEST_TAG: &str = "poolkeeper-services";
/// On a load balancer: the other resource groups that hold its private link services.
pub const LINK_GROUPS_TAG: &str = "poolkeeper-private-link-groups";
/// How a security rule's description begins if it holds a digest of destinations that are all one cluster's.
pub const DESTINATIONS_DESCRIPTION: &str = "Managed by poolkeeper: ";
pub const SHARED_PROBE: &str = "cluster-service-shared-health-probe";

const INTERNAL: &str = "-internal";
const IPV6: &str = "-IPv6";
const NAMED_POOL: &str = ".pool.";
/// Azure's limit for the names of network resources and their parts.
pub const MAX_LENGTH: usize = 80;
const PREFIX_LENGTH: usize = 32;
/// Azure allows 80 characters, of which the family suffix may take five.
const STEM_LENGTH: usize = 75;

/// What the names of a Service's frontends, rules and probes begin with.
pub fn service_prefix(uid: &str) -> InternedStr {
    truncated(&format!("a{}", uid.replace('-', "")), PREFIX_LENGTH)
        .to_lowercase()
        .into()
}

/// The Service prefix that a name begins with, if it has that form.
pub fn owner_prefix(name: &str) -> Option<InternedStr> {
    let prefix = name.get(..PREFIX_LENGTH)?.to_ascii_lowercase();
    (prefix.starts_with('a') && prefix.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| prefix.into())
}

pub fn is_internal(load_balancer: &str) -> bool {
    without_suffix(load_balancer, INTERNAL).is_some()
}

pub fn load_balancer(base_name: &str, internal: bool) -> String {
    [base_name, if internal { INTERNAL } else { "" }].concat()
}

/// The load balancer's name without `-internal`.
pub fn base_name(load_balancer: &str) -> &str {
    without_suffix(load_balancer, INTERNAL).unwrap_or(load_balancer)
}

pub fn frontend(service: &Service, family: Family) -> String {
    let mut name = service.prefix.to_string();
    if let Some(subnet) = service.named_subnet() {
        name = format!("{name}-{subnet}");
    }
    if name.len() > STEM_LENGTH {
        name = truncated(&name, STEM_LENGTH).into();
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
        .map(|subnet| format!("{}-", truncated(subnet, room)))
        .unwrap_or_default();
    format!("{prefix}-{subnet}{tail}{}", family_suffix(service, family))
}

fn pool_suffix(family: Family) -> &'static str {
    if family == Family::IPv6 { IPV6 } else { "" }
}

/// The two names that a Service's own pool can have, in lower case: upstream's `NAMESPACE-NAME`, which two Services can
/// share, and the Service's prefix, which is unique.
pub fn own_pools(service: &Service, family: Family) -> [String; 2] {
    [service.key.replace('/', "-"), service.prefix.to_string()]
        .map(|stem| (stem + pool_suffix(family)).to_lowercase())
}

/// The name of the cluster that would give a pool this name.
pub fn cluster_of_pool(pool_name: &str) -> &str {
    let stem = without_suffix(pool_name, IPV6).unwrap_or(pool_name);
    stem.split_once(NAMED_POOL)
        .map_or(stem, |(cluster, _)| cluster)
}

/// Whether Azure takes a name of this length.
pub fn fits(name: &str) -> bool {
    name.len() <= MAX_LENGTH
}

fn family_suffix(service: &Service, family: Family) -> &'static str {
    if family == Family::IPv6 && service.families().len() > 1 {
        IPV6
    } else {
        ""
    }
}

fn truncated(text: &str, length: usize) -> &str {
    &text[..text.floor_char_boundary(length)]
}

/// Cuts a name so that, with its suffix, it ends in a letter, a digit or `_`, as Azure demands.
fn valid_stem<'a>(name: &'a str, suffix: &str) -> &'a str {
    let stem = truncated(name, STEM_LENGTH);
    match suffix {
        "" => stem.trim_end_matches(['-', '.']),
        _ => stem,
    }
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

    /// `name`, followed by the class if this controller serves one.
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
        self.load_balancers()
            .member(&load_balancer(base_name, internal))
    }

    pub fn shared_pool(&self, family: Family) -> String {
        self.with_class(&self.cluster_name) + pool_suffix(family)
    }

    pub fn named_pool(&self, label: &str, family: Family) -> String {
        shortened(&(self.named_pool_prefix() + label), STEM_LENGTH) + pool_suffix(family)
    }

    /// Whether `--adopt` lists this name, so that Azure resources named after it count as this cluster's.
    pub fn adopts(&self, name: &str) -> bool {
        self.adopted
            .iter()
            .any(|adopted| adopted.eq_ignore_ascii_case(name))
    }

    /// Whether it is a pool of a cluster name that was adopted.
    pub fn adopts_pool(&self, pool_name: &str) -> bool {
        self.adopts(cluster_of_pool(pool_name))
    }

    fn named_pool_prefix(&self) -> String {
        shortened(&self.with_class(&self.cluster_name), 40) + NAMED_POOL
    }

    /// The kind and family of a shared or named pool of this cluster. `None` for any other, even a Service's own pool.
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
            valid_stem(&name, family_suffix(service, family)),
            family_suffix(service, family)
        )
    }

    /// The Service prefix in a public IP's name, if a controller generated the name. A long cluster name leaves only
    /// the start of it.
    pub fn public_ip_creator(&self, name: &str) -> Option<String> {
        let under_our_name = || {
            let start = self.cluster_name.len() + 1;
            let length = PREFIX_LENGTH.min(STEM_LENGTH.checked_sub(start)?);
            let prefix = name.get(start..start + length)?.to_ascii_lowercase();
            let is_generated = starts_with_ignoring_case(name, &format!("{}-a", self.cluster_name))
                && prefix.bytes().all(|byte| byte.is_ascii_hexdigit());
            is_generated.then_some(prefix)
        };
        // A public IP keeps its name when the cluster is renamed.
        under_our_name()
            .or_else(|| Some(name.split('-').skip(1).find_map(owner_prefix)?.to_string()))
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
        format!("{}-{}", truncated(name, length - 9), &md5_hex(name)[..8])
    }
}
