//! How many calls, policy runs and events the controller spends.

use std::time::Duration;

use arm_simulator::{Latency, Role, Throttling};
use testkit::{in_process::Rig, prelude::*};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn count(rig: &Rig, role: Role) -> usize {
    rig.azure(|azure| azure.calls.iter().filter(|call| call.role == role).count())
}

fn reasons(rig: &Rig, subject: &str) -> Vec<&'static str> {
    rig.kubernetes(|store| {
        store
            .events
            .iter()
            .filter(|event| event.subject.to_string().starts_with(subject))
            .map(|e| e.reason)
            .collect()
    })
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_runs_no_policy_and_reads_little() {
    let mut rig = Rig::default();
    for set in 0..10 {
        rig.add(Machines::scale_set(&format!("pool{set}x"), 3));
    }
    rig.add(Machines::standalone("solo", 10));
    rig.start().await;
    rig.create(Service::new("web")).await;
    // The first listing after the writes brings new ETags.
    rig.run_for(11 * MINUTE).await;
    rig.take_writes();
    let policy_runs = rig.handle().progress().borrow().policy_runs;
    rig.run_for(30 * MINUTE).await;
    assert_eq!(rig.handle().progress().borrow().policy_runs, policy_runs);
    assert_eq!(count(&rig, Role::Write), 0);
    assert!(
        count(&rig, Role::Read) <= 30 * 8,
        "{} reads",
        count(&rig, Role::Read)
    );
}

#[tokio::test(start_paused = true)]
async fn services_made_together_share_their_writes_and_reads() {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 2));
    rig.start().await;
    rig.create(Service::new("old")).await;
    rig.take_writes();
    rig.kubernetes(|store| {
        (0..50).for_each(|number| store.create_service(Service::new(&format!("web-{number}")).0))
    });
    rig.settle().await;
    (0..50).for_each(|number| assert_eq!(rig.serving(&format!("web-{number}")).len(), 2));
    assert!(
        count(&rig, Role::Read) <= 15,
        "{} reads",
        count(&rig, Role::Read)
    );
    assert!(
        count(&rig, Role::Write) <= 50 + 4,
        "{} writes",
        count(&rig, Role::Write)
    );
}

#[tokio::test(start_paused = true)]
async fn instances_are_written_once_each_and_not_read_one_by_one() {
    let mut rig = Rig::default();
    rig.azure(|azure| azure.settings.throttling = Throttling::Public);
    rig.add(Machines::scale_set("pool", 120));
    rig.start().await;
    rig.create(Service::new("web")).await;
    rig.create(Service::new("api").internal()).await;
    assert_eq!(
        [rig.serving("web").len(), rig.serving("api").len()],
        [120, 120]
    );
    // Each load balancer's own GET must find nothing before it is made.
    let failed: Vec<_> = rig.azure(|azure| {
        azure
            .calls
            .iter()
            .map(|call| call.status)
            .filter(|status| status / 100 != 2)
            .collect()
    });
    assert_eq!(failed, [404, 404]);
    assert!(
        count(&rig, Role::Read) <= 40,
        "{} reads",
        count(&rig, Role::Read)
    );
    assert!(
        count(&rig, Role::Write) <= 2 * 120 + 8,
        "{} writes",
        count(&rig, Role::Write)
    );
    assert!(
        (50..120).contains(&reasons(&rig, "node").len()),
        "events on nodes are limited"
    );
}

#[tokio::test(start_paused = true)]
async fn writes_to_a_scale_set_thin_out_when_azure_reports_conflicts() {
    let mut rig = Rig::default();
    rig.azure(|azure| azure.settings.instance_writes_per_set = Some(4));
    rig.add(Machines::scale_set("pool", 100));
    rig.start().await;
    rig.create(Service::new("web")).await;
    assert_eq!(rig.serving("web").len(), 100);
    let conflicts = rig
        .take_writes()
        .iter()
        .filter(|call| call.status == 409)
        .count();
    assert!(conflicts < 150, "{conflicts} conflicts");
    assert_eq!(rig.warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_service_is_not_starved_by_a_long_run_of_joins() {
    let mut rig = Rig::default();
    rig.azure(|azure| {
        azure.settings.latency = Latency::between(Duration::from_secs(1), Duration::from_secs(5))
    });
    rig.set_delay(Latency::fixed(Duration::from_millis(500)));
    rig.flag("--scale-set-concurrency=12");
    rig.add(Machines::scale_set("pool", 200));
    rig.kubernetes(|store| store.create_service(Service::new("web").internal().0));
    rig.start().await;
    rig.run_for(Duration::from_secs(25)).await;
    rig.kubernetes(|store| store.create_service(Service::new("api").internal().0));
    rig.run_for(Duration::from_secs(40)).await;
    assert!(
        (1..200).contains(&rig.serving("api").len()),
        "{} have joined",
        rig.serving("api").len()
    );
}

#[tokio::test(start_paused = true)]
async fn events_follow_the_work_and_a_restart_brings_none() {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 1));
    rig.start().await;
    rig.create(Service::new("web")).await;
    rig.assert_restart_writes_nothing().await;
    rig.delete_service("web").await;
    let life = [
        "EnsuringLoadBalancer",
        "EnsuredLoadBalancer",
        "DeletingLoadBalancer",
        "DeletedLoadBalancer",
    ];
    assert_eq!(reasons(&rig, "service"), life);
    assert_eq!(reasons(&rig, "node"), ["JoinedPool", "LeftPool"]);
}

/// A cluster that serves `old`, on an Azure whose writes take 5 to 15 s from now on.
async fn slow_cluster() -> Rig {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 2));
    rig.start().await;
    rig.create(Service::new("old")).await;
    slow_down(&rig);
    rig
}

fn slow_down(rig: &Rig) {
    rig.azure(|azure| {
        azure.settings.latency = Latency::between(5 * SECOND, 15 * SECOND);
        azure.settings.poll_hint = Some(1);
        azure.settings.throttling = Throttling::Public;
    });
    rig.take_writes();
}

/// Does `action` for each of `count` Services, 20 ms apart, as `kubectl` would for one manifest.
async fn one_by_one(rig: &mut Rig, count: usize, action: impl Fn(&Rig, &str)) {
    for number in 0..count {
        action(rig, &format!("web-{number}"));
        rig.run_for(Duration::from_millis(20)).await;
    }
}

fn submit(rig: &Rig, name: &str) {
    rig.submit(Service::new(name));
}

fn delete(rig: &Rig, name: &str) {
    rig.kubernetes(|store| store.delete_service(name));
}

fn puts(rig: &Rig, fragment: &str) -> usize {
    rig.azure(|azure| {
        let calls = azure.calls.iter();
        calls.filter(|call| call.is("PUT", fragment)).count()
    })
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_services_takes_two_rounds_of_slow_writes_to_come_and_two_to_go() {
    let mut rig = slow_cluster().await;
    let shared_writes =
        |rig: &Rig| ["loadBalancers/", "networkSecurityGroups/"].map(|kind| puts(rig, kind));
    one_by_one(&mut rig, 60, submit).await;
    assert!(rig.settles_within(35 * SECOND).await);
    (0..60).for_each(|number| assert_eq!(rig.serving(&format!("web-{number}")).len(), 2));
    assert_eq!(shared_writes(&rig), [1, 1]);
    let reads = count(&rig, Role::Read) + count(&rig, Role::Poll);
    assert!(reads < 150, "{reads} reads and polls");

    rig.take_writes();
    one_by_one(&mut rig, 60, delete).await;
    assert!(rig.settles_within(35 * SECOND).await);
    assert_eq!(shared_writes(&rig), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_public_ip_that_never_comes_does_not_hold_up_the_rest_of_its_burst() {
    let mut rig = slow_cluster().await;
    rig.azure(|azure| {
        azure.settings.latency = Latency::fixed(2 * SECOND);
        azure.inject(Fault::on("PUT", "publicIPAddresses/", Effect::NeverEnd));
    });
    one_by_one(&mut rig, 8, submit).await;
    rig.run_for(7 * SECOND).await;
    (1..8).for_each(|number| assert_eq!(rig.serving(&format!("web-{number}")).len(), 2));
}

#[tokio::test(start_paused = true)]
async fn a_restriction_waits_for_no_burst() {
    let mut rig = slow_cluster().await;
    one_by_one(&mut rig, 60, submit).await;
    rig.run_for(7 * SECOND).await;
    assert_eq!(puts(&rig, "networkSecurityGroups/"), 0);
    rig.kubernetes(|store| {
        store.edit_service("old", |service| {
            service["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
        })
    });
    rig.run_for(Duration::from_millis(90)).await;
    assert_eq!(puts(&rig, "networkSecurityGroups/"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_endless_stream_of_services_does_not_put_off_the_first() {
    let mut rig = slow_cluster().await;
    one_by_one(&mut rig, 130, |rig, name| {
        rig.submit(Service::new(name).internal())
    })
    .await;
    assert_eq!(puts(&rig, "loadBalancers/"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_first_service_takes_four_rounds_of_slow_writes_and_under_two_reads_or_polls_for_each() {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("one", 100));
    rig.add(Machines::scale_set("two", 100));
    rig.start().await;
    rig.settle().await;
    slow_down(&rig);
    submit(&rig, "web");
    assert!(rig.settles_within(65 * SECOND).await);
    assert_eq!(rig.serving("web").len(), 200);
    let reads = count(&rig, Role::Read) + count(&rig, Role::Poll);
    assert!(reads < 2 * 205, "{reads} reads and polls");
}

#[tokio::test(start_paused = true)]
async fn new_local_services_get_their_members_with_their_pools_or_else_afterwards() {
    for (ignores_members, pool_writes) in [(false, 0), (true, 6)] {
        let mut rig = Rig::default();
        rig.configure(json!({
            "loadBalancerBackendPoolConfigurationType": "nodeIP",
            "multipleStandardLoadBalancerConfigurations": [{"name": "alpha", "primaryVMSet": "pool"}],
        }));
        rig.azure(|azure| azure.quirks.ignore_inline_ip_members = ignores_members);
        let nodes = rig.add(Machines::scale_set("pool", 7));
        rig.start().await;
        for number in 0..6 {
            let name = format!("web-{number}");
            rig.kubernetes(|store| store.set_endpoints(&name, &nodes[number..number + 2]));
            rig.submit(Service::new(&name).local());
        }
        rig.settle().await;
        for number in 0..6 {
            let serving = rig.serving(&format!("web-{number}"));
            assert_eq!(serving, nodes[number..number + 2]);
        }
        assert_eq!(puts(&rig, "backendAddressPools/"), pool_writes);
    }
}
