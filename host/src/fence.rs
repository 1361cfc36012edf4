//! Whether this process may write. The permission expires unless it is renewed, so a leader that stalls stops writing
//! before another process can take its Lease.

use std::sync::Arc;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

#[derive(Clone, Copy, Debug)]
enum State {
    Closed,
    OpenUntil(Instant),
    Open,
}

/// Clones share one state.
#[derive(Clone, Debug)]
pub struct Fence(Arc<watch::Sender<State>>);

impl Fence {
    /// For a process that runs without leader election.
    pub fn open() -> Self {
        Self(Arc::new(watch::Sender::new(State::Open)))
    }

    pub fn closed() -> Self {
        Self(Arc::new(watch::Sender::new(State::Closed)))
    }

    pub fn open_until(&self, deadline: Instant) {
        self.0.send_replace(State::OpenUntil(deadline));
    }

    pub fn reopen(&self) {
        self.0.send_replace(State::Open);
    }

    pub fn close(&self) {
        self.0.send_replace(State::Closed);
    }

    pub fn is_open(&self) -> bool {
        match *self.0.borrow() {
            State::Closed => false,
            State::OpenUntil(deadline) => Instant::now() < deadline,
            State::Open => true,
        }
    }

    /// Waits until writes are no longer allowed.
    pub async fn wait_until_closed(&self) {
        let mut states = self.0.subscribe();
        while self.is_open() {
            let state = *states.borrow_and_update();
            let expiry = async {
                match state {
                    State::Closed => {}
                    State::OpenUntil(deadline) => sleep_until(deadline).await,
                    State::Open => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = states.changed() => {}
                () = expiry => {}
            }
        }
    }
}
