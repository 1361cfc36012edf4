//! The client paces its calls to stay within Azure's quotas and the configured limits.

use arm_simulator::Throttling;
use futures::future::{join_all, try_join_all};

use super::*;

fn metered(throttling: Throttling) -> Arc<Wire> {
    let wire = Wire::new();
    wire.azure().settings.throttling = throttling;
    wire
}

fn throttled(wire: &Wire) -> usize {
    wire.azure()
        .calls
        .iter()
        .filter(|call| call.status == 429)
        .count()
}

async fn read_many(wire: &Wire, arm: &Arm, count: usize) -> Duration {
    let began = Instant::now();
    try_join_all((0..count).map(|_| wire.read_group(arm)))
        .await
        .unwrap();
    began.elapsed()
}

async fn touch(wire: &Wire, arm: &Arm, id: String) {
    let resource = wire.azure().find(&id).unwrap();
    let body = json!({"location": resource["location"], "properties": {}});
    arm.write(put(id, body)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_writes_uses_the_whole_quota_and_is_never_throttled() {
    let wire = metered(Throttling::Public);
    let (arm, began) = (wire.client().await, Instant::now());
    let names: Vec<String> = (0..400).map(|number| format!("address-{number}")).collect();
    try_join_all(names.iter().map(|name| wire.create_address(&arm, name)))
        .await
        .unwrap();
    assert_eq!(throttled(&wire), 0);
    // 200 at once, and the rest at 10 a second.
    assert!(began.elapsed() < seconds(22), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_restarted_process_learns_from_the_headers_what_is_left() {
    let wire = metered(Throttling::Public);
    read_many(&wire, &wire.client().await, 260).await;
    sleep(seconds(1)).await;
    let took = read_many(&wire, &wire.client().await, 275).await;
    assert_eq!(throttled(&wire), 0);
    assert!(took < seconds(14), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn two_processes_on_one_quota_both_finish() {
    let wire = metered(Throttling::Public);
    let (one, other) = (wire.client().await, wire.client().await);
    let (first, second) = tokio::join!(read_many(&wire, &one, 500), read_many(&wire, &other, 500));
    assert!(first.max(second) < seconds(45), "{first:?} {second:?}");
    assert!(throttled(&wire) < 10, "{}", throttled(&wire));
}

#[tokio::test(start_paused = true)]
async fn computes_limit_on_one_resource_is_kept_and_delays_no_other() {
    let wire = metered(Throttling::Public);
    let (arm, began) = (wire.client().await, Instant::now());
    let busy = join_all((0..16).map(|_| touch(&wire, &arm, wire.instances() + "/0")));
    let other = async {
        touch(&wire, &arm, wire.instances() + "/1").await;
        began.elapsed()
    };
    assert!(tokio::join!(busy, other).1 < seconds(2));
    assert_eq!(throttled(&wire), 0);
}

#[tokio::test(start_paused = true)]
async fn a_network_write_does_not_queue_behind_a_whole_scale_set() {
    let wire = Wire::of(Fleet::default().with(Machines::scale_set("pool", 320)));
    wire.azure().settings.throttling = Throttling::Public;
    let (arm, began) = (wire.client().await, Instant::now());
    let instances = join_all(
        (0..320).map(|number| touch(&wire, &arm, format!("{}/{number}", wire.instances()))),
    );
    let address = async {
        sleep(seconds(2)).await;
        wire.create_address(&arm, "front").await.unwrap();
        began.elapsed()
    };
    let (_, took) = tokio::join!(instances, address);
    assert!(
        took < seconds(4) && began.elapsed() > seconds(12),
        "{took:?} of {:?}",
        began.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn other_clouds_are_paced_by_the_hour() {
    let wire = metered(Throttling::Hourly);
    wire.azure().entra.cloud_name = "AzureChinaCloud".into();
    let (arm, path) = (wire.client().await, wire.id("publicIPAddresses/none"));
    // Refused writes spend quota too, and cost the simulator little.
    let write = || {
        arm.write(Write {
            condition: Condition::Matches("\"1\"".into()),
            ..put(path.clone(), json!({}))
        })
    };
    assert!(
        join_all((0..1300).map(|_| write()))
            .await
            .iter()
            .all(|outcome| outcome.as_ref().is_err_and(|e| e.status == 412))
    );
    assert_eq!(throttled(&wire), 0);
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_back_that_class_of_call_only() {
    let wire = Wire::new();
    let arm = wire.client().await;
    wire.azure().inject(Fault::on(
        "PUT",
        "/first",
        Effect::Refuse(Refusal::throttled(1200)),
    ));
    let later = async {
        sleep(seconds(1)).await;
        assert!(read_many(&wire, &arm, 3).await < seconds(1));
        wire.create_address(&arm, "second").await
    };
    tokio::try_join!(wire.create_address(&arm, "first"), later).unwrap();
    let times: Vec<Duration> = wire
        .azure()
        .calls
        .iter()
        .filter(|call| call.is_write())
        .map(|call| call.at)
        .collect();
    assert!(
        times.len() == 3 && times[1] > seconds(1200) && times[2] < seconds(1203),
        "{times:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_resource_is_not_taken_for_spent_quota() {
    let wire = Wire::new();
    let (arm, began) = (wire.client().await, Instant::now());
    wire.azure().inject(Fault::on(
        "PUT",
        "/first",
        Effect::Refuse(Refusal::busy(11)),
    ));
    let error = wire.create_address(&arm, "first").await.unwrap_err();
    assert_eq!(
        (error.class, error.retry_after),
        (Class::Busy, Some(seconds(11)))
    );
    wire.create_address(&arm, "second").await.unwrap();
    assert!(began.elapsed() < seconds(1));
}

#[tokio::test(start_paused = true)]
async fn configured_limits_slow_calls_down_and_fail_none() {
    let wire = Wire::new();
    let limits = json!({
        "obeyRateLimits": true, "cloudProviderRateLimit": true, "cloudProviderRateLimitQPS": 2, "cloudProviderRateLimitBucket": 10,
    });
    let took = read_many(&wire, &wire.client_with(limits.clone()).await, 50).await;
    assert!((seconds(20)..seconds(22)).contains(&took), "{took:?}");
    let mut exempt = json!({"securityGroupRateLimit": {"cloudProviderRateLimit": false}});
    merge(&mut exempt, &limits);
    assert!(read_many(&wire, &wire.client_with(exempt).await, 50).await < seconds(1));
}

#[tokio::test(start_paused = true)]
async fn abandoned_calls_give_their_tokens_back() {
    let wire = metered(Throttling::Public);
    let arm = wire.client().await;
    wire.azure()
        .inject(Fault::on("GET", GROUP, Effect::Hang).always());
    assert!(
        tokio::time::timeout(seconds(5), read_many(&wire, &arm, 300))
            .await
            .is_err()
    );
    wire.azure().clear_faults();
    assert!(read_many(&wire, &arm, 100).await < seconds(1));
}
