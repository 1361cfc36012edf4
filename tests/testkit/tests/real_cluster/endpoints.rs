//! `/healthz`, `/readyz` and `/metrics`.

use arm_simulator::certificates::Certificates;
use testkit::{prelude::*, real_cluster::free_port};

struct Endpoints {
    client: reqwest::Client,
    port: u16,
}

impl Endpoints {
    fn start(world: &World, launch: Launch, client: reqwest::Client) -> Self {
        let port = free_port();
        world.start_with(
            launch
                .flag(format!("--secure-port={port}"))
                .flag("--bind-address=127.0.0.1"),
        );
        Self { client, port }
    }

    /// The status, or 0 without an answer, and the body.
    async fn get(&self, path: &str, token: Option<&str>) -> (u16, String) {
        let request = self
            .client
            .get(format!("https://127.0.0.1:{}{path}", self.port));
        match token
            .into_iter()
            .fold(request, reqwest::RequestBuilder::bearer_auth)
            .send()
            .await
        {
            Ok(response) => (response.status().as_u16(), response.text().await.unwrap()),
            Err(error) => (0, error.to_string()),
        }
    }
}

#[tokio::test]
async fn probes_are_open_and_metrics_need_a_role() {
    let world = World::new().await;
    // Like the kubelet, this client takes the self-signed certificate.
    let client = reqwest::Client::builder()
        .no_proxy()
        .danger_accept_invalid_certs(true)
        .build()
        .unwrap();
    let endpoints = Endpoints::start(
        &world,
        Launch::default().flag("--leader-elect=true"),
        client,
    );
    for command in [
        "create serviceaccount scraper",
        "create serviceaccount stranger",
        "create clusterrole scrape --verb=get --non-resource-url=/metrics",
        "create clusterrolebinding scrape --clusterrole=scrape --serviceaccount=default:scraper",
    ] {
        world
            .kubectl(&command.split(' ').collect::<Vec<_>>())
            .await
            .success();
    }
    world
        .until("it is ready", async || {
            endpoints.get("/readyz", None).await.0 == 200
        })
        .await;
    assert_eq!(endpoints.get("/healthz", None).await, (200, "ok".into()));

    let stranger = world
        .kubernetes
        .service_account_token("default", "stranger")
        .await;
    for (token, status) in [
        (None, 403),
        (Some("unknown"), 401),
        (Some(stranger.as_str()), 403),
    ] {
        assert_eq!(endpoints.get("/metrics", token).await.0, status);
    }
    let scraper = world
        .kubernetes
        .service_account_token("default", "scraper")
        .await;
    let leads = async || {
        endpoints
            .get("/metrics", Some(&scraper))
            .await
            .1
            .contains("poolkeeper_leader 1")
    };
    world.until("the metrics show a leader", leads).await;
    assert_eq!(endpoints.get("/metrics/v2", Some(&scraper)).await.0, 403);
}

#[tokio::test]
async fn a_given_certificate_is_served_and_metrics_can_be_opened() {
    let (world, certificates) = (World::new().await, Certificates::shared());
    let launch = Launch::default()
        .flag(format!(
            "--tls-cert-file={}",
            world
                .write_file("tls.crt", &certificates.certificate)
                .display()
        ))
        .flag(format!(
            "--tls-private-key-file={}",
            world.write_file("tls.key", &certificates.key).display()
        ))
        .flag("--authorization-always-allow-paths=/metrics");
    let endpoints = Endpoints::start(&world, launch, certificates.client().unwrap());
    world
        .until("the metrics are open", async || {
            endpoints.get("/metrics", None).await.0 == 200
        })
        .await;
}

#[tokio::test]
async fn a_replica_is_ready_and_leads_only_once_it_can_list_and_stays_so_through_an_outage() {
    let world = World::new().await;
    world.add(Machines::scale_set("pool", 1)).await;
    let refuse = |status, code| {
        let effect = Effect::Refuse(Refusal::new(status, code, "No."));
        world.azure(|azure| azure.inject(Fault::on("GET", "/subscriptions/", effect).always()));
    };
    let lease =
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";
    refuse(403, "AuthorizationFailed");
    let client = reqwest::Client::builder()
        .no_proxy()
        .danger_accept_invalid_certs(true);
    let launch = Launch::default()
        .flag("--leader-elect=true")
        .flag("--leader-elect-retry-period=400ms")
        .flag("--refresh-interval=1s")
        .flag("--authorization-always-allow-paths=/metrics");
    let endpoints = Endpoints::start(&world, launch, client.build().unwrap());
    let not_ready = "not ready, and will try again: cannot list in Azure";
    world.expect_log(&world.controller(), not_ready).await;
    let is_live = async || endpoints.get("/healthz", None).await.0 == 200;
    world.until("it is live", is_live).await;
    assert_eq!(endpoints.get("/readyz", None).await.0, 503);
    assert!(world.kubernetes.find(lease).await.is_none());

    world.azure(|azure| azure.clear_faults());
    world.expose(Service::new("web")).await;
    refuse(503, "ServiceUnavailable");
    let reads_fail = async || {
        let metrics = endpoints.get("/metrics", None).await.1;
        metrics.contains("poolkeeper_leader 1") && !metrics.contains("poolkeeper_failing_reads 0")
    };
    world
        .until("the leader reports failing reads", reads_fail)
        .await;
    let renewed = async || world.kubernetes.get(lease).await["spec"]["renewTime"].take();
    let before = renewed().await;
    world
        .until("the Lease is renewed", async || renewed().await != before)
        .await;
    assert_eq!(endpoints.get("/readyz", None).await.0, 200);
}
