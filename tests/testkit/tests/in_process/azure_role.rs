//! `deploy/azure-role.json` against the calls that the simulator sees.

use std::collections::BTreeSet;

use testkit::{prelude::*, real_cluster::azure_role};

/// For what the simulator does not model: instances with public addresses of their own, subnets that other services
/// manage, and rights on polls.
const BEYOND_THE_SIMULATOR: [&str; 5] = [
    "Microsoft.Compute/virtualMachineScaleSets/publicIPAddresses/read",
    "Microsoft.Network/networkIntentPolicies/join/action",
    "Microsoft.Network/networkManagers/ipamPools/associateResourcesToPool/action",
    "Microsoft.Compute/locations/operations/read",
    "Microsoft.Network/locations/operations/read",
];

/// Makes the machines and the subnet refer to things that are none of the controller's business.
fn add_foreign_links(cloud: &mut Cloud) {
    let group = cloud
        .id("loadBalancers/admin")
        .replace("/Microsoft.Network/loadBalancers/admin", "");
    let link = |path: &str| json!({"id": format!("{group}/Microsoft.Network/{path}")});
    let frontend = link("loadBalancers/admin/frontendIPConfigurations/provisioned");
    cloud.edit("loadBalancers/admin", |balancer| {
        let ssh = json!([{"name": "ssh", "properties": {"frontendIPConfiguration": frontend, "protocol": "Tcp"}}]);
        *balancer.prop_mut("inboundNatRules") = ssh.clone();
        *balancer.prop_mut("inboundNatPools") = ssh;
        *balancer.prop_mut("probes") = json!([{"name": "up", "properties": {"protocol": "Tcp", "port": 22}}]);
    });
    cloud.edit("networkInterfaces/single-0-nic", |nic| {
        *nic.prop_mut("networkSecurityGroup") = link("networkSecurityGroups/alpha-nsg");
        let address = &mut nic.list_mut("ipConfigurations")[0];
        *address.prop_mut("applicationSecurityGroups") =
            json!([link("applicationSecurityGroups/nodes")]);
        *address.prop_mut("loadBalancerInboundNatRules") =
            json!([link("loadBalancers/admin/inboundNatRules/ssh")]);
    });
    cloud.edit("virtualMachineScaleSets/pool", |set| {
        let network = &mut set.prop_mut("virtualMachineProfile")["networkProfile"];
        network["healthProbe"] = link("loadBalancers/admin/probes/up");
        let address =
            &mut network["networkInterfaceConfigurations"][0].list_mut("ipConfigurations")[0];
        *address.prop_mut("loadBalancerInboundNatPools") =
            json!([link("loadBalancers/admin/inboundNatPools/ssh")]);
    });
    cloud
        .put("routeTables/alpha-routes", json!({"properties": {}}))
        .unwrap();
    cloud.edit(&cloud.site.subnet_path(), |subnet| {
        *subnet.prop_mut("routeTable") = link("routeTables/alpha-routes");
        *subnet.prop_mut("natGateway") = link("natGateways/out");
        *subnet.prop_mut("serviceEndpointPolicies") =
            json!([link("serviceEndpointPolicies/storage")]);
    });
    cloud.edit("networkSecurityGroups/alpha-nsg", |group| {
        let rule = json!({
            "priority": 100, "direction": "Inbound", "access": "Allow", "protocol": "Tcp",
            "sourceAddressPrefix": "192.0.2.0/24", "sourcePortRange": "*", "destinationPortRange": "22",
            "destinationApplicationSecurityGroups": [link("applicationSecurityGroups/nodes")],
        });
        group.prop_mut("securityRules").push(json!({"name": "ssh", "properties": rule}));
   });
}

#[tokio::test(start_paused = true)]
async fn the_role_allows_every_call_and_has_no_action_to_spare() {
    let mut rig = Rig::default();
    rig.add(LoadBalancer::new("admin", "none").internal());
    rig.add(Machines::scale_set("pool", 2).uninitialised());
    rig.add(Machines::flexible("flexible", 1));
    rig.add(Machines::availability_set("available", 1).without_provider_id());
    rig.add(Machines::standalone("single", 1));
    let prefix = rig.azure(|azure| {
        azure.settings.allowed_actions = Some(azure_role());
        add_foreign_links(azure);
        let range = json!({"prefixLength": 28});
        azure
            .put(
                "publicIPPrefixes/own",
                json!({"sku": {"name": "Standard"}, "properties": range}),
            )
            .unwrap();
        azure.id("publicIPPrefixes/own")
    });
    rig.enable_routes();
    rig.start().await;
    rig.expose(Service::new("public").annotate("azure-pip-prefix-id", &prefix))
        .await;
    rig.expose(
        Service::new("linked")
            .internal()
            .annotate("azure-pls-create", "true"),
    )
    .await;
    rig.settle().await;
    rig.azure(|azure| {
        let link = azure.names(Kind::PrivateLinkService).remove(0);
        azure.connect_endpoint(&format!("privateLinkServices/{link}"), "consumer");
    });
    rig.delete_service("linked").await;

    rig.configure(
        json!({"loadBalancerBackendPoolConfigurationType": "nodeIP", "enableMigrateToIPBasedBackendPoolAPI": true}),
    );
    rig.start().await;
    rig.settle().await;
    rig.scale_out("pool", 1);
    rig.settle().await;
    rig.delete_service("public").await;
    rig.assert_nothing_refused();

    let calls = rig.azure(|azure| azure.calls.clone());
    let linked = calls
        .iter()
        .flat_map(|call| &call.linked_actions)
        .map(|(action, _)| *action);
    let direct = calls.iter().filter_map(|call| call.action.as_deref());
    let used: BTreeSet<_> = direct
        .chain(linked)
        .chain(BEYOND_THE_SIMULATOR)
        .map(str::to_lowercase)
        .collect();
    let granted: BTreeSet<_> = azure_role()
        .iter()
        .map(|action| action.to_lowercase())
        .collect();
    let differing: Vec<_> = granted.symmetric_difference(&used).collect();
    assert!(
        differing.is_empty(),
        "granted but unused, or used but not granted: {differing:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_missing_action() {
    for action in [
        "loadBalancers/write",
        "publicIPAddresses/join/action",
        "networkSecurityGroups/read",
    ] {
        let mut rig = Rig::default();
        rig.add(Machines::scale_set("pool", 1));
        let lacking = azure_role()
            .into_iter()
            .filter(|granted| !granted.ends_with(action))
            .collect();
        rig.azure(|azure| azure.settings.allowed_actions = Some(lacking));
        rig.start().await;
        rig.submit(Service::new("web"));
        rig.run_for(std::time::Duration::from_secs(60)).await;
        rig.assert_warned("web", &[action]);
    }
}
