//! Reads annotation values and collects what is wrong with them. A *problem* stops the Service from being changed in
//! Azure; a *hint* does not. Both are bounded in number and length, whatever the Service holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    str::FromStr,
};

use super::limits;
use crate::model::{Labels, is_resource_name, text::abbreviated_list};

pub const ANNOTATION_PREFIX: &str = "service.beta.kubernetes.io/";
pub const PAUSED_ANNOTATION: &str = "poolkeeper.io/paused";

/// Every fixed key, without the prefix. Policies read the mode and the configurations.
pub const KEYS: [&str; 38] = [
    "azure-load-balancer-internal",
    "azure-load-balancer-internal-subnet",
    "azure-load-balancer-mode",
    "azure-load-balancer-configurations",
    "azure-load-balancer-ipv4",
    "azure-load-balancer-ipv6",
    "azure-pip-name",
    "azure-pip-name-ipv6",
    "azure-pip-prefix-id",
    "azure-pip-prefix-id-ipv6",
    "azure-load-balancer-resource-group",
    "azure-dns-label-name",
    "azure-pip-tags",
    "azure-pip-ip-tags",
    "azure-additional-public-ips",
    "azure-allowed-ip-ranges",
    "load-balancer-source-ranges",
    "azure-allowed-service-tags",
    "azure-deny-all-except-load-balancer-source-ranges",
    "azure-disable-load-balancer-nsg-rule",
    "azure-disable-load-balancer-floating-ip",
    "azure-load-balancer-tcp-idle-timeout",
    "azure-load-balancer-disable-tcp-reset",
    "azure-load-balancer-enable-high-availability-ports",
    "azure-load-balancer-health-probe-protocol",
    "azure-load-balancer-health-probe-request-path",
    "azure-load-balancer-health-probe-interval",
    "azure-load-balancer-health-probe-num-of-probe",
    "azure-pls-create",
    "azure-pls-proxy-protocol",
    "azure-pls-name",
    "azure-pls-resource-group",
    "azure-pls-ip-configuration-subnet",
    "azure-pls-ip-configuration-ip-address-count",
    "azure-pls-ip-configuration-ip-address",
    "azure-pls-fqdns",
    "azure-pls-visibility",
    "azure-pls-auto-approval",
];

/// What follows `port_<N>_`.
pub const PORT_KEYS: [&str; 7] = [
    "health-probe_protocol",
    "health-probe_request-path",
    "health-probe_interval",
    "health-probe_num-of-probe",
    "health-probe_port",
    "no_lb_rule",
    "no_probe_rule",
];

/// How many bad entries of one list a message names.
const NAMED_ENTRIES: usize = 3;
const MAX_QUOTED_BYTES: usize = 120;
/// The most problems, and the most hints, that are reported. A Service with many ports can have thousands of annotations.
const MAX_MESSAGES: usize = 10;

pub struct Annotations<'a> {
    /// The annotations that have [`ANNOTATION_PREFIX`], by their key without it.
    values: BTreeMap<&'a str, &'a str>,
    problems: BTreeSet<String>,
    hints: BTreeSet<String>,
}

impl<'a> Annotations<'a> {
    pub fn new(all: &'a Labels) -> Self {
        let mut annotations = Self {
            values: BTreeMap::new(),
            problems: BTreeSet::new(),
            hints: BTreeSet::new(),
        };
        for (full_key, value) in all.iter() {
            let limit = limits::max_bytes(full_key);
            if value.len() > limit {
                annotations.problem(format!(
                    "annotation {full_key} has {} bytes, and the limit is {} KiB; shorten or remove it",
                    value.len(),
                    limit >> 10
                ));
            }
            if let Some(key) = full_key.strip_prefix(ANNOTATION_PREFIX) {
                // A list keeps its first entries, so that a source which had access does not lose it.
                let value = match limits::max_entries(key) {
                    Some(_) => value,
                    None => limits::bounded(full_key, value),
                };
                annotations.values.insert(key, value.trim());
            }
        }
        annotations
    }

    /// The problems, then the hints.
    pub fn finish(self) -> (Vec<String>, Vec<String>) {
        (first_messages(self.problems), first_messages(self.hints))
    }

    /// The value, even an empty one.
    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.values.get(key).copied()
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.raw(key).filter(|value| !value.is_empty())
    }

    pub fn list(&mut self, key: &str, separator: impl Fn(char) -> bool) -> Vec<&'a str> {
        let entries = self
            .raw(key)
            .unwrap_or_default()
            .split(separator)
            .map(str::trim)
            .filter(|item| !item.is_empty());
        self.at_most(
            limits::max_entries(key).unwrap_or(1),
            &field_name(key),
            entries,
        )
    }

    /// The entries within the limit. If there are more, that is a problem.
    pub fn at_most<T>(
        &mut self,
        limit: usize,
        field: &str,
        mut entries: impl Iterator<Item = T>,
    ) -> Vec<T> {
        let kept = entries.by_ref().take(limit).collect();
        let surplus = entries.count();
        if surplus > 0 {
            self.problem(format!(
                "{field} has {} entries, and the limit is {limit}; remove some",
                limit + surplus
            ));
        }
        kept
    }

    pub fn problem(&mut self, message: String) {
        self.problems.insert(message);
    }

    pub fn hint(&mut self, message: String) {
        self.hints.insert(message);
    }

    /// Records a problem that names the `bad` values, if there are any.
    pub fn refuse(&mut self, key: &str, bad: &[&str], accepted: &str) {
        self.problems
            .extend(invalid_values_message(&field_name(key), bad, accepted));
    }

    /// Records a hint that names the `bad` values, if there are any, and the `outcome` that they have.
    pub fn tolerate(&mut self, key: &str, bad: &[&str], accepted: &str, outcome: &str) {
        let message = invalid_values_message(&field_name(key), bad, accepted);
        self.hints
            .extend(message.map(|message| format!("{message}, so {outcome}")));
    }

    /// `Err` holds a value that is neither true nor false.
    pub fn strict_flag(&self, key: &str) -> Result<bool, &'a str> {
        self.text(key).map_or(Ok(false), |value| {
            value.to_ascii_lowercase().parse().map_err(|_| value)
        })
    }

    /// The value of a switch. One that is neither true nor false counts as false, and gets a hint.
    pub fn flag(&mut self, key: &str) -> bool {
        self.strict_flag(key).unwrap_or_else(|value| {
            self.tolerate(key, &[value], "\"true\" or \"false\"", "it counts as false");
            false
        })
    }

    /// The value as `check` parses it. A value that `check` rejects is recorded as a problem.
    pub fn checked<T>(
        &mut self,
        key: &str,
        accepted: &str,
        check: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = self.text(key)?;
        check(value).or_else(|| {
            self.refuse(key, &[value], accepted);
            None
        })
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<u16>) -> Option<u16> {
        let accepted = format!("a whole number from {} to {}", range.start(), range.end());
        self.checked(key, &accepted, |value| {
            value.parse().ok().filter(|number| range.contains(number))
        })
    }

    pub fn name(&mut self, key: &str) -> Option<String> {
        let accepted = "the name of an Azure resource, in letters, digits and -_.()";
        self.checked(key, accepted, |value| {
            is_resource_name(value).then(|| value.into())
        })
    }

    pub fn parsed_list<T: FromStr>(
        &mut self,
        key: &str,
        separator: fn(char) -> bool,
        accepted: &str,
    ) -> Vec<T> {
        let (mut parsed, mut bad) = (Vec::new(), Vec::new());
        for item in self.list(key, separator) {
            match item.parse() {
                Ok(value) => parsed.push(value),
                Err(_) => bad.push(item),
            }
        }
        self.refuse(key, &bad, accepted);
        parsed
    }

    /// `key=value,...`, without the malformed pairs.
    pub fn pairs(&mut self, key: &str) -> Vec<(String, String)> {
        let (mut pairs, mut bad) = (Vec::new(), Vec::new());
        for pair in self.list(key, is_comma) {
            match pair.split_once('=') {
                Some((name, value)) if !name.is_empty() && !value.contains('=') => {
                    pairs.push((name.trim().into(), value.trim().into()));
                }
                _ => bad.push(pair),
            }
        }
        let accepted = "key=value pairs separated by commas";
        self.tolerate(key, &bad, accepted, "each such pair is skipped");
        pairs
    }
}

/// Parses [`PAUSED_ANNOTATION`]. A value that is neither true nor false pauses too, and gets a hint, since whoever set
/// it wanted something to stop.
pub fn parse_paused(all: &Labels, annotations: &mut Annotations) -> bool {
    let Some(value) = all.get(PAUSED_ANNOTATION).map(str::trim) else {
        return false;
    };
    if value.eq_ignore_ascii_case("false") {
        return false;
    }
    if !value.eq_ignore_ascii_case("true") {
        let field = format!("annotation {PAUSED_ANNOTATION}");
        let message = invalid_values_message(&field, &[value], "\"true\" or \"false\"");
        annotations
            .hints
            .extend(message.map(|message| format!("{message}, so it counts as true")));
    }
    true
}

pub fn is_comma(c: char) -> bool {
    c == ','
}

/// How a message names the annotation.
pub fn field_name(key: &str) -> String {
    format!("annotation {ANNOTATION_PREFIX}{key}")
}

/// One message for all the invalid values of one field or annotation. `None` if there are none.
pub fn invalid_values_message(field: &str, bad: &[&str], accepted: &str) -> Option<String> {
    if bad.is_empty() {
        return None;
    }
    let quote = |value: &&str| {
        format!(
            "{:?}",
            &value[..value.floor_char_boundary(MAX_QUOTED_BYTES)]
        )
    };
    let values = abbreviated_list(bad.iter().map(quote), NAMED_ENTRIES, ", ");
    Some(format!("{field} has {values}; it takes {accepted}"))
}

fn first_messages(all: BTreeSet<String>) -> Vec<String> {
    let more = "its annotations have more mistakes, which are named once the others are corrected";
    let rest = (all.len() > MAX_MESSAGES).then(|| more.into());
    all.into_iter().take(MAX_MESSAGES).chain(rest).collect()
}
