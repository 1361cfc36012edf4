//! Draining a node, by removal and by admin state, and what its Node says meanwhile.

use std::time::Duration;

use poolkeeper::{
    model::{DRAINED_CONDITION, LAG_BOUND},
    policy::ChainEntry,
};
use testkit::prelude::*;

const POOL: &str = "loadBalancers/alpha/backendAddressPools/alpha";
const POOL_TYPES: [&str; 2] = ["nodeIP", "nodeIPConfiguration"];

fn drain(settings: Value) -> Vec<ChainEntry> {
    vec![built_in_policy("drain", settings)]
}

fn by_admin_state() -> Value {
    json!({"method": "admin-state"})
}

/// Four nodes behind the public Service `web`.
async fn serving(pool_type: &str, settings: Value) -> (Rig, Vec<String>) {
    let mut rig = Rig::default();
    rig.configure(json!({"loadBalancerBackendPoolConfigurationType": pool_type}));
    let hosts = rig.add(Machines::scale_set("pool", 4));
    rig.set_policies(drain(settings));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    (rig, hosts)
}

fn set_cordon(rig: &Rig, node: &str, is_cordoned: bool) {
    let patch = json!({"spec": {"unschedulable": is_cordoned}});
    rig.patch_node(node, patch);
}

async fn cordon(rig: &mut Rig, node: &str, is_cordoned: bool) {
    set_cordon(rig, node, is_cordoned);
    settle_drains(rig).await;
}

/// Lets the controller settle, and report its drains. It does that only when Azure's reads can no longer lag behind the
/// start of a drain.
async fn settle_drains(rig: &mut Rig) {
    rig.settle().await;
    rig.run_for(LAG_BOUND).await;
    rig.settle().await;
}

/// A Node's drain condition as `STATUS REASON: MESSAGE`. Empty if it has none.
fn drain_condition(rig: &Rig, node: &str) -> String {
    let condition = rig.kubernetes(|store| store.node(node)?.condition(DRAINED_CONDITION).cloned());
    let line = condition.map(|it| format!("{} {}: {}", it.status, it.reason, it.message));
    line.unwrap_or_default()
}

#[track_caller]
fn assert_condition(rig: &Rig, node: &str, start: &str, words: &str) {
    let said = drain_condition(rig, node);
    assert!(said.starts_with(start) && said.contains(words), "{said}");
}

fn down(rig: &Rig) -> Vec<String> {
    rig.cloud().down_members(POOL)
}

fn answering(rig: &Rig) -> Vec<String> {
    rig.answering("203.0.113.7", "web", 80)
}

#[tokio::test(start_paused = true)]
async fn a_node_says_that_it_is_drained_only_when_azure_has_finished_and_connections_have_had_time()
{
    for pool_type in POOL_TYPES {
        let (mut rig, hosts) = serving(pool_type, json!({"waitForConnections": "30s"})).await;
        rig.azure(|azure| azure.settings.land_at_end = true);
        rig.expose(Service::new("ledger").internal()).await;
        set_cordon(&rig, &hosts[0], true);
        rig.run_for(Duration::from_secs(1)).await;
        assert_condition(&rig, &hosts[0], "False Draining", "it is cordoned");

        let is_waiting =
            |rig: &Rig| drain_condition(rig, &hosts[0]).contains("WaitingForConnections");
        assert!(rig.within(Duration::from_secs(30), is_waiting).await);
        assert_eq!(answering(&rig), hosts[1..]);
        assert_eq!(rig.serving("ledger"), hosts[1..]);
        rig.run_for(Duration::from_secs(15)).await;
        rig.start().await;
        rig.run_for(Duration::from_secs(14)).await;
        assert!(is_waiting(&rig));
        rig.run_for(Duration::from_secs(3)).await;
        assert_condition(&rig, &hosts[0], "True Drained", "");

        cordon(&mut rig, &hosts[0], false).await;
        assert_condition(&rig, &hosts[0], "False NotDraining", "");
        assert_eq!(answering(&rig), hosts);
        assert_eq!(drain_condition(&rig, &hosts[1]), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_in_no_pool_is_drained_too() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 2));
    rig.set_policies(drain(json!({})));
    rig.start().await;
    set_cordon(&rig, &hosts[0], true);
    rig.run_for(Duration::from_secs(15)).await;
    assert_condition(&rig, &hosts[0], "True Drained", "");
}

#[tokio::test(start_paused = true)]
async fn by_admin_state_a_node_stays_a_member_and_stays_down() {
    for pool_type in POOL_TYPES {
        let (mut rig, hosts) = serving(pool_type, by_admin_state()).await;
        cordon(&mut rig, &hosts[0], true).await;
        assert_condition(&rig, &hosts[0], "True Drained", "");
        assert_eq!(rig.serving("web"), hosts);
        assert_eq!(answering(&rig), hosts[1..]);

        let first = hosts[..1].to_vec();
        let stays_down = rig.invariant(move |cloud| cloud.down_members(POOL) == first);
        rig.expose(Service::new("shop")).await;
        rig.expose(Service::new("ledger").internal()).await;
        assert_eq!(rig.serving("ledger"), hosts[1..]);
        rig.scale_out("pool", 1);
        rig.settle().await;
        rig.assert_restart_writes_nothing().await;
        stays_down.assert_held();
        assert_condition(&rig, &hosts[0], "True Drained", "");

        cordon(&mut rig, &hosts[0], false).await;
        assert_eq!(answering(&rig).len(), 5);
        let is_recorded =
            rig.kubernetes(|store| store.node(&hosts[0]).unwrap().records_admin_state());
        assert!(!is_recorded);
        rig.assert_nothing_refused();
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_are_cordoned_together_take_one_write_for_each_pool() {
    for pool_type in POOL_TYPES {
        let (mut rig, _) = serving(pool_type, by_admin_state()).await;
        let hosts = rig.scale_out("pool", 46);
        rig.expose(Service::new("ledger").internal()).await;
        rig.take_writes();
        for host in &hosts[..10] {
            set_cordon(&rig, host, true);
            rig.run_for(Duration::from_millis(5)).await;
        }
        rig.settle().await;
        assert_eq!(down(&rig).len(), 10);
        assert_eq!(rig.take_writes().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn an_admin_state_that_someone_else_set_is_left_alone() {
    for pool_type in POOL_TYPES {
        let (mut rig, hosts) = serving(pool_type, by_admin_state()).await;
        rig.azure(|azure| azure.set_admin_state(POOL, &hosts[0], "Down"))
            .unwrap();
        rig.azure(|azure| azure.set_admin_state(POOL, &hosts[1], "Up"))
            .unwrap();
        rig.run_for(Duration::from_secs(90)).await;
        rig.take_writes();
        cordon(&mut rig, &hosts[0], true).await;
        cordon(&mut rig, &hosts[1], true).await;
        assert_condition(&rig, &hosts[0], "True Drained", "");
        assert_condition(&rig, &hosts[1], "False DrainHeld", "admin state to Up");
        cordon(&mut rig, &hosts[0], false).await;
        assert_eq!(rig.take_writes().len(), 0);
        assert_eq!(down(&rig), hosts[..1]);
        assert!(
            rig.warnings()
                .iter()
                .any(|line| line.contains("AdminStateKept"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_someone_else_set_down_cannot_take_over() {
    let (mut rig, hosts) = serving("nodeIP", json!({})).await;
    for host in &hosts[1..] {
        rig.azure(|azure| azure.set_admin_state(POOL, host, "Down"))
            .unwrap();
    }
    rig.run_for(Duration::from_secs(90)).await;
    cordon(&mut rig, &hosts[0], true).await;
    assert_eq!(answering(&rig), hosts[..1]);
    assert_condition(&rig, &hosts[0], "False DrainHeld", "never emptied");
}

#[tokio::test(start_paused = true)]
async fn a_rule_without_a_probe_is_made_only_once_the_node_has_stopped_saying_that_it_is_drained() {
    let (mut rig, hosts) = serving("nodeIP", by_admin_state()).await;
    cordon(&mut rig, &hosts[0], true).await;
    let mut dns = Service::new("dns");
    dns.0["spec"]["ports"] = json!([{"name": "dns", "port": 53, "protocol": "UDP"}]);
    rig.submit(dns);
    let has_rule = |rig: &Rig| {
        rig.cloud()
            .get("loadBalancers/alpha")
            .to_string()
            .contains("Udp")
    };
    assert!(rig.within(Duration::from_secs(60), has_rule).await);
    assert_condition(&rig, &hosts[0], "False DrainHeld", "");
    rig.settle().await;
    assert_condition(
        &rig,
        &hosts[0],
        "False DrainHeld",
        "UDP port 53 has no health probe",
    );
    assert_eq!(answering(&rig), hosts[1..]);
    rig.delete_service("dns").await;
    settle_drains(&mut rig).await;
    assert_condition(&rig, &hosts[0], "True Drained", "");
}

#[tokio::test(start_paused = true)]
async fn where_azure_has_no_admin_state_the_node_says_so_and_nothing_is_written() {
    let mut basic = Rig::default();
    basic.configure(json!({"loadBalancerSku": "basic"}));
    let hosts = basic.add(Machines::availability_set("pool", 3));
    basic.set_policies(drain(by_admin_state()));
    basic.start().await;
    basic.expose(Service::new("web")).await;

    let (mut with_nat, others) = serving("nodeIP", by_admin_state()).await;
    with_nat.azure(|azure| {
        azure.edit("loadBalancers/alpha", |body| {
            let lists = &mut body["properties"];
            lists["inboundNatRules"] = json!([{"name": "ssh", "properties": {
                "protocol": "Tcp", "backendPort": 22, "frontendPortRangeStart": 2200, "frontendPortRangeEnd": 2299,
                "frontendIPConfiguration": {"id": lists["frontendIPConfigurations"][0]["id"]},
                "backendAddressPool": {"id": lists["backendAddressPools"][0]["id"]},
            }}]);
        })
    });
    with_nat.run_for(Duration::from_secs(90)).await;

    for (mut rig, node, cause) in [
        (basic, &hosts[0], "Basic"),
        (with_nat, &others[0], "NAT rules"),
    ] {
        rig.take_writes();
        cordon(&mut rig, node, true).await;
        assert_condition(&rig, node, "False DrainHeld", cause);
        assert_eq!(rig.take_writes().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_admin_state_that_azure_forgets_is_set_again() {
    let (mut rig, hosts) = serving("nodeIPConfiguration", by_admin_state()).await;
    rig.azure(|azure| azure.quirks.forget_nic_admin_states = true);
    cordon(&mut rig, &hosts[0], true).await;
    rig.expose(Service::new("shop")).await;
    settle_drains(&mut rig).await;
    assert_eq!(down(&rig), hosts[..1]);
    assert_condition(&rig, &hosts[0], "True Drained", "");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_registers_again_while_it_is_down_serves_again() {
    for pool_type in POOL_TYPES {
        let (mut rig, hosts) = serving(pool_type, by_admin_state()).await;
        let mut fresh = rig.kubernetes(|store| json!(store.node(&hosts[0])));
        fresh["metadata"]["uid"] = Value::Null;
        cordon(&mut rig, &hosts[0], true).await;
        rig.kubernetes(|store| {
            store.delete_node(&hosts[0]);
            store.create_node(fresh);
        });
        rig.settle().await;
        assert_eq!(answering(&rig), hosts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_with_the_last_ready_endpoints_of_a_local_service_stays_until_they_move() {
    for settings in [json!({}), by_admin_state()] {
        let (mut rig, hosts) = serving("nodeIP", settings).await;
        let place = |rig: &Rig, is_second_ready| {
            let endpoints = [(hosts[0].as_str(), true), (&hosts[1], is_second_ready)];
            rig.kubernetes(|store| store.set_endpoint_readiness("game", &endpoints));
        };
        place(&rig, false);
        rig.expose(Service::new("game").local()).await;
        cordon(&mut rig, &hosts[0], true).await;
        assert_eq!(answering(&rig), hosts);
        assert_condition(&rig, &hosts[0], "False DrainHeld", "Service default/game");
        place(&rig, true);
        settle_drains(&mut rig).await;
        assert_eq!(answering(&rig), hosts[1..]);
        assert_condition(&rig, &hosts[0], "True Drained", "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_azure_refuses_says_why() {
    let (mut rig, hosts) = serving("nodeIP", by_admin_state()).await;
    rig.refuse("PUT", "/backendAddressPools/", 409, "ScopeLocked");
    set_cordon(&rig, &hosts[0], true);
    rig.run_for(Duration::from_secs(60)).await;
    assert_condition(&rig, &hosts[0], "False DrainHeld", "ScopeLocked");
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_fails_ends_no_drain() {
    let (mut rig, hosts) = serving("nodeIP", by_admin_state()).await;
    cordon(&mut rig, &hosts[0], true).await;
    let mut broken = drain(json!({}));
    broken[0].program = Err("it cannot be loaded".into());
    rig.set_policies(broken);
    rig.assert_restart_writes_nothing().await;
    assert_condition(&rig, &hosts[0], "True Drained", "");
    rig.set_policies(Vec::new());
    rig.settle().await;
    assert_eq!(answering(&rig), hosts);
}
