//! Sign-in, paths, paging, ETags, quota and access control.

use super::*;

#[test]
fn a_token_needs_the_right_secret_and_scope() {
    let mut azure = Simulator::new(cloud(), 0);
    let mut sign_in = |secret: &str, audience: &str| {
        let form = format!(
            "grant_type=client_credentials&client_id={CLIENT_ID}&client_secret={secret}&scope={audience}/.default"
        );
        azure
            .try_call("POST", &format!("/{TENANT}/oauth2/v2.0/token"), &[], &form)
            .unwrap()
            .body
    };
    let audience = Entra::default().audience;
    assert_eq!(sign_in("wrong", &audience)["error"], "invalid_client");
    assert_eq!(
        sign_in(CLIENT_SECRET, "https://vault.example")["error"],
        "invalid_scope"
    );
    let bearer = format!(
        "Bearer {}",
        sign_in(CLIENT_SECRET, &audience)["access_token"].text()
    );
    assert_eq!(
        azure
            .try_call("GET", GROUP, &[("authorization", &bearer)], "")
            .unwrap()
            .status,
        200
    );
    assert_eq!(azure.fetch(GROUP).status, 401);
}

#[tokio::test(start_paused = true)]
async fn a_token_expires() {
    let mut azure = simulator();
    let bearer = format!("Bearer {}", azure.entra.issue_token());
    wait(3601).await;
    let reply = azure
        .try_call("GET", GROUP, &[("authorization", &bearer)], "")
        .unwrap();
    assert_eq!(reply.error(), (401, "ExpiredAuthenticationToken"));
}

#[test]
fn each_kind_of_absence_has_its_own_code() {
    let mut azure = simulator();
    let elsewhere = azure.id_in("nowhere", "loadBalancers");
    for (path, code) in [
        ("loadBalancers/none", "ResourceNotFound"),
        ("loadBalancers/front/backendAddressPools/none", "NotFound"),
        (
            "virtualMachineScaleSets/none/virtualMachines/0",
            "ParentResourceNotFound",
        ),
        (&elsewhere, "ResourceGroupNotFound"),
    ] {
        assert_eq!(azure.fetch(path).error(), (404, code), "{path}");
    }
    assert_eq!(
        azure
            .send("DELETE", "loadBalancers/none", Value::Null)
            .status,
        204
    );
}

#[test]
fn names_match_in_any_case_and_compute_capitalises_its_ids() {
    let mut azure = simulator();
    assert_eq!(
        azure.fetch(&azure.id(BALANCER).to_uppercase()).body["name"],
        "front"
    );
    let vm = azure.fetch("virtualMachines/db-0").body;
    assert!(vm["id"].text().contains("/ALPHA-RG/"));
    assert!(vm.link("availabilitySet").unwrap().ends_with("/DB"));
    assert!(
        azure
            .fetch("networkInterfaces/db-0-nic")
            .body
            .link("virtualMachine")
            .unwrap()
            .contains("/alpha-rg/")
    );
}

#[test]
fn a_list_ends_only_without_a_next_link() {
    let mut azure = simulator();
    (azure.settings.page_size, azure.settings.empty_pages) = (1, true);
    let (mut next, mut sizes) = (Some("loadBalancers".to_owned()), Vec::new());
    while let Some(url) = next {
        let page = azure.fetch(&url).body;
        sizes.push(page["value"].items().len());
        next = page["nextLink"].as_str().map(str::to_owned);
    }
    assert_eq!(sizes, [0, 1, 0, 1]);
}

#[test]
fn a_stale_etag_is_refused_in_each_providers_own_way() {
    let mut azure = simulator();
    for (path, shape, detail) in [
        (GROUP, "W/\"", "PreconditionFailedEtagMismatch"),
        ("virtualMachines/db-0", "\"", ""),
    ] {
        let read = azure.fetch(path);
        let (etag, body) = (read.header("etag"), read.body.to_string());
        assert!(etag.starts_with(shape), "{etag}");
        assert_eq!(
            azure
                .try_call("PUT", path, &[("if-match", etag)], &body)
                .unwrap()
                .status,
            200
        );
        let again = azure
            .try_call("PUT", path, &[("if-match", etag)], &body)
            .unwrap();
        assert_eq!(
            (again.error(), again.detail()),
            ((412, "PreconditionFailed"), detail)
        );
        assert_eq!(
            azure
                .try_call("PUT", path, &[("if-none-match", "*")], &body)
                .unwrap()
                .status
                == 412,
            detail.is_empty()
        );
    }
    assert_eq!(
        azure
            .try_call("PUT", "routeTables/none", &[("if-match", "W/\"1\"")], "{}")
            .unwrap()
            .status,
        412
    );
}

#[test]
fn etags_change_with_pools_members_and_attachments() {
    let mut cloud = cloud();
    let etag = |cloud: &Cloud, path: &str| cloud.get(path)["etag"].clone();
    let (before, pool) = (cloud.clone(), "loadBalancers/back/backendAddressPools/pool");
    cloud.put(pool, json!({})).unwrap();
    assert_eq!(etag(&cloud, pool), etag(&cloud, "loadBalancers/back"));
    for path in [pool, "publicIPAddresses/back-ip"] {
        assert_ne!(etag(&cloud, path), etag(&before, path), "{path}");
    }
    join(&mut cloud, "db-0", &["front/pool"]).unwrap();
    assert_ne!(etag(&cloud, BALANCER), etag(&before, BALANCER));
}

#[test]
fn a_network_put_replaces_and_a_patch_sets_only_tags() {
    let mut azure = simulator();
    let rules = json!({"securityRules": [security_rule("web", json!({}))]});
    azure.send(
        "PUT",
        GROUP,
        json!({"location": "westeurope", "tags": {"a": "1"}, "properties": rules}),
    );
    azure.send(
        "PATCH",
        GROUP,
        json!({"tags": {"b": "2"}, "properties": {"securityRules": []}}),
    );
    assert_eq!(
        (
            &azure.get(GROUP)["tags"],
            azure.get(GROUP).list("securityRules").len()
        ),
        (&json!({"b": "2"}), 1)
    );
    azure.tag_group("");
    assert!(azure.get(GROUP).list("securityRules").is_empty());
    assert_eq!(
        azure
            .send(
                "PATCH",
                "loadBalancers/front/backendAddressPools/pool",
                json!({})
            )
            .status,
        405
    );
}

#[test]
fn a_malformed_body_is_refused() {
    let mut azure = simulator();
    for body in [
        "",
        "[]",
        r#"{"properties": 1}"#,
        r#"{"location": "westeurope", "properties": {"probes": [1]}}"#,
    ] {
        assert_eq!(
            azure.try_call("PUT", BALANCER, &[], body).unwrap().status,
            400,
            "{body}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_read_bucket_holds_250_and_refills_at_25_a_second() {
    let mut azure = simulator();
    azure.settings.throttling = Throttling::Public;
    assert_eq!(
        azure
            .fetch(GROUP)
            .header("x-ms-ratelimit-remaining-subscription-reads"),
        "249"
    );
    let drain = |azure: &mut Simulator| {
        (0..1000)
            .take_while(|_| azure.fetch(GROUP).status == 200)
            .count()
    };
    assert_eq!(drain(&mut azure), 249);
    let refused = azure.fetch(GROUP);
    assert_eq!(
        (refused.error(), refused.header("retry-after")),
        ((429, "SubscriptionRequestsThrottled"), "1")
    );
    assert_eq!(azure.tag_group("writes have their own bucket").status, 200);
    wait(2).await;
    assert_eq!(drain(&mut azure), 50);
}

#[tokio::test(start_paused = true)]
async fn one_scale_set_takes_twelve_updates_and_then_four_a_minute() {
    let mut azure = simulator();
    azure.settings.throttling = Throttling::Public;
    let mut update = || {
        azure.send(
            "PUT",
            "virtualMachineScaleSets/web",
            json!({"location": "westeurope"}),
        )
    };
    assert!(
        update()
            .header("x-ms-ratelimit-remaining-resource")
            .contains(";11,")
    );
    assert!((1..12).all(|_| update().status == 200));
    let refused = update();
    assert_eq!(
        (refused.error(), refused.detail()),
        ((429, "OperationNotAllowed"), "TooManyRequests")
    );
    assert_eq!(refused.header("retry-after"), "15");
}

#[test]
fn a_write_needs_rights_on_what_its_body_names() {
    let mut azure = simulator();
    let (path, nic) = (
        "networkInterfaces/db-0-nic",
        azure.get("networkInterfaces/db-0-nic"),
    );
    let mut put_with = |actions: &[&str]| {
        azure.settings.allowed_actions =
            Some(actions.iter().map(|&action| action.into()).collect());
        azure.send("PUT", path, nic.clone())
    };
    assert_eq!(put_with(&["*/read"]).error(), (403, "AuthorizationFailed"));
    assert_eq!(
        put_with(&["*/write"]).error(),
        (403, "LinkedAuthorizationFailed")
    );
    assert_eq!(
        put_with(&[
            "*/write",
            "Microsoft.Network/virtualNetworks/subnets/join/action"
        ])
        .status,
        200
    );
}
