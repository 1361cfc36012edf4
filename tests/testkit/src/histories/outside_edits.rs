//! Edits that other people and programs make in Azure. The controller must keep their additions and repair their damage.

use arm_simulator::{Cloud, Kind, PublicIp, json::Json};
use serde_json::{Value, json};

use super::{
    foreign::{self, ROUTE_TABLE, SECURITY_GROUP, is_foreign},
    nth,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    AddProbe,
    AddFrontend,
    AddSecurityRule,
    AddRoute,
    /// A tag, and a property that the controller has never heard of.
    AddTagAndProperty,
    DropRule,
    ChangeProbe,
    DropSecurityRule,
    DropRoute,
    /// Takes a machine or a scale set's model out of its pools.
    DropMember,
    UpgradeInstances,
    Fail,
}

impl Edit {
    pub const ALL: [Self; 12] = [
        Self::AddProbe,
        Self::AddFrontend,
        Self::AddSecurityRule,
        Self::AddRoute,
        Self::AddTagAndProperty,
        Self::DropRule,
        Self::ChangeProbe,
        Self::DropSecurityRule,
        Self::DropRoute,
        Self::DropMember,
        Self::UpgradeInstances,
        Self::Fail,
    ];

    /// Returns `None`, having changed nothing of the controller's, if no resource suits the edit or Azure refuses it.
    pub fn apply(self, cloud: &mut Cloud, number: usize) -> Option<()> {
        let name = format!("foreign-{number}");
        let balancer = one_of(cloud, &[Kind::LoadBalancer], number);
        let drop_one = |body: &mut Value, list: &str| {
            let ours = body
                .list(list)
                .iter()
                .filter(|child| !is_foreign(child) && !is_shared_rule(child));
            if let (Some(chosen), Value::Array(all)) =
                (nth(ours, number).cloned(), body.prop_mut(list))
            {
                all.retain(|child| *child != chosen);
            }
        };
        let written = match self {
            Self::AddProbe => {
                let probe = json!({"name": name, "properties": {"protocol": "Tcp", "port": 22}});
                cloud.rewrite(&balancer?, |body| body.prop_mut("probes").push(probe))
            }
            Self::AddFrontend => {
                let balancer = balancer?;
                let frontend =
                    json!({"name": name, "properties": frontend_for(cloud, &balancer, &name)?});
                cloud.rewrite(&balancer, |body| {
                    body.prop_mut("frontendIPConfigurations").push(frontend)
                })
            }
            Self::AddSecurityRule => {
                let rule = foreign::security_rule(&name, 501 + number as u64 % 5, "*", "22");
                cloud.rewrite(SECURITY_GROUP, |body| {
                    body.prop_mut("securityRules").push(rule)
                })
            }
            Self::AddRoute => cloud.rewrite(ROUTE_TABLE, |body| {
                body.prop_mut("routes").push(foreign::route(number))
            }),
            Self::DropRule => {
                cloud.rewrite(&balancer?, |body| drop_one(body, "loadBalancingRules"))
            }
            Self::DropSecurityRule => {
                cloud.rewrite(SECURITY_GROUP, |body| drop_one(body, "securityRules"))
            }
            Self::DropRoute => cloud.rewrite(ROUTE_TABLE, |body| drop_one(body, "routes")),
            Self::ChangeProbe => cloud.rewrite(&balancer?, |body| {
                if let Some(probe) = nth(
                    body.list_mut("probes")
                        .iter_mut()
                        .filter(|probe| !is_foreign(probe)),
                    number,
                ) {
                    *probe.prop_mut("port") = 9.into();
                }
            }),
            Self::DropMember => {
                let kinds = [
                    Kind::Nic,
                    Kind::Instance,
                    Kind::ScaleSet,
                    Kind::LoadBalancer,
                ];
                cloud.rewrite(&one_of(cloud, &kinds, number)?, empty_pools)
            }
            Self::AddTagAndProperty => {
                return one_of(cloud, &WRITTEN, number)
                    .map(|id| add_tag_and_property(cloud, &id, number));
            }
            Self::Fail => {
                return one_of(cloud, &WRITTEN, number).map(|id| cloud.set_state(&id, "Failed"));
            }
            Self::UpgradeInstances => {
                cloud.upgrade_instances("web");
                return Some(());
            }
        };
        written.ok().map(drop)
    }
}

/// The kinds of resource that the controller writes.
const WRITTEN: [Kind; 7] = [
    Kind::LoadBalancer,
    Kind::PublicIp,
    Kind::SecurityGroup,
    Kind::RouteTable,
    Kind::Nic,
    Kind::ScaleSet,
    Kind::Instance,
];

pub fn add_tag_and_property(cloud: &mut Cloud, id: &str, number: usize) {
    cloud.edit(id, |body| {
        body["tags"][format!("foreign-{number}")] = "kept".into();
        *body.prop_mut("foreignSetting") = number.into();
    });
}

/// The id of a resource that is not foreign and whose state is `Succeeded`.
fn one_of(cloud: &Cloud, kinds: &[Kind], number: usize) -> Option<String> {
    let all = kinds.iter().flat_map(|&kind| cloud.stored(kind));
    let succeeded =
        all.filter(|body| !is_foreign(body) && body.prop("provisioningState") == "Succeeded");
    Some(nth(succeeded, number)?["id"].text().into())
}

/// Whether this is the security rule that holds the other cluster's address.
fn is_shared_rule(child: &Value) -> bool {
    child.prop("priority") == 500
}

fn frontend_for(cloud: &mut Cloud, balancer: &str, name: &str) -> Option<Value> {
    if balancer.ends_with("-internal") {
        return Some(json!({"subnet": {"id": cloud.id(&cloud.site.subnet_path())}}));
    }
    let is_basic = cloud.get(balancer)["sku"]["name"] == "Basic";
    let address = if is_basic {
        PublicIp::new(name).basic()
    } else {
        PublicIp::new(name)
    };
    address.create(cloud).ok()?;
    Some(json!({"publicIPAddress": {"id": cloud.id(&format!("publicIPAddresses/{name}"))}}))
}

fn empty_pools(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "loadBalancerBackendAddressPools" | "loadBalancerBackendAddresses" => {
                        *field = json!([])
                    }
                    _ => empty_pools(field),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(empty_pools),
        _ => {}
    }
}
