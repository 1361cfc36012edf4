//! `cargo xtask bench`. docs/performance.md gives the method.

mod clusters;
mod commands;
mod computing;
mod failover;
mod figures;
mod load;
mod page;
mod processes;
mod scenarios;
mod steady;
mod virtual_time;

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use testkit::real_cluster::Launch;

use self::{
    figures::{Cost, Figure, Unit},
    processes::BenchCluster,
    scenarios::{Scenario, Size},
};
use crate::downloads;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: everything but churn]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// Measure this command instead of `poolkeeper run`, on the first five workloads. It is split at spaces
    #[arg(long, value_name = "CMD")]
    controller: Option<String>,
    /// Write the figures into docs/performance.md, except those of the first five workloads
    #[arg(long, conflicts_with_all = ["controller", "debug", "shrink"])]
    record: bool,
    /// Use a debug build, to try the benchmarks out
    #[arg(long)]
    debug: bool,
    /// Divide the numbers of nodes and Services, and the periods, by this
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shrink: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Workload {
    /// 100 Services created together
    Burst,
    /// The first Service on 200 scale-set nodes
    FirstService,
    /// One node joins under 100 Services
    NodeJoins,
    /// A new Service during a restart, with 500 nodes and 200 Services
    #[value(name = "restart-500")]
    Restart500,
    /// The same with 5,000 nodes and 20 Services
    #[value(name = "restart-5000")]
    Restart5000,
    /// 5,000 nodes that send status updates and nothing else
    Idle,
    /// Ten times the nodes, Services, pools, ports and ranges
    Scaling,
    /// Each built-in policy, on a small and a large cluster
    Policy,
    /// From snapshot to plan: settled and after changes, with IP and NIC pools
    Plan,
    /// `plan` in each format, `explain` and `policy test`, on snapshots
    Commands,
    /// `check`, `snapshot`, `plan` and `explain`, on a running cluster
    LiveCommands,
    /// The first five with writes of 5 to 30 s, in virtual time
    Delays,
    /// 40 of 200 nodes are drained by admin state, with writes of 5 to 30 s, in virtual time
    Drain,
    /// A standby takes over from a leader that is stopped or killed
    Failover,
    /// Memory with 2,000 Services where 300 fit
    Overload,
    /// Memory while 5 of 500 nodes, and then 4 Services, are replaced each second
    Replacement,
    /// Memory with 250 KB pasted into each annotation
    Paste,
    /// Ten minutes of nodes and Services coming and going
    Churn,
    /// Everything, churn included
    All,
}

impl Options {
    /// In the order of [`Workload`], which lets neighbours share a cluster.
    fn chosen(&self) -> Result<Vec<Workload>> {
        let named = |workload: &Workload| self.workloads.contains(workload);
        let comparable = |workload: &Workload| Scenario::of(*workload).is_some();
        ensure!(
            self.controller.is_none() || self.workloads.iter().all(comparable),
            "--controller works with burst, first-service, node-joins, restart-500 and restart-5000"
        );
        let is_usual = |workload: &Workload| match self.controller {
            Some(_) => comparable(workload),
            None => *workload != Workload::Churn,
        };
        let all = Workload::value_variants().iter().copied();
        Ok(all
            .filter(|one| {
                named(one) || named(&Workload::All) || (self.workloads.is_empty() && is_usual(one))
            })
            .collect())
    }
}

pub async fn run(options: Options) -> Result<()> {
    ensure!(
        !(options.record && cfg!(debug_assertions)),
        "only a release build's figures are recorded"
    );
    downloads::fetch_all(downloads::FOR_CLUSTER)?;
    let (began, chosen, size) = (
        Instant::now(),
        options.chosen()?,
        Size(options.shrink.into()),
    );
    let command = options
        .controller
        .iter()
        .flat_map(|command| command.split_whitespace())
        .map(String::from);
    let mut bench = Bench {
        launch: Launch::default().command(command.collect()),
        size,
        costs: BTreeMap::new(),
        cluster: None,
    };
    let judged = options.shrink == 1 && !cfg!(debug_assertions);
    for workload in chosen
        .into_iter()
        .filter(|workload| *workload != Workload::All)
    {
        eprintln!("[{:3} s] {workload:?}", began.elapsed().as_secs());
        match Scenario::of(workload) {
            Some(scenario) => {
                let cost = bench.cost(scenario).await?;
                figures::print_cost(scenario, &cost, judged);
            }
            None => {
                let figures = bench.figures(workload).await?;
                figures.iter().for_each(|figure| figure.print(judged));
                // At once, so that a later workload that fails takes no figures with it.
                if options.record {
                    page::record(&figures)?;
                }
            }
        }
    }
    bench.stop_cluster();
    eprintln!("[{:3} s] done", began.elapsed().as_secs());
    if !judged {
        println!(
            "These figures are of a debug build or a shrunken workload, so they are not held against the targets."
        );
    }
    Ok(())
}

struct Bench {
    launch: Launch,
    size: Size,
    /// By the scenario's title.
    costs: BTreeMap<&'static str, Cost>,
    /// The last cluster, in case the next workload can use it.
    cluster: Option<BenchCluster>,
}

impl Bench {
    fn stop_cluster(&mut self) {
        self.cluster
            .take()
            .into_iter()
            .for_each(BenchCluster::retire);
    }

    async fn cost(&mut self, scenario: &'static Scenario) -> Result<Cost> {
        if !self.costs.contains_key(scenario.title) {
            self.stop_cluster();
            let cluster = BenchCluster::settled(scenario, self.size, &self.launch).await?;
            self.costs.insert(
                scenario.title,
                self.cluster.insert(cluster).measure().await?,
            );
        }
        Ok(self.costs[scenario.title])
    }

    async fn cluster_of(&mut self, scenario: &'static Scenario) -> Result<BenchCluster> {
        if self
            .cluster
            .as_ref()
            .is_none_or(|cluster| cluster.scenario.title != scenario.title)
        {
            self.stop_cluster();
        }
        match self.cluster.take() {
            Some(cluster) => Ok(cluster),
            None => BenchCluster::settled(scenario, self.size, &self.launch).await,
        }
    }

    async fn figures(&mut self, workload: Workload) -> Result<Vec<Figure>> {
        match workload {
            Workload::Idle => steady::idle(self.cluster_of(&scenarios::RESTART_5000).await?).await,
            Workload::Churn => {
                steady::churn(self.cluster_of(&scenarios::RESTART_BASE).await?).await
            }
            Workload::Overload => {
                load::overload(self.cluster_of(&scenarios::RESTART_BASE).await?).await
            }
            Workload::Replacement => {
                load::replacement(self.cluster_of(&scenarios::RESTART_BASE).await?).await
            }
            Workload::Paste => load::paste(self.cluster_of(&scenarios::RESTART_BASE).await?).await,
            Workload::Failover => {
                self.stop_cluster();
                failover::takeovers().await
            }
            Workload::Scaling => self.scaling().await,
            Workload::Policy => self.in_process(computing::policy).await,
            Workload::Plan => self.in_process(computing::plan).await,
            Workload::Commands => self.in_process(commands::on_snapshots).await,
            Workload::LiveCommands => {
                let mut figures = Vec::new();
                for scenario in [&scenarios::RESTART_5000, &scenarios::SMALL] {
                    let cluster = self.cluster_of(scenario).await?;
                    // The commands reach the controller through a SnapshotRequest.
                    cluster.world.install_crds().await;
                    figures.extend(commands::on_a_cluster(self.cluster.insert(cluster))?);
                }
                Ok(figures)
            }
            Workload::Drain => self.in_process(virtual_time::drain).await,
            Workload::Delays => self.in_process(virtual_time::delays).await,
            _ => Ok(Vec::new()),
        }
    }

    async fn scaling(&mut self) -> Result<Vec<Figure>> {
        let base = self.cost(&scenarios::RESTART_BASE).await?;
        let mut figures = Vec::new();
        for (what, scenario) in [
            ("nodes", &scenarios::RESTART_5000),
            ("Services", &scenarios::RESTART_500),
        ] {
            let cost = self.cost(scenario).await?;
            for (measure, ratio) in [
                ("CPU", cost.cpu / base.cpu),
                ("memory", cost.peak_mib / base.peak_mib),
            ] {
                figures.push(
                    Figure::new(
                        format!("Ten times the {what}: {measure} of a restart"),
                        ratio,
                        Unit::Times,
                    )
                    .at_most(12.0),
                );
            }
        }
        figures.extend(self.in_process(computing::scaling).await?);
        Ok(figures)
    }

    /// On a thread of its own, which can have a runtime with a paused clock, and with no cluster running beside it.
    async fn in_process(
        &mut self,
        workload: fn(Size) -> Result<Vec<Figure>>,
    ) -> Result<Vec<Figure>> {
        self.stop_cluster();
        let size = self.size;
        tokio::task::spawn_blocking(move || workload(size)).await?
    }
}
