//! Carries a controller's requests to the simulator and the store, with a delay each way. A controller that has been
//! stopped or has crashed reaches neither, and gets no more replies.

use std::{
    future::pending,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use arm_simulator::{Latency, NoReply, Simulator};
use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Request, Response};
use poolkeeper::{
    azure::{Transport, TransportError},
    cluster::{Event, Sink, WriteError},
    model::ClusterChange,
};
use tokio::{sync::Notify, time::Instant};

use super::Store;

/// Changes a request on its way to Azure.
pub type Tamper = fn(&mut Request<Bytes>);

pub(super) struct State {
    pub azure: Simulator,
    pub store: Store,
    /// How long a request, and then its reply, is on its way.
    pub delay: Latency,
    pub tamper: Option<Tamper>,
    /// The controller dies when this many more of its writes have been made.
    pub writes_until_crash: Option<usize>,
    /// Counts stops and crashes. A [`Transit`] with an earlier number belongs to a dead controller.
    pub run: u64,
    pub last_write: Instant,
    random: fastrand::Rng,
}

/// What the rig and the controller's requests both reach.
pub(super) struct Shared {
    state: Mutex<State>,
    pub crashed: Notify,
}

impl Shared {
    pub fn new(azure: Simulator, store: Store, seed: u64) -> Self {
        let state = State {
            azure,
            store,
            delay: Latency::fixed(Duration::from_millis(5)),
            tamper: None,
            writes_until_crash: None,
            run: 0,
            last_write: Instant::now(),
            random: fastrand::Rng::with_seed(seed),
        };
        Self {
            state: Mutex::new(state),
            crashed: Notify::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The transport to Azure and the writer to Kubernetes, for one run of the controller.
pub(super) struct Transit {
    pub shared: Arc<Shared>,
    pub run: u64,
}

impl Transit {
    /// Waits for one delay, or for ever if the controller has died meanwhile.
    async fn travel(&self) {
        let delay = {
            let state = &mut *self.shared.lock();
            state.delay.draw(&mut state.random)
        };
        tokio::time::sleep(delay).await;
        if self.shared.lock().run != self.run {
            pending().await
        }
    }

    async fn round_trip<T>(&self, is_write: bool, serve: impl FnOnce(&mut State) -> T) -> T {
        self.travel().await;
        let reply = {
            let state = &mut *self.shared.lock();
            if is_write {
                state.last_write = Instant::now();
                if state.writes_until_crash == Some(1) {
                    state.run += 1;
                    self.shared.crashed.notify_one();
                }
                state.writes_until_crash = state
                    .writes_until_crash
                    .and_then(|left| left.checked_sub(1));
            }
            serve(state)
        };
        self.travel().await;
        reply
    }
}

#[async_trait]
impl Transport for Transit {
    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let is_write = request.method() != Method::GET && !request.uri().path().ends_with("/token");
        let serve = |state: &mut State| {
            if let Some(tamper) = state.tamper {
                tamper(&mut request);
            }
            state.azure.handle(&request)
        };
        match self.round_trip(is_write, serve).await {
            Ok(response) => Ok(response),
            Err(NoReply::Hang) => pending().await,
            Err(reset @ NoReply::Reset) => Err(TransportError::Lost(reset.to_string())),
        }
    }
}

#[async_trait]
impl Sink for Transit {
    async fn write(&self, change: &ClusterChange) -> Result<(), WriteError> {
        self.round_trip(true, |state| state.store.write(change))
            .await
    }

    fn event(&self, event: Event) {
        self.shared.lock().store.events.push(event);
    }
}
