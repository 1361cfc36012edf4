//! The commands that users type, each timed as a process of its own.

use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use poolkeeper::{model::Snapshot, snapshot_file::Saved};
use tempfile::TempDir;
use testkit::{
    checkout,
    manifests::Service,
    real_cluster::{Process, poolkeeper_binary},
    tools::python_environment,
};

use super::{
    clusters::{GROUP_LABEL, Shape, default_chain, label_groups},
    figures::{Figure, Unit},
    processes::BenchCluster,
    scenarios::Size,
};
use crate::downloads;

const SAMPLE_EVERY: Duration = Duration::from_millis(2);
const PLAN: &str = "plan --snapshot snapshot.json";
const EXPLAIN: &str = "explain node pool0x000001";

struct Run {
    seconds: f64,
    peak_mib: f64,
}

impl Run {
    /// The second of two runs, since the first fills the cache of compiled policies.
    fn second(command: &mut Command, folder: &Path) -> Result<Self> {
        Self::of(command, folder)?;
        Self::of(command, folder)
    }

    fn of(command: &mut Command, folder: &Path) -> Result<Self> {
        let log = folder.join("output");
        fs::write(&log, "")?;
        let (began, mut peak_mib) = (Instant::now(), 0.0);
        let process = Process::spawn(command.current_dir(folder), &log)?;
        let status = loop {
            peak_mib = process
                .usage()
                .map_or(peak_mib, |usage| usage.peak_mib.max(peak_mib));
            match process.status() {
                Some(status) => break status,
                None => std::thread::sleep(SAMPLE_EVERY),
            }
        };
        let seconds = began.elapsed().as_secs_f64();
        ensure!(
            status.success(),
            "{command:?} failed: {:.2000}",
            process.log()
        );
        Ok(Self { seconds, peak_mib })
    }

    fn time(&self, title: &str) -> Figure {
        Figure::new(format!("{title}: time"), self.seconds, Unit::Seconds)
    }

    fn memory(&self, title: &str) -> Figure {
        Figure::new(format!("{title}: memory"), self.peak_mib, Unit::Mebibytes)
    }
}

/// A home folder that holds `snapshot.json`.
struct Offline(TempDir);

impl Offline {
    fn of(snapshot: Snapshot) -> Result<Self> {
        let (folder, saved) = (
            TempDir::new()?,
            Saved::new(snapshot, &default_chain()?, None),
        );
        fs::write(folder.path().join("snapshot.json"), saved.to_text()?)?;
        Ok(Self(folder))
    }

    fn run(&self, line: &str) -> Result<Run> {
        let mut command = Command::new(poolkeeper_binary());
        command.env_clear().env("HOME", self.0.path());
        Run::second(command.args(line.split(' ')), self.0.path())
    }
}

pub fn peak_of_plan(snapshot: Snapshot) -> Result<f64> {
    Ok(Offline::of(snapshot)?.run(PLAN)?.peak_mib)
}

pub fn on_snapshots(size: Size) -> Result<Vec<Figure>> {
    let mut figures = on_a_small_cluster()?;
    let large = Shape::large(size);
    let local = (0..size.of(1000)).map(|number| Service::new(&format!("new-{number}")).local());
    let new_pools = Shape {
        services: 5,
        ..large
    }
    .with_new(local.collect())?;
    let groups = size.of(200);
    let with_selectors = (0..groups).map(|number| {
        let selector = format!("{GROUP_LABEL}=g{number}");
        Service::new(&format!("new-{number}")).annotate("poolkeeper.io/node-selector", &selector)
    });
    let mut selector_pools = Shape {
        services: 1,
        load_balancers: 1,
        ..large
    }
    .with_new(with_selectors.collect())?;
    label_groups(&mut selector_pools, groups);
    let clusters = [
        ("settled", large.settled()?, ""),
        ("1,000 new pools", new_pools, ""),
        ("200 selector pools", selector_pools, " --policy selector"),
    ];
    for (name, snapshot, policy) in clusters {
        let offline = Offline::of(snapshot)?;
        for format in ["text", "json", "html"] {
            let run = offline.run(&format!("{PLAN} -o {format}{policy}"))?;
            let title = format!("`plan -o {format}`, large cluster, {name}");
            figures.extend([
                run.time(&title).at_most(2.0),
                run.memory(&title).at_most(200.0),
            ]);
        }
        let run = offline.run(&format!("{EXPLAIN} --snapshot snapshot.json{policy}"))?;
        figures.push(run.time(&format!("`explain`, large cluster, {name}")));
    }
    Ok(figures)
}

fn on_a_small_cluster() -> Result<Vec<Figure>> {
    let offline = Offline::of(Shape::SMALL.settled()?)?;
    let folder = offline.0.path();
    build_python_policy(&folder.join("python.wasm"))?;
    fs::copy(
        checkout("policies/rules/cases/members.yaml"),
        folder.join("rules.yaml"),
    )?;
    fs::copy(
        checkout("policies/python/cases/keep-out.yaml"),
        folder.join("python.yaml"),
    )?;
    let mut figures = Vec::new();
    let rule = r#"{"members":[{"when":"node.cordoned","then":"leave","because":"cordoned"}]}"#;
    let rules = format!("rules --policy-settings rules={rule}");
    let policies = [
        ("rules", "rules", rules.as_str(), 0.1),
        ("python", "python.wasm", "python.wasm", 1.0),
    ];
    for (name, component, policy, limit) in policies {
        let lines = [
            ("plan", format!("{PLAN} --policy {policy}")),
            (
                "explain",
                format!("{EXPLAIN} --snapshot snapshot.json --policy {policy}"),
            ),
            (
                "policy test",
                format!("policy test --component {component} --cases {name}.yaml"),
            ),
        ];
        for (command, line) in lines {
            let title = format!("`{command}`, small cluster, policy `{name}`");
            figures.push(offline.run(&line)?.time(&title).at_most(limit));
        }
    }
    Ok(figures)
}

fn build_python_policy(component: &Path) -> Result<()> {
    downloads::python::install()?;
    let mut command = Command::new(python_environment()?.join("bin/componentize-py"));
    command.args("-d ../../wit componentize --stub-wasi keep_out -o".split(' '));
    let output = command
        .arg(component)
        .current_dir(checkout("policies/python"))
        .output();
    let status = output.context("cannot run componentize-py")?.status;
    ensure!(status.success(), "componentize-py failed ({status})");
    Ok(())
}

/// The commands that ask the running controller, and `check`, which reads Azure itself.
pub fn on_a_cluster(cluster: &BenchCluster) -> Result<Vec<Figure>> {
    let world = &cluster.world;
    let kubeconfig = vec![format!(
        "--kubeconfig={}",
        world.kubeconfig_file().display()
    )];
    let lines = [
        (
            "check",
            "check --controllers=service-lb-controller",
            world.connection_flags(),
        ),
        ("snapshot", "snapshot saved.json", kubeconfig.clone()),
        ("plan", "plan", kubeconfig.clone()),
        ("explain", EXPLAIN, kubeconfig),
    ];
    let mut figures = Vec::new();
    for (name, line, flags) in lines {
        let mut command = world.command(poolkeeper_binary());
        command.args(line.split(' ')).args(flags);
        let run = tokio::task::block_in_place(|| Run::second(&mut command, world.folder()))?;
        let nodes = super::figures::number(cluster.scenario.nodes(Size(1)) as f64);
        figures.push(run.time(&format!("`{name}`, running cluster of {nodes} nodes")));
    }
    Ok(figures)
}
