//! Reading and editing the routes of a route table.

use std::net::IpAddr;

use ipnet::IpNet;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use crate::model::ArmJson;

const SEPARATOR: &str = "____";
const NEXT_HOP_TYPE: &str = "VirtualAppliance";

/// Upstream's name, so that either controller knows the other's routes.
pub fn route_name(node: &str, range: &IpNet) -> String {
    format!(
        "{node}{SEPARATOR}{}",
        range.to_string().replace(['.', ':', '/'], "")
    )
}

pub struct Route<'a> {
    pub name: &'a str,
    pub range: IpNet,
    /// `None` unless traffic goes to an address.
    pub next_hop: Option<IpAddr>,
}

impl Route<'_> {
    /// The node that it was made for, if it has the whole name that a controller would give it.
    pub fn node(&self) -> Option<String> {
        let (node, _) = self.name.rsplit_once(SEPARATOR)?;
        route_name(node, &self.range)
            .eq_ignore_ascii_case(self.name)
            .then(|| node.to_lowercase())
    }
}

/// Routes to a service tag have no range, and are left out.
pub fn routes(table: &Value) -> impl Iterator<Item = Route<'_>> {
    table.property("routes").items().iter().filter_map(|route| {
        let is_to_address = route
            .property("nextHopType")
            .text()
            .eq_ignore_ascii_case(NEXT_HOP_TYPE);
        Some(Route {
            name: route["name"].text(),
            range: route.property("addressPrefix").text().parse().ok()?,
            next_hop: route
                .property("nextHopIpAddress")
                .text()
                .parse()
                .ok()
                .filter(|_| is_to_address),
        })
    })
}

/// By lower-case name.
#[derive(Default)]
pub struct RouteEdits {
    removed: FxHashSet<String>,
    written: Vec<(String, IpNet, IpAddr)>,
}

impl RouteEdits {
    pub fn remove(&mut self, name: &str) {
        self.removed.insert(name.to_lowercase());
    }

    pub fn removes(&self, name: &str) -> bool {
        self.removed.contains(&name.to_lowercase())
    }

    pub fn write(&mut self, name: String, range: IpNet, next_hop: IpAddr) {
        self.written.push((name, range, next_hop));
    }

    pub fn apply(self, table: &mut Value) {
        let routes = table.list_mut("routes");
        routes.retain(|route| !self.removes(route["name"].text()));
        let positions: FxHashMap<String, usize> = routes
            .iter()
            .map(|route| route["name"].text().to_lowercase())
            .zip(0..)
            .collect();
        for (name, range, next_hop) in self.written {
            let position = positions.get(&name).copied().unwrap_or_else(|| {
                routes.push(json!({"name": name}));
                routes.len() - 1
            });
            let properties = routes[position].entry("properties");
            *properties.entry("addressPrefix") = json!(range);
            *properties.entry("nextHopType") = NEXT_HOP_TYPE.into();
            *properties.entry("nextHopIpAddress") = json!(next_hop);
        }
    }
}
