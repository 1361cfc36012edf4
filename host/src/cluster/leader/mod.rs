//! Leader election on upstream's Lease and by its rules, so that the two never act together during a swap.

mod candidate;

use std::time::Duration;

use anyhow::{anyhow, ensure};
use kube::Client;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

use self::candidate::{Candidate, Role};
use super::api::{describe, status_code, within};
use crate::{fence::Fence, model::Settings, telemetry::metrics};

const UPSTREAM_LEASE: &str = "cloud-controller-manager";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Election {
    pub namespace: String,
    pub name: String,
    /// How long others wait after the last renewal that they saw.
    pub lease_duration: Duration,
    /// How long the leader may write after a renewal began.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Default for Election {
    fn default() -> Self {
        Self {
            namespace: "kube-system".into(),
            name: UPSTREAM_LEASE.into(),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

impl Election {
    /// A controller that serves one class runs beside upstream, so it must not take upstream's Lease.
    pub fn for_class(mut self, settings: &Settings) -> Self {
        if let Some(class) = settings
            .class_label()
            .filter(|_| self.name == UPSTREAM_LEASE)
        {
            self.name = format!("poolkeeper-{class}").trim_end_matches('-').into();
        }
        self
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            !self.retry_period.is_zero(),
            "--leader-elect-retry-period must be above zero"
        );
        ensure!(
            self.renew_deadline > self.retry_period.saturating_add(self.retry_period / 5),
            "--leader-elect-renew-deadline must be more than 1.2 times --leader-elect-retry-period"
        );
        ensure!(
            self.lease_duration > self.renew_deadline,
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
        );
        ensure!(
            self.lease_duration.as_secs() <= 86_400,
            "--leader-elect-lease-duration must be at most 24h"
        );
        Ok(())
    }

    /// Waits for the Lease, then runs `work` with the fence open. Gives `None` if `stop` comes first, and an error if
    /// the Lease is lost. The fence is closed and `work` dropped before the Lease is given up.
    pub async fn lead<T>(
        &self,
        client: Client,
        fence: Fence,
        stop: impl Future,
        work: impl Future<Output = T>,
    ) -> anyhow::Result<Option<T>> {
        self.check()?;
        let candidate = Candidate::new(client, self);
        // Renewal has a task of its own, so that busy work cannot delay it.
        let mut renewal = JoinSet::new();
        let term = async {
            let mut candidate = candidate.clone();
            fence.open_until(self.acquire(&mut candidate).await + self.renew_deadline);
            metrics().set_leader(true);
            renewal.spawn(self.clone().renew(candidate, fence.clone()));
            tokio::select! {
                biased;
                () = fence.wait_until_closed() => Err(anyhow!("lost the Lease {}/{}, and stopped writing", self.namespace, self.name)),
                output = work => Ok(Some(output)),
            }
        };
        let outcome = tokio::select! {
            biased;
            _ = stop => Ok(None),
            outcome = term => outcome,
        };
        fence.close();
        renewal.shutdown().await;
        // A renewal that ended before its task was stopped may have opened the fence again.
        fence.close();
        metrics().set_leader(false);
        if let Err(error) = within(RELEASE_TIMEOUT, candidate.release()).await {
            warn!(
                "cannot give up the Lease, so a standby must wait for it to expire: {}",
                describe(&error)
            );
        }
        outcome
    }

    /// Waits for the Lease, and returns the time at which the winning attempt began.
    async fn acquire(&self, candidate: &mut Candidate) -> Instant {
        let lease = format!("{}/{}", self.namespace, self.name);
        // Attempts repeat every second or so, and only a new outcome is logged.
        let mut last_logged = None;
        loop {
            let began = Instant::now();
            match within(self.renew_deadline / 2, candidate.attempt()).await {
                Ok(Role::Leader) => {
                    info!(lease, identity = candidate.identity(), "became the leader");
                    return began;
                }
                Ok(Role::Standby(holder)) => {
                    let message = format!("standing by while {holder} leads");
                    if last_logged.as_ref() != Some(&message) {
                        info!(lease, "{message}");
                    }
                    last_logged = Some(message);
                }
                // Another candidate wrote first, and the next attempt shows which.
                Err(error) if status_code(&error) == Some(409) => {}
                Err(error) => {
                    let message = format!(
                        "cannot take the Lease, and will try again: {}",
                        describe(&error)
                    );
                    if last_logged.as_ref() != Some(&message) {
                        warn!(lease, "{message}");
                    }
                    last_logged = Some(message);
                }
            }
            sleep_until(began + self.retry_period / 2).await;
        }
    }

    async fn renew(self, mut candidate: Candidate, fence: Fence) {
        let mut next = Instant::now() + self.retry_period;
        loop {
            sleep_until(next).await;
            let began = Instant::now();
            next = began + self.retry_period;
            match within(self.renew_deadline / 2, candidate.attempt()).await {
                // A fence that has closed stays closed: another process may have led since, and changed Azure unseen.
                Ok(Role::Leader) if fence.is_open() => {
                    fence.open_until(began + self.renew_deadline)
                }
                Ok(_) => return fence.close(),
                Err(error) => {
                    warn!("cannot renew the Lease: {}", describe(&error));
                    next = began + self.retry_period / 4;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_gets_its_own_lease_unless_one_is_named() {
        let settings = Settings {
            load_balancer_class: Some("example.com/Trial".into()),
            ..Settings::default()
        };
        assert_eq!(
            Election::default().for_class(&Settings::default()).name,
            "cloud-controller-manager"
        );
        assert_eq!(
            Election::default().for_class(&settings).name,
            "poolkeeper-example-com-trial"
        );
        assert_eq!(
            Election {
                name: "mine".into(),
                ..Election::default()
            }
            .for_class(&settings)
            .name,
            "mine"
        );
    }

    #[test]
    fn timings_that_would_let_two_leaders_write_are_refused() {
        assert!(Election::default().check().is_ok());
        let election = Election {
            renew_deadline: Duration::from_secs(15),
            ..Election::default()
        };
        assert!(
            election
                .check()
                .unwrap_err()
                .to_string()
                .contains("--leader-elect-lease-duration")
        );
    }
}
