//! Writes a Service's rules and probes where they differ from what ARM returned.

use serde_json::{Value, json};

use super::Planner;
use crate::{
    model::{ArmJson, POOLS, PROBES, PoolChoice, RULES, ResourceId},
    plan::services::{
        goals::{Front, Goal, WantedProbe, WantedRule},
        index::frontend_id,
        warn_kept,
    },
};

impl Planner<'_, '_> {
    pub fn write_traffic(&mut self, goal: &Goal, front: &Front) {
        let subject = goal.service.subject();
        let pool = self.pool_to_use(goal, front);
        for probe in &front.probes {
            if !self
                .edits
                .present(PROBES, &probe.name)
                .is_some_and(|present| is_probe(present, probe))
            {
                self.edits
                    .write(PROBES, &probe.name, probe_json(probe), &subject);
            }
        }
        for rule in &front.rules {
            if !self
                .edits
                .present(RULES, &rule.name)
                .is_some_and(|present| is_rule(present, goal, front, rule, &pool))
            {
                self.edits.write(
                    RULES,
                    &rule.name,
                    rule_json(goal, front, rule, &pool),
                    &subject,
                );
            }
        }
    }

    /// A Service that changes its pool stays on the old one until the new one is filled.
    fn pool_to_use(&mut self, goal: &Goal, front: &Front) -> ResourceId {
        let (scene, pools) = (self.scene, &self.scene.decision.pools);
        let attached = scene.topology.attachments(&goal.service.prefix).iter();
        let used = attached
            .filter(|at| at.load_balancer.id() == self.id)
            .flat_map(|at| &at.rules)
            .flat_map(|rule| &rule.pools);
        let mut others = used.filter(|name| !name.eq_ignore_ascii_case(front.pool.name()));
        let former = others.find_map(|name| {
            let decided = pools.get(&self.id.child(POOLS, name))?;
            let former = &decided.pool;
            // Azure's own list, since machines that cannot be read now are members all the same.
            let listed = scene
                .snapshot
                .azure
                .load_balancers
                .get(self.id)?
                .pool(name)?;
            let serves = !(former.members.is_empty() && listed.nic_members.is_empty())
                || scene.snapshot.activity.joining.contains(&former.id)
                || !decided
                    .wanted_members(scene.topology.hosts.len())
                    .is_empty();
            (former.family == front.family && serves).then_some(former)
        });
        let Some((former, next)) = former.zip(pools.get(&front.pool)) else {
            return front.pool.clone();
        };
        let is_reachable = |member: &u32| {
            self.firewall
                .can_rely_on(scene, &scene.topology.hosts[*member as usize])
        };
        if next.pool.members.iter().any(is_reachable)
            && !scene.snapshot.activity.joining.contains(&front.pool)
        {
            return front.pool.clone();
        }
        if !next.wanted_members(scene.topology.hosts.len()).is_empty() {
            self.plan.unfinished.insert(goal.service.key.clone());
        } else if goal.choice == PoolChoice::PerService {
            // It has no endpoints, so no pool could serve it.
            return front.pool.clone();
        } else {
            let (from, to) = (former.id.describe(), front.pool.describe());
            let message = format!(
                "it stays on {from} because no node is chosen for {to}; check its node selector"
            );
            warn_kept(self.plan, &goal.service.subject(), message);
        }
        former.id.clone()
    }
}

fn distribution(goal: &Goal) -> &'static str {
    if goal.service.spec.session_affinity.as_str() == "ClientIP" {
        "SourceIP"
    } else {
        "Default"
    }
}

fn rule_json(goal: &Goal, front: &Front, rule: &WantedRule, pool: &ResourceId) -> Value {
    let id = &goal.load_balancer;
    json!({"properties": {
        "protocol": rule.protocol,
        "frontendIPConfiguration": {"id": frontend_id(id, &front.name)},
        "frontendPort": rule.frontend_port,
        "backendAddressPool": {"id": pool},
        // ARM repeats the pool here, and refuses a rule in which the two disagree.
        "backendAddressPools": null,
        "backendPort": rule.backend_port,
        "probe": rule.probe.as_ref().map(|name| json!({"id": id.child(PROBES, name)})),
        "loadDistribution": distribution(goal),
        "enableFloatingIP": rule.floating_ip,
        "enableTcpReset": rule.tcp_reset,
        "disableOutboundSnat": rule.disable_snat,
        "idleTimeoutInMinutes": goal.service.options.idle_timeout,
    }})
}

fn is_rule(
    present: &Value,
    goal: &Goal,
    front: &Front,
    rule: &WantedRule,
    pool: &ResourceId,
) -> bool {
    let flag = |name: &str| present.property(name) == true;
    let refers = |field: &str, name: &str| {
        present
            .property(field)
            .referenced_name()
            .unwrap_or_default()
            .eq_ignore_ascii_case(name)
    };
    let timeout = present.property("idleTimeoutInMinutes");
    present
        .property("protocol")
        .text()
        .eq_ignore_ascii_case(rule.protocol)
        && present.property("frontendPort").as_u64().unwrap_or(0) == u64::from(rule.frontend_port)
        && present.property("backendPort").as_u64().unwrap_or(0) == u64::from(rule.backend_port)
        && refers("frontendIPConfiguration", &front.name)
        && refers("backendAddressPool", pool.name())
        && refers("probe", rule.probe.as_deref().unwrap_or_default())
        && present
            .property("loadDistribution")
            .as_str()
            .unwrap_or("Default")
            .eq_ignore_ascii_case(distribution(goal))
        && flag("enableFloatingIP") == rule.floating_ip
        && flag("disableOutboundSnat") == rule.disable_snat
        && rule
            .tcp_reset
            .is_none_or(|reset| flag("enableTcpReset") == reset)
        && timeout.as_u64().unwrap_or(4) == u64::from(goal.service.options.idle_timeout)
}

fn probe_json(probe: &WantedProbe) -> Value {
    json!({"properties": {
        "protocol": probe.protocol,
        "port": probe.port,
        "requestPath": probe.path,
        "intervalInSeconds": probe.timing.interval,
        "probeThreshold": probe.timing.threshold,
    }})
}

fn is_probe(present: &Value, probe: &WantedProbe) -> bool {
    // Azure Stack's API version knows no threshold, and returns none.
    let threshold = present.property("probeThreshold");
    let cannot_tell = threshold.is_null() && !present.property("numberOfProbes").is_null();
    present
        .property("protocol")
        .text()
        .eq_ignore_ascii_case(probe.protocol)
        && present.property("port") == probe.port
        && present
            .property("requestPath")
            .text()
            .eq_ignore_ascii_case(probe.path.as_deref().unwrap_or_default())
        && present.property("intervalInSeconds") == probe.timing.interval
        && (threshold == probe.timing.threshold || cannot_tell)
}
