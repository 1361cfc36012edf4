//! What the controller believes while Azure's reads trail its writes.

use std::time::Duration;

use arm_simulator::Polling;
use poolkeeper::model::{LAG_BOUND, Read, ResourceId};
use testkit::prelude::*;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

async fn serving() -> Rig {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 2));
    rig.flag("--refresh-interval=10s");
    rig.start().await;
    rig.create(Service::new("web")).await;
    rig.run_for(LAG_BOUND).await;
    rig
}

/// The rules of the load balancer, as the controller knows them.
async fn known_rules(rig: &Rig) -> usize {
    let known = rig.snapshot().await.azure.load_balancers;
    known.values().map(|found| found.rules.len()).sum()
}

#[tokio::test(start_paused = true)]
async fn a_lagging_read_never_takes_the_inventory_back_and_no_write_is_repeated() {
    for (list_lag, get_lag, polling) in [
        (8, 0, Polling::AsyncOperation),
        (8, 8, Polling::AsyncOperation),
        (8, 8, Polling::Resource),
        (60, 0, Polling::AsyncOperation),
    ] {
        let case = format!("lists {list_lag} s, GETs {get_lag} s, {polling:?}");
        let mut rig = serving().await;
        rig.take_writes();
        rig.azure(|azure| {
            azure.settings.polling = polling;
            (azure.settings.list_lag, azure.settings.get_lag) =
                (seconds(list_lag), seconds(get_lag));
        });
        let mut most = 0;
        for second in 0..120 {
            if second < 6 {
                rig.submit(Service::new(&format!("shop-{second}")));
            }
            rig.run_for(seconds(1)).await;
            let known = known_rules(&rig).await;
            assert!(known >= most, "{case}: {most} rules became {known}");
            most = known;
        }
        assert_eq!(most, 7, "{case}");
        let writes = rig.take_writes();
        let creations = writes
            .iter()
            .filter(|call| call.is("PUT", "/publicIPAddresses/"));
        assert_eq!(creations.count(), 6, "{case}");
        assert!(writes.iter().all(|call| call.status < 300), "{case}");
        assert_eq!(rig.warnings(), [""; 0], "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_list_does_not_bring_back_what_was_deleted() {
    let mut rig = serving().await;
    let known = rig.snapshot().await.azure;
    let load_balancer: &ResourceId = known.load_balancers.keys().next().unwrap();
    rig.azure(|azure| azure.settings.list_lag = seconds(60));
    rig.take_writes();
    rig.delete_service("web").await;
    rig.submit(Service::new("api").internal());
    for _ in 0..90 {
        assert!(rig.snapshot().await.azure.is_absent(load_balancer));
        rig.run_for(seconds(1)).await;
    }
    let writes = rig.take_writes();
    assert_eq!(
        writes.iter().filter(|call| call.is("DELETE", "/")).count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_was_lost_stays_pending_until_a_read_can_be_believed() {
    for (effect, least, most) in [
        (Effect::ResetBeforeApplying, 9, 11),
        (Effect::ResetAfterApplying, 1, 5),
    ] {
        let mut rig = serving().await;
        rig.azure(|azure| {
            azure.inject(Fault::on("PUT", "/networkSecurityGroups/", effect.clone()))
        });
        rig.take_writes();
        rig.kubernetes(|store| {
            store.edit_service("web", |web| {
                web["spec"]["loadBalancerSourceRanges"] = json!(["198.51.100.0/24"])
            })
        });
        let mut pending_for = 0;
        for _ in 0..20 {
            rig.run_for(seconds(1)).await;
            let pending = rig.snapshot().await.activity.pending;
            let writes =
                rig.azure(|azure| azure.calls.iter().filter(|call| call.is_write()).count());
            pending_for +=
                usize::from(writes == 1 && pending.values().any(|parts| !parts.is_empty()));
        }
        assert!(
            (least..=most).contains(&pending_for),
            "{effect:?}: {pending_for} s"
        );
        assert!(
            !rig.cloud()
                .reaches("192.0.2.9", &rig.address("web"), "Tcp", 80)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_resources_own_not_found_proves_it_absent() {
    let mut rig = serving().await;
    let known = rig.snapshot().await.azure;
    let load_balancer = known.load_balancers.keys().next().unwrap();
    let not_found = |code| Effect::Refuse(Refusal::new(404, code, "No."));
    for (path, code) in [
        ("/loadBalancers$", "ResourceGroupNotFound"),
        ("/loadBalancers", "InvalidResourceType"),
    ] {
        rig.azure(|azure| azure.inject(Fault::on("GET", path, not_found(code)).always()));
        for _ in 0..60 {
            rig.run_for(seconds(1)).await;
            assert!(rig.snapshot().await.azure.contains(load_balancer), "{code}");
        }
        rig.azure(|azure| azure.clear_faults());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_edit_is_no_read_of_the_machines_power_state() {
    let (mut rig, _) = Rig::started(1).await;
    rig.run_for(seconds(5)).await;
    let before = rig.snapshot().await;
    rig.expose(Service::new("web")).await;
    let instance = before.azure.machines.keys().next().unwrap();
    let read = Read::Get(instance.clone());
    let after = rig.snapshot().await.azure;
    assert_eq!(after.profiles[instance].pools().count(), 1);
    assert_eq!(after.answered(&read), before.azure.answered(&read));
}
