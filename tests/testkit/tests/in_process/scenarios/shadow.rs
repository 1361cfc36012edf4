//! Shadow mode. One test, since metrics belong to the whole process.

use std::time::Duration;

use poolkeeper::telemetry::metrics;
use testkit::prelude::*;

const MINUTE: Duration = Duration::from_secs(60);

/// The kinds of difference that are counted above zero, or `None` while there is no count.
fn lasting() -> Option<Vec<String>> {
    let all = metrics().render();
    let series = all
        .lines()
        .filter_map(|line| line.strip_prefix("poolkeeper_shadow_differences{kind=\""));
    let mut series: Vec<_> = series.collect();
    series.sort_unstable();
    let counted = series.iter().filter(|line| !line.ends_with(" 0"));
    (!series.is_empty()).then(|| counted.map(|line| line.replace("\"}", "")).collect())
}

#[tokio::test(start_paused = true)]
async fn it_writes_nothing_and_counts_only_the_differences_that_last() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    let open = rig.cloud();
    rig.annotate("web", "azure-allowed-ip-ranges", Some("203.0.113.0/24"))
        .await;
    let restricted = rig.cloud();

    // Another controller would have set no condition on the Service.
    rig.stop();
    rig.kubernetes(|store| {
        store.events.clear();
        store.edit_service("web", |manifest| {
            manifest["status"]["conditions"] = json!([])
        });
    });
    rig.take_writes();
    rig.set_shadow(true);
    rig.start().await;
    rig.run_for(MINUTE * 4).await;
    assert_eq!(lasting(), None);
    rig.run_for(MINUTE * 2).await;
    assert_eq!(lasting().unwrap(), [""; 0]);

    // The other controller follows an edit within two minutes.
    rig.set_annotation("web", "azure-allowed-ip-ranges", None);
    rig.run_for(MINUTE * 2).await;
    rig.azure(|azure| azure.cloud = open);
    assert!(
        !rig.within(MINUTE * 10, |_| !lasting().unwrap().is_empty())
            .await
    );

    // The other controller leaves these two changes undone.
    rig.set_annotation("web", "azure-allowed-ip-ranges", Some("203.0.113.0/24"));
    rig.submit(Service::new("new"));
    rig.run_for(MINUTE * 6).await;
    assert_eq!(lasting().unwrap(), ["azure 1", "kubernetes 1"]);
    rig.azure(|azure| azure.cloud = restricted);
    rig.begin_deleting("new");
    rig.run_for(MINUTE * 2).await;
    assert_eq!(lasting().unwrap(), [""; 0]);

    rig.refuse("GET", "/loadBalancers", 403, "AuthorizationFailed");
    rig.run_for(MINUTE * 8).await;
    assert_eq!(lasting().unwrap(), ["unread 1"]);

    assert!(rig.take_writes().is_empty());
    assert_eq!(rig.programmed("web"), "");
    assert!(rig.kubernetes(|store| store.events.is_empty()));
}
