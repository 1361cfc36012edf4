//! The source ranges and service tags of an NSG rule, as a set, so that the planner can tell whether one rule admits
//! every client that another does.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;

use super::Family;

pub const ANY: &str = "*";
pub const INTERNET: &str = "Internet";
pub const VIRTUAL_NETWORK: &str = "VirtualNetwork";
/// Where Azure's health probes come from.
pub const AZURE_LOAD_BALANCER: &str = "AzureLoadBalancer";

static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];
    ranges.iter().flat_map(|range| range.parse()).collect()
});

pub fn is_private(address: IpAddr) -> bool {
    PRIVATE.iter().any(|range| range.contains(&address))
}

/// Ranges and service tags of one IP family. Azure does not say what a tag holds, so `VirtualNetwork` is taken to
/// hold the private ranges, and `Internet` the public ones and the tags of Azure's services.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// Sorted, and merged so that none overlaps another. Shared, since each of a Service's ports has a copy.
    ranges: Arc<[IpNet]>,
    tags: BTreeSet<String>,
}

impl Sources {
    /// From entries as a security rule lists them. Ranges of the other family are left out.
    pub fn parse<'a>(family: Family, entries: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut sources, mut ranges) = (Self::default(), Vec::new());
        for entry in entries {
            match entry
                .parse()
                .or_else(|_| entry.parse::<IpAddr>().map(IpNet::from))
            {
                Ok(range) if Family::of(range.addr()) == family => ranges.push(range),
                Ok(_) => {}
                Err(_) => sources.add_tag(entry),
            }
        }
        sources.add_ranges(&ranges);
        sources
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.tags.is_empty()
    }

    pub fn add_tag(&mut self, tag: &str) {
        self.tags.insert(tag.into());
    }

    pub fn retain_tags(&mut self, keep: impl Fn(&str) -> bool) {
        self.tags.retain(|tag| keep(tag));
    }

    pub fn add_ranges<'a>(&mut self, ranges: impl IntoIterator<Item = &'a IpNet>) {
        let mut all = Vec::from_iter(ranges.into_iter().copied());
        if !all.is_empty() {
            all.extend(self.ranges.iter());
            self.ranges = IpNet::aggregate(&all).into();
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.tags.extend(other.tags.iter().cloned());
        if self.ranges.is_empty() {
            self.ranges = other.ranges.clone();
        } else {
            self.add_ranges(other.ranges.iter());
        }
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.tags.iter().all(|tag| self.includes_tag(tag))
            && (self.ranges == other.ranges
                || other.ranges.iter().all(|range| self.includes_range(range)))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (mut both, mut ranges) = (Self::default(), Vec::<IpNet>::new());
        for (these, those) in [(self, other), (other, self)] {
            ranges.extend(
                these
                    .ranges
                    .iter()
                    .filter(|range| those.includes_range(range)),
            );
            let tags = these.tags.iter().filter(|tag| those.includes_tag(tag));
            both.tags.extend(tags.cloned());
        }
        both.add_ranges(&ranges);
        both
    }

    /// The sources split into one set for each security rule, because Azure accepts a service tag only alone in its rule.
    pub fn per_rule(&self) -> Vec<BTreeSet<String>> {
        let mut rules: Vec<_> = self.tags.iter().map(|tag| [tag.clone()].into()).collect();
        if !self.ranges.is_empty() {
            rules.push(self.ranges.iter().map(IpNet::to_string).collect());
        }
        rules
    }

    /// Whether the tag is named, as opposed to held by a wider source.
    pub fn names(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))
    }

    pub fn includes_tag(&self, tag: &str) -> bool {
        let is_public = ![ANY, VIRTUAL_NETWORK, AZURE_LOAD_BALANCER]
            .iter()
            .any(|other| other.eq_ignore_ascii_case(tag));
        self.names(tag) || self.is_everything() || (is_public && self.names(INTERNET))
    }

    fn includes_range(&self, range: &IpNet) -> bool {
        let after = self
            .ranges
            .partition_point(|own| own.network() <= range.network());
        if self.ranges[..after]
            .last()
            .is_some_and(|own| own.contains(range))
            || self.is_everything()
        {
            return true;
        }
        let is_private = PRIVATE.iter().any(|private| private.contains(range));
        let has_private = is_private || PRIVATE.iter().any(|private| range.contains(private));
        (is_private || self.names(INTERNET)) && (!has_private || self.names(VIRTUAL_NETWORK))
    }

    fn is_everything(&self) -> bool {
        self.names(ANY)
            || self
                .ranges
                .first()
                .is_some_and(|range| range.prefix_len() == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sources(text: &str) -> Sources {
        Sources::parse(Family::IPv4, text.split_whitespace())
    }

    #[test]
    fn a_tag_holds_the_ranges_of_its_kind() {
        for (wide, narrow, is_included) in [
            ("Internet", "203.0.113.0/24 AzureFrontDoor.Backend", true),
            ("Internet", "10.1.0.0/16", false),
            ("Internet", "0.0.0.0/0", false),
            ("virtualnetwork", "10.1.0.0/16 VirtualNetwork", true),
            ("VirtualNetwork", "203.0.113.7", false),
            ("0.0.0.0/0", "Internet VirtualNetwork 10.0.0.0/8", true),
            (
                "10.0.0.0/25 10.0.0.128/25",
                "10.0.0.0/24 2001:db8::/32",
                true,
            ),
            ("10.0.0.0/25", "10.0.0.0/24", false),
        ] {
            assert_eq!(
                sources(wide).includes(&sources(narrow)),
                is_included,
                "{wide} and {narrow}"
            );
        }
    }

    #[test]
    fn an_intersection_has_the_narrower_of_each_pair() {
        let had = sources("10.0.0.0/8 192.0.2.0/25 198.51.100.0/24");
        let permitted = sources("10.1.0.0/16 192.0.2.0/24 Storage");
        assert_eq!(
            had.intersection(&permitted),
            sources("10.1.0.0/16 192.0.2.0/25")
        );
        assert_eq!(
            sources("Internet").intersection(&permitted),
            sources("192.0.2.0/24 Storage")
        );
    }
}
