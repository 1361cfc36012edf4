//! What is not provably the controller's stays as it is.

use testkit::prelude::*;

const NSG: &str = "networkSecurityGroups/alpha-nsg";

fn tagged_address(rig: &Rig, name: &str, cluster: &str) -> String {
    rig.add(PublicIp::new(name));
    let (path, tags) = (
        format!("publicIPAddresses/{name}"),
        json!({"k8s-azure-cluster-name": cluster, "k8s-azure-service": "default/web"}),
    );
    rig.azure(|azure| azure.edit(&path, |address| address["tags"] = tags));
    path
}

#[tokio::test(start_paused = true)]
async fn an_address_with_the_controllers_tags_but_not_its_name_is_kept() {
    let (mut rig, _) = Rig::started(2).await;
    tagged_address(&rig, "precious", "alpha");
    rig.expose(Service::new("web").annotate("azure-pip-name", "precious"))
        .await;
    rig.delete_service("web").await;
    assert_eq!(rig.cloud().traces_of_services(), ["precious"]);
    rig.assert_warned("web", &["precious", "stays"]);
}

#[tokio::test(start_paused = true)]
async fn the_address_of_another_cluster_of_the_same_name_is_untouched() {
    let (mut rig, _) = Rig::started(2).await;
    let path = tagged_address(&rig, &format!("alpha-a{}", "1".repeat(31)), "alpha");
    let before = rig.cloud().get(&path);
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.delete_service("web").await;
    assert_eq!(rig.cloud().get(&path), before);
}

#[tokio::test(start_paused = true)]
async fn a_shared_security_rule_loses_only_what_is_provably_ours() {
    let (mut rig, _) = Rig::started(2).await;
    rig.azure(|azure| azure.add_group("beta-rg"));
    let stranger = rig
        .azure(|azure| PublicIp::new("beta").in_group("beta-rg").create(azure))
        .unwrap();
    let ours = rig.expose(Service::new("web")).await;
    rig.azure(|azure| {
        azure.edit(NSG, |group| {
            let rule = &mut group["properties"]["securityRules"][0]["properties"];
            rule.as_object_mut()
                .unwrap()
                .remove("destinationAddressPrefix");
            rule["destinationAddressPrefixes"] = json!([ours, stranger, "192.0.2.200"]);
        });
    });
    rig.start().await;
    rig.delete_service("web").await;
    let admits = |address: &str| rig.cloud().admits("203.0.113.9", address, "Tcp", 80);
    assert_eq!(
        [&ours, &stranger, "192.0.2.200"].map(admits),
        [false, true, true]
    );
}

#[tokio::test(start_paused = true)]
async fn a_provisioners_load_balancer_is_handed_back_as_it_was() {
    let mut rig = Rig::default();
    rig.add(LoadBalancer::new("alpha", "egress").outbound());
    let hosts = rig.add(Machines::scale_set("pool", 2).in_pool("alpha/egress"));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.delete_service("web").await;
    let load_balancer = rig.cloud().get("loadBalancers/alpha");
    assert_eq!(
        load_balancer
            .prop("backendAddressPools")
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert!(
        load_balancer["tags"]
            .as_object()
            .is_none_or(|tags| tags.is_empty())
    );
    assert_eq!(
        rig.cloud()
            .members("loadBalancers/alpha/backendAddressPools/egress"),
        hosts
    );
    assert_eq!(rig.cloud().model_pools("pool"), ["alpha/egress"]);
    rig.assert_nothing_refused();
}

#[tokio::test(start_paused = true)]
async fn members_stay_in_a_pool_that_an_outbound_rule_uses() {
    let mut rig = Rig::default();
    rig.add(LoadBalancer::new("alpha", "alpha").outbound());
    let hosts = rig.add(Machines::scale_set("pool", 2));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.delete_service("web").await;
    assert_eq!(
        rig.cloud()
            .members("loadBalancers/alpha/backendAddressPools/alpha"),
        hosts
    );
}

#[tokio::test(start_paused = true)]
async fn a_preconfigured_pool_is_left_alone_and_a_missing_one_is_filled() {
    let mut rig = Rig::default();
    rig.configure(json!({"preConfiguredBackendPoolLoadBalancerTypes": "all"}));
    rig.add(LoadBalancer::new("alpha", "alpha"));
    let chosen = rig.add(Machines::standalone("a", 1).in_pool("alpha/alpha"));
    let all = [chosen.clone(), rig.add(Machines::standalone("b", 1))].concat();
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.expose(Service::new("api").internal()).await;
    assert_eq!(
        (rig.serving("web"), rig.serving("api")),
        (chosen.clone(), all)
    );
    rig.delete_service("web").await;
    rig.delete_service("api").await;
    assert_eq!(
        rig.cloud().names(Kind::LoadBalancer),
        ["alpha", "alpha-internal"]
    );
    assert_eq!(
        rig.cloud()
            .members("loadBalancers/alpha/backendAddressPools/alpha"),
        chosen
    );
}

#[tokio::test(start_paused = true)]
async fn a_frontend_with_someone_elses_rule_outlives_its_service() {
    let (mut rig, _) = Rig::started(2).await;
    let address = rig.expose(Service::new("web")).await;
    let frontend = rig.cloud().frontend_at(&address).unwrap();
    let ssh = json!({"protocol": "Tcp", "frontendPort": 22, "backendPort": 22, "frontendIPConfiguration": {"id": frontend}});
    let add = |found: &mut Value| {
        found["properties"]["inboundNatRules"] = json!([{"name": "ssh", "properties": ssh}])
    };
    rig.azure(|azure| azure.rewrite("loadBalancers/alpha", add))
        .unwrap();
    rig.delete_service("web").await;
    assert_eq!(rig.cloud().frontend_at(&address), Some(frontend));
    assert!(!rig.cloud().reaches("203.0.113.9", &address, "Tcp", 80));
    rig.assert_warned("web", &["rule ssh"]);
}

#[tokio::test(start_paused = true)]
async fn system_tags_spare_their_prefixes_and_the_marks_of_ownership() {
    let (mut rig, _) = Rig::started(2).await;
    let address = rig
        .expose(Service::new("web").annotate("azure-pip-tags", "app=shop,k8s-azure-service=a/b"))
        .await;
    let id = rig.cloud().public_ip_at(&address).unwrap()["id"]
        .text()
        .to_string();
    rig.azure(|azure| {
        azure.edit(&id, |found| {
            (found["tags"]["stray"], found["tags"]["corp-id"]) = (json!("1"), json!("2"))
        })
    });
    rig.configure(json!({"tags": "app=all,team=platform", "systemTags": "corp-"}));
    rig.start().await;
    rig.settle().await;
    let tags = rig.cloud().get(&id)["tags"].clone();
    let values =
        ["app", "team", "corp-id", "stray", "k8s-azure-service"].map(|key| tags[key].as_str());
    assert_eq!(
        values,
        [
            Some("shop"),
            Some("platform"),
            Some("2"),
            None,
            Some("default/web")
        ]
    );
}
