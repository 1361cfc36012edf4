//! Reads, lists, refusals and broken connections.

use poolkeeper::fence::Fence;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_list_follows_every_page_even_the_empty_ones() {
    let wire = Wire::new();
    wire.azure().settings.page_size = 2;
    wire.azure().settings.empty_pages = true;
    let mut numbers = Vec::new();
    let each = |instance: Value| numbers.push(instance["instanceId"].text().to_owned());
    wire.client()
        .await
        .list(&wire.instances(), &[("$expand", "instanceView")], each)
        .await
        .unwrap();
    assert_eq!(numbers, ["0", "1", "2", "3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_breaks_off_is_neither_complete_nor_absent() {
    let wire = Wire::new();
    let arm = wire.client().await;
    wire.azure().settings.page_size = 2;
    let list_error = async || arm.list(&wire.instances(), &[], drop).await.unwrap_err();
    let gone = Effect::Refuse(Refusal::new(404, "NotFound", "The skip token has expired."));
    wire.azure()
        .inject(Fault::on("GET", "/virtualMachines", gone).after(1));
    assert_eq!(list_error().await.class, Class::Unavailable);

    let deep = format!(
        "{{\"value\": [{}{}]}}",
        "[".repeat(10_000),
        "]".repeat(10_000)
    );
    let endless = json!({"value": [], "nextLink": "https://127.0.0.1/again"}).to_string();
    for (status, body) in [
        (200, "{}"),
        (200, "<html>"),
        (200, ""),
        (404, "<html>"),
        (200, &deep),
        (200, &endless),
    ] {
        let body = Bytes::from(body.to_owned());
        wire.tamper(move |_, answer| {
            *answer = Response::builder()
                .status(status)
                .body(body.clone())
                .unwrap()
        });
        assert_eq!(list_error().await.class, Class::Unavailable);
    }
}

#[tokio::test(start_paused = true)]
async fn the_token_follows_no_link_to_another_host() {
    for origin in [
        "https://elsewhere.example",
        "http://127.0.0.1",
        "https://127.0.0.1:8443",
        "//127.0.0.2",
    ] {
        let wire = Wire::new();
        let arm = wire.client().await;
        wire.azure().origin = origin.into();
        wire.azure().settings.page_size = 2;
        wire.azure().settings.latency = Latency::fixed(seconds(3));
        assert!(
            arm.list(&wire.instances(), &[], drop)
                .await
                .unwrap_err()
                .message
                .contains("another host")
        );
        assert!(wire.create_address(&arm, "front").await.unwrap().is_final);
        assert!(
            wire.urls()
                .iter()
                .all(|url| url.starts_with("https://127.0.0.1/")),
            "{:?}",
            wire.urls()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_may_spell_out_the_port() {
    let wire = Wire::new();
    let arm = wire.client().await;
    wire.azure().origin = "https://127.0.0.1:443".into();
    wire.azure().settings.page_size = 2;
    arm.list(&wire.instances(), &[], drop).await.unwrap();
    assert_eq!(wire.count(Role::Read), 3);
}

#[tokio::test(start_paused = true)]
async fn a_name_stays_inside_its_segment() {
    let wire = Wire::new();
    let (arm, list) = (
        wire.client().await,
        wire.id("publicIPAddresses/x")
            .trim_end_matches('x')
            .to_owned(),
    );
    for (name, sent) in [
        ("a?b=c#d", "a%3Fb=c%23d"),
        ("%2e%2e", "%252e%252e"),
        ("a\\b c", "a%5Cb%20c"),
    ] {
        assert!(arm.get(&format!("{list}{name}"), &[]).await.is_err());
        assert_eq!(
            wire.urls().pop().unwrap(),
            format!("https://127.0.0.1{list}{sent}?api-version=2025-05-01")
        );
    }
    for name in ["..", ".", "", ".\n.", "../loadBalancers/other"] {
        assert_eq!(
            arm.get(&format!("{list}{name}"), &[])
                .await
                .unwrap_err()
                .code,
            "InvalidPath"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_outlasts_a_server_error_a_reset_and_a_hang_but_not_an_outage() {
    let wire = Wire::new();
    let (arm, outage) = (
        wire.client().await,
        Effect::Refuse(Refusal::new(503, "ServiceUnavailable", "Try later.")),
    );
    for effect in [outage.clone(), Effect::ResetBeforeApplying, Effect::Hang] {
        wire.azure().inject(Fault::on("GET", GROUP, effect));
    }
    assert_eq!(wire.read_group(&arm).await.unwrap()["name"], "alpha-nsg");
    wire.azure()
        .inject(Fault::on("GET", GROUP, outage).always());
    let error = wire.read_group(&arm).await.unwrap_err();
    assert_eq!(
        (error.class, error.to_string()),
        (Class::Unavailable, "ServiceUnavailable: Try later.".into())
    );
    assert_eq!(wire.count(Role::Read), 8);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_been_applied_is_not_sent_again() {
    let late = Effect::RefuseAfterApplying(Refusal::new(504, "GatewayTimeout", "No answer."));
    for effect in [late, Effect::ResetAfterApplying, Effect::Hang] {
        let wire = Wire::new();
        wire.azure().inject(Fault::on("PUT", "/front", effect));
        assert_eq!(
            wire.create_address(&wire.client().await, "front")
                .await
                .unwrap_err()
                .class,
            Class::Unavailable
        );
        assert_eq!(wire.count(Role::Write), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn conditions_guard_against_other_writers() {
    let wire = Wire::new();
    let arm = wire.client().await;
    let group = wire.read_group(&arm).await.unwrap();
    let write = Write {
        condition: Condition::Matches(group["etag"].text().into()),
        ..put(wire.id(GROUP), group)
    };
    arm.write(write.clone()).await.unwrap();
    assert_eq!(
        arm.write(write).await.unwrap_err().class,
        Class::Precondition
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_keeps_azures_code_and_details_in_any_letter_case() {
    let wire = Wire::new();
    let arm = wire.client().await;
    assert_eq!(
        arm.get(&wire.id("loadBalancers/none"), &[])
            .await
            .unwrap_err()
            .class,
        Class::NotFound
    );
    let error = json!({"Error": {"Code": "Bad", "Message": "No.\r\n", "Details": [{"Code": "Why", "Message": "So."}]}});
    wire.tamper(move |_, answer| *answer = reply(400, error.clone()));
    let error = wire.read_group(&arm).await.unwrap_err();
    assert_eq!(
        (error.class, error.to_string()),
        (Class::Refused, "Bad: No. (Why: So.)".into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_403_names_the_missing_action() {
    let wire = Wire::of(Fleet {
        load_balancers: vec![LoadBalancer::new("front", "pool")],
        ..Fleet::default()
    });
    let (arm, id) = (wire.client().await, wire.id("loadBalancers/front"));
    wire.azure().settings.allowed_actions = Some(vec!["Microsoft.Network/loadBalancers/*".into()]);
    let error = wire.read_group(&arm).await.unwrap_err();
    assert_eq!(error.class, Class::Forbidden);
    assert!(
        error
            .message
            .contains("lacks Microsoft.Network/networkSecurityGroups/read on /subscriptions/"),
        "{error}"
    );
    let linked = arm
        .write(put(id.clone(), arm.get(&id, &[]).await.unwrap()))
        .await
        .unwrap_err();
    assert!(
        linked
            .message
            .contains("lacks Microsoft.Network/publicIPAddresses/join/action on /sub"),
        "{linked}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waited_for_quota_is_not_sent_once_the_fence_has_closed() {
    let (wire, fence) = (Wire::new(), Fence::closed());
    let arm = wire.client().await;
    assert_eq!(
        wire.create_address(&arm.read_only(), "front")
            .await
            .unwrap_err()
            .code,
        "Fenced"
    );
    fence.open_until(Instant::now() + seconds(10));
    wire.azure().inject(Fault::on(
        "PUT",
        "/front",
        Effect::Refuse(Refusal::throttled(20)),
    ));
    let arm = arm.fenced(fence);
    assert_eq!(
        wire.create_address(&arm, "front").await.unwrap_err().code,
        "Fenced"
    );
    assert_eq!(wire.count(Role::Write), 1);
    wire.read_group(&arm).await.unwrap();
}
