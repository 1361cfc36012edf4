//! Workloads with writes as slow as Azure's, in one process and on a paused clock.

use std::time::Duration;

use anyhow::{Result, ensure};
use arm_simulator::{Latency, Machines, Throttling, json::Json};
use poolkeeper::{
    model::DRAINED_CONDITION,
    policy::{ChainEntry, Program},
};
use serde_json::json;
use testkit::{in_process::Rig, manifests::Service};
use tokio::time::Instant;

use super::{
    figures::{Figure, Unit},
    scenarios::{self, COMPARED, Event, POOL, Scenario, Size},
};

const WRITE_TIME: Latency = Latency::between(Duration::from_secs(5), Duration::from_secs(30));
const STEP: Duration = Duration::from_millis(250);
const LIMIT: Duration = Duration::from_secs(3600);
const SEED: u64 = 1;

pub fn run<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()?
        .block_on(work)
}

/// Starts the controller and lets it serve these Services, against an Azure without delay.
pub async fn settle(rig: &mut Rig, services: Vec<Service>) -> Result<()> {
    rig.azure(|azure| (azure.settings.latency, azure.settings.log_bodies) = (Latency::NONE, false));
    let names = create(rig, services);
    rig.start().await;
    ensure!(
        rig.settles_within(LIMIT).await && have_addresses(rig, &names),
        "the cluster does not settle"
    );
    Ok(())
}

/// Returns their names.
fn create(rig: &Rig, services: Vec<Service>) -> Vec<String> {
    let names = services
        .iter()
        .map(|service| service.0["metadata"]["name"].text().into())
        .collect();
    rig.kubernetes(|store| {
        services
            .into_iter()
            .for_each(|service| store.create_service(service.0))
    });
    names
}

fn have_addresses(rig: &Rig, services: &[String]) -> bool {
    rig.kubernetes(|store| services.iter().all(|name| !store.ingress(name).is_empty()))
}

pub fn delays(size: Size) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for scenario in COMPARED {
        let (took, calls) = run(measure(scenario, size))?;
        figures.push(Figure::new(
            format!("Slow writes: {}: time", scenario.title),
            took.as_secs_f64(),
            Unit::Seconds,
        ));
        figures.push(Figure::new(
            format!("Slow writes: {}: ARM calls", scenario.title),
            calls as f64,
            Unit::Count,
        ));
    }
    Ok(figures)
}

async fn measure(scenario: &Scenario, size: Size) -> Result<(Duration, usize)> {
    let mut rig = Rig::of(&scenario.fleet(size), SEED);
    settle(&mut rig, scenario.old_services(size)).await?;
    rig.azure(|azure| {
        (azure.settings.latency, azure.settings.throttling) = (WRITE_TIME, Throttling::Public);
        azure.calls.clear();
    });
    let began = Instant::now();
    match scenario.event {
        Event::Restart => rig.start().await,
        Event::NewNode => drop(rig.add(scenarios::new_node())),
        Event::NewServices(_) => {}
    }
    let names = create(&rig, scenario.new_services(size));
    let members = scenario.nodes(size) + usize::from(scenario.event == Event::NewNode);
    while !(have_addresses(&rig, &names)
        && rig.azure(|azure| azure.member_count(POOL) == members && azure.busy_until().is_none()))
    {
        ensure!(
            began.elapsed() < LIMIT,
            "{} has not ended in an hour",
            scenario.title
        );
        rig.run_for(STEP).await;
    }
    let took = began.elapsed();
    ensure!(
        rig.settles_within(LIMIT).await,
        "{} does not settle",
        scenario.title
    );
    Ok((took, rig.azure(|azure| azure.calls.len())))
}

pub fn drain(size: Size) -> Result<Vec<Figure>> {
    let (took, writes) = run(measure_drain(size))?;
    let title = |what: &str| format!("Draining 40 of 200 nodes from two IP-based pools: {what}");
    Ok(vec![
        Figure::new(title("time"), took.as_secs_f64(), Unit::Seconds),
        Figure::new(title("writes"), writes as f64, Unit::Count).at_most(2.0),
    ])
}

/// From the first cordon until every cordoned Node says that it is drained.
async fn measure_drain(size: Size) -> Result<(Duration, usize)> {
    let mut rig = Rig::default();
    rig.configure(json!({"loadBalancerBackendPoolConfigurationType": "nodeIP"}));
    let hosts = rig.add(Machines::scale_set("pool", size.of(200)));
    rig.set_policies(vec![ChainEntry {
        name: "drain".into(),
        program: Ok(Program::built_in("drain")?),
        settings: json!({"method": "admin-state"}),
        ..ChainEntry::default_policy()?
    }]);
    settle(
        &mut rig,
        vec![Service::new("web"), Service::new("ledger").internal()],
    )
    .await?;
    rig.azure(|azure| {
        (azure.settings.latency, azure.settings.throttling) = (WRITE_TIME, Throttling::Public)
    });
    rig.take_writes();
    let (began, cordoned) = (Instant::now(), &hosts[..size.of(40)]);
    for host in cordoned {
        rig.kubernetes(|store| store.patch_node(host, json!({"spec": {"unschedulable": true}})));
        rig.run_for(Duration::from_millis(5)).await;
    }
    let is_drained = |rig: &Rig, host: &String| {
        rig.kubernetes(|store| {
            let condition = store
                .node(host)
                .and_then(|node| node.condition(DRAINED_CONDITION));
            condition.is_some_and(|condition| condition.status.as_str() == "True")
        })
    };
    let all_drained = |rig: &Rig| cordoned.iter().all(|host| is_drained(rig, host));
    ensure!(
        rig.within(LIMIT, all_drained).await,
        "the drain has not ended in an hour"
    );
    Ok((began.elapsed(), rig.take_writes().len()))
}
