//! Takes the steps of a history on a [`Rig`]. Every change that the controller did not make is reported to the
//! [`Checker`], so that no check blames the controller for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use arm_simulator::{Call, Cloud, Fault, FleetMachine, Kind, json::Json, owner_of};
use tokio::time::Instant;

use super::{
    CheckResult, History, Tally, check,
    checker::{Checker, Exceptions},
    foreign::is_foreign,
    history::{Policies, Step},
    nth,
    outside_edits::{self, Edit},
    paths::{Paths, paths},
    policies::chain_entries,
    services::LiveService,
    setup::{Layout, Setup},
};
use crate::in_process::{Rig, Tamper};

/// The controller promises to notice outside changes within this.
pub const DRIFT_PERIOD: Duration = Duration::from_secs(60);
/// Longer than any time-out and back-off of the controller.
const SETTLE_LIMIT: Duration = Duration::from_secs(3600);

pub struct Driver {
    pub rig: Rig,
    pub setup: Setup,
    /// By slot.
    pub services: BTreeMap<usize, LiveService>,
    /// The machines that exist.
    pub hosts: Vec<FleetMachine>,
    checker: Arc<Mutex<Checker>>,
    /// The number of Services that steps have created.
    pub serial: usize,
    pub has_lost_a_node: bool,
    /// A Node was deleted or replaced while it recorded an admin state, so the controller cannot lift that state.
    pub has_lost_a_drain_record: bool,
    /// A policy cannot be loaded, which puts off any change of pool that an edit asks for.
    pub has_unloadable_policy: bool,
    /// The slots whose Services have ever chosen an address.
    pub slots_ever_pinned: BTreeSet<usize>,
}

fn lock(checker: &Mutex<Checker>) -> MutexGuard<'_, Checker> {
    checker.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Driver {
    pub async fn start(history: &History, tamper: Option<Tamper>) -> Self {
        tracing::info!("{:?}", history.setup);
        let (mut rig, hosts) = history.setup.build(history.seed);
        let checker = Arc::new(Mutex::new(Checker::new(rig.cloud())));
        lock(&checker).nodes = hosts.iter().map(|host| host.name.clone()).collect();
        let (before, after) = (checker.clone(), checker.clone());
        rig.azure(|azure| {
            azure.before_write(move |cloud, call| before_write(&mut lock(&before), cloud, call));
            azure.after_write(move |cloud, call| lock(&after).after_write(cloud, call));
        });
        let watching = checker.clone();
        rig.kubernetes(|store| {
            store.after_node_change(move |cluster| lock(&watching).after_node_change(cluster))
        });
        rig.on_start(|azure, store| {
            // A new controller cannot tell a stale read from a fresh one. It is expected to wait out
            // the lag only for Services that have no address yet.
            if store
                .cluster
                .services
                .values()
                .any(|service| service.ingress().next().is_some())
            {
                azure.catch_up();
            }
        });
        rig.tamper(tamper);
        rig.start().await;
        Self {
            rig,
            setup: history.setup.clone(),
            services: BTreeMap::new(),
            has_unloadable_policy: false,
            hosts,
            checker,
            serial: 0,
            has_lost_a_node: false,
            has_lost_a_drain_record: false,
            slots_ever_pinned: BTreeSet::new(),
        }
    }

    pub fn checker(&self) -> MutexGuard<'_, Checker> {
        lock(&self.checker)
    }

    pub fn tally(&self) -> Tally {
        self.rig.azure(|azure| Tally {
            steps: 0,
            calls: azure.calls.len(),
            writes: azure.calls.iter().filter(|call| call.is_write()).count(),
            virtual_time: azure.elapsed(),
        })
    }

    pub async fn take(&mut self, step: &Step) -> CheckResult {
        tracing::info!("STEP {step:?}");
        match *step {
            Step::Service(slot, ref changes) => self.change_service(slot, changes),
            Step::DeleteService(slot) => self.delete_service(slot),
            Step::ForceDelete(slot) => self.force_delete_service(slot),
            Step::Endpoints(slot, bits) => self.set_endpoints(slot, bits),
            Step::ScaleOut(number) => {
                if let Some(group) = nth(self.setup.groups(), number) {
                    self.scale_out(group);
                }
            }
            Step::Node(number, event) => {
                if let Some(host) = nth(self.hosts.clone(), number) {
                    self.apply_node_event(host, event);
                }
            }
            Step::Policies(policies) => {
                self.has_unloadable_policy = matches!(policies, Policies::Unloadable);
                self.rig.set_policies(chain_entries(policies));
            }
            Step::Outside(number, edit) => {
                self.outside(|cloud| edit.apply(cloud, number));
                let exceptions = &mut self.checker().exceptions;
                exceptions.lost_members |=
                    matches!(edit, Edit::DropMember | Edit::UpgradeInstances);
                exceptions.lost_security_rules |= edit == Edit::DropSecurityRule;
            }
            Step::Race(writes) => self.checker().pending_races = writes,
            Step::Fault {
                writes,
                kind,
                ref effect,
                times,
            } => {
                let matches = move |call: &Call| {
                    call.is_write() == writes && (kind.is_none() || call.kind() == kind)
                };
                self.rig
                    .azure(|azure| azure.inject(Fault::when(matches, effect.clone()).times(times)));
            }
            Step::RestrictDespite(number, refused) => {
                self.restrict_despite(number, refused).await?
            }
            Step::RefuseWritesNaming(slot) => self.refuse_writes_naming(slot),
            Step::ExpireTokens => self.rig.azure(|azure| azure.entra.expire_tokens()),
            Step::FailKubernetesWrites(writes) => {
                self.rig.kubernetes(|store| store.failing_writes = writes)
            }
            Step::CrashAfter(writes) => self.rig.crash_after(Some(writes)),
            Step::Restart => self.rig.start().await,
            Step::SwitchPoolType if self.setup.layout == Layout::EitherPoolType => {
                // Azure lets no pool hold both types of member, so the pools are empty for a while.
                self.checker().exceptions.lost_members = true;
                self.setup.ip_pools = !self.setup.ip_pools;
                self.rig.configure(self.setup.config());
                self.rig.start().await;
            }
            Step::SwitchPoolType => {}
            Step::Wait(period) => self.rig.run_for(period).await,
            Step::QuietPeriod => self.quiet_period().await?,
        }
        self.check_after_step()
    }

    /// Returns the first check that has failed after a write, or else checks the Nodes and Services.
    pub fn check_after_step(&self) -> CheckResult {
        let cluster = self.rig.kubernetes(|store| store.cluster.clone());
        let mut checker = self.checker();
        if let Some(failure) = &checker.failure {
            return Err(failure.clone());
        }
        checker.check_cluster(&cluster)
    }

    pub async fn settle(&mut self) -> CheckResult {
        let began = Instant::now();
        let mut settled = false;
        // A minute at a time, so that a history ends soon after it has failed.
        while !settled && began.elapsed() < SETTLE_LIMIT {
            settled = self.rig.settles_within(Duration::from_secs(60)).await;
            self.check_after_step()?;
        }
        check!(
            Settles,
            settled,
            "still busy an hour after the last fault; last warning: {:?}",
            self.rig.warnings().last()
        );
        Ok(())
    }

    /// Ends the faults, waits until the controller has repaired all drift, and runs the checks of a quiet period.
    pub async fn quiet_period(&mut self) -> CheckResult {
        self.rig.crash_after(None);
        self.rig.kubernetes(|store| store.failing_writes = 0);
        self.rig.azure(|azure| {
            azure.clear_faults();
            azure.finish_operations();
        });
        self.settle().await?;
        self.rig.run_for(DRIFT_PERIOD).await;
        self.settle().await?;
        let cloud = self.rig.cloud();
        let paths = paths(&cloud);
        if !self.has_unloadable_policy {
            self.mark_served_as_untouched(&cloud, &paths);
        }
        // Nothing prompts the controller to read the power state of a Node that is Ready.
        let unnoticed_stops = self.rig.kubernetes(|store| {
            let ready = store.cluster.nodes.values().filter(|node| node.is_ready());
            ready.map(|node| node.name().to_string()).collect()
        });
        let lost_members = self.has_members_of_old_pool_type(&cloud);
        self.checker().exceptions = Exceptions {
            lost_members,
            unnoticed_stops,
            ..Exceptions::default()
        };
        self.check_drain_reasons(&["NotDraining", "DrainHeld", "Drained"])?;
        self.check_restrictions(&paths)?;
        self.check_every_member(&paths)
    }

    /// A Service that is served as it asks counts as untouched again, so later writes must not disturb it.
    fn mark_served_as_untouched(&self, cloud: &Cloud, paths: &Paths) {
        for (slot, live) in &self.services {
            if self.check_served(cloud, paths, *slot).is_err() {
                continue;
            }
            if let Some(record) = self.checker().services.get_mut(&live.prefix) {
                record.versions = vec![live.spec.clone()];
                record.touched = false;
                record.published.clear();
            }
        }
    }

    /// Whether a change of pool type is still to come. A policy that admits no node puts it off.
    fn has_members_of_old_pool_type(&self, cloud: &Cloud) -> bool {
        let old_members = if self.setup.ip_pools {
            Cloud::nic_members
        } else {
            Cloud::ip_members
        };
        cloud
            .stored(Kind::LoadBalancer)
            .flat_map(|balancer| balancer.list("backendAddressPools"))
            .any(|pool| !is_foreign(pool) && !old_members(cloud, pool["id"].text()).is_empty())
    }

    /// Changes Azure as someone other than the controller.
    pub fn outside<T>(&self, change: impl FnOnce(&mut Cloud) -> T) -> T {
        self.rig.azure(|azure| {
            let outcome = change(azure);
            self.checker().note_outside_change(azure);
            outcome
        })
    }
}

/// Runs just before Azure looks at a write. While a race is pending, another writer changes the resource first.
fn before_write(checker: &mut Checker, cloud: &mut Cloud, call: &Call) {
    checker.is_accepting_write = true;
    if checker.pending_races > 0 && cloud.find(owner_of(&call.path)).is_some() {
        checker.pending_races -= 1;
        outside_edits::add_tag_and_property(
            cloud,
            owner_of(&call.path),
            100 + checker.pending_races,
        );
        checker.note_outside_change(cloud);
    }
}
