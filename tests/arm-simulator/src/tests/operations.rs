//! Long-running operations and injected faults.

use super::*;

fn slow_simulator() -> Simulator {
    let mut azure = simulator();
    azure.settings.latency = Latency::fixed(Duration::from_secs(10));
    azure
}

fn outcome(azure: &mut Simulator, accepted: &Reply) -> Value {
    let poll = azure.fetch(accepted.header("azure-asyncoperation"));
    assert_eq!(poll.status, 200);
    poll.body
}

#[tokio::test(start_paused = true)]
async fn a_new_address_has_no_value_and_a_stale_etag_until_its_operation_ends() {
    let (mut azure, path) = (slow_simulator(), "publicIPAddresses/new");
    let body = json!({
        "location": "westeurope", "sku": {"name": "Standard"}, "properties": {"publicIPAllocationMethod": "Static"},
    });
    let accepted = azure.send("PUT", path, body);
    assert_eq!(
        (
            accepted.status,
            accepted.body.prop("provisioningState").text()
        ),
        (201, "Updating")
    );
    assert!(accepted.body.prop("ipAddress").is_null());
    assert_eq!(outcome(&mut azure, &accepted)["status"], "InProgress");
    wait(10).await;
    assert_eq!(outcome(&mut azure, &accepted)["status"], "Succeeded");
    assert!(azure.get(path).prop("ipAddress").is_string());
    assert_ne!(azure.get(path)["etag"], accepted.body["etag"]);
}

#[tokio::test(start_paused = true)]
async fn a_location_answers_202_until_the_end() {
    let mut azure = slow_simulator();
    azure.settings.polling = Polling::Location;
    let accepted = azure.send("DELETE", "loadBalancers/back", Value::Null);
    assert_eq!(
        (accepted.status, accepted.header("azure-asyncoperation")),
        (202, "")
    );
    assert_eq!(azure.fetch(accepted.header("location")).status, 202);
    assert_eq!(
        azure.get("loadBalancers/back").prop("provisioningState"),
        "Deleting"
    );
    wait(10).await;
    assert_eq!(azure.fetch(accepted.header("location")).status, 204);
    assert_eq!(azure.fetch("loadBalancers/back").status, 404);
}

#[tokio::test(start_paused = true)]
async fn without_a_polling_header_only_the_resource_tells() {
    let mut azure = slow_simulator();
    azure.settings.polling = Polling::Resource;
    let accepted = azure.tag_group("a");
    assert_eq!(
        (
            accepted.header("azure-asyncoperation"),
            accepted.header("location")
        ),
        ("", "")
    );
    assert_eq!(
        azure.fetch(GROUP).body.prop("provisioningState"),
        "Updating"
    );
    wait(10).await;
    assert_eq!(
        azure.fetch(GROUP).body.prop("provisioningState"),
        "Succeeded"
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_write_cancels_a_running_one_or_is_told_to_wait() {
    let mut azure = slow_simulator();
    let (first, _) = (azure.tag_group("a"), azure.tag_group("b"));
    let cancelled = outcome(&mut azure, &first);
    assert_eq!(cancelled["status"], "Canceled");
    assert_eq!(
        cancelled["error"]["details"][0]["code"],
        "CanceledAndSupersededDueToAnotherOperation"
    );
    azure.settings.refuse_overlapping_writes = true;
    let busy = azure.tag_group("c");
    assert_eq!(
        (busy.error(), busy.detail()),
        (
            (429, "RetryableError"),
            "RetryableErrorDueToAnotherOperation"
        )
    );
    assert_eq!(azure.get(GROUP)["tags"]["tag"], "b");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_updating_holds_up_its_load_balancer() {
    let mut azure = slow_simulator();
    let nic = join(&mut azure, "db-0", &["back/pool"]).unwrap();
    azure.send("PUT", "networkInterfaces/db-0-nic", nic);
    let held = azure.send(
        "PUT",
        "loadBalancers/back/backendAddressPools/other",
        json!({}),
    );
    assert_eq!(
        (held.error(), held.detail()),
        ((429, "RetryableError"), "ReferencedResourceNotProvisioned")
    );
}

#[tokio::test(start_paused = true)]
async fn an_accepted_write_can_end_badly_and_another_put_repairs_it() {
    let error = || Refusal::new(500, "InternalServerError", "An error occurred.");
    for (effect, status, applied, state) in [
        (Effect::FailLate(error()), "Failed", false, "Succeeded"),
        (Effect::LeaveFailed(error()), "Failed", true, "Failed"),
        (Effect::Cancel, "Canceled", false, "Succeeded"),
        (Effect::NeverEnd, "InProgress", true, "Updating"),
    ] {
        let mut azure = slow_simulator();
        azure.inject(Fault::on("PUT", GROUP, effect));
        let accepted = azure.tag_group("a");
        wait(1000).await;
        assert_eq!(outcome(&mut azure, &accepted)["status"], status);
        let group = azure.get(GROUP);
        assert_eq!(
            (
                group["tags"]["tag"] == "a",
                group.prop("provisioningState").text()
            ),
            (applied, state)
        );
        azure.tag_group("b");
        wait(10).await;
        assert_eq!(
            azure.fetch(GROUP).body.prop("provisioningState"),
            "Succeeded"
        );
    }
}

#[test]
fn a_lost_reply_says_nothing_about_the_write() {
    for (effect, applied) in [
        (Effect::Hang, false),
        (Effect::ResetBeforeApplying, false),
        (Effect::ResetAfterApplying, true),
    ] {
        let mut azure = simulator();
        azure.inject(Fault::on("PUT", GROUP, effect));
        assert!(
            azure
                .try_call(
                    "PUT",
                    GROUP,
                    &[],
                    r#"{"location": "westeurope", "tags": {"tag": "a"}}"#
                )
                .is_err()
        );
        assert_eq!(azure.get(GROUP)["tags"]["tag"] == "a", applied);
    }
}

#[test]
fn a_fault_affects_only_the_calls_that_it_names() {
    let mut azure = simulator();
    azure.inject(
        Fault::on(
            "GET",
            "/loadBalancers$",
            Effect::Refuse(Refusal::throttled(4)),
        )
        .after(1)
        .times(2),
    );
    assert_eq!(azure.fetch(BALANCER).status, 200);
    assert_eq!(
        [0; 4].map(|_| azure.fetch("loadBalancers").status),
        [200, 429, 429, 200]
    );
}
