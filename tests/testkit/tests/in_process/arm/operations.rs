//! The client follows a long-running operation to its end, with few polls.

use arm_simulator::Polling;

use super::*;

fn slow(duration: u64) -> Arc<Wire> {
    let wire = Wire::new();
    wire.azure().settings.latency = Latency::fixed(seconds(duration));
    wire
}

#[tokio::test(start_paused = true)]
async fn a_write_returns_when_its_operation_has_ended_however_that_is_shown() {
    for polling in [
        Polling::AsyncOperation,
        Polling::Location,
        Polling::Resource,
    ] {
        let wire = slow(20);
        wire.azure().settings.polling = polling;
        let (arm, began, path) = (
            wire.client().await,
            Instant::now(),
            wire.id("publicIPAddresses/front"),
        );
        let written = wire.create_address(&arm, "front").await.unwrap();
        assert!(
            (seconds(20)..seconds(31)).contains(&began.elapsed()),
            "{polling:?} {:?}",
            began.elapsed()
        );
        assert_eq!(written.is_final, polling != Polling::AsyncOperation);
        assert_eq!(
            written.is_final,
            written.resource.unwrap().prop("ipAddress").is_string()
        );
        arm.write(Write {
            method: Method::DELETE,
            path,
            body: None,
            condition: Condition::None,
        })
        .await
        .unwrap();
        assert!(began.elapsed() > seconds(40) && wire.azure().names(Kind::PublicIp).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn polls_are_few_and_never_sooner_than_azure_asks() {
    for (duration, hint, most) in [
        (7, Some(10), 1),
        (25, Some(10), 3),
        (300, Some(1), 45),
        (30, None, 12),
    ] {
        let wire = slow(duration);
        wire.azure().settings.poll_hint = hint;
        wire.create_address(&wire.client().await, "front")
            .await
            .unwrap();
        assert!(
            wire.count(Role::Poll) <= most,
            "{} polls in {duration} s",
            wire.count(Role::Poll)
        );
        assert!(
            wire.azure()
                .calls
                .windows(2)
                .all(|pair| pair[1].at - pair[0].at >= seconds(hint.unwrap_or(0)))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn many_operations_without_a_hint_leave_read_quota_for_other_work() {
    let wire = slow(2);
    wire.azure().settings.poll_hint = None;
    let (arm, names) = (
        wire.client().await,
        (0..100)
            .map(|number| format!("front{number}"))
            .collect::<Vec<_>>(),
    );
    futures::future::try_join_all(names.iter().map(|name| wire.create_address(&arm, name)))
        .await
        .unwrap();
    assert!(
        wire.count(Role::Poll) <= 200,
        "{} polls",
        wire.count(Role::Poll)
    );
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_fails_is_cancelled_or_never_ends_says_so() {
    let failure = |code| Refusal::new(400, code, "It failed.");
    for (effect, class, code) in [
        (
            Effect::FailLate(failure("DnsRecordInUse")),
            Class::Refused,
            "DnsRecordInUse",
        ),
        (
            Effect::LeaveFailed(failure("InternalServerError")),
            Class::Unavailable,
            "InternalServerError",
        ),
        (Effect::Cancel, Class::Busy, "Canceled"),
        (Effect::NeverEnd, Class::Unavailable, "OperationTimedOut"),
    ] {
        let wire = slow(5);
        wire.azure().inject(Fault::on("PUT", "/front", effect));
        let error = wire
            .create_address(&wire.client().await, "front")
            .await
            .unwrap_err();
        assert_eq!(
            (error.class, error.code.as_str(), error.accepted),
            (class, code, true)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_poll_says_nothing_about_the_operation() {
    let wire = slow(5);
    let arm = wire.client().await;
    let refuse = |status, code| {
        Fault::on(
            "GET",
            "/operations/",
            Effect::Refuse(Refusal::new(status, code, "No.")),
        )
    };
    wire.azure().inject(refuse(404, "NotFound"));
    wire.azure()
        .inject(refuse(500, "InternalServerError").times(6));
    wire.create_address(&arm, "front").await.unwrap();
    wire.azure().inject(refuse(404, "NotFound").always());
    assert_eq!(
        wire.create_address(&arm, "back").await.unwrap_err().class,
        Class::Unavailable
    );
}

async fn create_addresses(wire: &Wire, arm: &Arm, count: usize) -> Vec<Result<Written, ArmError>> {
    let names = Vec::from_iter((0..count).map(|number| format!("front{number}")));
    futures::future::join_all(names.iter().map(|name| wire.create_address(arm, name))).await
}

#[tokio::test(start_paused = true)]
async fn one_list_stands_in_for_the_polls_of_many_operations_and_hides_no_failure() {
    let wire = Wire::new();
    wire.azure().settings.latency = Latency::between(seconds(5), seconds(15));
    wire.azure().settings.poll_hint = Some(1);
    let failure = Effect::LeaveFailed(Refusal::new(400, "DnsRecordInUse", "It failed."));
    wire.azure().inject(Fault::on("PUT", "/front59", failure));
    let mut results = create_addresses(&wire, &wire.client().await, 60).await;
    assert_eq!(results.pop().unwrap().unwrap_err().code, "DnsRecordInUse");
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(wire.azure().busy_until(), None);
    let reads = wire.count(Role::Poll) + wire.count(Role::Read);
    assert!(reads < 60, "{reads} polls and reads");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_lags_ends_no_operation_early_and_holds_none_up_for_long() {
    let wire = slow(4);
    let arm = wire.client().await;
    wire.azure().settings.list_lag = seconds(120);
    wire.azure().settings.poll_hint = Some(1);
    create_addresses(&wire, &arm, 20).await;
    sleep(seconds(200)).await;
    // Lists go on showing the addresses that are deleted here.
    for number in 0..20 {
        wire.azure()
            .delete(&format!("publicIPAddresses/front{number}"))
            .unwrap();
    }
    let began = Instant::now();
    let results = create_addresses(&wire, &arm, 20).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(wire.azure().busy_until(), None);
    assert!(began.elapsed() < seconds(20));
}

#[tokio::test(start_paused = true)]
async fn the_first_poll_waits_as_long_as_such_writes_have_been_taking() {
    let wire = slow(12);
    wire.azure().settings.poll_hint = Some(1);
    let arm = wire.client().await;
    let polls_for = async |name: &str| {
        let (before, began) = (wire.count(Role::Poll), Instant::now());
        wire.create_address(&arm, name).await.unwrap();
        (wire.count(Role::Poll) - before, began.elapsed())
    };
    for name in ["a", "b", "c"] {
        assert!(polls_for(name).await.0 > 8);
    }
    assert!(polls_for("d").await.0 <= 3);
    wire.azure().settings.latency = Latency::fixed(seconds(1));
    for name in ["e", "f", "g", "h"] {
        polls_for(name).await;
    }
    assert!(polls_for("i").await.1 < seconds(2));
}
