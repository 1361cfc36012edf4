//! Everything that talks to Kubernetes: watches, writes, events and leader election.

mod api;
mod events;
mod feed;
mod kinds;
pub mod leader;
mod node_patch;
mod observed;
pub mod pool_policy;
mod range_claims;
mod reviewer;
pub mod rights;
mod secret;
pub mod snapshot_request;
pub mod takeover;
mod watch;
mod writer;

pub use kube::Client;

pub use self::{
    api::{Connection, connect, describe},
    events::{Event, MAX_MESSAGE_BYTES, Recorder},
    observed::Observed,
    reviewer::Reviewer,
    secret::read_secret,
    watch::{check_lists, read_once, watch},
    writer::{Sink, WriteError, Writer},
};
