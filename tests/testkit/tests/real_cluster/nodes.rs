//! Node initialisation and lifecycle, podCIDRs and routes.

use std::collections::{BTreeMap, BTreeSet};

use testkit::prelude::*;

const TABLE: &str = "routeTables/alpha-routes";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

fn all_controllers() -> Launch {
    Launch::default().flag("--controllers=*")
}

fn routing(ranges: &str) -> Launch {
    all_controllers()
        .flag("--allocate-node-cidrs=true")
        .flag("--configure-cloud-routes=true")
        .flag(format!("--cluster-cidr={ranges}"))
}

fn values(list: &Value, key: &str) -> Vec<String> {
    list.items()
        .iter()
        .map(|entry| entry[key].text().into())
        .collect()
}

async fn expect_taints(world: &World, host: &str, wanted: &[&str]) {
    let taints = async || values(&world.node(host).await.unwrap()["spec"]["taints"], "key");
    world
        .until(&format!("{host} has the taints {wanted:?}"), async || {
            taints().await == wanted
        })
        .await;
}

/// Waits until this many Nodes are routed, and the table sends each podCIDR to its Node and holds nothing else.
async fn expect_routed(world: &World, count: usize, foreign: &[(&str, &str)]) {
    let probe = async || {
        let mut wanted: BTreeMap<String, String> = foreign
            .iter()
            .map(|(to, via)| (to.to_string(), via.to_string()))
            .collect();
        let mut routed = 0;
        for node in world.kubernetes.list("/api/v1/nodes").await {
            let addresses = values(&node["status"]["addresses"], "address");
            for (range, address) in node["spec"]["podCIDRs"].items().iter().zip(addresses) {
                assert!(
                    wanted.insert(range.text().into(), address).is_none(),
                    "two Nodes have {range}"
                );
            }
            let conditions = node["status"]["conditions"].items();
            routed += usize::from(
                conditions
                    .iter()
                    .any(|c| c["reason"] == "RouteCreated" && c["status"] == "False"),
            );
            assert!(
                conditions
                    .iter()
                    .any(|condition| condition["type"] == "Ready")
            );
        }
        let table = world
            .cloud()
            .find(TABLE)
            .context("there is no route table")?;
        let hop = |route: &Value| {
            (
                route.prop("addressPrefix").text().into(),
                route.prop("nextHopIpAddress").text().into(),
            )
        };
        let found: BTreeMap<String, String> = table.list("routes").iter().map(hop).collect();
        ensure!(
            routed == count && found == wanted,
            "{routed} Nodes are routed by {found:?}, not by {wanted:?}"
        );
        Ok(())
    };
    world.eventually(probe).await;
}

#[tokio::test]
async fn new_nodes_of_every_kind_become_routed_pool_members() {
    let world = World::new().await;
    let mut hosts = Vec::new();
    for machines in [
        Machines::scale_set("pool", 1).in_zones(&["2"]),
        Machines::scale_set("win", 1).windows(),
        Machines::flexible("flex", 1),
        Machines::availability_set("old", 1),
        Machines::standalone("solo", 1),
    ] {
        hosts.extend(world.add(machines.dual_stack().uninitialised()).await);
    }
    world.start_with(routing("10.244.0.0/16,fd02::/56"));
    world.expose(Service::new("web")).await;
    for host in &hosts {
        expect_taints(&world, host, &[]).await;
        let node = world.node(host).await.unwrap();
        let labels = &node["metadata"]["labels"];
        assert!(
            node["spec"]["providerID"].is(&format!("azure://{}", world.cloud().machine_id(host))),
            "{node}"
        );
        assert_eq!(
            values(&node["status"]["addresses"], "type"),
            ["InternalIP", "InternalIP", "Hostname"]
        );
        assert_eq!(
            labels["node.kubernetes.io/instance-type"],
            "Standard_D2s_v3"
        );
        assert_eq!(labels["topology.kubernetes.io/region"], "westeurope");
        let zone = labels["topology.kubernetes.io/zone"].text();
        assert!(
            if *host == hosts[0] {
                zone == "westeurope-2"
            } else {
                zone.parse::<u8>().is_ok()
            },
            "{host}: {zone}"
        );
    }
    expect_routed(&world, hosts.len(), &[]).await;
    world.expect_serving("web", &hosts).await;
    world.expect_event(&hosts[0], "Synced").await;
    world.assert_nothing_refused();
}

#[tokio::test]
async fn a_hundred_nodes_that_join_together_get_a_range_and_a_route_each() {
    let world = World::new().await;
    world
        .add(Machines::scale_set("pool", 1).uninitialised())
        .await;
    world.start_with(routing("10.244.0.0/16"));
    expect_routed(&world, 1, &[]).await;
    world.scale_out("pool", 100).await;
    expect_routed(&world, 101, &[]).await;
}

#[tokio::test]
async fn routes_follow_their_nodes_across_a_restart_and_spare_foreign_ones() {
    let world = World::new().await;
    let foreign = [("0.0.0.0/0", "10.241.0.4")];
    let firewall = json!({"addressPrefix": "0.0.0.0/0", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.241.0.4"});
    let table = json!({"properties": {"routes": [{"name": "firewall", "properties": firewall}]}});
    world.azure(|azure| azure.put(TABLE, table)).unwrap();
    let hosts = world.add(Machines::standalone("worker", 2)).await;
    world.configure(json!({"tags": "team=web"}));
    world.start_with(routing("10.244.0.0/23"));
    expect_routed(&world, 2, &foreign).await;
    let is_tagged = async || world.cloud().get(TABLE)["tags"]["team"] == "web";
    world.until("the route table is tagged", is_tagged).await;

    world.restart();
    let late = world.scale_out("worker", 1).await;
    world
        .expect_warning(&late[0], &["CIDRNotAvailable", "--cluster-cidr"])
        .await;
    world.scale_in(&hosts[0]).await;
    expect_routed(&world, 2, &foreign).await;

    let moved = "10.224.9.9";
    world.azure(|azure| {
        azure.edit(&format!("networkInterfaces/{}-nic", hosts[1]), |nic| {
            let properties = &mut nic["properties"]["ipConfigurations"][0]["properties"];
            (
                properties["privateIPAddress"],
                properties["privateIPAllocationMethod"],
            ) = (moved.into(), "Static".into());
        })
    });
    world
        .patch_node_status(
            &hosts[1],
            json!({"addresses": [{"type": "InternalIP", "address": moved}]}),
        )
        .await;
    expect_routed(&world, 2, &foreign).await;
    assert_eq!(
        world.node(&hosts[1]).await.unwrap()["status"]["addresses"][0]["address"],
        moved
    );
}

#[tokio::test]
async fn stopped_machines_are_tainted_until_their_nodes_are_ready_again() {
    let world = World::new().await;
    let hosts = [
        world.add(Machines::scale_set("pool", 1)).await,
        world.add(Machines::standalone("solo", 1)).await,
    ]
    .concat();
    world.start_with(all_controllers());
    for host in &hosts {
        world.azure(|azure| azure.set_power(host, Power::Deallocated));
        world.set_unreachable(host).await;
        expect_taints(&world, host, &[SHUTDOWN, OUT_OF_SERVICE]).await;
        world.expect_event(host, "MachineStopped").await;
        world.set_ready(host, true).await;
        expect_taints(&world, host, &[]).await;
    }
}

#[tokio::test]
async fn only_a_failed_node_whose_machine_is_known_to_be_gone_is_deleted() {
    let world = World::new().await;
    world.configure(json!({"nodeInstanceNotFoundGracePeriodInSeconds": 1}));
    let [gone, ready, live] = world
        .add(Machines::scale_set("pool", 3))
        .await
        .try_into()
        .unwrap();
    let [gone_vm] = world
        .add(Machines::standalone("solo", 1))
        .await
        .try_into()
        .unwrap();
    let [hidden] = world
        .add(Machines::standalone("hidden", 1).in_group("locked"))
        .await
        .try_into()
        .unwrap();
    world.azure(|azure| {
        [&gone, &ready, &gone_vm, &hidden]
            .into_iter()
            .for_each(|host| azure.remove_machine(host));
        azure.inject(
            Fault::on(
                "GET",
                "/locked/",
                Effect::Refuse(Refusal::new(403, "AuthorizationFailed", "No.")),
            )
            .always(),
        );
    });
    for host in [&hidden, &live, &gone, &gone_vm] {
        world.set_unreachable(host).await;
    }
    world.start_with(all_controllers());
    for host in [&gone, &gone_vm] {
        world.expect_event(host, "DeletingNode").await;
        let is_gone = async || world.node(host).await.is_none();
        world.until("the Node is deleted", is_gone).await;
    }
    world.quiet().await;
    let nodes = world.kubernetes.list("/api/v1/nodes").await;
    let names: BTreeSet<String> = nodes
        .iter()
        .map(|node| node["metadata"]["name"].text().into())
        .collect();
    assert_eq!(names, [ready, live, hidden].into());
}

#[tokio::test]
async fn a_new_node_whose_name_fits_two_machines_or_none_is_told_so() {
    let world = World::new().await;
    let [twin] = world
        .add(Machines::standalone("twin", 1).uninitialised())
        .await
        .try_into()
        .unwrap();
    let [other] = world
        .add(Machines::standalone("other", 1).uninitialised())
        .await
        .try_into()
        .unwrap();
    world.azure(|azure| {
        azure.edit(&format!("virtualMachines/{other}"), |vm| {
            vm["properties"]["osProfile"]["computerName"] = json!(twin)
        });
    });
    let taints = world.node(&twin).await.unwrap()["spec"]["taints"].clone();
    world
        .kubernetes
        .create(
            "/api/v1/nodes",
            &json!({"metadata": {"name": "stray"}, "spec": {"taints": taints}}),
        )
        .await;
    world.start_with(all_controllers());
    world
        .expect_warning(&twin, &["MachineNotFound", "several"])
        .await;
    world.expect_warning("stray", &["MachineNotFound"]).await;
    assert_eq!(
        world.node(&twin).await.unwrap()["spec"],
        json!({"taints": taints})
    );
}
