//! Takes the steps of a history, and keeps the judge told of what is not the controller's doing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use arm_simulator::{Call, Cloud, Effect, Fault, Host, Kind, Refusal, json::Json, owner_of};
use poolkeeper::policy::{Allowances, ChainEntry, Mode, Program};
use serde_json::json;
use tokio::time::Instant;

use super::{
    Finding, History, Tally, check,
    foreign::is_foreign,
    history::{Policies, SLOTS, Step},
    judge::{Excuses, Judge, Record},
    nth,
    outsider::{self, Edit},
    paths::paths,
    setup::{Layout, Setup},
    spec::{Feature, Pin, Spec, Tweak, service_name},
};
use crate::in_process::{Rig, Tamper};

/// The controller promises to notice outside changes within this.
pub const DRIFT_PERIOD: Duration = Duration::from_secs(60);
/// Longer than any time-out and back-off of the controller.
const PATIENCE: Duration = Duration::from_secs(3600);

/// A Service that has not been deleted.
#[derive(Clone)]
pub struct Live {
    pub spec: Spec,
    pub serial: usize,
    pub prefix: String,
}

pub struct Driver {
    pub rig: Rig,
    pub setup: Setup,
    /// By slot.
    pub services: BTreeMap<usize, Live>,
    /// The machines that exist.
    pub hosts: Vec<Host>,
    judge: Arc<Mutex<Judge>>,
    serial: usize,
    pub has_lost_a_node: bool,
    pub has_lost_a_drain_record: bool,
    /// A policy cannot be loaded, which puts off any change of pool that an edit asks for.
    pub is_frozen: bool,
    /// The slots whose Services have ever chosen an address.
    have_pinned: BTreeSet<usize>,
}

fn lock(judge: &Mutex<Judge>) -> MutexGuard<'_, Judge> {
    judge.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Driver {
    pub async fn start(history: &History, tamper: Option<Tamper>) -> Self {
        tracing::info!("{:?}", history.setup);
        let (mut rig, hosts) = history.setup.build(history.seed);
        let judge = Arc::new(Mutex::new(Judge::new(rig.cloud())));
        lock(&judge).nodes = hosts.iter().map(|host| host.name.clone()).collect();
        let (before, after) = (judge.clone(), judge.clone());
        rig.azure(|azure| {
            azure.before_write(move |cloud, call| race(&mut lock(&before), cloud, call));
            azure.after_write(move |cloud, call| lock(&after).after_write(cloud, call));
        });
        let watching = judge.clone();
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
            is_frozen: false,
            hosts,
            judge,
            serial: 0,
            has_lost_a_node: false,
            has_lost_a_drain_record: false,
            have_pinned: BTreeSet::new(),
        }
    }

    pub fn judge(&self) -> MutexGuard<'_, Judge> {
        lock(&self.judge)
    }

    pub fn tally(&self) -> Tally {
        self.rig.azure(|azure| Tally {
            steps: 0,
            calls: azure.calls.len(),
            writes: azure.calls.iter().filter(|call| call.is_write()).count(),
            virtual_time: azure.elapsed(),
        })
    }

    pub async fn take(&mut self, step: &Step) -> Finding {
        tracing::info!("STEP {step:?}");
        match *step {
            Step::Service(slot, ref tweaks) => self.change_service(slot, tweaks),
            Step::DeleteService(slot) => self.delete_service(slot),
            Step::ForceDelete(slot) => {
                self.delete_service(slot);
                let release =
                    |service: &mut serde_json::Value| service["metadata"]["finalizers"] = json!([]);
                // Only the Service shows that a rule for a user's own address is the controller's.
                if !self.have_pinned.contains(&slot) {
                    self.rig
                        .kubernetes(|store| store.edit_service(&service_name(slot), release));
                }
            }
            Step::Endpoints(slot, bits) => {
                let chosen = self
                    .hosts
                    .iter()
                    .zip(0..8)
                    .filter(|(_, bit)| bits >> bit & 1 == 1);
                let nodes: Vec<&str> = chosen.map(|(host, _)| host.name.as_str()).collect();
                self.rig
                    .kubernetes(|store| store.set_endpoints(&service_name(slot), &nodes));
            }
            Step::ScaleOut(number) => nth(self.setup.groups(), number)
                .into_iter()
                .for_each(|name| self.scale_out(name)),
            Step::Node(number, event) => nth(self.hosts.clone(), number)
                .into_iter()
                .for_each(|h| self.apply_node_event(h, event)),
            Step::Policies(policies) => {
                self.is_frozen = matches!(policies, Policies::Unloadable);
                self.rig.set_policies(chain_entries(policies));
            }
            Step::Outside(number, edit) => {
                self.outside(|cloud| edit.apply(cloud, number));
                let excuses = &mut self.judge().excuses;
                excuses.lost_members |= matches!(edit, Edit::DropMember | Edit::UpgradeInstances);
                excuses.lost_security_rules |= edit == Edit::DropSecurityRule;
            }
            Step::Race(writes) => self.judge().races = writes,
            Step::Fault {
                writes,
                kind,
                ref effect,
                times,
            } => {
                let strikes = move |call: &Call| {
                    call.is_write() == writes && (kind.is_none() || call.kind() == kind)
                };
                self.rig
                    .azure(|azure| azure.inject(Fault::when(strikes, effect.clone()).times(times)));
            }
            Step::RestrictDespite(number, refused) => {
                self.restrict_despite(number, refused).await?
            }
            Step::Poison(slot) => self.poison(slot),
            Step::ExpireTokens => self.rig.azure(|azure| azure.entra.expire_tokens()),
            Step::FailKubernetesWrites(writes) => {
                self.rig.kubernetes(|store| store.failing_writes = writes)
            }
            Step::CrashAfter(writes) => self.rig.crash_after(Some(writes)),
            Step::Restart => self.rig.start().await,
            Step::SwitchPoolType if self.setup.layout == Layout::EitherPoolType => {
                // Azure lets no pool hold both types of member, so there is a gap.
                self.judge().excuses.lost_members = true;
                self.setup.ip_pools ^= true;
                self.rig.configure(self.setup.config());
                self.rig.start().await;
            }
            Step::SwitchPoolType => {}
            Step::Wait(period) => self.rig.run_for(period).await,
            Step::Calm => self.calm().await?,
        }
        self.verdict()
    }

    /// The first broken promise so far.
    pub fn verdict(&self) -> Finding {
        let cluster = self.rig.kubernetes(|store| store.cluster.clone());
        let mut judge = self.judge();
        judge.failure.clone().map_or(Ok(()), Err)?;
        judge.check_cluster(&cluster)
    }

    pub async fn settle(&mut self) -> Finding {
        let (began, mut settled) = (Instant::now(), false);
        // A minute at a time, so that a history ends soon after it has failed.
        while !settled && began.elapsed() < PATIENCE {
            settled = self.rig.settles_within(Duration::from_secs(60)).await;
            self.verdict()?;
        }
        check!(
            Settles,
            settled,
            "still busy an hour after the last fault; last warning: {:?}",
            self.rig.warnings().last()
        );
        Ok(())
    }

    /// Ends the faults and waits. A Service that is then served as it asks counts as untouched again.
    pub async fn calm(&mut self) -> Finding {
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
        let served = self.services.iter().filter(|(slot, _)| {
            !self.is_frozen && self.check_served(&cloud, &paths, **slot).is_ok()
        });
        for live in served.map(|(_, live)| live).collect::<Vec<_>>() {
            if let Some(record) = self.judge().services.get_mut(&live.prefix) {
                (record.versions, record.touched) = (vec![live.spec.clone()], false);
                record.published.clear();
            }
        }
        // A policy that admits no node puts off a change of pool type.
        let mut pools = cloud
            .stored(Kind::LoadBalancer)
            .flat_map(|balancer| balancer.list("backendAddressPools"));
        let of_other_type = if self.setup.ip_pools {
            Cloud::nic_members
        } else {
            Cloud::ip_members
        };
        let lost_members = pools
            .any(|pool| !is_foreign(pool) && !of_other_type(&cloud, pool["id"].text()).is_empty());
        // Nothing prompts the controller to read the power state of a Node that is Ready.
        let unnoticed_stops = self.rig.kubernetes(|store| {
            let ready = store.cluster.nodes.values().filter(|node| node.is_ready());
            ready.map(|node| node.name().to_string()).collect()
        });
        self.judge().excuses = Excuses {
            lost_members,
            unnoticed_stops,
            ..Excuses::default()
        };
        self.check_drain_reasons(&["NotDraining", "DrainHeld", "Drained"])?;
        self.check_restrictions(&paths)?;
        self.check_every_member(&paths)
    }

    pub fn outside<T>(&self, change: impl FnOnce(&mut Cloud) -> T) -> T {
        self.rig.azure(|azure| {
            let outcome = change(azure);
            self.judge().rebase(azure);
            outcome
        })
    }

    pub fn change_service(&mut self, slot: usize, tweaks: &[Tweak]) {
        let allocated = |slot: usize| {
            let other = self
                .services
                .get(&(slot % SLOTS))
                .filter(|other| !other.spec.has(Feature::SpareSubnet))?;
            let address = self
                .rig
                .kubernetes(|store| store.ingress(&service_name(slot % SLOTS)))
                .into_iter()
                .next()?;
            // While a Service moves, its status may hold an address of the kind that it has left.
            let internal = other.spec.has(Feature::Internal);
            address
                .starts_with(if internal { "10.224." } else { "198.18." })
                .then_some((address, internal))
        };
        let mut spec = self
            .services
            .get(&slot)
            .map_or_else(|| Spec::new(slot), |live| live.spec.clone());
        tweaks
            .iter()
            .for_each(|tweak| spec.tweak(tweak, &self.setup, allocated));
        self.have_pinned
            .extend(matches!(spec.pin, Pin::Chosen(_)).then_some(slot));
        let name = service_name(slot);
        match self.services.get_mut(&slot) {
            Some(live) if live.spec != spec => {
                let wanted = spec.manifest(live.serial, &self.setup);
                self.rig.kubernetes(|store| {
                    store.edit_service(&name, |service| {
                        service["spec"] = wanted["spec"].clone();
                        service["metadata"]["annotations"] = json!(
                            wanted["metadata"]["annotations"]
                                .as_object()
                                .cloned()
                                .unwrap_or_default()
                        );
                    });
                });
                if let Some(record) = lock(&self.judge).services.get_mut(&live.prefix) {
                    record.versions.push(spec.clone());
                    // A mistake must leave a Service as it was.
                    record.touched |= !live.spec.gains_only_a_mistake(&spec);
                }
                live.spec = spec;
            }
            None if self.rig.kubernetes(|store| store.service(&name).is_none()) => {
                self.serial += 1;
                self.create_service(slot, spec, self.serial);
            }
            _ => {}
        }
    }

    pub fn create_service(&mut self, slot: usize, spec: Spec, serial: usize) {
        let (name, mut manifest) = (service_name(slot), spec.manifest(serial, &self.setup));
        manifest["metadata"]["uid"] =
            format!("{serial:04}0000-0000-4000-8000-00000000000{slot}").into();
        let prefix = format!("a{serial:04}000000004000800000000000000");
        self.rig.kubernetes(|store| store.create_service(manifest));
        let record = Record {
            name,
            versions: vec![spec.clone()],
            touched: false,
            published: Vec::new(),
        };
        self.judge().services.insert(prefix.clone(), record);
        self.services.insert(
            slot,
            Live {
                spec,
                serial,
                prefix,
            },
        );
    }

    pub fn delete_service(&mut self, slot: usize) {
        if let Some(live) = self.services.remove(&slot) {
            self.judge()
                .services
                .entry(live.prefix)
                .and_modify(|record| record.touched = true);
            self.rig
                .kubernetes(|store| store.delete_service(&service_name(slot)));
        }
    }

    fn poison(&self, slot: usize) {
        let Some(prefix) = self.services.get(&slot).map(|live| live.prefix.clone()) else {
            return;
        };
        let names_it = move |call: &Call| {
            call.body
                .as_ref()
                .is_some_and(|body| body.to_string().contains(&prefix))
        };
        let refusal = Refusal::new(
            400,
            "RequestDisallowedByPolicy",
            "A policy of the subscription forbids this.",
        );
        self.rig
            .azure(|azure| azure.inject(Fault::when(names_it, Effect::Refuse(refusal)).always()));
    }
}

fn race(judge: &mut Judge, cloud: &mut Cloud, call: &Call) {
    judge.accepting = true;
    if judge.races > 0 && cloud.find(owner_of(&call.path)).is_some() {
        judge.races -= 1;
        outsider::mark(cloud, owner_of(&call.path), 100 + judge.races);
        judge.rebase(cloud);
    }
}

fn chain_entries(policies: Policies) -> Vec<ChainEntry> {
    let (name, settings) = match policies {
        Policies::Default => return Vec::new(),
        Policies::OwnPools => ("selector", json!({})),
        Policies::FrontTier => (
            "selector",
            json!({"nodes": {"matchLabels": {"tier": "front"}}}),
        ),
        Policies::Drain => ("drain", json!({"unreadyFor": "20s"})),
        Policies::DrainByAdminState => (
            "drain",
            json!({"method": "admin-state", "unreadyFor": "20s"}),
        ),
        Policies::DrainAndWait => (
            "drain",
            json!({"method": "admin-state", "waitForConnections": "10s"}),
        ),
        Policies::Spread => ("spread", json!({"max": 1})),
        Policies::Unloadable => ("missing", json!({})),
    };
    let program = Program::built_in(name).map_err(|error| error.to_string());
    let allow = Allowances {
        exclude_majority: true,
        ..Allowances::default()
    };
    vec![ChainEntry {
        scope: Default::default(),
        order: None,
        replaces: None,
        name: name.into(),
        program,
        settings,
        mode: Mode::Enforce,
        allow,
    }]
}
