//! Reads that trail behind writes, and writes that land late.

use super::*;

const GROUPS: &str = "networkSecurityGroups";

fn tags(azure: &mut Simulator) -> [Value; 2] {
    [
        azure.fetch(GROUP).body["tags"]["tag"].clone(),
        azure.fetch(GROUPS).body["value"][0]["tags"]["tag"].clone(),
    ]
}

#[tokio::test(start_paused = true)]
async fn gets_and_lists_each_show_a_write_after_their_own_lag() {
    let mut azure = simulator();
    azure.tag_group("old");
    azure.settings.get_lag = Duration::from_secs(3);
    azure.settings.list_lag = Duration::from_secs(8);
    assert_eq!(azure.tag_group("new").body["tags"]["tag"], "new");
    wait(2).await;
    assert_eq!(tags(&mut azure), ["old", "old"]);
    wait(1).await;
    assert_eq!(tags(&mut azure), ["new", "old"]);
    wait(5).await;
    assert_eq!(tags(&mut azure), ["new", "new"]);
}

#[tokio::test(start_paused = true)]
async fn lag_counts_from_the_change_and_not_from_the_next_call() {
    let mut azure = simulator();
    azure.settings.get_lag = Duration::from_secs(5);
    azure.settings.latency = Latency::fixed(Duration::from_secs(2));
    azure.tag_group("written");
    azure.edit(BALANCER, |body| body["tags"] = json!({"tag": "edited"}));
    wait(7).await;
    assert_eq!(
        azure.fetch(GROUP).body.prop("provisioningState"),
        "Succeeded"
    );
    assert_eq!(azure.fetch(BALANCER).body["tags"]["tag"], "edited");
}

#[tokio::test(start_paused = true)]
async fn a_write_is_checked_against_the_present_etag_whatever_reads_show() {
    let mut azure = simulator();
    azure.settings.get_lag = Duration::from_secs(5);
    azure.tag_group("new");
    let stale = azure.fetch(GROUP).body;
    let headers = [("if-match", stale["etag"].text())];
    let reply = azure.try_call("PUT", GROUP, &headers, &stale.to_string());
    assert_eq!(reply.unwrap().status, 412);
    azure.catch_up();
    assert_eq!(tags(&mut azure), ["new", "new"]);
}

#[tokio::test(start_paused = true)]
async fn a_later_write_can_land_before_an_earlier_one() {
    let mut azure = simulator();
    azure.settings.land_at_end = true;
    let is_open = |cloud: &Cloud| cloud.admits("203.0.113.9", "10.224.0.4", "Tcp", 80);
    let in_effect = |azure: &mut Simulator| {
        azure.advance();
        let cloud = azure.in_effect();
        (
            is_open(&cloud),
            cloud
                .members("loadBalancers/back/backendAddressPools/pool")
                .len(),
        )
    };

    azure.settings.latency = Latency::fixed(Duration::from_secs(10));
    let rules = json!({"securityRules": [security_rule("web", json!({}))]});
    azure.send(
        "PUT",
        GROUP,
        json!({"location": "westeurope", "properties": rules}),
    );
    azure.settings.latency = Latency::fixed(Duration::from_secs(2));
    let mut nic = azure.get("networkInterfaces/db-0-nic");
    set_pools(&azure, &mut nic, &["back/pool"]);
    azure.send("PUT", "networkInterfaces/db-0-nic", nic);

    assert!(is_open(&azure), "reads show the write at once");
    assert_eq!(in_effect(&mut azure), (false, 0));
    wait(2).await;
    assert_eq!(in_effect(&mut azure), (false, 1));
    wait(8).await;
    assert_eq!(in_effect(&mut azure), (true, 1));
}
