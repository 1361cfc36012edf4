//! ARM resource ids. They keep their spelling and compare without letter case, as in Azure. A name that is put into an
//! id always stays one path segment, so it cannot address another resource.

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    hash::{BuildHasher, Hash, Hasher},
    str::FromStr,
};

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{InternedStr, starts_with_ignoring_case};

/// The resource types that the controller reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    PublicIp,
    LoadBalancer,
    Pool,
    SecurityGroup,
    VirtualNetwork,
    Subnet,
    PrivateLinkService,
    RouteTable,
    ScaleSet,
    Instance,
    Nic,
    Vm,
    AvailabilitySet,
    Other,
}

const TYPES: [(Kind, &str); 13] = [
    (Kind::PublicIp, "Microsoft.Network/publicIPAddresses"),
    (Kind::LoadBalancer, "Microsoft.Network/loadBalancers"),
    (
        Kind::Pool,
        "Microsoft.Network/loadBalancers/backendAddressPools",
    ),
    (
        Kind::SecurityGroup,
        "Microsoft.Network/networkSecurityGroups",
    ),
    (Kind::VirtualNetwork, "Microsoft.Network/virtualNetworks"),
    (Kind::Subnet, "Microsoft.Network/virtualNetworks/subnets"),
    (
        Kind::PrivateLinkService,
        "Microsoft.Network/privateLinkServices",
    ),
    (Kind::RouteTable, "Microsoft.Network/routeTables"),
    (Kind::ScaleSet, "Microsoft.Compute/virtualMachineScaleSets"),
    (
        Kind::Instance,
        "Microsoft.Compute/virtualMachineScaleSets/virtualMachines",
    ),
    (Kind::Nic, "Microsoft.Network/networkInterfaces"),
    (Kind::Vm, "Microsoft.Compute/virtualMachines"),
    (Kind::AvailabilitySet, "Microsoft.Compute/availabilitySets"),
];

impl Kind {
    /// ARM's name for the type, such as `Microsoft.Network/loadBalancers`.
    pub fn arm_type(self) -> &'static str {
        TYPES
            .iter()
            .find(|(kind, _)| *kind == self)
            .map_or("", |(_, name)| name)
    }

    /// What people call it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::PublicIp => "public IP",
            Self::LoadBalancer => "load balancer",
            Self::Pool => "pool",
            Self::SecurityGroup => "security group",
            Self::VirtualNetwork => "virtual network",
            Self::Subnet => "subnet",
            Self::PrivateLinkService => "private link service",
            Self::RouteTable => "route table",
            Self::ScaleSet => "scale set",
            Self::Instance => "scale-set instance",
            Self::Nic => "NIC",
            Self::Vm => "VM",
            Self::AvailabilitySet => "availability set",
            Self::Other => "resource",
        }
    }

    /// The kind that a path names, from its namespace and type segments.
    fn of(path: &str) -> Self {
        let mut segments = path.split('/').skip(6);
        let namespace = segments.next();
        let types = namespace.into_iter().chain(segments.step_by(2));
        let mut names = [""; 4];
        for (name, segment) in names.iter_mut().zip(types) {
            *name = segment;
        }
        // Comparing lengths first rules out most types cheaply.
        let length = names
            .iter()
            .filter(|name| !name.is_empty())
            .map(|name| name.len() + 1)
            .sum::<usize>();
        let matches_path = |arm_type: &str| {
            let expected = arm_type.split('/').chain([""]);
            expected
                .zip(names)
                .all(|(expected, name)| expected.eq_ignore_ascii_case(name))
        };
        TYPES
            .iter()
            .find(|(_, name)| name.len() + 1 == length && matches_path(name))
            .map_or(Self::Other, |(kind, _)| *kind)
    }
}

#[derive(PartialEq, Eq)]
struct Path {
    text: Box<str>,
    /// Interned, so that two spellings are compared without reading either.
    lower: InternedStr,
    hash: u64,
    kind: Kind,
    /// Where the last segment of `text` begins.
    name_start: u32,
}

impl Hash for Path {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// `/subscriptions/S/resourceGroups/G/providers/NAMESPACE/TYPE/NAME[/TYPE/NAME...]`
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ResourceId(ArcIntern<Path>);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a resource id of the form /subscriptions/ID/resourceGroups/GROUP/providers/NAMESPACE/TYPE/NAME"
)]
pub struct BadResourceId(String);

/// Whether `name` is one whole path segment, so that it cannot redirect a request.
pub fn is_resource_name(name: &str) -> bool {
    let allowed = |c: char| c.is_alphanumeric() || "-_.()".contains(c);
    (1..=260).contains(&name.len()) && name.chars().all(allowed) && !name.ends_with('.')
}

/// Makes a name one path segment. Names are validated on arrival; this keeps an unchecked one from changing the path.
fn segment(name: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c == '/' || c.is_control();
    if name.is_empty() || name.bytes().all(|byte| byte == b'.') {
        "_".into()
    } else if name.contains(is_unsafe) {
        name.replace(is_unsafe, "_").into()
    } else {
        name.into()
    }
}

impl ResourceId {
    fn from_path(text: String) -> Self {
        let lower = text.to_lowercase();
        let hash = rustc_hash::FxBuildHasher.hash_one(&lower);
        Self(ArcIntern::new(Path {
            kind: Kind::of(&text),
            name_start: text.rfind('/').map_or(0, |slash| slash as u32 + 1),
            text: text.into(),
            lower: lower.into(),
            hash,
        }))
    }

    /// The id of a top-level resource.
    pub fn new(subscription: &str, group: &str, kind: Kind, name: &str) -> Self {
        Collection::new(subscription, group, kind).member(name)
    }

    /// The id of a sub-resource; `field` is ARM's name for the list that holds it.
    pub fn child(&self, field: &str, name: &str) -> Self {
        Self::from_path([self.as_str(), field, &segment(name)].join("/"))
    }

    pub fn children(&self, field: &str) -> Collection {
        Collection(Self::from_path(format!("{self}/{field}/")))
    }

    /// The resource that this sub-resource belongs to.
    pub fn parent(&self) -> Option<Self> {
        let parent = self.as_str().rsplitn(3, '/').nth(2)?;
        (parent.split('/').count() >= 9).then(|| Self::from_path(parent.into()))
    }

    /// The resource that Azure locks while this one is written: the load balancer for a pool, the private link service
    /// for a connection, and otherwise this resource itself.
    pub fn lock(&self) -> Self {
        if !matches!(self.kind(), Kind::Pool | Kind::Other) {
            return self.clone();
        }
        let is_locked_with_children =
            |parent: &Self| matches!(parent.kind(), Kind::LoadBalancer | Kind::PrivateLinkService);
        self.parent()
            .filter(is_locked_with_children)
            .unwrap_or_else(|| self.clone())
    }

    /// The list that holds this resource.
    pub fn collection(&self) -> Collection {
        let text = self.as_str();
        Collection(Self::from_path(
            text[..text.len() - self.name().len()].into(),
        ))
    }

    /// Whether this is a sub-resource of `ancestor`, at any depth.
    pub fn is_under(&self, ancestor: &Self) -> bool {
        self.0
            .lower
            .strip_prefix(&*ancestor.0.lower)
            .is_some_and(|rest| rest.starts_with('/'))
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn subscription(&self) -> &str {
        self.as_str().split('/').nth(2).unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.as_str().split('/').nth(4).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        &self.as_str()[self.0.name_start as usize..]
    }

    /// The names from the top-level resource down, such as `kubernetes/pool-1`.
    pub fn short_name(&self) -> String {
        self.as_str()
            .split('/')
            .skip(8)
            .step_by(2)
            .collect::<Vec<_>>()
            .join("/")
    }

    /// The kind and name, for messages: `load balancer kubernetes`.
    pub fn describe(&self) -> String {
        format!("{} {}", self.kind().noun(), self.short_name())
    }

    /// The machine that a Node's `spec.providerID` names, if it has one of Azure's forms.
    pub fn from_provider_id(provider_id: &str) -> Option<Self> {
        let scheme = "azure://";
        let path =
            starts_with_ignoring_case(provider_id, scheme).then(|| &provider_id[scheme.len()..])?;
        let id: Self = format!("/{}", path.trim_start_matches('/')).parse().ok()?;
        match id.kind() {
            Kind::Vm => is_resource_name(id.name()).then_some(id),
            // Some installers write the instance's name, `<set>_<n>`, where its number belongs.
            Kind::Instance => {
                let is_number = |text: &&str| {
                    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
                };
                Some(
                    id.collection()
                        .member(id.name().rsplit('_').next().filter(is_number)?),
                )
            }
            _ => None,
        }
    }
}

impl FromStr for ResourceId {
    type Err = BadResourceId;

    fn from_str(text: &str) -> Result<Self, BadResourceId> {
        let parts: Vec<&str> = text.split('/').collect();
        let is = |index: usize, word: &str| parts[index].eq_ignore_ascii_case(word);
        let is_segment = |part: &&str| {
            !part.bytes().all(|byte| byte == b'.') && !part.contains(char::is_control)
        };
        let valid = parts.len() >= 9
            && parts.len() % 2 == 1
            && is(0, "")
            && is(1, "subscriptions")
            && is(3, "resourceGroups")
            && is(5, "providers")
            && parts[1..].iter().all(is_segment);
        if valid {
            Ok(Self::from_path(text.into()))
        } else {
            Err(BadResourceId(text.into()))
        }
    }
}

impl TryFrom<String> for ResourceId {
    type Error = BadResourceId;
    fn try_from(text: String) -> Result<Self, BadResourceId> {
        text.parse()
    }
}

impl From<ResourceId> for String {
    fn from(id: ResourceId) -> Self {
        id.as_str().into()
    }
}

impl PartialEq for ResourceId {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.0.lower == other.0.lower
    }
}

impl Eq for ResourceId {}

impl Hash for ResourceId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Path::hash(&self.0, state);
    }
}

impl Ord for ResourceId {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            Ordering::Equal
        } else {
            self.0.lower.cmp(&other.0.lower)
        }
    }
}

impl PartialOrd for ResourceId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// All resources of one kind in a resource group, or under one parent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Collection(ResourceId);

impl Collection {
    pub fn new(subscription: &str, group: &str, kind: Kind) -> Self {
        let (subscription, group, arm_type) =
            (segment(subscription), segment(group), kind.arm_type());
        Self(ResourceId::from_path(format!(
            "/subscriptions/{subscription}/resourceGroups/{group}/providers/{arm_type}/"
        )))
    }

    pub fn member(&self, name: &str) -> ResourceId {
        ResourceId::from_path([self.0.as_str(), &segment(name)].concat())
    }

    pub fn contains(&self, id: &ResourceId) -> bool {
        id.kind() == self.kind() && id.0.lower.starts_with(&*self.0.0.lower)
    }

    pub fn kind(&self) -> Kind {
        self.0.kind()
    }

    pub fn group(&self) -> &str {
        self.0.group()
    }

    pub fn parent(&self) -> Option<ResourceId> {
        self.0.parent()
    }

    /// The path to list.
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }
}

impl TryFrom<String> for Collection {
    type Error = BadResourceId;
    fn try_from(path: String) -> Result<Self, BadResourceId> {
        Ok(format!("{path}/name").parse::<ResourceId>()?.collection())
    }
}

impl From<Collection> for String {
    fn from(collection: Collection) -> Self {
        collection.as_str().into()
    }
}
