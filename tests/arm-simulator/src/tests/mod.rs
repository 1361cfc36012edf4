//! The simulator against what is documented and recorded of ARM.

mod compute;
mod lag;
mod operations;
mod protocol;
mod refusals;
mod traffic;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request};
use serde_json::{Value, json};

use super::*;
use crate::{
    cloud::id::{COMPUTE_VERSION, NETWORK_VERSION},
    json::Json,
};

const BALANCER: &str = "loadBalancers/front";
const GROUP: &str = "networkSecurityGroups/alpha-nsg";

/// A public load balancer `front` whose pool holds the scale set `web`, an empty one `back`, and the VM `db-0`.
fn cloud() -> Cloud {
    let fleet = Fleet {
        load_balancers: vec![
            LoadBalancer::new("front", "pool"),
            LoadBalancer::new("back", "pool"),
        ],
        ..Fleet::default()
    };
    let fleet = fleet.with(Machines::scale_set("web", 2).in_pool("front/pool"));
    fleet
        .with(Machines::availability_set("db", 1))
        .build()
        .unwrap()
        .0
}

fn simulator() -> Simulator {
    let mut simulator = Simulator::new(cloud(), 0);
    simulator.entra.allow_anonymous = true;
    simulator
}

fn rule(cloud: &Cloud, name: &str, changes: Value) -> Value {
    let id = cloud.id(BALANCER);
    let mut properties = json!({
        "protocol": "Tcp", "frontendPort": 80, "backendPort": 80, "enableFloatingIP": true,
        "frontendIPConfiguration": {"id": format!("{id}/frontendIPConfigurations/provisioned")},
        "backendAddressPool": {"id": format!("{id}/backendAddressPools/pool")},
    });
    crate::json::merge(&mut properties, &changes);
    json!({"name": name, "properties": properties})
}

fn security_rule(name: &str, changes: Value) -> Value {
    let mut properties = json!({
        "access": "Allow", "direction": "Inbound", "protocol": "Tcp", "priority": 500, "sourcePortRange": "*",
        "sourceAddressPrefix": "Internet", "destinationAddressPrefix": "*", "destinationPortRange": "80",
    });
    crate::json::merge(&mut properties, &changes);
    json!({"name": name, "properties": properties})
}

/// Sets the pools, each `load-balancer/pool`, of the first IP configuration of a NIC or NIC configuration.
fn set_pools(cloud: &Cloud, nic: &mut Value, pools: &[&str]) {
    let id = |pool: &&str| cloud.pool_id(pool);
    *nic.prop_mut("ipConfigurations")[0].prop_mut("loadBalancerBackendAddressPools") =
        crate::json::references(pools.iter().map(id));
}

fn join(cloud: &mut Cloud, vm: &str, pools: &[&str]) -> Result<Value, Refusal> {
    let before = cloud.clone();
    cloud.rewrite(&format!("networkInterfaces/{vm}-nic"), |nic| {
        set_pools(&before, nic, pools)
    })
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Reply {
    fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    fn error(&self) -> (u16, &str) {
        (self.status, self.body["error"]["code"].text())
    }

    fn detail(&self) -> &str {
        self.body["error"]["details"][0]["code"].text()
    }
}

impl Simulator {
    /// `target` is a whole URL, or a path as [`Cloud::id`] takes it with any query.
    fn try_call(
        &mut self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Reply, NoReply> {
        let mut url = if target.starts_with("https:") {
            target.to_owned()
        } else {
            self.id(target)
        };
        if !url.contains("api-version") {
            let version = if url.contains("Microsoft.Compute") {
                COMPUTE_VERSION
            } else {
                NETWORK_VERSION
            };
            url = format!(
                "{url}{}api-version={version}",
                if url.contains('?') { '&' } else { '?' }
            );
        }
        let request = Request::builder().method(method).uri(url);
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let (head, body) = self
            .handle(&request.body(Bytes::from(body.to_owned())).unwrap())?
            .into_parts();
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    fn fetch(&mut self, target: &str) -> Reply {
        self.try_call("GET", target, &[], "").unwrap()
    }

    fn send(&mut self, method: &str, target: &str, body: Value) -> Reply {
        self.try_call(method, target, &[], &body.to_string())
            .unwrap()
    }

    /// Replaces the security group with an empty one that has this tag.
    fn tag_group(&mut self, tag: &str) -> Reply {
        self.send(
            "PUT",
            GROUP,
            json!({"location": "westeurope", "tags": {"tag": tag}}),
        )
    }
}

async fn wait(seconds: u64) {
    tokio::time::advance(Duration::from_secs(seconds)).await;
}
