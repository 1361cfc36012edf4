//! Takes, renews and releases the Lease for one process. It never takes a Lease that another process has renewed within
//! its duration.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::Instant;

use super::{Election, status_code};

pub enum Role {
    Leader,
    /// With the identity of the Lease's holder.
    Standby(String),
}

#[derive(Clone)]
pub struct Candidate {
    leases: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    /// The Lease's last state, and when this process first saw it. Clocks differ, so the times in it are not trusted.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    pub fn new(client: Client, election: &Election) -> Self {
        Self {
            leases: Api::namespaced(client, &election.namespace),
            name: election.name.clone(),
            identity: format!("{}_{}", host_name(), uuid::Uuid::new_v4()),
            duration: election.lease_duration,
            seen: None,
        }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Takes or renews the Lease, unless another process holds it. Of two that try at once, one gets a conflict.
    pub async fn attempt(&mut self) -> kube::Result<Role> {
        let found = self.leases.get_opt(&self.name).await?;
        // Deleting the Lease does not stop its holder, so what was last seen still counts.
        if let Some(spec) = found
            .as_ref()
            .map(|lease| lease.spec.clone().unwrap_or_default())
            && self.seen.as_ref().is_none_or(|(seen, _)| *seen != spec)
        {
            self.seen = Some((spec, Instant::now()));
        }
        if let Some(holder) = self.other_holder() {
            return Ok(Role::Standby(holder.into()));
        }
        let written = match found {
            Some(mut lease) => {
                lease.spec = Some(self.claimed(lease.spec.unwrap_or_default()));
                self.leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await?
            }
            None => {
                let metadata = ObjectMeta {
                    name: Some(self.name.clone()),
                    ..ObjectMeta::default()
                };
                let lease = Lease {
                    metadata,
                    spec: Some(self.claimed(LeaseSpec::default())),
                };
                self.leases.create(&PostParams::default(), &lease).await?
            }
        };
        self.seen = written.spec.map(|spec| (spec, Instant::now()));
        Ok(Role::Leader)
    }

    /// Empties the Lease if this process holds it, so that a standby need not wait.
    pub async fn release(&self) -> kube::Result<()> {
        loop {
            let Some(mut lease) = self.leases.get_opt(&self.name).await? else {
                return Ok(());
            };
            let Some(spec) = lease.spec.as_mut().filter(|spec| self.holds(spec)) else {
                return Ok(());
            };
            (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            match self
                .leases
                .replace(&self.name, &PostParams::default(), &lease)
                .await
            {
                // The last renewal was still on its way.
                Err(error) if status_code(&error) == Some(409) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    fn other_holder(&self) -> Option<&str> {
        let (spec, since) = self.seen.as_ref().filter(|(spec, _)| !self.holds(spec))?;
        let seconds = spec
            .lease_duration_seconds
            .and_then(|seconds| seconds.try_into().ok());
        let is_live = since.elapsed() < seconds.map_or(self.duration, Duration::from_secs);
        spec.holder_identity
            .as_deref()
            .filter(|holder| is_live && !holder.is_empty())
    }

    fn claimed(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if !self.holds(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        spec.renew_time = now;
        spec
    }
}

fn host_name() -> String {
    hostname::get().map_or("poolkeeper".into(), |name| name.to_string_lossy().into())
}
