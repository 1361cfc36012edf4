//! The steps and checks that scenario tests are written in. They panic where a test should fail.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use arm_simulator::{Call, Cloud, Effect, Fault, FleetMachine, Part, Refusal, json::merge};
use poolkeeper::policy::{ChainEntry, Program};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Rig, store::key};
use crate::{
    holds_all,
    manifests::{Service, annotation_key},
    print_notable_calls,
};

/// An enforced built-in policy under its own name, for [`Rig::set_policies`].
pub fn built_in_policy(name: &str, settings: Value) -> ChainEntry {
    let program = Program::built_in(name).unwrap_or_else(|error| panic!("{error:#}"));
    ChainEntry {
        settings,
        ..ChainEntry::new(name, program)
    }
}

/// A condition on Azure that is checked after every write. See [`Rig::invariant`].
#[must_use]
pub struct Invariant {
    broken_by: Arc<OnceLock<String>>,
}

impl Invariant {
    #[track_caller]
    pub fn assert_held(&self) {
        assert_eq!(self.broken_by.get(), None, "a write broke the invariant");
    }
}

impl Rig {
    /// From now on, checks after every write that `holds` is true of the resources in effect. Replaces any earlier
    /// invariant.
    pub fn invariant(&self, holds: impl Fn(&Cloud) -> bool + Send + 'static) -> Invariant {
        assert!(
            holds(&self.cloud().in_effect()),
            "the invariant does not hold to begin with"
        );
        let broken_by = Arc::new(OnceLock::new());
        let first = broken_by.clone();
        self.azure(|azure| {
            azure.after_write(move |cloud, call| {
                if !holds(&cloud.in_effect()) {
                    first.get_or_init(|| {
                        format!("{} {} at {:.1?}", call.method, call.short_path(), call.at)
                    });
                }
            })
        });
        Invariant { broken_by }
    }

    /// Lets time pass until something holds. False if that takes over `limit`.
    pub async fn within(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) -> bool {
        let end = Instant::now() + limit;
        while !holds(self) {
            if Instant::now() >= end {
                return false;
            }
            self.run_for(Duration::from_millis(250)).await;
        }
        true
    }

    /// Creates a Service without waiting for the controller.
    pub fn submit(&self, service: Service) {
        self.kubernetes(|store| store.create_service(service.0));
    }

    /// Sets an annotation, or removes it for `None`, without waiting for the controller.
    pub fn set_annotation(&self, service: &str, key: &str, value: Option<&str>) {
        let patch = json!({"metadata": {"annotations": {annotation_key(key): value}}});
        self.kubernetes(|store| store.edit_service(service, |manifest| merge(manifest, &patch)));
    }

    /// Asks for a Service's deletion without waiting for the controller.
    pub fn begin_deleting(&self, service: &str) {
        self.kubernetes(|store| store.delete_service(service));
    }

    /// Applies a merge patch to a Node without waiting for the controller.
    pub fn patch_node(&self, node: &str, patch: Value) {
        self.kubernetes(|store| store.patch_node(node, patch));
    }

    /// Makes Azure refuse every call for which [`Call::is`] holds, until its faults are cleared.
    pub fn refuse(&self, method: &str, fragment: &str, status: u16, code: &str) {
        let refusal = Effect::Refuse(Refusal::new(status, code, "No hint here."));
        self.azure(|azure| azure.inject(Fault::on(method, fragment, refusal).always()));
    }

    pub fn has_address(&self, service: &str) -> bool {
        self.first_address(service).is_some()
    }

    fn first_address(&self, service: &str) -> Option<String> {
        self.kubernetes(|store| store.ingress(service))
            .into_iter()
            .next()
    }

    pub fn has_service(&self, service: &str) -> bool {
        self.kubernetes(|store| store.service(service).is_some())
    }

    /// The machines that answer `source` at a TCP port of a Service's first address, sorted.
    pub fn answering(&self, source: &str, service: &str, port: u16) -> Vec<String> {
        let Some(address) = self.first_address(service) else {
            return Vec::new();
        };
        self.azure(|azure| azure.in_effect().answering(source, &address, "Tcp", port))
    }

    #[track_caller]
    pub fn node_address(&self, node: &str) -> String {
        let first = self.kubernetes(|store| store.node(node)?.internal_ips().next());
        first
            .unwrap_or_else(|| panic!("{node} has no address"))
            .to_string()
    }

    /// Creates something in Azure and registers the Nodes of its machines. Returns the machines' names.
    pub fn add(&self, part: impl Part) -> Vec<String> {
        self.register(
            self.azure(|azure| part.build(azure))
                .unwrap_or_else(|refusal| panic!("{refusal}")),
        )
    }

    /// Adds machines to a group and registers their Nodes. Returns the machines' names.
    pub fn scale_out(&self, group: &str, count: usize) -> Vec<String> {
        self.register(
            self.azure(|azure| azure.scale_out(group, count))
                .unwrap_or_else(|refusal| panic!("{refusal}")),
        )
    }

    /// Creates the Nodes of those machines that are meant to have one. Returns all their names.
    pub fn register(&self, hosts: Vec<FleetMachine>) -> Vec<String> {
        let mut names = Vec::new();
        for host in hosts {
            if host.registered {
                self.kubernetes(|store| store.create_node(host.node));
            }
            names.push(host.name);
        }
        names
    }

    /// Lets time pass until the controller has nothing left to do.
    pub async fn settle(&mut self) {
        assert!(
            self.settles_within(Duration::from_secs(900)).await,
            "the controller has not settled in 15 minutes"
        );
    }

    /// Creates a Service and lets the controller settle.
    pub async fn create(&mut self, service: Service) {
        self.submit(service);
        self.settle().await;
    }

    /// Creates a Service, lets the controller settle, and returns the Service's first address.
    pub async fn expose(&mut self, service: Service) -> String {
        let name = service.key();
        self.create(service).await;
        self.address(&name)
    }

    /// Applies a merge patch to a Service and lets the controller settle.
    pub async fn patch_service(&mut self, service: &str, patch: Value) {
        self.kubernetes(|store| store.edit_service(service, |manifest| merge(manifest, &patch)));
        self.settle().await;
    }

    /// Sets an annotation, or removes it for `None`, and lets the controller settle.
    pub async fn annotate(&mut self, service: &str, key: &str, value: Option<&str>) {
        self.set_annotation(service, key, value);
        self.settle().await;
    }

    pub async fn delete_service(&mut self, service: &str) {
        self.begin_deleting(service);
        self.settle().await;
        assert!(!self.has_service(service), "{service} is still there");
    }

    /// The first address in a Service's status.
    #[track_caller]
    pub fn address(&self, service: &str) -> String {
        let first = self.first_address(service);
        first.unwrap_or_else(|| panic!("{service} has no address"))
    }

    /// The machines behind a Service's first address, sorted.
    #[track_caller]
    pub fn serving(&self, service: &str) -> Vec<String> {
        self.cloud().serving(&self.address(service))
    }

    /// Checks that a Warning on the Service holds all the words, in any letter case.
    #[track_caller]
    pub fn assert_warned(&self, service: &str, words: &[&str]) {
        let warnings = self.warnings_on(service);
        let is_warned = warnings.iter().any(|warning| holds_all(warning, words));
        assert!(is_warned, "no Warning on {service} holds {words:?}");
    }

    /// Those of [`Rig::warnings`] that are about a Service.
    pub fn warnings_on(&self, service: &str) -> Vec<String> {
        let start = format!("service {}:", key(service));
        let mut warnings = self.warnings();
        warnings.retain(|warning| warning.starts_with(&start));
        warnings
    }

    /// Each distinct Warning so far, oldest first.
    pub fn warnings(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let mut lines = Vec::new();
        self.kubernetes(|store| {
            for event in store.events.iter().filter(|event| event.warning) {
                let line = format!("{}: {}: {}", event.subject, event.reason, event.message);
                if seen.insert(line.clone()) {
                    lines.push(line);
                }
            }
        });
        lines
    }

    /// Empties the log of calls to ARM, and returns them.
    pub fn take_calls(&self) -> Vec<Call> {
        self.azure(|azure| std::mem::take(&mut azure.calls))
    }

    /// Empties the log of calls to ARM, and returns the writes among them.
    pub fn take_writes(&self) -> Vec<Call> {
        self.take_calls()
            .into_iter()
            .filter(Call::is_write)
            .collect()
    }

    pub async fn assert_restart_writes_nothing(&mut self) {
        self.take_writes();
        self.start().await;
        self.settle().await;
        let writes: Vec<String> = self.take_writes().iter().map(Call::to_string).collect();
        assert!(writes.is_empty(), "a restart wrote {writes:#?}");
    }

    /// Checks that no call was one that Azure had to refuse as invalid.
    #[track_caller]
    pub fn assert_nothing_refused(&self) {
        assert!(
            !self.azure(|azure| azure.calls.iter().any(Call::was_invalid)),
            "Azure had to refuse a call"
        );
    }

    /// Checks that Azure has no load balancer, public IP, private link service or security rule.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.cloud().traces_of_services(), [""; 0]);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_notable_calls(&self.shared.lock().azure.calls);
            for warning in self.warnings() {
                eprintln!("Warning on {warning}");
            }
        }
    }
}
