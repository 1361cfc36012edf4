//! Events say what happened and who decided it.

use std::time::Duration;

use poolkeeper::policy::ChainEntry;
use testkit::prelude::*;

const MINUTE: Duration = Duration::from_secs(60);
const NONE: [&str; 0] = [];

/// Three nodes that serve `web` and `shop`, of which the first is labelled `pci`.
async fn serving() -> (Rig, Vec<String>) {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 3));
    let label = json!({"metadata": {"labels": {"pci": ""}}});
    rig.patch_node(&hosts[0], label);
    rig.start().await;
    rig.create(Service::new("web")).await;
    rig.create(Service::new("shop")).await;
    rig.kubernetes(|store| store.events.clear());
    (rig, hosts)
}

/// Takes the events of that reason.
fn take_events(rig: &Rig, reason: &str) -> Vec<String> {
    rig.kubernetes(|store| {
        let events = store.events.extract_if(.., |event| event.reason == reason);
        let lines = events.map(|event| format!("{}: {}", event.subject, event.message));
        lines.collect()
    })
}

fn rules_that_never_match() -> Value {
    json!({"members": [{"when": "false", "then": "leave", "because": "never"}]})
}

async fn enforce(rig: &mut Rig, settings: Option<Value>) {
    let entry = settings.map(|settings| ChainEntry {
        name: "pci".into(),
        ..built_in_policy("rules", settings)
    });
    rig.set_policies(Vec::from_iter(entry));
    rig.run_for(MINUTE).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_credits_the_policy_that_let_it_back_in() {
    let (mut rig, hosts) = serving().await;
    let rule =
        json!({"when": "'pci' in node.labels", "then": "leave", "because": "it is reserved"});
    for (next, change) in [
        (Some(rules_that_never_match()), "it no longer keeps it out"),
        (None, "it is no longer enforced"),
    ] {
        enforce(&mut rig, Some(json!({"members": [rule]}))).await;
        let node = format!("node {}", hosts[0]);
        assert_eq!(
            take_events(&rig, "LeftPool"),
            [format!(
                "{node}: leaves pool alpha/alpha (policy pci: it is reserved)"
            )]
        );
        enforce(&mut rig, next).await;
        assert_eq!(
            take_events(&rig, "JoinedPool"),
            [format!(
                "{node}: joins pool alpha/alpha (policy pci: {change}. It said: it is reserved)"
            )]
        );
    }
    assert_eq!(take_events(&rig, "DriftRepaired"), NONE);
}

#[tokio::test(start_paused = true)]
async fn a_service_tells_where_it_moved_from_and_to() {
    let (mut rig, _) = serving().await;
    let rule = json!({"when": "service.name == 'shop'", "then": "place", "pool": "pci", "because": "cards"});
    let expect = |rig: &Rig, route: &str| {
        let moves = take_events(rig, "Moved");
        let start = format!("service default/shop: Moved from backend pool {route}");
        assert!(
            moves.len() == 1 && moves[0].starts_with(&start),
            "{moves:?}"
        );
    };
    enforce(&mut rig, Some(json!({"services": [rule]}))).await;
    expect(
        &rig,
        "alpha/alpha to alpha/alpha.pool.pci (policy pci: cards)",
    );
    enforce(&mut rig, Some(rules_that_never_match())).await;
    expect(
        &rig,
        "alpha/alpha.pool.pci to alpha/alpha (policy pci: it no longer places it. It said: cards)",
    );
    let internal = "service.beta.kubernetes.io/azure-load-balancer-internal";
    rig.annotate("shop", internal, Some("true")).await;
    rig.run_for(MINUTE).await;
    expect(
        &rig,
        "alpha/alpha to alpha-internal/alpha (policy default: ",
    );
    rig.assert_restart_writes_nothing().await;
    assert_eq!(
        [
            take_events(&rig, "Moved"),
            take_events(&rig, "DriftRepaired")
        ],
        [NONE, NONE]
    );
}

#[tokio::test(start_paused = true)]
async fn a_repair_is_told_with_its_values_and_an_ordinary_change_is_not() {
    let (mut rig, hosts) = serving().await;
    let timeout = "service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout";
    for minutes in [Some("20"), None, Some("10")] {
        rig.annotate("web", timeout, minutes).await;
    }
    rig.annotate("web", "azure-dns-label-name", Some("web"))
        .await;
    rig.scale_out("pool", 1);
    rig.run_for(MINUTE).await;
    assert_eq!(take_events(&rig, "DriftRepaired"), NONE);

    let mut names = Vec::new();
    rig.azure(|azure| {
        azure.edit("loadBalancers/alpha", |found| {
            let rules = found["properties"]["loadBalancingRules"]
                .as_array_mut()
                .unwrap();
            rules.sort_by_key(|rule| rule["properties"]["idleTimeoutInMinutes"] != 10);
            names.extend(rules.iter().map(|rule| rule["name"].text().to_owned()));
            rules[0]["properties"]["idleTimeoutInMinutes"] = json!(30);
            rules.pop();
        });
    });
    rig.run_for(MINUTE).await;
    let mut repairs = take_events(&rig, "DriftRepaired");
    repairs.sort();
    let start =
        "Undid a change that something else made to load balancer alpha: loadBalancingRules";
    assert_eq!(
        repairs,
        [
            format!(
                "service default/shop: {start}/{} was deleted, and is restored",
                names[1]
            ),
            format!(
                "service default/web: {start}/{} idleTimeoutInMinutes was 30, is 10 again",
                names[0]
            ),
        ]
    );

    rig.azure(|azure| {
        azure.edit("networkSecurityGroups/alpha-nsg", |group| {
            group["properties"]["securityRules"] = json!([]);
        });
        azure.clear_instance_pools(&hosts[1]);
    });
    rig.run_for(MINUTE).await;
    let repairs = take_events(&rig, "DriftRepaired");
    let node = format!(
        "node {}: Something else had taken it out of the pool",
        hosts[1]
    );
    let count = |text: &str| repairs.iter().filter(|line| line.contains(text)).count();
    assert_eq!(
        [
            count(&node),
            count("alpha-nsg: securityRules/"),
            repairs.len()
        ],
        [1, 2, 3],
        "{repairs:?}"
    );
}
