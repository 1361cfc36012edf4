//! Waiting for the controller to reach a state, and checks that many tests share.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use arm_simulator::{Call, Cloud, Role};
use poolkeeper::model::service::PROGRAMMED;
use serde_json::Value;

use super::{Controller, Event, World, condition};
use crate::{holds_all, manifests::ingress};

/// Between two attempts of a probe.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

fn sorted(names: &[impl AsRef<str>]) -> Vec<&str> {
    let mut names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    names.sort_unstable();
    names
}

fn lines(calls: &[Call]) -> String {
    calls.iter().map(|call| format!("\n{call}")).collect()
}

impl World {
    /// Repeats `probe` until it succeeds. Panics with its last error when patience runs out or a controller dies.
    pub async fn eventually<T>(&self, mut probe: impl AsyncFnMut() -> Result<T>) -> T {
        let began = Instant::now();
        loop {
            let error = match probe().await {
                Ok(value) => return value,
                Err(error) => error,
            };
            if let Some(status) = self
                .controllers()
                .iter()
                .find_map(Controller::unexpected_exit)
            {
                panic!("a controller ended ({status}) while: {error:#}");
            }
            assert!(
                !self.simulator.has_panicked(),
                "the simulator, or a hook in it, panicked while: {error:#}"
            );
            if began.elapsed() > self.patience {
                for event in self.events().await.iter().filter(|event| event.warning) {
                    eprintln!(
                        "Warning on {}: {}: {}",
                        event.name, event.reason, event.message
                    );
                }
                panic!("after {:?}: {error:#}", self.patience);
            }
            let pause = (began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
        }
    }

    /// Like [`World::eventually`], for a plain condition.
    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        self.eventually(async || {
            holds()
                .await
                .then_some(())
                .with_context(|| format!("waiting until {what}"))
        })
        .await;
    }

    /// Like [`World::eventually`], for a probe that reads only Azure.
    pub async fn eventually_in_azure<T>(&self, mut probe: impl FnMut(&Cloud) -> Result<T>) -> T {
        self.eventually(async || probe(&self.cloud())).await
    }

    /// Waits until the controllers have started, and then for a second have written nothing to Azure and stood idle.
    ///
    /// This does not show that their work is done: a controller is also idle while it waits for a timer, such as the
    /// 10 s in which Azure's reads may lag. So first wait for the state that a test needs, and use this only before
    /// checking that nothing more happens.
    pub async fn quiet(&self) {
        self.quiet_for(Duration::from_secs(1)).await;
    }

    pub async fn quiet_for(&self, period: Duration) {
        let cpu = || {
            self.controllers()
                .iter()
                .filter_map(|controller| Some(controller.usage()?.cpu))
                .sum::<Duration>()
        };
        self.eventually(async || {
            let is_starting = self.controllers().iter().any(Controller::is_starting);
            ensure!(!is_starting, "a controller is still starting");
            let before = cpu();
            tokio::time::sleep(period).await;
            ensure!(
                cpu().saturating_sub(before) < period / 20,
                "the controller is still computing"
            );
            self.azure(|azure| {
                ensure!(
                    !azure.entra.sign_ins.is_empty(),
                    "the controller has not signed in"
                );
                ensure!(
                    azure.busy_until().is_none(),
                    "an operation is still running"
                );
                if let Some(call) = azure.calls.iter().rfind(|call| call.role != Role::Read) {
                    ensure!(
                        azure.elapsed() >= call.at + period,
                        "the controller is still writing: {call}"
                    );
                }
                Ok(())
            })
        })
        .await;
    }

    /// Waits for a Service's addresses.
    pub async fn addresses(&self, service: &str) -> Vec<String> {
        self.eventually(async || {
            let addresses = ingress(&self.service(service).await);
            ensure!(!addresses.is_empty(), "{service} has no address");
            Ok(addresses)
        })
        .await
    }

    /// Waits for a Service's first address.
    pub async fn address(&self, service: &str) -> String {
        self.addresses(service).await.swap_remove(0)
    }

    /// Waits until exactly these machines serve the Service's first address.
    pub async fn expect_serving(&self, service: &str, hosts: &[impl AsRef<str>]) {
        self.eventually(async || {
            let address = ingress(&self.service(service).await).into_iter().next();
            let serving = self
                .cloud()
                .serving(&address.with_context(|| format!("{service} has no address"))?);
            ensure!(
                serving == sorted(hosts),
                "{service} is served by {serving:?}, not {:?}",
                sorted(hosts)
            );
            Ok(())
        })
        .await;
    }

    /// Waits until a TCP port of the Service's first address is open to some sources and closed to others.
    pub async fn expect_access(&self, service: &str, port: u16, allowed: &[&str], denied: &[&str]) {
        let address = self.address(service).await;
        self.eventually_in_azure(|cloud| {
            let reaches = |source: &str| cloud.reaches(source, &address, "Tcp", port);
            for source in allowed {
                ensure!(reaches(source), "{source} cannot reach {service}:{port}");
            }
            for source in denied {
                ensure!(!reaches(source), "{source} reaches {service}:{port}");
            }
            Ok(())
        })
        .await;
    }

    /// Waits until a Service's condition `poolkeeper.io/Programmed` has that status and reason. Returns the condition.
    pub async fn expect_programmed(&self, service: &str, status: &str, reason: &str) -> Value {
        self.eventually(async || {
            let object = self.service(service).await;
            let found = condition(&object["status"], PROGRAMMED);
            let fits = found["status"] == status && found["reason"] == reason;
            ensure!(fits, "{service} has the condition {found}");
            Ok(found.clone())
        })
        .await
    }

    /// Waits until a controller's log holds the words.
    pub async fn expect_log(&self, controller: &Controller, words: &str) {
        let what = format!("the log says {words:?}");
        self.until(&what, async || controller.log().contains(words))
            .await;
    }

    /// Waits for an event with that reason on the object of that name.
    pub async fn expect_event(&self, name: &str, reason: &str) -> Event {
        self.eventually(async || {
            let found = self
                .events()
                .await
                .into_iter()
                .rfind(|event| event.name == name && event.reason == reason);
            found.with_context(|| format!("{name} has no {reason} event"))
        })
        .await
    }

    /// Waits for a Warning on the object of that name whose reason or message holds all the words, in any letter case.
    pub async fn expect_warning(&self, name: &str, words: &[&str]) -> Event {
        let fits = |event: &Event| {
            let text = format!("{} {}", event.reason, event.message);
            event.warning && event.name == name && holds_all(&text, words)
        };
        self.eventually(async || {
            self.events()
                .await
                .into_iter()
                .rfind(fits)
                .with_context(|| format!("no Warning on {name} holds {words:?}"))
        })
        .await
    }

    /// Deletes a Service and waits until it is gone.
    pub async fn delete_service(&self, service: &str) {
        self.begin_deleting(service).await;
        self.until(&format!("{service} is gone"), async || {
            self.find_service(service).await.is_none()
        })
        .await;
    }

    /// Waits until Azure has no load balancer, public IP, private link service or security rule.
    pub async fn expect_nothing_left(&self) {
        self.eventually_in_azure(|cloud| {
            let left = cloud.traces_of_services();
            ensure!(left.is_empty(), "Azure still has {left:?}");
            Ok(())
        })
        .await;
    }

    /// Lets the controller finish, restarts it, and checks that it reads Azure and writes nothing.
    pub async fn expect_restart_writes_nothing(&self) {
        self.quiet().await;
        self.controller().kill();
        self.forget_calls();
        self.restart();
        let is_read = |call: &Call| call.is("GET", "/loadBalancers");
        let has_read = async || self.calls().iter().any(is_read);
        self.until("the new controller reads the load balancers", has_read)
            .await;
        self.quiet().await;
        self.assert_no_writes();
    }

    #[track_caller]
    pub fn assert_no_writes(&self) {
        let writes = self.writes();
        assert!(writes.is_empty(), "the controller wrote:{}", lines(&writes));
    }

    /// Checks that no call was one that Azure had to refuse as invalid.
    #[track_caller]
    pub fn assert_nothing_refused(&self) {
        let refused: Vec<Call> = self.calls().into_iter().filter(Call::was_invalid).collect();
        assert!(refused.is_empty(), "Azure refused:{}", lines(&refused));
    }
}
