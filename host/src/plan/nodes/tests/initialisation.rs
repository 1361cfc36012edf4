use serde_json::json;

use crate::{
    model::{Kind, Node, NodeAddress, Read, Taint, UNINITIALISED_TAINT},
    plan::nodes::{fixture::*, plan},
};

fn new_node<'a>(fixture: &'a mut Fixture, name: &str) -> &'a mut Node {
    for kind in [Kind::Vm, Kind::ScaleSet] {
        fixture.answer(Read::List(id(kind, name).collection()));
    }
    let node = fixture.node(name, None);
    node.spec.taints.push(Taint {
        key: UNINITIALISED_TAINT.into(),
        ..Taint::default()
    });
    node
}

fn addresses(node: &Node) -> Vec<String> {
    node.status
        .addresses
        .iter()
        .map(|address| format!("{} {}", address.kind, address.address))
        .collect()
}

fn address(kind: &str, address: &str) -> NodeAddress {
    NodeAddress {
        kind: kind.into(),
        address: address.into(),
    }
}

#[test]
fn a_node_has_its_addresses_before_it_loses_the_taint() {
    let mut fixture = Fixture::new(plan);
    fixture.instance(1, "running", &["10.0.0.5", "fd00::5"]);
    new_node(&mut fixture, "pool1");
    fixture.step();
    assert_eq!(
        addresses(fixture.edit("pool1")),
        [
            "InternalIP 10.0.0.5",
            "InternalIP fd00::5",
            "Hostname pool1"
        ]
    );
    assert_eq!(fixture.edit("pool1").spec.taints.len(), 1);

    fixture.step();
    let node = fixture.edit("pool1");
    assert!(node.spec.taints.is_empty());
    assert_eq!(
        String::from(node.spec.provider_id.clone()),
        "azure:///subscriptions/s/resourceGroups/cluster/providers/Microsoft.Compute/virtualMachineScaleSets/pool/virtualMachines/1"
    );
    assert_eq!(
        node.metadata.labels.get("topology.kubernetes.io/zone"),
        Some("westeurope-2")
    );
    assert_eq!(
        node.metadata.labels.get("beta.kubernetes.io/instance-type"),
        Some("D2")
    );
    assert!(fixture.plan().cluster_changes.is_empty());
}

#[test]
fn a_vm_without_a_zone_waits_for_its_fault_domain_and_gets_its_public_address() {
    let mut fixture = Fixture::new(plan);
    let (vm, nic_id, public_ip) = (
        id(Kind::Vm, "solo"),
        id(Kind::Nic, "solo"),
        id(Kind::PublicIp, "solo"),
    );
    let mut machine = json!({"id": vm, "properties": {"networkProfile": {"networkInterfaces": [{"id": nic_id}]}}});
    let mut nic = nic(&nic_id, &["10.0.0.9"]);
    nic["properties"]["ipConfigurations"][0]["properties"]["publicIPAddress"] =
        json!({"id": public_ip});
    for resource in [
        machine.clone(),
        nic,
        json!({"id": public_ip, "properties": {"ipAddress": "203.0.113.9"}}),
    ] {
        fixture.insert(resource);
    }
    for id in [&vm, &nic_id, &public_ip] {
        fixture.answer(Read::List(id.collection()));
    }
    new_node(&mut fixture, "solo");
    fixture.step();
    assert_eq!(
        addresses(fixture.edit("solo")),
        [
            "InternalIP 10.0.0.9",
            "ExternalIP 203.0.113.9",
            "Hostname solo"
        ]
    );
    let waiting = fixture.plan();
    assert!(
        waiting.cluster_changes.is_empty()
            && waiting.wants.0.contains_key(&Read::Direct(vm.clone()))
    );

    machine["properties"]["instanceView"] = json!({"platformFaultDomain": 1});
    fixture.insert(machine);
    fixture.answer(Read::Direct(vm));
    fixture.step();
    assert_eq!(
        fixture
            .edit("solo")
            .metadata
            .labels
            .get("topology.kubernetes.io/zone"),
        Some("1")
    );
}

#[test]
fn what_another_writer_set_is_corrected_only_by_a_newer_read_and_never_reordered() {
    let mut fixture = Fixture::new(plan);
    fixture.instance(1, "running", &["10.0.0.5"]);
    let node = fixture.node("pool1", Some(instance_id(1)));
    node.status.addresses = vec![
        address("Hostname", "Pool1"),
        address("InternalIP", "10.0.0.5"),
    ];
    assert!(fixture.plan().cluster_changes.is_empty());

    fixture.edit("pool1").status.addresses[1].address = "10.0.0.6".into();
    let (subject, now) = (fixture.edit("pool1").subject(), fixture.wait(1));
    fixture.snapshot.cluster.arrivals.insert(subject, now);
    let (waiting, read) = (fixture.plan(), Read::Addresses(id(Kind::ScaleSet, "pool")));
    assert!(waiting.cluster_changes.is_empty());
    assert_eq!(waiting.wants.0[&read].after, now);

    fixture.answer(read);
    fixture.step();
    assert_eq!(
        addresses(fixture.edit("pool1")),
        ["InternalIP 10.0.0.5", "Hostname Pool1"]
    );
}

#[test]
fn the_kubelets_own_choice_of_address_is_followed_or_refused() {
    for (provided, outcome) in [
        ("fd00::5", Ok(&["InternalIP fd00::5", "Hostname pool1"][..])),
        (
            "fd00::5, 10.0.0.5",
            Ok(&[
                "InternalIP fd00::5",
                "InternalIP 10.0.0.5",
                "Hostname pool1",
            ]),
        ),
        (
            "::",
            Ok(&[
                "InternalIP fd00::5",
                "InternalIP 10.0.0.5",
                "Hostname pool1",
            ]),
        ),
        ("10.9.9.9", Err("must be among 10.0.0.5, fd00::5")),
        ("eth0", Err("not a list of addresses")),
    ] {
        let mut fixture = Fixture::new(plan);
        fixture.instance(1, "running", &["10.0.0.5", "fd00::5"]);
        new_node(&mut fixture, "pool1").metadata.annotations =
            [("alpha.kubernetes.io/provided-node-ip", provided)]
                .into_iter()
                .collect();
        let plan = fixture.step();
        match outcome {
            Ok(wanted) => assert_eq!(addresses(fixture.edit("pool1")), wanted),
            Err(cause) => assert!(
                plan.cluster_changes.is_empty() && warnings(&plan).contains(cause),
                "{provided}"
            ),
        }
    }
}

#[test]
fn a_name_that_two_machines_bear_is_not_guessed_at() {
    let mut fixture = Fixture::new(plan);
    fixture.instance(1, "running", &["10.0.0.5"]);
    fixture.insert(json!({"id": id(Kind::Vm, "pool1")}));
    new_node(&mut fixture, "pool1");
    assert!(fixture.plan().cluster_changes.is_empty());
}

#[test]
fn a_match_by_name_waits_for_every_list_that_could_hold_a_twin() {
    let mut fixture = Fixture::new(plan);
    fixture.instance(1, "running", &["10.0.0.5"]);
    new_node(&mut fixture, "pool1");
    let vms = Read::List(id(Kind::Vm, "any").collection());
    fixture.snapshot.azure.readings.remove(&vms);
    let waiting = fixture.plan();
    assert!(waiting.cluster_changes.is_empty() && waiting.wants.0.contains_key(&vms));
    fixture.answer(vms);
    assert_eq!(fixture.plan().cluster_changes.len(), 1);
}

#[test]
fn an_unmanaged_node_only_loses_the_taint() {
    let mut fixture = Fixture::new(plan);
    new_node(&mut fixture, "edge").metadata.labels = [("kubernetes.azure.com/managed", "false")]
        .into_iter()
        .collect();
    let mut wanted = fixture.edit("edge").clone();
    wanted.spec.taints.clear();
    assert!(fixture.step().wants.0.is_empty());
    assert_eq!(*fixture.edit("edge"), wanted);
}
