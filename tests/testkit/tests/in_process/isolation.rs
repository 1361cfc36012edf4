//! One refused Service or node, or one failing call, holds up nothing else.

use std::time::Duration;

use arm_simulator::Call;
use testkit::prelude::*;

const MINUTE: Duration = Duration::from_secs(60);

fn sends_port_666(call: &Call) -> bool {
    call.is("PUT", "/loadBalancers/")
        && call
            .body
            .as_ref()
            .is_some_and(|body| body.to_string().contains("\"frontendPort\":666"))
}

/// Twenty Services made together, of which Azure refuses `bad` without naming it.
async fn one_bad_among_twenty() -> Rig {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 2));
    let refusal = Effect::Refuse(Refusal::new(400, "Unlucky", "No hint here."));
    rig.azure(|azure| azure.inject(Fault::when(sends_port_666, refusal).always()));
    rig.submit(Service::new("bad").internal().ports(&[666]));
    for number in 1..20 {
        rig.submit(Service::new(&format!("web-{number}")).internal());
    }
    rig.start().await;
    rig.run_for(MINUTE).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_service_that_azure_refuses_without_naming_it_is_warned_and_is_served_once_accepted() {
    let mut rig = one_bad_among_twenty().await;
    (1..20).for_each(|number| assert_eq!(rig.serving(&format!("web-{number}")).len(), 2));
    rig.assert_warned("bad", &["Unlucky", "No hint here"]);
    assert_eq!(rig.warnings().len(), 1);

    rig.take_writes();
    rig.run_for(30 * MINUTE).await;
    assert!((5..15).contains(&rig.take_writes().len()));

    rig.azure(|azure| azure.clear_faults());
    rig.settle().await;
    assert_eq!(rig.serving("bad").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_corrected_service_does_not_wait_out_its_back_off() {
    let mut rig = one_bad_among_twenty().await;
    rig.run_for(20 * MINUTE).await;
    rig.kubernetes(|store| {
        store.edit_service("bad", |service| {
            service["spec"]["ports"][0]["port"] = 667.into()
        })
    });
    rig.run_for(Duration::from_secs(10)).await;
    assert_eq!(rig.serving("bad").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_refused_node_is_warned_and_the_rest_join() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 3));
    rig.refuse("PUT", "/virtualMachines/0$", 400, "DiskFull");
    rig.submit(Service::new("web"));
    rig.start().await;
    rig.run_for(MINUTE).await;
    assert_eq!(rig.serving("web"), hosts[1..]);
    let warnings = rig.warnings();
    assert!(
        matches!(&warnings[..], [only] if only.contains(&hosts[0]) && only.contains("DiskFull")),
        "{warnings:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_controller_recovers_from_every_way_for_a_write_to_fail() {
    let error = || Refusal::new(500, "InternalServerError", "An error occurred.");
    let effects = [
        Effect::Refuse(error()),
        Effect::Refuse(Refusal::busy(11)),
        Effect::RefuseAfterApplying(error()),
        Effect::FailLate(error()),
        Effect::LeaveFailed(error()),
        Effect::Cancel,
        Effect::NeverEnd,
        Effect::Hang,
        Effect::ResetBeforeApplying,
        Effect::ResetAfterApplying,
    ];
    for effect in effects {
        let mut rig = Rig::default();
        let hosts = [
            rig.add(Machines::scale_set("pool", 1)),
            rig.add(Machines::standalone("solo", 1)),
        ]
        .concat();
        for target in [
            "/publicIPAddresses/",
            "/loadBalancers/",
            "/networkSecurityGroups/",
            "/pool$",
            "/networkInterfaces/",
        ] {
            rig.azure(|azure| azure.inject(Fault::on("PUT", target, effect.clone())));
        }
        rig.submit(Service::new("web"));
        rig.start().await;
        assert!(rig.settles_within(90 * MINUTE).await, "{effect:?}");
        assert_eq!(rig.serving("web"), hosts, "{effect:?}");
        assert!(
            rig.cloud()
                .reaches("192.0.2.9", &rig.address("web"), "Tcp", 80),
            "{effect:?}"
        );
        rig.delete_service("web").await;
        rig.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_scale_set_that_cannot_be_listed_delays_only_its_own_nodes() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 1));
    rig.add(Machines::scale_set("slow", 1));
    rig.azure(|azure| {
        azure.inject(Fault::on("GET", "/slow/virtualMachines", Effect::Hang).always())
    });
    rig.submit(Service::new("web"));
    rig.start().await;
    rig.run_for(MINUTE).await;
    assert_eq!(rig.serving("web"), hosts);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_to_kubernetes_is_reported_and_retried() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 1));
    rig.kubernetes(|store| store.failing_writes = 3);
    rig.start().await;
    rig.create(Service::new("web")).await;
    assert_eq!(rig.serving("web"), hosts);
    rig.assert_warned("web", &["the API server is unavailable"]);
}
