//! The addresses of one cluster range, and which of them are taken.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

pub struct AddressSpace {
    pub range: IpNet,
    /// First address to last, with neighbours and overlaps merged.
    taken: BTreeMap<u128, u128>,
}

impl AddressSpace {
    pub fn new(range: IpNet) -> Self {
        Self {
            range,
            taken: BTreeMap::new(),
        }
    }

    /// Ranges that lie outside are ignored.
    pub fn take(&mut self, range: &IpNet) {
        if !self.range.contains(range) && !range.contains(&self.range) {
            return;
        }
        let (mut first, mut last) = bounds(range);
        while let Some((&start, &end)) = self.taken.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.taken.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.taken.insert(first, last);
    }

    /// The lowest free range with this mask size.
    pub fn lowest_free(&self, mask_size: u8) -> Option<IpNet> {
        let host_bits = self.range.max_prefix_len().checked_sub(mask_size)?;
        let host_mask = 1u128
            .checked_shl(host_bits.into())
            .map_or(u128::MAX, |size| size - 1);
        let mut first = bounds(&self.range).0;
        for (&start, &end) in &self.taken {
            if start > first | host_mask {
                break;
            }
            first = first.max((end | host_mask).checked_add(1)?);
        }
        let address = match self.range {
            IpNet::V4(_) => Ipv4Addr::from_bits(first.try_into().ok()?).into(),
            IpNet::V6(_) => Ipv6Addr::from_bits(first).into(),
        };
        IpNet::new(address, mask_size)
            .ok()
            .filter(|free| self.range.contains(free))
    }
}

fn bounds(range: &IpNet) -> (u128, u128) {
    let number = |address| match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    (number(range.network()), number(range.broadcast()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    #[test]
    fn it_finds_what_a_search_of_every_range_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for whole in [
            "10.1.0.0/22",
            "255.255.252.0/22",
            "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fc00/118",
        ]
        .map(range)
        {
            for _ in 0..50 {
                let (mut space, mut taken) = (AddressSpace::new(whole), Vec::<IpNet>::new());
                for _ in 0..20 {
                    let mask_size = whole.prefix_len() + random.u8(2..7);
                    let all: Vec<IpNet> = whole.subnets(mask_size).unwrap().collect();
                    let is_free = |new: &&IpNet| {
                        taken
                            .iter()
                            .all(|old| !old.contains(*new) && !new.contains(old))
                    };
                    assert_eq!(
                        space.lowest_free(mask_size),
                        all.iter().find(is_free).copied(),
                        "{taken:?}"
                    );
                    taken.push(all[random.usize(..all.len())]);
                    space.take(&taken[taken.len() - 1]);
                }
            }
        }
    }

    #[test]
    fn impossible_sizes_and_covering_ranges_leave_nothing() {
        let mut space = AddressSpace::new(range("10.244.0.0/16"));
        assert_eq!(
            [0, 8, 33].map(|mask_size| space.lowest_free(mask_size)),
            [None; 3]
        );
        space.take(&range("::/0"));
        assert_eq!(space.lowest_free(16), Some(space.range));
        space.take(&range("10.0.0.0/8"));
        assert_eq!(space.lowest_free(24), None);
    }
}
