//! Long-running operations.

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
        (300, Some(1), 35),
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
