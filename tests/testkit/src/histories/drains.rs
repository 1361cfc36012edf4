//! The checks of drains: a Node that says that it is drained gets no connection, no drain stays under way, and no
//! member stays down once the drain policy is gone.

use arm_simulator::{Kind, json::Json};
use poolkeeper::model::{Cluster, DRAINED_CONDITION};

use super::{CheckResult, check, checker::Checker, driver::Driver, paths::Paths};

impl Checker {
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

    pub fn check_drained(&self) -> CheckResult {
        if self.drained.is_empty() || self.exceptions.lost_members {
            return Ok(());
        }
        for (path, state) in &self.paths {
            for member in state
                .members
                .iter()
                .filter(|member| member.gets_new_connections)
            {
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
    pub fn check_drain_reasons(&self, reasons: &[&str]) -> CheckResult {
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

    pub fn check_no_drain_is_left(&self, paths: &Paths) -> CheckResult {
        for (path, state) in paths {
            for member in &state.members {
                let is_node = self
                    .rig
                    .kubernetes(|store| store.node(&member.name).is_some());
                check!(
                    DrainEnds,
                    member.gets_new_connections || !is_node,
                    "{} is still down at {path}",
                    member.name
                );
            }
        }
        self.check_drain_reasons(&["NotDraining"])
    }

    /// Clears every admin state, as an admin must once a Node that recorded one has been deleted.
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
