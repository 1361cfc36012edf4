//! The checks of drains: what a Node says is true, every drain comes to an answer, and each ends.

use arm_simulator::{Kind, json::Json};
use poolkeeper::model::{Cluster, DRAINED_CONDITION};

use super::{Finding, check, driver::Driver, judge::Judge, paths::Paths};

impl Judge {
    /// Takes note of which Nodes say that they are drained.
    pub fn after_node_change(&mut self, cluster: &Cluster) {
        let drained = cluster.nodes.values().filter(|node| {
            let condition = node.condition(DRAINED_CONDITION);
            condition.is_some_and(|condition| condition.status.as_str() == "True")
        });
        self.drained = drained.map(|node| node.name().to_string()).collect();
        if let (None, Err(failure)) = (&self.failure, self.check_drained()) {
            tracing::error!("{failure}");
            self.failure = Some(failure);
        }
    }

    pub fn check_drained(&self) -> Finding {
        if self.drained.is_empty() || self.excuses.lost_members {
            return Ok(());
        }
        for (path, reach) in &self.paths {
            for member in reach.members.iter().filter(|member| member.is_chosen) {
                check!(
                    DrainedGetsNothing,
                    !self.drained.contains(&member.name),
                    "{} says that it is drained, but can get a connection to {path}",
                    member.name
                );
            }
        }
        Ok(())
    }
}

impl Driver {
    /// Each Node's condition has one of these reasons, if it has the condition.
    pub fn check_drain_reasons(&self, reasons: &[&str]) -> Finding {
        let cluster = self.rig.kubernetes(|store| store.cluster.clone());
        for (name, node) in &cluster.nodes {
            let condition = node.condition(DRAINED_CONDITION);
            check!(
                DrainEnds,
                condition.is_none_or(|condition| reasons.contains(&condition.reason.as_str())),
                "{name} says {condition:?}"
            );
        }
        Ok(())
    }

    pub fn check_no_drain_is_left(&self, paths: &Paths) -> Finding {
        for (path, reach) in paths {
            for member in &reach.members {
                let is_node = self
                    .rig
                    .kubernetes(|store| store.node(&member.name).is_some());
                check!(
                    DrainEnds,
                    member.is_chosen || !is_node,
                    "{} is still down at {path}",
                    member.name
                );
            }
        }
        self.check_drain_reasons(&["NotDraining"])
    }

    /// The record of an admin state goes with its Node, so an admin may have to clear it.
    pub fn clear_admin_states(&self) {
        self.outside(|cloud| {
            let pools = cloud.stored(Kind::LoadBalancer);
            let pools = pools.flat_map(|balancer| balancer.list("backendAddressPools"));
            for pool in Vec::from_iter(pools.map(|pool| pool["id"].text().to_owned())) {
                for host in cloud.down_members(&pool) {
                    cloud.set_admin_state(&pool, &host, "None").ok();
                }
            }
        });
    }
}
