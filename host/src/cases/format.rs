//! Version 1 of the case file. An unknown key is an error, so a misspelt one cannot be ignored.

use std::{collections::BTreeMap, fmt, marker::PhantomData, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::{
    config, input,
    model::{Family, InternedStr, Provisioning, Taint, service::Protocol},
    policy::{Allowances, Mode},
};

const VERSION: u32 = 1;
const MAX_BYTES: usize = 8 << 20;

pub fn read(path: &Path) -> Result<Vec<Case>> {
    parse(&input::read_file(path, MAX_BYTES)?).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Vec<Case>> {
    #[derive(Deserialize)]
    struct Header {
        version: Option<u32>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(rename = "version")]
        _version: u32,
        cases: Vec<Case>,
    }
    match input::parse::<Header>(text)?.version {
        Some(VERSION) => {}
        Some(other) => bail!("this poolkeeper reads cases of version {VERSION}, not {other}"),
        None => bail!(
            "a case file begins with `version: {VERSION}`; keep manifests in a folder below the cases"
        ),
    }
    let cases = input::parse::<File>(text)?.cases;
    ensure!(!cases.is_empty(), "`cases` is empty");
    Ok(cases)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    pub name: String,
    pub settings: Option<Value>,
    /// Each a built-in's name, or an object with `builtin` or `component`.
    pub after: Option<Vec<Value>>,
    #[serde(default)]
    pub allow: Allowances,
    pub cloud_config: Option<config::AzureJson>,
    pub now: Option<Timestamp>,
    #[serde(default)]
    pub nodes: OrderedMap<CaseNode>,
    pub services: Option<OrderedMap<CaseService>>,
    #[serde(default)]
    pub namespaces: BTreeMap<InternedStr, BTreeMap<InternedStr, InternedStr>>,
    #[serde(default)]
    pub pools: OrderedMap<CasePool>,
    /// Each a file's path, or an object.
    #[serde(default)]
    pub manifests: Vec<Value>,
    pub snapshot: Option<String>,
    #[serde(default)]
    pub expect: Expectations,
    #[serde(default)]
    pub steps: Vec<Step>,
}

/// What changes at one moment, and what is to be true once the controller has followed.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Step {
    pub name: Option<String>,
    pub wait: Option<CaseDuration>,
    pub settings: Option<Value>,
    pub allow: Option<Allowances>,
    pub mode: Option<Mode>,
    pub nodes: OrderedMap<CaseNode>,
    pub services: OrderedMap<CaseService>,
    pub namespaces: BTreeMap<InternedStr, BTreeMap<InternedStr, InternedStr>>,
    /// The names of the Nodes and Services to delete.
    pub delete: Vec<String>,
    pub expect: Expectations,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CaseNode {
    pub count: Option<usize>,
    pub labels: BTreeMap<InternedStr, InternedStr>,
    pub annotations: BTreeMap<InternedStr, InternedStr>,
    pub remove_labels: Vec<InternedStr>,
    pub taints: Vec<ShortTaint>,
    pub remove_taints: Vec<InternedStr>,
    pub ready: Option<Status>,
    pub since: Option<CaseDuration>,
    pub conditions: BTreeMap<InternedStr, Status>,
    pub cordoned: Option<bool>,
    pub deleting: Option<bool>,
    pub age: Option<CaseDuration>,
    pub machine: Option<CaseMachine>,
    pub vm_set: Option<String>,
    pub resource_group: Option<String>,
    pub zone: Option<InternedStr>,
    pub os: Option<Os>,
    pub spot: Option<bool>,
    pub power: Option<Power>,
    pub provisioning: Option<Provisioning>,
    pub families: Option<Vec<Family>>,
}

impl CaseNode {
    /// Whether any key is about the node's VM, which is then built afresh.
    pub fn describes_machine(&self) -> bool {
        self.machine.is_some()
            || self.vm_set.is_some()
            || self.resource_group.is_some()
            || self.zone.is_some()
            || self.os.is_some()
            || self.spot.is_some()
            || self.power.is_some()
            || self.provisioning.is_some()
            || self.families.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CaseMachine {
    UniformScaleSet,
    FlexibleScaleSet,
    AvailabilitySet,
    Standalone,
    None,
    Unread,
    Foreign,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Os {
    Linux,
    Windows,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CaseService {
    pub labels: BTreeMap<InternedStr, InternedStr>,
    pub annotations: BTreeMap<InternedStr, InternedStr>,
    pub remove_labels: Vec<InternedStr>,
    pub remove_annotations: Vec<InternedStr>,
    pub internal: Option<bool>,
    pub ports: Option<Vec<ShortPort>>,
    pub families: Option<Vec<Family>>,
    pub local: Option<bool>,
    pub source_ranges: Option<Vec<String>>,
    pub endpoints: Option<Vec<InternedStr>>,
    pub unready_endpoints: Option<Vec<InternedStr>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CasePool {
    pub members: Vec<InternedStr>,
    pub services: Vec<String>,
    pub outbound: bool,
    pub other_rules: u16,
    pub sku: Option<CaseSku>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CaseSku {
    #[serde(alias = "Basic")]
    Basic,
    #[serde(alias = "Standard")]
    Standard,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expectations {
    pub members: BTreeMap<String, Vec<String>>,
    pub member_count: BTreeMap<String, usize>,
    pub down: BTreeMap<String, Vec<String>>,
    pub draining: Option<Vec<String>>,
    pub placement: BTreeMap<String, String>,
    pub reasons: BTreeMap<String, String>,
    pub held: Option<Vec<String>>,
    pub warnings: Option<BTreeMap<String, String>>,
    pub ask_again_in: Option<AskAgainIn>,
    pub error: Option<String>,
    pub never_member: BTreeMap<String, Vec<String>>,
    pub always_served: Vec<String>,
}

/// `namespace/name`, from a name that may lack its namespace.
pub fn service_key(name: &str) -> InternedStr {
    if name.contains('/') {
        name.into()
    } else {
        format!("default/{name}").into()
    }
}

/// A mapping in the order written, in which a key without a value takes the default.
pub struct OrderedMap<T>(pub Vec<(String, T)>);

impl<T> Default for OrderedMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for OrderedMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de> + Default> de::Visitor<'de> for Visitor<T> {
            type Value = OrderedMap<T>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("names as keys")
            }
            fn visit_map<A: de::MapAccess<'de>>(
                self,
                mut map: A,
            ) -> Result<OrderedMap<T>, A::Error> {
                let mut entries = Vec::new();
                while let Some((name, value)) = map.next_entry::<String, Option<T>>()? {
                    entries.push((name, value.unwrap_or_default()));
                }
                Ok(OrderedMap(entries))
            }
        }
        deserializer.deserialize_map(Visitor(PhantomData))
    }
}

/// A condition's status, as Kubernetes spells it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Status(pub InternedStr);

impl TryFrom<String> for Status {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let known = ["True", "False", "Unknown"]
            .into_iter()
            .find(|status| status.eq_ignore_ascii_case(&text));
        known
            .map(|status| Self(status.into()))
            .ok_or("expected true, false or unknown")
    }
}

/// A machine's power state, as policies see it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Power(pub InternedStr);

impl TryFrom<String> for Power {
    type Error = String;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let states = [
            "starting",
            "running",
            "stopping",
            "stopped",
            "deallocating",
            "deallocated",
            "unknown",
        ];
        let known = states
            .into_iter()
            .find(|state| state.eq_ignore_ascii_case(&text));
        known
            .map(|state| Self(state.into()))
            .ok_or_else(|| format!("expected one of {}", states.join(", ")))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct CaseDuration(pub Duration);

impl TryFrom<String> for CaseDuration {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        input::duration(&text).map(Self)
    }
}

/// A duration, or `None` for `never`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct AskAgainIn(pub Option<Duration>);

impl TryFrom<String> for AskAgainIn {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text == "never" {
            Ok(Self(None))
        } else {
            CaseDuration::try_from(text).map(|span| Self(Some(span.0)))
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct ShortTaint(pub Taint);

impl TryFrom<String> for ShortTaint {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_effect = |(_, effect): &(&str, &str)| {
            ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(effect)
        };
        let (pair, effect) = text
            .rsplit_once(':')
            .filter(is_effect)
            .ok_or("expected KEY[=VALUE]:EFFECT, with the effect NoSchedule, PreferNoSchedule or NoExecute")?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Self(Taint {
            key: key.into(),
            value: value.into(),
            effect: effect.into(),
            time_added: None,
        }))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct ShortPort(pub u16, pub Protocol);

impl TryFrom<String> for ShortPort {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (number, protocol) = text.split_once('/').unwrap_or((&text, "TCP"));
        let protocols = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];
        let protocol = protocols
            .into_iter()
            .find(|known| known.to_string().eq_ignore_ascii_case(protocol));
        let number = number.parse().ok().filter(|number| *number > 0);
        number
            .zip(protocol)
            .map(|(number, protocol)| Self(number, protocol))
            .ok_or("expected a port such as 80 or 53/UDP")
    }
}
