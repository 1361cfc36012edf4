//! A stateful stand-in for Azure Resource Manager. It shares no types with the controller, so that it can catch the
//! controller's mistakes.
//!
//! [`Simulator::handle`] is synchronous. It reads the time from [`tokio::time::Instant`] and draws from a seed, so
//! under a paused clock the same calls give the same replies. [`Server`] puts it behind https on loopback.

mod calls;
pub mod certificates;
mod cloud;
mod entra;
mod faults;
mod fleet;
pub mod json;
mod protocol;
mod refusal;
mod resources;
mod server;
mod settings;
#[cfg(test)]
mod tests;

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use tokio::time::Instant;

use self::protocol::{lag::PastStates, operations::Operations, throttle::Buckets};
pub use self::{
    calls::{Call, Role},
    cloud::{
        Cloud, Power,
        firewall::{Firewall, PROBE_SOURCE},
        id::{Kind, name_of, owner_of, parent_of},
        traffic::{Backend, backend_port},
    },
    entra::{CLIENT_ID, CLIENT_SECRET, Entra, MANAGED_IDENTITY_PATH, Outage, SignIn, TENANT},
    faults::{Effect, Fault, NoReply},
    fleet::{
        AzureEnvironment, Fleet, FleetMachine, LoadBalancer, MachineKind, Machines, Part, PublicIp,
        Sku,
    },
    refusal::Refusal,
    server::Server,
    settings::{Latency, Polling, Quirks, Settings, Throttling},
};

type Hook = Box<dyn FnMut(&mut Cloud, &Call) + Send>;

/// ARM's protocol over a [`Cloud`], to which it dereferences.
pub struct Simulator {
    pub cloud: Cloud,
    pub settings: Settings,
    pub entra: Entra,
    /// Every call to ARM so far. Tests may empty it.
    pub calls: Vec<Call>,
    /// The scheme and authority in the URLs that replies hold.
    pub origin: String,
    faults: Vec<Fault>,
    before_write: Option<Hook>,
    after_write: Option<Hook>,
    operations: Operations,
    past_states: PastStates,
    /// When [`Simulator::advance`] last ran.
    last_advance: Instant,
    buckets: Buckets,
    random: fastrand::Rng,
    began: Instant,
}

impl Simulator {
    pub fn new(cloud: Cloud, seed: u64) -> Self {
        Self {
            cloud,
            settings: Settings::default(),
            entra: Entra::default(),
            calls: Vec::new(),
            origin: "https://127.0.0.1".into(),
            faults: Vec::new(),
            before_write: None,
            after_write: None,
            operations: Operations::default(),
            past_states: PastStates::default(),
            last_advance: Instant::now(),
            buckets: Buckets::default(),
            random: fastrand::Rng::with_seed(seed),
            began: Instant::now(),
        }
    }

    /// The time on the scale of [`Call::at`].
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Adds a fault. A call meets only the first fault that matches it.
    pub fn inject(&mut self, fault: Fault) {
        self.faults.push(fault);
    }

    pub fn clear_faults(&mut self) {
        self.faults.clear();
    }

    /// Runs just before each write is looked at: the place for another writer to get in first.
    pub fn before_write(&mut self, hook: impl FnMut(&mut Cloud, &Call) + Send + 'static) {
        self.before_write = Some(Box::new(hook));
    }

    /// Runs when a write has been accepted, and again when its operation ends: the place to check invariants.
    pub fn after_write(&mut self, hook: impl FnMut(&mut Cloud, &Call) + Send + 'static) {
        self.after_write = Some(Box::new(hook));
    }

    /// An `azure.json` for a client of this simulator.
    pub fn azure_json(&self) -> serde_json::Value {
        let site = &self.cloud.site;
        let mut config = serde_json::json!({
            "cloud": self.entra.cloud_name,
            "resourceManagerEndpoint": self.origin,
            // With any other tenant, Microsoft's sign-in libraries first ask the real Entra about this authority.
            "tenantId": "adfs",
            "aadClientId": CLIENT_ID,
            "aadClientSecret": CLIENT_SECRET,
            "subscriptionId": site.subscription,
            "resourceGroup": site.resource_group,
            "location": site.location,
            "vnetName": site.virtual_network,
            "subnetName": site.subnet,
            "securityGroupName": site.security_group,
            "routeTableName": site.route_table,
            "vmType": "vmss",
            "loadBalancerSku": "standard",
            "useInstanceMetadata": false,
        });
        if let Some(subscription) = &site.network_subscription {
            config["networkResourceSubscriptionID"] = subscription.as_str().into();
        }
        config
    }
}

impl Deref for Simulator {
    type Target = Cloud;

    fn deref(&self) -> &Cloud {
        &self.cloud
    }
}

impl DerefMut for Simulator {
    fn deref_mut(&mut self) -> &mut Cloud {
        &mut self.cloud
    }
}
