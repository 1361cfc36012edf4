//! Each way to sign in, and each cloud.

use std::{collections::BTreeMap, fs};

use arm_simulator::{CLIENT_ID, CLIENT_SECRET, TENANT};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use testkit::real_cluster::scratch_folder;

use super::*;

const OTHER_TENANT: &str = "33333333-3333-4333-8333-333333333333";

fn variables(pairs: &[(&str, &str)]) -> Environment {
    Environment(
        pairs
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
    )
}

fn last_form(wire: &Wire) -> BTreeMap<String, String> {
    wire.azure().entra.sign_ins.last().unwrap().fields.clone()
}

/// Plays the instance metadata service, and a Key Vault that holds `stored`.
fn host_a_managed_identity(wire: &Wire, stored: Value) {
    let (token, expiry) = (
        wire.azure().entra.issue_token(),
        jiff::Timestamp::now().as_second() + 3600,
    );
    wire.tamper(move |request, answer| match request.uri().path() {
        "/metadata/identity/oauth2/token" if request.headers()["metadata"] == "true" => {
            let body = json!({"access_token": token, "token_type": "Bearer", "resource": "", "expires_on": expiry.to_string()});
            *answer = reply(200, body);
        }
        "/secrets/network" if request.headers().contains_key("authorization") => {
            *answer = reply(200, json!({"value": stored.to_string()}));
        }
        _ => {}
    });
}

fn with_a_network_subscription() -> Arc<Wire> {
    let site = AzureEnvironment {
        network_subscription: Some("network-subscription".into()),
        ..AzureEnvironment::default()
    };
    Wire::of(
        Fleet {
            site,
            ..Fleet::default()
        }
        .with(Machines::scale_set("pool", 1)),
    )
}

#[tokio::test(start_paused = true)]
async fn calls_share_one_token_which_is_renewed_in_time_and_after_a_401() {
    let wire = Wire::new();
    let arm = wire.client().await;
    let sign_ins_after_a_burst = async || {
        futures::future::try_join_all((0..20).map(|_| wire.read_group(&arm)))
            .await
            .unwrap();
        wire.azure().entra.sign_ins.len()
    };
    assert_eq!(sign_ins_after_a_burst().await, 1);
    sleep(seconds(3000)).await;
    assert_eq!(sign_ins_after_a_burst().await, 2);
    assert!(wire.azure().calls.iter().all(|call| call.status == 200));
    wire.azure().entra.revoke_tokens();
    assert_eq!(sign_ins_after_a_burst().await, 3);
    wire.azure().entra.expire_tokens();
    wire.create_address(&arm, "front").await.unwrap();

    let refusal = Effect::Refuse(Refusal::new(
        401,
        "InvalidAuthenticationTokenTenant",
        "Wrong issuer.",
    ));
    wire.azure()
        .inject(Fault::on("GET", GROUP, refusal).always());
    assert_eq!(
        wire.read_group(&arm).await.unwrap_err().class,
        Class::Forbidden
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_renewal_leaves_the_valid_token_in_use_and_then_gives_entras_reason() {
    let wire = Wire::new();
    let arm = wire.client().await;
    arm.sign_in().await.unwrap();
    wire.tamper(|request, answer| {
        if request.uri().path().ends_with("/token") {
            *answer = reply(401, json!({"error_description": "AADSTS7000222: The secret has expired.\r\nTrace ID: 1"}));
        }
    });
    sleep(seconds(3000)).await;
    wire.read_group(&arm).await.unwrap();
    sleep(seconds(700)).await;
    assert_eq!(
        wire.read_group(&arm).await.unwrap_err().to_string(),
        "SignInFailed: cannot sign in with a client secret: AADSTS7000222: The secret has expired."
    );
    wire.tamper(|_, _| {});
    sleep(seconds(3)).await;
    wire.read_group(&arm).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_hangs_holds_calls_up_only_briefly() {
    let wire = Wire::new();
    let arm = wire.client().await;
    arm.sign_in().await.unwrap();
    wire.sign_in_hangs.store(true, Ordering::Relaxed);
    sleep(seconds(3000)).await;
    tokio::time::timeout(seconds(6), wire.read_group(&arm))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn variables_beat_the_file() {
    let wire = Wire::new();
    let wrong = json!({"tenantId": "wrong", "aadClientId": "wrong", "aadClientSecret": "wrong"});
    let right = [
        ("AZURE_TENANT_ID", TENANT),
        ("AZURE_CLIENT_ID", CLIENT_ID),
        ("AZURE_CLIENT_SECRET", CLIENT_SECRET),
    ];
    assert!(
        wire.client_with(wrong.clone())
            .await
            .sign_in()
            .await
            .is_err()
    );
    wire.read_group(&wire.try_client(wrong, &variables(&right)).await.unwrap())
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn workload_identity_reads_the_rotated_token_file() {
    let (wire, folder) = (Wire::new(), scratch_folder().unwrap());
    let path = folder.path().join("token");
    let by_file =
        json!({"useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": path});
    let by_variable = variables(&[("AZURE_FEDERATED_TOKEN_FILE", path.to_str().unwrap())]);
    let clients = [
        wire.client_with(by_file).await,
        wire.try_client(json!({}), &by_variable).await.unwrap(),
    ];
    for assertion in ["first", "second"] {
        fs::write(&path, format!("{assertion}\n")).unwrap();
        wire.azure().entra.revoke_tokens();
        for arm in &clients {
            wire.read_group(arm).await.unwrap();
            assert_eq!(last_form(&wire)["client_assertion"], assertion);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_certificate_signs_an_assertion_for_the_token_endpoint() {
    let (wire, folder) = (Wire::new(), scratch_folder().unwrap());
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let pem = rcgen::CertificateParams::default()
        .self_signed(&key)
        .unwrap()
        .pem()
        + &key.serialize_pem();
    let identity = json!({"tenant_id": TENANT, "client_id": CLIENT_ID, "client_secret": BASE64_STANDARD.encode(&pem)});
    for (key, content) in [
        ("aadClientCertPath", pem),
        ("aadMSIDataPlaneIdentityPath", identity.to_string()),
    ] {
        let path = folder.path().join(key);
        fs::write(&path, content).unwrap();
        wire.client_with(json!({"tenantId": TENANT, "aadClientSecret": "", key: path}))
            .await
            .sign_in()
            .await
            .unwrap();
        let claims = BASE64_URL_SAFE_NO_PAD.decode(
            last_form(&wire)["client_assertion"]
                .split('.')
                .nth(1)
                .unwrap(),
        );
        let claims: Value = serde_json::from_slice(&claims.unwrap()).unwrap();
        assert_eq!(
            (claims["aud"].text(), claims["sub"].text()),
            (wire.urls().pop().unwrap().as_str(), CLIENT_ID)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_managed_identity_is_the_machines_own_or_is_chosen_by_client_or_resource_id() {
    for (identity, ending) in [
        ("", "resource=https%3A%2F%2Fmanagement.azure.example"),
        (CLIENT_ID, &format!("&client_id={CLIENT_ID}")),
        (
            "/SUBSCRIPTIONS/s/nodes",
            "&msi_res_id=%2FSUBSCRIPTIONS%2Fs%2Fnodes",
        ),
    ] {
        let wire = Wire::new();
        host_a_managed_identity(&wire, Value::Null);
        let arm = wire
            .client_with(
                json!({"useManagedIdentityExtension": true, "userAssignedIdentityID": identity}),
            )
            .await;
        wire.read_group(&arm).await.unwrap();
        assert!(wire.urls()[1].ends_with(ending), "{:?}", wire.urls());
    }
}

#[tokio::test(start_paused = true)]
async fn each_tenant_gets_its_own_token_with_the_others_beside_it() {
    let wire = with_a_network_subscription();
    wire.azure().entra.tenants.insert(OTHER_TENANT.into());
    let arm = wire
        .client_with(json!({"tenantId": TENANT, "networkResourceTenantID": OTHER_TENANT}))
        .await;
    wire.read_group(&arm).await.unwrap();
    arm.list(&wire.instances(), &[], drop).await.unwrap();
    let azure = wire.azure();
    let tenant_of = |header: &Option<String>| {
        let token = header
            .as_deref()
            .map(|header| header.trim_start_matches("Bearer "));
        azure
            .entra
            .sign_ins
            .iter()
            .find(|sign_in| sign_in.token.as_deref() == token)
            .unwrap()
            .tenant
            .as_str()
    };
    let tenants: Vec<_> = azure
        .calls
        .iter()
        .map(|call| (tenant_of(&call.token), tenant_of(&call.auxiliary_token)))
        .collect();
    assert_eq!(tenants, [(OTHER_TENANT, TENANT), (TENANT, OTHER_TENANT)]);
}

#[tokio::test(start_paused = true)]
async fn a_managed_identity_takes_the_other_tenants_token_from_key_vault() {
    let wire = with_a_network_subscription();
    let (token, expiry) = (
        wire.azure().entra.issue_token(),
        jiff::Timestamp::now() + seconds(3600),
    );
    host_a_managed_identity(&wire, json!({"access_token": token, "expires_on": expiry}));
    let settings = json!({
        "resourceManagerEndpoint": "", "useManagedIdentityExtension": true, "networkResourceTenantID": OTHER_TENANT,
        "auxiliaryTokenProvider": {"vaultName": "tokens", "secretName": "network"},
    });
    wire.read_group(&wire.client_with(settings).await)
        .await
        .unwrap();
    assert_eq!(wire.azure().calls.last().unwrap().token, Some(token));
    assert!(
        wire.urls()[2].starts_with("https://tokens.vault.azure.net/secrets/network?"),
        "{:?}",
        wire.urls()
    );
}

#[tokio::test(start_paused = true)]
async fn each_sovereign_cloud_has_its_own_hosts_and_audience() {
    for (cloud, login, arm, audience) in [
        (
            "",
            "login.microsoftonline.com",
            "management.azure.com",
            "management.core.windows.net",
        ),
        (
            "AZURECHINACLOUD",
            "login.chinacloudapi.cn",
            "management.chinacloudapi.cn",
            "management.core.chinacloudapi.cn",
        ),
        (
            "AzureUSGovernment",
            "login.microsoftonline.us",
            "management.usgovcloudapi.net",
            "management.core.usgovcloudapi.net",
        ),
    ] {
        let wire = Wire::new();
        wire.azure().entra.audience = format!("https://{audience}");
        let client = wire
            .client_with(json!({"cloud": cloud, "resourceManagerEndpoint": "", "tenantId": TENANT}))
            .await;
        wire.read_group(&client).await.unwrap();
        assert_eq!(
            wire.urls()[0],
            format!("https://{login}/{TENANT}/oauth2/v2.0/token")
        );
        assert!(wire.urls()[1].starts_with(&format!("https://{arm}/subscriptions/")));
    }
}

#[tokio::test(start_paused = true)]
async fn discovery_refuses_a_cloud_that_the_endpoint_does_not_list() {
    let wire = Wire::new();
    wire.azure().entra.cloud_name = "AzureCloud".into();
    wire.client_with(json!({"cloud": "AzurePublicCloud"}))
        .await
        .sign_in()
        .await
        .unwrap();
    let error = wire
        .try_client(json!({"cloud": "AzureChinaCloud"}), &variables(&[]))
        .await
        .err()
        .unwrap();
    assert!(
        format!("{error:#}").ends_with("set cloud to a name that it lists: AzureCloud"),
        "{error:#}"
    );
}

#[tokio::test(start_paused = true)]
async fn azure_stack_takes_its_endpoints_from_a_file_and_has_older_api_versions() {
    let folder = scratch_folder().unwrap();
    let path = folder.path().join("stack.json");
    let environment = variables(&[("AZURE_ENVIRONMENT_FILEPATH", path.to_str().unwrap())]);
    for (disabled, versions) in [
        (false, ["2018-11-01", "2019-07-01", "2017-12-01"]),
        (true, ["2025-05-01", "2025-04-01", "2025-04-01"]),
    ] {
        let wire = Wire::of(
            Fleet::default()
                .with(Machines::scale_set("pool", 1))
                .with(Machines::standalone("db", 1)),
        );
        let endpoints = json!({
            "resourceManagerEndpoint": "https://management.stack.example/", "tokenAudience": wire.azure().entra.audience,
            "activeDirectoryEndpoint": "https://adfs.stack.example/adfs",
        });
        fs::write(&path, endpoints.to_string()).unwrap();
        let settings = json!({"cloud": "AzureStackCloud", "disableAzureStackCloud": disabled});
        let arm = wire.try_client(settings, &environment).await.unwrap();
        for path in [
            GROUP,
            "virtualMachineScaleSets/pool",
            "virtualMachines/db-0",
        ] {
            arm.get(&wire.id(path), &[]).await.unwrap();
        }
        assert_eq!(
            wire.urls()[0],
            "https://adfs.stack.example/adfs/oauth2/token"
        );
        assert_eq!(
            wire.azure()
                .calls
                .iter()
                .map(|call| call.api_version.clone())
                .collect::<Vec<_>>(),
            versions
        );
    }
}
