//! Who may reach a Service. Parsing never fails: whatever cannot be read closes the Service further.

use ipnet::IpNet;

use super::{
    ServiceSpec,
    annotations::{Annotations, field_name, invalid_values_message, is_comma},
    limits::MAX_RANGES,
};
use crate::model::{Family, Sources};

const SPEC_RANGES: &str = "spec.loadBalancerSourceRanges";
const MAX_SERVICE_TAG_BYTES: usize = 256;
const RANGE_KEYS: [&str; 2] = ["azure-allowed-ip-ranges", "load-balancer-source-ranges"];

#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    /// The Service has `azure-disable-load-balancer-nsg-rule`: its owner writes the NSG rules.
    pub unmanaged: bool,
    /// The Service names its sources, so the default of `Internet` does not apply.
    pub restricted: bool,
    /// Merged, so that none overlaps another.
    pub ranges: Vec<IpNet>,
    pub service_tags: Vec<String>,
    /// Everything else is denied by a rule, the virtual network included.
    pub deny_rest: bool,
    /// The Service asked for `deny_rest`, as opposed to getting it for a range that cannot be read.
    pub deny_asked: bool,
    /// `ranges` and `service_tags` together, for IPv4 and for IPv6.
    sources: [Sources; 2],
}

impl Access {
    /// The ranges and service tags that the Service names, for one family.
    pub fn sources(&self, family: Family) -> &Sources {
        let [ipv4, ipv6] = &self.sources;
        match family {
            Family::IPv4 => ipv4,
            Family::IPv6 => ipv6,
        }
    }

    pub(super) fn parse(spec: &ServiceSpec, annotations: &mut Annotations) -> Self {
        let mut given =
            Vec::from(RANGE_KEYS.map(|key| (field_name(key), entries(annotations, key))));
        given.retain(|(_, texts)| !texts.is_empty());
        if !spec.load_balancer_source_ranges.is_empty() {
            if let Some((other, _)) = given.first() {
                annotations.problem(format!(
                    "{SPEC_RANGES} and {other} are both set; keep one of them"
                ));
            }
            let texts = spec.load_balancer_source_ranges.iter();
            let texts = annotations.at_most(MAX_RANGES, SPEC_RANGES, texts.map(|text| text.trim()));
            given.push((SPEC_RANGES.into(), texts));
        }
        let given_count: usize = given.iter().map(|(_, texts)| texts.len()).sum();
        let ranges: Vec<_> = given
            .iter()
            .flat_map(|(field, texts)| valid_ranges(field, texts, annotations))
            .collect();

        let tags_key = "azure-allowed-service-tags";
        let (mut service_tags, bad_tags): (Vec<_>, Vec<_>) = entries(annotations, tags_key)
            .into_iter()
            .partition(|tag| is_source(tag));
        annotations.tolerate(
            tags_key,
            &bad_tags,
            "Azure service tags separated by commas",
            "each such entry is skipped",
        );
        service_tags.sort_unstable();
        service_tags.dedup();

        let deny_key = "azure-deny-all-except-load-balancer-source-ranges";
        let deny_asked = annotations.strict_flag(deny_key).unwrap_or_else(|value| {
            annotations.tolerate(
                deny_key,
                &[value],
                "\"true\" or \"false\"",
                "it counts as true",
            );
            true
        });
        let sources = [Family::IPv4, Family::IPv6].map(|family| {
            let mut sources = Sources::parse(family, service_tags.iter().copied());
            sources.add_ranges(
                ranges
                    .iter()
                    .filter(|range| Family::of(range.addr()) == family),
            );
            sources
        });
        Self {
            sources,
            unmanaged: annotations.flag("azure-disable-load-balancer-nsg-rule"),
            restricted: !(given.is_empty() && service_tags.is_empty() && bad_tags.is_empty()),
            deny_rest: ranges.len() < given_count || (deny_asked && !given.is_empty()),
            deny_asked: deny_asked && !given.is_empty(),
            ranges: IpNet::aggregate(&ranges),
            service_tags: service_tags.into_iter().map(String::from).collect(),
        }
    }
}

fn valid_ranges(field: &str, texts: &[&str], annotations: &mut Annotations) -> Vec<IpNet> {
    let (mut ranges, mut bad) = (Vec::new(), Vec::new());
    for text in texts {
        match text.parse::<IpNet>() {
            Ok(range) if range == range.trunc() => ranges.push(range),
            _ => bad.push(*text),
        }
    }
    let corrected = bad.first().and_then(|text| text.parse::<IpNet>().ok());
    let example = corrected.map_or("203.0.113.0/24".into(), |range| range.trunc().to_string());
    let accepted = format!(
        "CIDR ranges without host bits, such as {example}, so each such entry is skipped and all sources but the \
         valid ones are denied"
    );
    if let Some(message) = invalid_values_message(field, &bad, &accepted) {
        annotations.hint(message);
    }
    ranges
}

/// A list of nothing but commas, as a template with empty values leaves, is one bad entry and not "no restriction".
fn entries<'a>(annotations: &mut Annotations<'a>, key: &str) -> Vec<&'a str> {
    let entries = annotations.list(key, is_comma);
    if entries.is_empty() {
        annotations.text(key).into_iter().collect()
    } else {
        entries
    }
}

/// A tag such as `AzureFrontDoor.Backend`, or an address or range, which upstream lets through here too.
fn is_source(text: &str) -> bool {
    let is_tag = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.len() <= MAX_SERVICE_TAG_BYTES
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
    is_tag
        || text == "*"
        || text.parse::<std::net::IpAddr>().is_ok()
        || text
            .parse::<IpNet>()
            .is_ok_and(|range| range == range.trunc())
}
