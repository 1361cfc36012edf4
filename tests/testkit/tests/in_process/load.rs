//! Call rates and convergence under load and faults, with writes of 1 s and ARM's throttling.
//! `cargo xtask bench` measures the memory of the same situations.

use std::{collections::VecDeque, time::Duration};

use arm_simulator::{Latency, Outage, Throttling};
use poolkeeper::model::service::{KEYS, PORT_KEYS};
use testkit::{manifests::pasted_ranges, prelude::*};

const CLIENT: &str = "203.0.113.9";
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// That many nodes serve `web`. Returns their names.
async fn serving(nodes: usize) -> (Rig, Vec<String>) {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", nodes));
    rig.azure(|azure| (azure.settings.latency, azure.settings.log_bodies) = (Latency::NONE, false));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.azure(|azure| {
        azure.settings.latency = Latency::fixed(SECOND);
        azure.settings.throttling = Throttling::Public;
        azure.calls.clear();
    });
    (rig, hosts)
}

fn is_served(rig: &Rig, service: &str) -> bool {
    !rig.answering(CLIENT, service, 80).is_empty()
}

async fn assert_deleting_all_leaves_nothing(rig: &mut Rig) {
    rig.kubernetes(|store| {
        for service in Vec::from_iter(store.cluster.services.keys().cloned()) {
            store.delete_service(&service);
        }
    });
    rig.settle().await;
    assert_eq!(rig.kubernetes(|store| store.cluster.services.len()), 0);
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn of_2000_services_the_300_that_fit_are_served_and_the_rest_cost_little() {
    let (mut rig, _) = serving(3).await;
    let mut names: Vec<String> = (1..2000).map(|number| format!("web-{number}")).collect();
    names.iter().for_each(|name| rig.submit(Service::new(name)));
    names.push("web".into());
    rig.run_for(MINUTE).await;
    assert_eq!(
        names.iter().filter(|name| is_served(&rig, name)).count(),
        300
    );

    rig.take_writes();
    rig.run_for(MINUTE).await;
    let writes = rig.take_writes().len();
    assert!(writes < 60, "{writes} writes in a minute");

    rig.begin_deleting("web");
    assert!(rig.within(MINUTE, |rig| !rig.has_service("web")).await);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_nodes_that_join_together_share_their_calls() {
    let mut rig = Rig::default();
    rig.azure(|azure| azure.settings.latency = Latency::fixed(SECOND));
    rig.add(Machines::scale_set("pool", 1).uninitialised());
    rig.azure(|azure| azure.attach_route_table());
    rig.enable_routes();
    rig.start().await;
    rig.settle().await;
    rig.take_calls();
    rig.scale_out("pool", 100);
    let routes = |rig: &Rig| {
        rig.cloud()
            .get("routeTables/alpha-routes")
            .list("routes")
            .len()
    };
    assert!(rig.within(MINUTE, |rig| routes(rig) == 101).await);
    let calls = Vec::from_iter(rig.take_calls().iter().map(ToString::to_string));
    assert!(calls.len() < 20, "{calls:#?}");
}

/// Takes a step each second. A Service that is created after 20 of them has 20 more to be served.
async fn assert_a_new_service_is_served_during(rig: &mut Rig, mut step: impl FnMut(&Rig, usize)) {
    for second in 0..40 {
        if second == 20 {
            rig.submit(Service::new("new"));
        }
        step(rig, second);
        rig.run_for(SECOND).await;
    }
    assert!(is_served(rig, "new"));
    rig.settle().await;
}

#[tokio::test(start_paused = true)]
async fn five_of_500_nodes_replaced_each_second_delay_no_service_and_leave_nothing() {
    let (mut rig, hosts) = serving(500).await;
    let mut hosts = VecDeque::from(hosts);
    assert_a_new_service_is_served_during(&mut rig, |rig, _| {
        for host in hosts.drain(..5) {
            rig.azure(|azure| azure.remove_machine(&host));
            rig.kubernetes(|store| store.delete_node(&host));
        }
        hosts.extend(rig.scale_out("pool", 5));
    })
    .await;
    assert_eq!(hosts, rig.answering(CLIENT, "new", 80));
    assert_deleting_all_leaves_nothing(&mut rig).await;
}

#[tokio::test(start_paused = true)]
async fn four_services_replaced_each_second_delay_no_other_and_leave_nothing() {
    const LIFETIME: usize = 10;
    let (mut rig, _) = serving(3).await;
    assert_a_new_service_is_served_during(&mut rig, |rig, second| {
        for number in 0..4 {
            rig.submit(Service::new(&format!("job-{second}-{number}")));
            if let Some(born) = second.checked_sub(LIFETIME) {
                rig.begin_deleting(&format!("job-{born}-{number}"));
            }
        }
    })
    .await;
    assert_eq!(rig.cloud().names(Kind::PublicIp).len(), 2 + 4 * LIFETIME);
    assert_deleting_all_leaves_nothing(&mut rig).await;
}

#[tokio::test(start_paused = true)]
async fn a_paste_of_250_kb_into_any_annotation_troubles_only_its_own_service() {
    let (mut rig, _) = serving(3).await;
    let (paste, address) = (pasted_ranges(), rig.address("web"));
    let web_is_served =
        rig.invariant(move |cloud| cloud.answering(CLIENT, &address, "Tcp", 80).len() == 3);
    let per_port = PORT_KEYS.map(|key| format!("port_80_{key}"));
    for key in KEYS.map(String::from).into_iter().chain(per_port) {
        let service = match key.starts_with("azure-pls-") || key.ends_with("internal-subnet") {
            true => Service::new("pasted")
                .internal()
                .annotate("azure-pls-create", "true"),
            false => Service::new("pasted"),
        };
        rig.kubernetes(|store| store.events.clear());
        rig.submit(service.annotate(&key, &paste));
        rig.submit(Service::new("new"));
        rig.run_for(20 * SECOND).await;
        assert!(is_served(&rig, "new"), "{key}");

        let warnings = rig.warnings_on("pasted");
        assert!(
            (1..=5).contains(&warnings.len()),
            "{key}: {} Warnings",
            warnings.len()
        );
        assert_eq!(
            rig.warnings().len(),
            warnings.len(),
            "{key}: others were warned"
        );
        for name in ["pasted", "new"] {
            rig.begin_deleting(name);
        }
        let are_gone = |rig: &Rig| !rig.has_service("pasted") && !rig.has_service("new");
        assert!(rig.within(MINUTE, are_gone).await, "{key}");
    }
    web_is_served.assert_held();
    assert_deleting_all_leaves_nothing(&mut rig).await;
}

/// Services are created and one is deleted during a minute of some outage.
async fn assert_recovers_from(begin: impl FnOnce(&mut arm_simulator::Simulator)) {
    let (mut rig, _) = serving(3).await;
    rig.azure(|azure| {
        azure.entra.sign_ins.clear();
        begin(azure);
    });
    let names: Vec<String> = (0..20).map(|number| format!("new-{number}")).collect();
    names.iter().for_each(|name| rig.submit(Service::new(name)));
    rig.begin_deleting("web");
    rig.run_for(MINUTE).await;
    let calls = rig.take_calls().len();
    let sign_ins = rig.azure(|azure| azure.entra.sign_ins.len());
    assert!(
        calls < 600 && sign_ins < 180,
        "{calls} calls and {sign_ins} sign-ins in a minute"
    );
    for name in &names {
        assert!(!rig.warnings_on(name).is_empty(), "{name} has no Warning");
    }

    rig.azure(|azure| {
        azure.clear_faults();
        azure.entra.outage = None;
    });
    let is_done =
        |rig: &Rig| !rig.has_service("web") && names.iter().all(|name| is_served(rig, name));
    assert!(rig.within(70 * SECOND, is_done).await);
    assert_eq!(rig.cloud().names(Kind::PublicIp).len(), names.len());
}

#[tokio::test(start_paused = true)]
async fn the_controller_recovers_from_a_minute_of_errors_from_arm() {
    let error = Effect::Refuse(Refusal::new(503, "ServiceUnavailable", "Try again later."));
    assert_recovers_from(|azure| azure.inject(Fault::on("*", "/", error).always())).await;
}

#[tokio::test(start_paused = true)]
async fn the_controller_recovers_from_a_minute_of_garbage_from_arm() {
    assert_recovers_from(|azure| azure.inject(Fault::on("*", "/", Effect::Garbage).always())).await;
}

#[tokio::test(start_paused = true)]
async fn the_controller_recovers_from_a_minute_of_errors_from_sign_in() {
    assert_recovers_from(|azure| {
        azure.entra.expire_tokens();
        azure.entra.outage = Some(Outage::Unavailable);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_controller_recovers_from_a_minute_of_garbage_from_sign_in() {
    assert_recovers_from(|azure| {
        azure.entra.expire_tokens();
        azure.entra.outage = Some(Outage::Garbage);
    })
    .await;
}
