//! The check `NothingLeaks`: once every Service is deleted, nothing of the controller's is left.

use arm_simulator::{Cloud, Kind, json::Json};
use serde_json::Value;

use super::{
    CheckResult, check,
    driver::Driver,
    foreign::{self, is_foreign},
};

impl Driver {
    pub fn check_nothing_leaks(&self) -> CheckResult {
        let cloud = self.rig.cloud();
        let mut left: Vec<String> = self.rig.kubernetes(|store| {
            store
                .cluster
                .services
                .keys()
                .map(|key| key.to_string())
                .collect()
        });
        let ours = |kind| cloud.stored(kind).filter(|body| !is_foreign(body));
        for body in ours(Kind::PublicIp).chain(ours(Kind::PrivateLinkService)) {
            left.push(body["name"].to_string());
        }
        for balancer in ours(Kind::LoadBalancer) {
            for list in Kind::LoadBalancer.children() {
                for child in balancer.list(list) {
                    if !is_foreign(child) && !self.is_pool_that_may_stay(&cloud, balancer, child) {
                        left.push(format!("{} on {}", child["name"], balancer["name"]));
                    }
                }
            }
            if !balancer
                .list("frontendIPConfigurations")
                .iter()
                .any(is_foreign)
            {
                left.push(balancer["name"].to_string());
            }
        }
        let other_cluster = foreign::other_cluster(&cloud);
        for group in cloud.stored(Kind::SecurityGroup) {
            for rule in group.list("securityRules") {
                if !is_foreign(rule) && *rule.prop("destinationAddressPrefix") != *other_cluster {
                    left.push(rule["name"].to_string());
                }
            }
        }
        check!(NothingLeaks, left.is_empty(), "{} is left", left.join(", "));
        Ok(())
    }

    /// On a load balancer that has someone else's frontend, a pool with the cluster's name may be the provisioner's, so
    /// the controller keeps the pool and only takes the Nodes out. Workers may still be members if an outbound rule
    /// needs them, or if a VM had no Node at that time.
    fn is_pool_that_may_stay(&self, cloud: &Cloud, balancer: &Value, child: &Value) -> bool {
        if !["alpha", "alpha-IPv6"].contains(&child["name"].text()) {
            return false;
        }
        let has_egress = !balancer.list("outboundRules").is_empty() && child["name"] == "alpha";
        has_egress
            || self.has_lost_a_node
            || self
                .workers_among(&cloud.members(child["id"].text()))
                .is_empty()
    }
}
