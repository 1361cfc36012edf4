//! Reads annotation values and collects what is wrong with them.

use std::{ops::RangeInclusive, str::FromStr};

use crate::model::{Labels, is_resource_name};

pub const ANNOTATION_PREFIX: &str = "service.beta.kubernetes.io/";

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

/// Once read by upstream and still common in manifests.
const RETIRED_KEYS: [&str; 1] = ["azure-shared-securityrule"];

pub struct Annotations<'a> {
    /// Those with the prefix, without it.
    values: Vec<(&'a str, &'a str)>,
    problems: Vec<String>,
    hints: Vec<String>,
}

impl<'a> Annotations<'a> {
    pub fn new(all: &'a Labels) -> Self {
        let values = all
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(ANNOTATION_PREFIX)?, value.trim())));
        Self {
            values: values.collect(),
            problems: Vec::new(),
            hints: all.iter().filter_map(|(key, _)| misspelling(key)).collect(),
        }
    }

    /// The problems, then the hints.
    pub fn finish(mut self) -> (Vec<String>, Vec<String>) {
        for list in [&mut self.problems, &mut self.hints] {
            list.sort();
            list.dedup();
        }
        (self.problems, self.hints)
    }

    /// The value, even an empty one.
    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.values
            .iter()
            .find(|(found, _)| *found == key)
            .map(|(_, value)| *value)
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.raw(key).filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: &str, separator: impl Fn(char) -> bool) -> Vec<&'a str> {
        self.raw(key)
            .unwrap_or_default()
            .split(separator)
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect()
    }

    pub fn problem(&mut self, message: String) {
        self.problems.push(message);
    }

    pub fn hint(&mut self, message: String) {
        self.hints.push(message);
    }

    pub fn refuse(&mut self, key: &str, value: &str, accepted: &str) {
        self.problem(format!("{}; it takes {accepted}", quoted(key, value)));
    }

    pub fn tolerate(&mut self, key: &str, value: &str, accepted: &str, outcome: &str) {
        self.hint(format!(
            "{}; it takes {accepted}, so {outcome}",
            quoted(key, value)
        ));
    }

    /// `Err` holds a value that is neither true nor false.
    pub fn strict_flag(&self, key: &str) -> Result<bool, &'a str> {
        self.text(key).map_or(Ok(false), |value| {
            value.to_ascii_lowercase().parse().map_err(|_| value)
        })
    }

    pub fn flag(&mut self, key: &str) -> bool {
        self.strict_flag(key).unwrap_or_else(|value| {
            self.tolerate(key, value, "\"true\" or \"false\"", "it counts as false");
            false
        })
    }

    pub fn checked<T>(
        &mut self,
        key: &str,
        accepted: &str,
        check: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = self.text(key)?;
        check(value).or_else(|| {
            self.refuse(key, value, accepted);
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
        let items = self.list(key, separator).into_iter();
        items
            .filter_map(|item| {
                item.parse()
                    .inspect_err(|_| self.refuse(key, item, accepted))
                    .ok()
            })
            .collect()
    }

    /// `key=value,...`, without the malformed pairs.
    pub fn pairs(&mut self, key: &str) -> Vec<(String, String)> {
        let pairs =
            self.list(key, is_comma)
                .into_iter()
                .filter_map(|pair| match pair.split_once('=') {
                    Some((name, value)) if !name.is_empty() && !value.contains('=') => {
                        Some((name.trim().into(), value.trim().into()))
                    }
                    _ => {
                        self.tolerate(
                            key,
                            pair,
                            "key=value pairs separated by commas",
                            "that pair is skipped",
                        );
                        None
                    }
                });
        pairs.collect()
    }
}

pub fn is_comma(c: char) -> bool {
    c == ','
}

fn quoted(key: &str, value: &str) -> String {
    format!(
        "annotation {ANNOTATION_PREFIX}{key} has {:?}",
        &value[..value.floor_char_boundary(120)]
    )
}

/// A hint for a key that looks meant for this controller but is none of its own.
fn misspelling(full_key: &str) -> Option<String> {
    let (domain, key) = full_key.rsplit_once('/').unwrap_or(("", full_key));
    let right_domain = ANNOTATION_PREFIX.strip_suffix('/') == Some(domain);
    let per_port = key
        .strip_prefix("port_")
        .and_then(|rest| rest.split_once('_'));
    let candidates: Vec<String> = match per_port {
        Some((port, _)) => PORT_KEYS
            .iter()
            .map(|known| format!("port_{port}_{known}"))
            .collect(),
        None if right_domain || key.starts_with("azure") => {
            KEYS.iter().map(|known| known.to_string()).collect()
        }
        None => return None,
    };
    let lower = key.to_lowercase();
    let (distance, nearest) = candidates
        .iter()
        .map(|known| (strsim::damerau_levenshtein(&lower, known), known))
        .min()?;
    let claims_to_be_ours = right_domain && (lower.starts_with("azure") || per_port.is_some());
    if (right_domain && nearest == key) || RETIRED_KEYS.contains(&key) {
        None
    } else if distance <= 2 || (claims_to_be_ours && distance <= key.len() / 2) {
        Some(format!(
            "annotation {full_key} is unknown and has no effect; did you mean {ANNOTATION_PREFIX}{nearest}?"
        ))
    } else {
        claims_to_be_ours.then(|| format!("annotation {full_key} is unknown and has no effect"))
    }
}
