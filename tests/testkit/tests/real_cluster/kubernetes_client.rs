//! The watches and the writer, in this process, against a real API server.

use poolkeeper::{
    cluster::{self, Connection, Event, Observed, Sink, WriteError, Writer},
    fence::Fence,
    model::{Cluster, ClusterChange, ClusterEdit, Settings, Subject},
};
use testkit::prelude::*;

async fn client(world: &World) -> kube::Client {
    client_with(world, world.kubernetes.token()).await
}

async fn client_with(world: &World, token: &str) -> kube::Client {
    let kubeconfig = world.write_file(
        "own-kubeconfig",
        world.kubernetes.kubeconfig(token).to_string(),
    );
    cluster::connect(&Connection {
        kubeconfig: Some(kubeconfig),
        ..Connection::default()
    })
    .await
    .unwrap()
}

fn change(object: &Value, edit: ClusterEdit) -> ClusterChange {
    let name = object["metadata"]["name"].text();
    let subject = match object["metadata"]["namespace"].as_str() {
        Some(namespace) => Subject::Service(format!("{namespace}/{name}").into()),
        None => Subject::Node(name.into()),
    };
    ClusterChange {
        subject,
        uid: object["metadata"]["uid"].text().into(),
        edit,
        reason: String::new(),
        with_condition: None,
    }
}

#[tokio::test]
async fn watches_report_every_page_and_then_only_what_matters() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 260)).await;
    world.create(Service::new("web")).await;
    world.set_endpoints("web", &hosts[..2]).await;
    let mut reports = cluster::watch(client(&world).await, &Settings::default());
    let mut next = async || {
        tokio::time::timeout(world.patience, reports.recv())
            .await
            .unwrap()
            .unwrap()
    };
    let mut view = Cluster::default();
    while let report = next().await
        && report != Observed::Synced
    {
        report.apply(&mut view, None);
    }
    assert_eq!(
        (view.nodes.len(), view.endpoint_nodes("default/web").len()),
        (260, 2)
    );
    assert_eq!(
        json!(view.id),
        world.kubernetes.get("/api/v1/namespaces/kube-system").await["metadata"]["uid"]
    );

    let ready = json!({"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": "2030-01-01T00:00:00Z"});
    world
        .patch_node_status(
            &hosts[0],
            json!({"conditions": [ready], "images": [{"names": ["example/app"]}]}),
        )
        .await;
    world.delete_node(&hosts[1]).await;
    assert_eq!(next().await, Observed::NodeGone(hosts[1].as_str().into()));

    world.set_endpoints("web", &hosts[..1]).await;
    assert!(next().await.apply(&mut view, None));
    world
        .create(Service::new("inside").spec(json!({"type": "ClusterIP"})))
        .await;
    assert!(!next().await.apply(&mut view, None));
    world.set_endpoints("inside", &hosts[..1]).await;
    assert!(!next().await.apply(&mut view, None));
}

#[tokio::test]
async fn a_role_that_lists_only_nodes_and_services_is_enough_to_read() {
    let world = World::new().await;
    world.add(Machines::scale_set("pool", 1)).await;
    world
        .kubectl(&["create", "serviceaccount", "old"])
        .await
        .success();
    let client = client_with(
        &world,
        &world
            .kubernetes
            .service_account_token("default", "old")
            .await,
    )
    .await;
    let read = async || cluster::read_once(client.clone(), &Settings::default()).await;
    let refusal = read().await.unwrap_err().to_string();
    assert!(
        refusal.contains("cannot list") && refusal.contains("RBAC"),
        "{refusal}"
    );

    world
        .kubectl(&[
            "create",
            "clusterrole",
            "old",
            "--verb=list",
            "--resource=nodes,services",
        ])
        .await
        .success();
    let bind = [
        "create",
        "clusterrolebinding",
        "old",
        "--clusterrole=old",
        "--serviceaccount=default:old",
    ];
    world.kubectl(&bind).await.success();
    assert_eq!(world.eventually(read).await.nodes.len(), 1);
}

#[tokio::test]
async fn service_writes_touch_only_their_own_object_and_finalizer() {
    let world = World::new().await;
    let fence = Fence::open();
    let writer = Writer::new(client(&world).await, fence.clone());
    let old = world.create(Service::new("web")).await;
    world.delete_service("web").await;
    let new = world.create(Service::new("web")).await;
    world
        .patch_service(
            "web",
            json!({"metadata": {"finalizers": ["example.com/other"]}}),
        )
        .await;
    let edits = [
        ClusterEdit::AddFinalizer("example.com/ours".into()),
        ClusterEdit::SetIngress(vec!["203.0.113.1".parse().unwrap()]),
        ClusterEdit::Release("example.com/ours".into()),
    ];
    for edit in &edits[..2] {
        assert_eq!(
            writer.write(&change(&old, edit.clone())).await,
            Err(WriteError::Outdated),
            "{edit:?}"
        );
        writer.write(&change(&new, edit.clone())).await.unwrap();
    }
    assert_eq!(
        writer.write(&change(&old, edits[2].clone())).await,
        Err(WriteError::Outdated)
    );
    let service = world.service("web").await;
    assert_eq!(
        (
            ingress(&service),
            service["metadata"]["finalizers"].items().len()
        ),
        (vec!["203.0.113.1".into()], 2)
    );

    writer.write(&change(&new, edits[2].clone())).await.unwrap();
    fence.close();
    assert_eq!(
        writer.write(&change(&new, edits[0].clone())).await,
        Err(WriteError::Fenced)
    );
    let service = world.service("web").await;
    assert_eq!(
        (ingress(&service), &service["metadata"]["finalizers"]),
        (vec![], &json!(["example.com/other"]))
    );
}

#[tokio::test]
async fn a_stale_plan_neither_deletes_a_ready_node_nor_hands_out_a_range_twice() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 2)).await;
    let writer = Writer::new(client(&world).await, Fence::open());
    let nodes = [
        world.node(&hosts[0]).await.unwrap(),
        world.node(&hosts[1]).await.unwrap(),
    ];
    let write = async |node: usize, edit: &ClusterEdit| {
        writer.write(&change(&nodes[node], edit.clone())).await
    };
    assert_eq!(
        write(0, &ClusterEdit::DeleteNode).await,
        Err(WriteError::Outdated)
    );

    let assign = ClusterEdit::SetPodRanges(vec!["10.244.0.0/24".parse().unwrap()]);
    let (winner, loser) = match tokio::join!(write(0, &assign), write(1, &assign)) {
        (Ok(()), Err(WriteError::Outdated)) => (0, 1),
        (Err(WriteError::Outdated), Ok(())) => (1, 0),
        outcomes => panic!("{outcomes:?}"),
    };
    world.set_ready(&hosts[winner], false).await;
    write(winner, &ClusterEdit::DeleteNode).await.unwrap();
    write(loser, &assign).await.unwrap();
    assert_eq!(
        world.node(&hosts[loser]).await.unwrap()["spec"]["podCIDR"],
        "10.244.0.0/24"
    );
}

#[tokio::test]
async fn a_repeated_event_is_counted_and_a_new_cause_is_shown() {
    let world = World::new().await;
    let uid = world.create(Service::new("web")).await["metadata"]["uid"]
        .text()
        .to_owned();
    let writer = Writer::new(client(&world).await, Fence::open());
    for message in ["no quota", "no quota", "no rights"] {
        let subject = Subject::Service("default/web".into());
        writer.event(Event {
            subject,
            uid: uid.clone(),
            warning: true,
            reason: "Failed",
            message: message.into(),
        });
    }
    world.expect_warning("web", &["no rights"]).await;
    let path = "/api/v1/namespaces/default/events?fieldSelector=reason=Failed";
    let count = |event: &Value| (event["message"].text().to_owned(), event["count"].clone());
    let counted = async || {
        let events = world.kubernetes.list(path).await;
        let counts = Value::Object(events.iter().map(count).collect());
        ensure!(counts == json!({"no quota": 2, "no rights": 1}), "{counts}");
        Ok(events)
    };
    assert_eq!(world.eventually(counted).await.len(), 2);
}
