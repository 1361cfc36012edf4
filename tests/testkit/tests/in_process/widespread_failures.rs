//! Many refusals, failing reads or an outage cost little, and delay nothing that works.

use std::{collections::BTreeSet, time::Duration};

use arm_simulator::{Call, Latency, Role, Throttling};
use testkit::prelude::*;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// One public Service `web` on two nodes, with one-second writes and ARM's throttling.
async fn serving() -> Rig {
    let mut rig = Rig::default();
    rig.azure(|azure| {
        azure.settings.latency = Latency::fixed(seconds(1));
        azure.settings.throttling = Throttling::Public;
    });
    rig.add(Machines::scale_set("pool", 2));
    rig.start().await;
    rig.create(Service::new("web")).await;
    rig.take_writes();
    rig
}

fn submit_all(rig: &Rig, services: impl IntoIterator<Item = Service>) {
    for service in services {
        rig.submit(service);
    }
}

fn numbered(stem: &str, count: u16) -> impl Iterator<Item = (u16, Service)> {
    (0..count).map(move |number| (number, Service::new(&format!("{stem}-{number}"))))
}

fn refuse_when(
    rig: &Rig,
    matches: impl FnMut(&Call) -> bool + Send + 'static,
    status: u16,
    code: &str,
) {
    let refusal = Effect::Refuse(Refusal::new(status, code, "No hint here."));
    rig.azure(|azure| azure.inject(Fault::when(matches, refusal).always()));
}

/// The calls to ARM in a period.
async fn calls_during(rig: &mut Rig, period: Duration) -> Vec<Call> {
    rig.take_calls();
    rig.run_for(period).await;
    rig.take_calls()
}

#[tokio::test(start_paused = true)]
async fn twenty_services_that_a_policy_forbids_are_warned_and_delay_no_other() {
    let mut rig = serving().await;
    let opens_a_forbidden_port = |call: &Call| {
        let body = call
            .body
            .as_ref()
            .map(|body| body.to_string())
            .unwrap_or_default();
        call.is("PUT", "/networkSecurityGroups/")
            && (2200..2220).any(|port| body.contains(&format!("\"{port}\"")))
    };
    refuse_when(
        &rig,
        opens_a_forbidden_port,
        403,
        "RequestDisallowedByPolicy",
    );
    submit_all(
        &rig,
        numbered("git", 20).map(|(number, git)| git.ports(&[2200 + number])),
    );
    for (number, shop) in numbered("shop", 8) {
        rig.run_for(seconds(3)).await;
        submit_all(&rig, [shop]);
        rig.run_for(seconds(7)).await;
        let address = rig.address(&format!("shop-{number}"));
        assert!(rig.cloud().reaches("192.0.2.9", &address, "Tcp", 80));
    }
    for number in 0..20 {
        rig.assert_warned(&format!("git-{number}"), &["RequestDisallowedByPolicy"]);
    }
    let warnings = rig.warnings();
    assert!(
        warnings.iter().all(|warning| warning.contains("/git-")),
        "{warnings:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_spent_address_quota_costs_few_writes_and_a_deletion_still_lands() {
    let mut rig = serving().await;
    let mut left = 20_usize;
    let is_past_the_quota = move |call: &Call| {
        let creates = call.is("PUT", "/publicIPAddresses/") && call.if_match.is_none();
        let is_spent = left == 0;
        left = left.saturating_sub(creates.into());
        creates && is_spent
    };
    refuse_when(&rig, is_past_the_quota, 400, "PublicIPCountLimitReached");
    submit_all(&rig, numbered("shop", 290).map(|(_, shop)| shop));
    rig.run_for(seconds(60)).await;
    let served = (0..290).filter(|number| rig.has_address(&format!("shop-{number}")));
    assert_eq!(served.count(), 20);

    let calls = calls_during(&mut rig, seconds(60)).await;
    assert!(calls.len() < 40, "{} calls in a minute", calls.len());
    rig.begin_deleting("web");
    rig.run_for(seconds(6)).await;
    assert!(!rig.has_service("web"));
    let warned = rig
        .warnings()
        .into_iter()
        .filter(|warning| warning.contains("PublicIPCountLimitReached"));
    let warned: BTreeSet<_> = warned
        .filter_map(|warning| Some(warning.split_once(':')?.0.to_owned()))
        .collect();
    assert_eq!(warned.len(), 270);
}

#[tokio::test(start_paused = true)]
async fn mistyped_resource_groups_leave_the_read_quota_to_the_rest() {
    for (status, code) in [(403, "AuthorizationFailed"), (404, "ResourceGroupNotFound")] {
        let mut rig = serving().await;
        refuse_when(
            &rig,
            |call| call.is("*", "/resourceGroups/team-"),
            status,
            code,
        );
        let mistyped = |(number, bad): (u16, Service)| {
            bad.annotate(
                "azure-load-balancer-resource-group",
                &format!("team-{number}"),
            )
        };
        submit_all(&rig, numbered("bad", 250).map(mistyped));
        rig.run_for(seconds(5)).await;
        submit_all(&rig, [Service::new("shop")]);
        rig.run_for(seconds(8)).await;
        assert!(rig.has_address("shop"), "{code}");
        rig.run_for(seconds(30)).await;
        let calls = calls_during(&mut rig, seconds(60)).await;
        assert!(
            calls.len() < 90,
            "{code}: {} calls in a minute",
            calls.len()
        );
    }
}

/// Breaks Azure for a minute while forty Services are being made, and one after.
async fn assert_recovers_from(
    outage: impl FnOnce(&Rig),
    end_outage: impl FnOnce(&Rig),
    cause: &str,
) {
    let mut rig = serving().await;
    submit_all(&rig, numbered("shop", 40).map(|(_, shop)| shop));
    rig.run_for(Duration::from_millis(500)).await;
    outage(&rig);
    submit_all(&rig, [Service::new("late")]);
    let sign_ins = |rig: &Rig| rig.azure(|azure| azure.entra.sign_ins.len());
    let before = sign_ins(&rig);
    let calls = calls_during(&mut rig, seconds(60)).await;
    assert!(calls.len() < 6 * 60, "{cause}: {} calls", calls.len());
    assert!(sign_ins(&rig) - before < 2 * 60, "{cause}");
    let names: Vec<String> = (0..40)
        .map(|number| format!("shop-{number}"))
        .chain(["late".into()])
        .collect();
    for name in &names {
        rig.assert_warned(name, &[cause]);
    }
    end_outage(&rig);
    rig.run_for(seconds(70)).await;
    for name in &names {
        assert!(
            rig.cloud()
                .reaches("192.0.2.9", &rig.address(name), "Tcp", 80),
            "{cause}: {name}"
        );
    }
    assert_eq!(rig.azure(|azure| azure.names(Kind::PublicIp).len()), 42);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_arm_is_reported_and_costs_few_calls_until_it_ends() {
    for (status, code, cause) in [
        (500, "InternalServerError", "InternalServerError"),
        (503, "ServiceUnavailable", "ServiceUnavailable"),
        (
            401,
            "InvalidAuthenticationToken",
            "InvalidAuthenticationToken",
        ),
        (200, "Garbage", "UnreadableReply"),
    ] {
        let end_outage = |rig: &Rig| rig.azure(|azure| azure.clear_faults());
        assert_recovers_from(
            |rig| refuse_when(rig, |_| true, status, code),
            end_outage,
            cause,
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_sign_in_is_reported_and_costs_few_calls_until_it_ends() {
    let secrets = std::cell::RefCell::default();
    let swap = |rig: &Rig| {
        rig.azure(|azure| {
            azure.entra.revoke_tokens();
            std::mem::swap(&mut azure.entra.secrets, &mut secrets.borrow_mut());
        });
    };
    assert_recovers_from(swap, swap, "SignInFailed").await;
}

#[tokio::test(start_paused = true)]
async fn garbage_with_status_200_is_no_proof_that_a_write_landed() {
    let mut rig = serving().await;
    refuse_when(
        &rig,
        |call| call.is("DELETE", "/publicIPAddresses/"),
        200,
        "Garbage",
    );
    rig.begin_deleting("web");
    rig.run_for(seconds(60)).await;
    assert!(rig.azure(|azure| {
        azure
            .calls
            .iter()
            .any(|call| call.role == Role::Write && call.is("DELETE", "/publicIPAddresses/"))
    }));
    assert!(rig.has_service("web"));
    rig.azure(|azure| azure.clear_faults());
    rig.settle().await;
    assert!(!rig.has_service("web"));
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_deletion_does_not_queue_for_quota_behind_many_creations() {
    let mut rig = serving().await;
    rig.configure(json!({"obeyRateLimits": true, "publicIPAddressRateLimit": {
        "cloudProviderRateLimit": true, "cloudProviderRateLimitQPS": 100, "cloudProviderRateLimitBucket": 100,
        "cloudProviderRateLimitQPSWrite": 1, "cloudProviderRateLimitBucketWrite": 1,
    }}));
    rig.start().await;
    submit_all(&rig, numbered("shop", 60).map(|(_, shop)| shop));
    rig.run_for(seconds(5)).await;
    rig.begin_deleting("web");
    rig.run_for(seconds(15)).await;
    assert!(!rig.has_service("web"));
    assert!(rig.azure(|azure| azure.names(Kind::PublicIp).len()) < 30);
}
