//! The process's Prometheus metrics. Every label has a bounded set of values.

use std::{
    collections::BTreeSet,
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram, info::Info},
    registry::{Metric, Registry},
};

const MAX_POOLS: usize = 200;
const MAX_POLICIES: usize = 64;
/// The label of whatever is past a bound.
const OTHER: &str = "(other)";

const COMPUTATION_BUCKETS: [f64; 10] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
const REQUEST_BUCKETS: [f64; 9] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
const CONVERGENCE_BUCKETS: [f64; 11] = [
    1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0,
];

type StaticLabels<const N: usize> = [(&'static str, &'static str); N];
type DynamicLabels<const N: usize> = [(&'static str, String); N];
type Histograms<L> = Family<L, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    leader: Gauge,
    reloads: Family<StaticLabels<1>, Counter>,
    configuration_stale: Gauge,
    time_to_address: Histogram,
    pool_members: Family<DynamicLabels<2>, Gauge>,
    held_changes: Gauge,
    unfinished_services: Gauge,
    paused: Gauge,
    paused_services: Gauge,
    shadow: Gauge,
    shadow_differences: Family<StaticLabels<1>, Gauge>,
    failing_resources: Gauge,
    failing_reads: Gauge,
    last_read_age: Gauge,
    waiting_nodes: Gauge,
    watch_failures: Family<StaticLabels<1>, Counter>,
    plan_duration: Histogram,
    policy_names: Mutex<BTreeSet<String>>,
    policy_duration: Histograms<DynamicLabels<1>>,
    policy_fuel: Family<DynamicLabels<1>, Counter>,
    policy_failures: Family<DynamicLabels<1>, Counter>,
    policy_frozen: Family<DynamicLabels<1>, Gauge>,
    policies_not_loaded: Gauge,
    arm_requests: Family<StaticLabels<3>, Counter>,
    arm_duration: Histograms<StaticLabels<1>>,
    arm_throttled: Family<StaticLabels<1>, Counter>,
    arm_wait: Family<StaticLabels<1>, Counter<f64>>,
    arm_remaining: Family<StaticLabels<1>, Gauge>,
}

pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

impl Metrics {
    fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            add(registry, name, help, M::default())
        }
        let mut registry = Registry::with_prefix("poolkeeper");
        let r = &mut registry;
        r.register(
            "build",
            "The running version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        Self {
            leader: new(r, "leader", "1 while this process runs the controllers"),
            reloads: new(
                r,
                "config_reloads",
                "Attempts to take up a changed azure.json",
            ),
            configuration_stale: new(
                r,
                "config_stale",
                "1 while the newest azure.json is refused",
            ),
            time_to_address: add(
                r,
                "time_to_address_seconds",
                "How long a Service waited for its address",
                Histogram::new(CONVERGENCE_BUCKETS),
            ),
            pool_members: new(r, "pool_members", "Members of each backend pool"),
            held_changes: new(
                r,
                "held_changes",
                "Changes that a guard rail is holding back",
            ),
            unfinished_services: new(
                r,
                "unfinished_services",
                "Services that Azure does not yet match",
            ),
            paused: new(r, "paused", "1 while all writes are paused"),
            paused_services: new(r, "paused_services", "Services that an annotation pauses"),
            shadow: new(r, "shadow", "1 in shadow mode"),
            shadow_differences: new(
                r,
                "shadow_differences",
                "In shadow mode, the differences that have lasted five minutes",
            ),
            failing_resources: new(
                r,
                "failing_resources",
                "Azure resources whose last write failed",
            ),
            failing_reads: new(
                r,
                "failing_reads",
                "Reads of Azure whose last attempt failed",
            ),
            last_read_age: new(
                r,
                "last_read_age_seconds",
                "Time since Azure last answered a read",
            ),
            waiting_nodes: new(
                r,
                "waiting_nodes",
                "Nodes that wait to be initialised or for a podCIDR",
            ),
            watch_failures: new(
                r,
                "watch_failures",
                "Lists and watches of Kubernetes that failed",
            ),
            plan_duration: add(
                r,
                "plan_duration_seconds",
                "Time to make one plan",
                Histogram::new(COMPUTATION_BUCKETS),
            ),
            policy_names: Mutex::default(),
            policy_duration: add(
                r,
                "policy_duration_seconds",
                "Time of one policy call",
                Histograms::new_with_constructor(|| Histogram::new(COMPUTATION_BUCKETS)),
            ),
            policy_fuel: new(r, "policy_fuel", "Fuel that policies used"),
            policy_failures: new(
                r,
                "policy_failures",
                "Policy calls that trapped, overran or answered nonsense",
            ),
            policy_frozen: new(
                r,
                "policy_frozen",
                "1 for each enforced policy that cannot run, and so freezes pools",
            ),
            policies_not_loaded: new(
                r,
                "policies_not_loaded",
                "PoolPolicy objects whose spec does not load",
            ),
            arm_requests: new(r, "arm_requests", "Requests sent to ARM"),
            arm_duration: add(
                r,
                "arm_request_duration_seconds",
                "Time until ARM's reply",
                Histograms::new_with_constructor(|| Histogram::new(REQUEST_BUCKETS)),
            ),
            arm_throttled: new(
                r,
                "arm_throttled",
                "Requests that ARM refused for lack of quota",
            ),
            arm_wait: new(
                r,
                "arm_wait_seconds",
                "Time that requests waited for quota or a connection",
            ),
            arm_remaining: new(
                r,
                "arm_quota_remaining",
                "The subscription's quota, as ARM last reported it",
            ),
            registry,
        }
    }

    /// Every metric, in the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }

    pub fn time_to_address(&self, waited: Duration) {
        self.time_to_address.observe(waited.as_secs_f64());
    }

    /// Replaces all pool sizes, given as (load balancer, pool, members). Pools past the bound are added together.
    pub fn set_pools(&self, pools: &[(impl AsRef<str>, impl AsRef<str>, usize)]) {
        self.pool_members.clear();
        for (index, (load_balancer, pool, members)) in pools.iter().enumerate() {
            let (load_balancer, pool) = if index < MAX_POOLS {
                (load_balancer.as_ref(), pool.as_ref())
            } else {
                (OTHER, OTHER)
            };
            let labels = [
                ("load_balancer", label(load_balancer)),
                ("pool", label(pool)),
            ];
            self.pool_members
                .get_or_create(&labels)
                .inc_by(*members as i64);
        }
    }

    pub fn set_held_changes(&self, count: usize) {
        self.held_changes.set(count as i64);
    }

    pub fn set_unfinished_services(&self, count: usize) {
        self.unfinished_services.set(count as i64);
    }

    pub fn set_paused(&self, all: bool, services: usize) {
        self.paused.set(all.into());
        self.paused_services.set(services as i64);
    }

    pub fn set_shadow(&self, is_shadow: bool) {
        self.shadow.set(is_shadow.into());
    }

    pub fn set_shadow_differences(&self, kind: &'static str, count: usize) {
        self.shadow_differences
            .get_or_create(&[("kind", kind)])
            .set(count as i64);
    }

    pub fn set_failing_resources(&self, count: usize) {
        self.failing_resources.set(count as i64);
    }

    pub fn set_reads(&self, failing: usize, since_last_answer: Duration) {
        self.failing_reads.set(failing as i64);
        self.last_read_age.set(since_last_answer.as_secs() as i64);
    }

    pub fn set_waiting_nodes(&self, count: usize) {
        self.waiting_nodes.set(count as i64);
    }

    pub fn watch_failed(&self, resource: &'static str) {
        self.watch_failures
            .get_or_create(&[("resource", resource)])
            .inc();
    }

    pub fn plan_duration(&self, took: Duration) {
        self.plan_duration.observe(took.as_secs_f64());
    }

    pub fn policy_run(&self, name: &str, took: Duration, fuel: u64, failed: bool) {
        let mut names = self
            .policy_names
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if names.len() < MAX_POLICIES {
            names.insert(name.into());
        }
        let labels = [(
            "policy",
            label(if names.contains(name) { name } else { OTHER }),
        )];
        self.policy_duration
            .get_or_create(&labels)
            .observe(took.as_secs_f64());
        self.policy_fuel.get_or_create(&labels).inc_by(fuel);
        self.policy_failures
            .get_or_create(&labels)
            .inc_by(failed.into());
    }

    /// Replaces the set of policies that freeze pools.
    pub fn set_frozen_by<'a>(&self, policies: impl Iterator<Item = &'a str>) {
        self.policy_frozen.clear();
        for name in policies.take(MAX_POLICIES) {
            self.policy_frozen
                .get_or_create(&[("policy", label(name))])
                .set(1);
        }
    }

    pub fn set_policies_not_loaded(&self, count: usize) {
        self.policies_not_loaded.set(count as i64);
    }

    /// A standby also forgets the gauges that only the controllers keep current.
    pub fn set_leader(&self, leader: bool) {
        self.leader.set(leader.into());
        if !leader {
            self.pool_members.clear();
            self.policy_frozen.clear();
            self.policies_not_loaded.set(0);
            for gauge in [
                &self.held_changes,
                &self.unfinished_services,
                &self.paused,
                &self.paused_services,
                &self.failing_resources,
                &self.failing_reads,
                &self.last_read_age,
                &self.waiting_nodes,
            ] {
                gauge.set(0);
            }
        }
    }

    pub fn config_reloaded(&self, accepted: bool) {
        self.reloads
            .get_or_create(&[("result", if accepted { "accepted" } else { "refused" })])
            .inc();
    }

    pub fn set_config_stale(&self, stale: bool) {
        self.configuration_stale.set(stale.into());
    }

    pub fn arm_request(
        &self,
        call: &'static str,
        resource: &'static str,
        result: &'static str,
        took: Duration,
    ) {
        self.arm_requests
            .get_or_create(&[("call", call), ("resource", resource), ("result", result)])
            .inc();
        self.arm_duration
            .get_or_create(&[("call", call)])
            .observe(took.as_secs_f64());
    }

    pub fn arm_throttled(&self, quota: &'static str) {
        self.arm_throttled.get_or_create(&[("quota", quota)]).inc();
    }

    pub fn arm_waited(&self, quota: &'static str, waited: Duration) {
        self.arm_wait
            .get_or_create(&[("quota", quota)])
            .inc_by(waited.as_secs_f64());
    }

    pub fn set_arm_remaining(&self, quota: &'static str, remaining: u32) {
        self.arm_remaining
            .get_or_create(&[("quota", quota)])
            .set(remaining.into());
    }
}

/// Keeps a name from breaking out of its quotes, however the encoder treats it.
fn label(name: &str) -> String {
    name.chars()
        .take(253)
        .map(|c| {
            if c.is_control() || c == '"' || c == '\\' {
                '_'
            } else {
                c
            }
        })
        .collect()
}
