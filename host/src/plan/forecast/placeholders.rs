//! Stand-ins for the addresses that Azure has yet to choose, from ranges that nothing can use.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::model::Family;

const IPV4_FIRST_OCTET: u8 = 240;
const IPV6_FIRST_SEGMENT: u16 = 0x100;

#[derive(Default)]
pub struct Placeholders(u32);

impl Placeholders {
    /// Never next to another, so that no planner merges two into a range.
    pub fn next(&mut self, family: Family) -> IpAddr {
        self.0 += 2;
        match family {
            Family::IPv4 => {
                Ipv4Addr::from_bits((u32::from(IPV4_FIRST_OCTET) << 24) + self.0).into()
            }
            Family::IPv6 => {
                Ipv6Addr::from_bits((u128::from(IPV6_FIRST_SEGMENT) << 112) + u128::from(self.0))
                    .into()
            }
        }
    }
}

/// The text with `<new address>` in place of each stand-in.
pub fn without_placeholders(text: &str) -> String {
    let ends_word = |c: char| !c.is_ascii_hexdigit() && c != '.' && c != ':';
    let replace = |piece: &str| {
        let word = piece
            .trim_end_matches(ends_word)
            .trim_end_matches(['.', ':']);
        let is_placeholder = match word.parse() {
            Ok(IpAddr::V4(address)) => address.octets()[0] == IPV4_FIRST_OCTET,
            Ok(IpAddr::V6(address)) => address.segments()[0] == IPV6_FIRST_SEGMENT,
            Err(_) => false,
        };
        if is_placeholder {
            format!("<new address>{}", &piece[word.len()..])
        } else {
            piece.into()
        }
    };
    text.split_inclusive(ends_word).map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stand_ins_are_replaced() {
        let mut placeholders = Placeholders::default();
        let (four, six) = (
            placeholders.next(Family::IPv4),
            placeholders.next(Family::IPv6),
        );
        assert_eq!(
            without_placeholders(&format!("allow 10.240.0.2 to {four}, ({six}) and {four}.")),
            "allow 10.240.0.2 to <new address>, (<new address>) and <new address>."
        );
    }
}
