//! What a policy's verdict on a Service does in Azure.

use std::time::Duration;

use poolkeeper::policy::{Allowances, ChainEntry, Mode};
use testkit::prelude::*;

const OUTSIDER: &str = "192.0.2.9";
const PARTNER: &str = "198.51.100.9";
const OFFICE: &str = "203.0.113.9";
const NEIGHBOUR: &str = "10.224.9.9";
const NOBODY: [&str; 0] = [];

fn rules(settings: Value) -> ChainEntry {
    built_in_policy("rules", settings)
}

fn verdict(when: &str, then: &str) -> ChainEntry {
    rules(json!({"services": [{"when": when, "then": then, "because": "house rule"}]}))
}

async fn enforce(rig: &mut Rig, entries: Vec<ChainEntry>) {
    rig.set_policies(entries);
    rig.run_for(Duration::from_secs(120)).await;
}

#[tokio::test(start_paused = true)]
async fn a_warning_and_a_monitored_closure_write_nothing() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig.take_writes();
    let monitored = ChainEntry {
        name: "trial".into(),
        mode: Mode::Monitor,
        ..verdict("true", "close")
    };
    enforce(&mut rig, vec![monitored, verdict("true", "warn")]).await;
    rig.assert_warned("web", &["PolicyWarning", "house rule"]);
    assert!(rig.take_writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_can_be_tightened_and_gains_nothing() {
    let (mut rig, hosts) = Rig::started(2).await;
    let ranges = |ranges: Value| json!({"loadBalancerSourceRanges": ranges});
    let both = ranges(json!(["198.51.100.0/24", "203.0.113.0/24"]));
    let address = rig.expose(Service::new("web").spec(both)).await;
    let office = rig.invariant(move |cloud| cloud.reaches(OFFICE, &address, "Tcp", 80));
    enforce(&mut rig, vec![verdict("true", "refuse")]).await;
    rig.assert_warned("web", &["house rule"]);

    rig.patch_service("web", json!({"spec": ranges(json!(["203.0.113.0/24"]))}))
        .await;
    assert_eq!(rig.answering(PARTNER, "web", 80), NOBODY);
    rig.take_writes();
    let ports = json!([{"name": "a", "port": 80, "nodePort": 30080}, {"name": "b", "port": 81, "nodePort": 30081}]);
    rig.patch_service(
        "web",
        json!({"spec": {"ports": ports, "loadBalancerSourceRanges": null}}),
    )
    .await;
    rig.submit(Service::new("new"));
    rig.run_for(Duration::from_secs(60)).await;
    assert!(rig.take_writes().is_empty());
    assert_eq!(rig.answering(OUTSIDER, "web", 80), NOBODY);
    assert_eq!(rig.answering(OFFICE, "web", 80), hosts);
    office.assert_held();
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_keeps_its_deny_rule_when_it_turns_security_rules_off() {
    let (mut rig, _) = Rig::started(2).await;
    let service = Service::new("api")
        .internal()
        .annotate("azure-allowed-ip-ranges", "10.1.0.0/16")
        .annotate("azure-deny-all-except-load-balancer-source-ranges", "true");
    rig.expose(service).await;
    enforce(&mut rig, vec![verdict("true", "refuse")]).await;
    rig.set_annotation("api", "azure-disable-load-balancer-nsg-rule", Some("true"));
    rig.run_for(Duration::from_secs(60)).await;
    assert_eq!(rig.answering(NEIGHBOUR, "api", 80), NOBODY);
}

#[tokio::test(start_paused = true)]
async fn a_closed_service_keeps_its_address_and_opens_only_when_the_verdict_ends() {
    let on_nodes = Service::new("web").without_floating_ip();
    for (service, client) in [
        (Service::new("web"), OUTSIDER),
        (Service::new("web").internal(), NEIGHBOUR),
        (on_nodes, OUTSIDER),
    ] {
        let (mut rig, hosts) = Rig::started(2).await;
        let address = rig.expose(service).await;
        rig.expose(Service::new("other")).await;
        let close = verdict(r#"service.name == "web""#, "close");
        enforce(&mut rig, vec![close.clone()]).await;
        rig.assert_warned("web", &["closed", "house rule"]);
        assert_eq!(rig.answering(client, "web", 80), NOBODY);
        assert_eq!(rig.answering(OUTSIDER, "other", 80), hosts);

        rig.take_writes();
        let program = Err("the registry is down".into());
        enforce(&mut rig, vec![ChainEntry { program, ..close }]).await;
        assert!(rig.take_writes().is_empty());

        enforce(&mut rig, Vec::new()).await;
        assert_eq!(rig.address("web"), address);
        assert_eq!(rig.answering(client, "web", 80), hosts);
        rig.assert_nothing_refused();
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_service_can_be_deleted() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    enforce(&mut rig, vec![verdict("true", "close")]).await;
    rig.delete_service("web").await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn with_the_allowance_an_isolation_rule_fails_closed_and_recovers() {
    for pool_type in ["nodeIPConfiguration", "nodeIP"] {
        let mut rig = Rig::default();
        let general = rig.add(Machines::scale_set("pool", 2));
        let cleared = rig.add(Machines::scale_set("cards", 1).label("pci", "true"));
        rig.configure(json!({"loadBalancerBackendPoolConfigurationType": pool_type}));
        rig.start().await;
        let isolate = rules(json!({
            "services": [{"when": "service.name == 'pay'", "then": "place", "pool": "pci", "because": "cards"}],
            "members": [{"when": "pool.name == 'pci' && !('pci' in node.labels)", "then": "leave", "because": "not cleared"}],
        }));
        let allow = Allowances {
            empty_pool: true,
            ..Allowances::default()
        };
        enforce(&mut rig, vec![ChainEntry { allow, ..isolate }]).await;
        rig.expose(Service::new("web")).await;
        let address = rig.expose(Service::new("pay")).await;
        let isolated = rig.invariant(move |cloud| {
            let answering = cloud.answering(OUTSIDER, &address, "Tcp", 80);
            !answering.iter().any(|host| general.contains(host))
        });
        for (label, members) in [(Value::Null, &[][..]), (json!("true"), &cleared[..])] {
            let patch = json!({"metadata": {"labels": {"pci": label}}});
            rig.patch_node(&cleared[0], patch);
            rig.run_for(Duration::from_secs(120)).await;
            assert_eq!(rig.answering(OUTSIDER, "pay", 80), members, "{pool_type}");
            rig.take_writes();
            rig.run_for(Duration::from_secs(120)).await;
            assert!(rig.take_writes().is_empty(), "{pool_type}");
        }
        rig.assert_warned("pay", &["closed", "not cleared"]);
        isolated.assert_held();
        rig.assert_nothing_refused();
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_can_give_up_a_port_but_not_its_last() {
    let (mut rig, hosts) = Rig::started(2).await;
    rig.expose(Service::new("web").ports(&[80, 443])).await;
    enforce(&mut rig, vec![verdict("true", "refuse")]).await;
    for port in [443, 8443] {
        let ports = json!([{"name": "a", "port": port, "nodePort": 30443}]);
        rig.patch_service("web", json!({"spec": {"ports": ports}}))
            .await;
        assert_eq!(rig.answering(OUTSIDER, "web", 80), NOBODY);
        assert_eq!(rig.answering(OUTSIDER, "web", 443), hosts);
    }
}
