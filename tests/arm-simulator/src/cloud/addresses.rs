//! Handing out public and private addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::Value;

use super::{
    Cloud,
    id::{key, owner_of},
    links::address_key,
};
use crate::{
    json::Json,
    refusal::{ArmResult, Refusal, require},
};

/// Azure keeps the first four addresses of a subnet.
const RESERVED_IN_SUBNET: u128 = 4;

pub(crate) fn subnet_ranges(subnet: &Value) -> impl Iterator<Item = IpNet> {
    subnet
        .list("addressPrefixes")
        .iter()
        .chain([subnet.prop("addressPrefix")])
        .filter_map(|r| r.text().parse().ok())
}

fn nth(range: IpNet, offset: u128) -> IpAddr {
    match range.network() {
        IpAddr::V4(first) => {
            Ipv4Addr::from_bits(first.to_bits().wrapping_add(offset as u32)).into()
        }
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().wrapping_add(offset)).into(),
    }
}

impl Cloud {
    /// The next unused address in a range, leaving out its first `skip`.
    fn free_address(&mut self, range: IpNet, skip: u128, also_taken: &[IpAddr]) -> Option<IpAddr> {
        let size =
            (1u128 << (range.max_prefix_len() - range.prefix_len()).min(24)).checked_sub(skip)?;
        let counter = self.counters.entry(range.to_string()).or_default();
        for _ in 0..size {
            let address = nth(range, skip + *counter % size);
            *counter += 1;
            let is_used = self.links.count(&address_key(&address.to_string())) > 0;
            if !is_used && !also_taken.contains(&address) {
                return Some(address);
            }
        }
        None
    }

    /// An address from `prefix`, or else from ranges that are reserved for tests and so belong to nobody.
    pub(crate) fn public_address(&mut self, ipv6: bool, prefix: Option<IpNet>) -> Option<IpAddr> {
        if let Some(prefix) = prefix {
            return self.free_address(prefix, 0, &[]);
        }
        let reserved = if ipv6 {
            "2001:db8:1::/64"
        } else {
            "198.18.0.0/16"
        };
        self.free_address(reserved.parse().ok()?, 1, &[])
    }

    pub(crate) fn public_prefix(&mut self, ipv6: bool, length: u64) -> String {
        let number = self.counters.entry("prefixes".into()).or_default();
        *number += 1;
        if ipv6 {
            format!("2001:db8:2:{number:x}::/{length}")
        } else {
            format!("198.19.{number}.0/{length}")
        }
    }

    pub(crate) fn subnet_address(
        &mut self,
        subnet_id: &str,
        ipv6: bool,
        also_taken: &[IpAddr],
    ) -> ArmResult<IpAddr> {
        let range = self.subnet_range(subnet_id, ipv6)?;
        self.free_address(range, RESERVED_IN_SUBNET, also_taken)
            .ok_or_else(|| {
                Refusal::new(
                    400,
                    "SubnetIsFull",
                    format!("Subnet {subnet_id} has no free address."),
                )
            })
    }

    fn subnet_range(&self, subnet_id: &str, ipv6: bool) -> ArmResult<IpNet> {
        let found = self
            .body(subnet_id)
            .into_iter()
            .flat_map(subnet_ranges)
            .find(|r| r.addr().is_ipv6() == ipv6);
        found.ok_or_else(|| {
            let message =
                format!("Subnet {subnet_id} has no address prefix of the IP version asked for.");
            Refusal::new(400, "SubnetDoesNotHaveAddressPrefixOfIpVersion", message)
        })
    }

    /// Checks or assigns the private address of each item of `properties.<list>` that names a subnet.
    pub(crate) fn assign_private_addresses(
        &mut self,
        old: Option<&Value>,
        body: &mut Value,
        list: &str,
    ) -> ArmResult {
        let mut taken = Vec::new();
        // New dynamic addresses are given out last, so that none takes an address that a later item asks for.
        let mut unassigned = Vec::new();
        for part in body.list_mut(list) {
            let Some(subnet) = part.link("subnet").map(str::to_owned) else {
                continue;
            };
            self.check_ready(&subnet, part["id"].text())?;
            part.fill("privateIPAddressVersion", "IPv4");
            part.fill("privateIPAllocationMethod", "Dynamic");
            if !part.prop("privateIPAllocationMethod").is("Static") {
                let before = old.and_then(|old| old.child(list, part["name"].text()));
                let Some(before) = before.filter(|before| before.prop("subnet")["id"].is(&subnet))
                else {
                    unassigned.push((part, subnet));
                    continue;
                };
                *part.prop_mut("privateIPAddress") = before.prop("privateIPAddress").clone();
            }
            let address = self.check_private_address(part, &subnet)?;
            require!(
                !taken.contains(&address),
                "PrivateIPAddressIsAllocated",
                "{address} is asked for twice."
            );
            taken.push(address);
        }
        for (part, subnet) in unassigned {
            let address = self.subnet_address(
                &subnet,
                part.prop("privateIPAddressVersion").is("IPv6"),
                &taken,
            )?;
            *part.prop_mut("privateIPAddress") = address.to_string().into();
            taken.push(address);
        }
        Ok(())
    }

    fn check_private_address(&self, part: &Value, subnet: &str) -> ArmResult<IpAddr> {
        let (id, text) = (part["id"].text(), part.prop("privateIPAddress").text());
        let address: IpAddr = text.parse().map_err(|_| {
            Refusal::new(
                400,
                "PrivateIPAddressMissing",
                format!("{id} is static but '{text}' is not an address."),
            )
        })?;
        let range = self.subnet_range(subnet, part.prop("privateIPAddressVersion").is("IPv6"))?;
        require!(
            range.contains(&address),
            "PrivateIPAddressNotInSubnet",
            "Private static IP address {address} does not belong to the range of subnet prefix {range}."
        );
        require!(
            address >= nth(range, RESERVED_IN_SUBNET),
            "PrivateIPAddressInReservedRange",
            "Private static IP address {address} falls within reserved IP range of subnet prefix {range}."
        );
        let other = self
            .links
            .users(&address_key(text))
            .find(|user| key(owner_of(user)) != key(owner_of(id)));
        require!(
            other.is_none(),
            "PrivateIPAddressIsAllocated",
            "IP configuration {id} is using the private IP address {address} which is already allocated to resource {}.",
            other.unwrap_or_default()
        );
        Ok(address)
    }
}
