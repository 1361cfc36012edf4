//! Azure Resource Manager: sign-in, requests, operations and quota.

mod bucket;
mod budget;
mod client;
mod discovery;
mod error;
mod exchange;
pub mod inventory;
mod operation;
mod outage;
mod route;
mod sign_in;
mod transport;

pub use self::{
    client::{Arm, Condition, Write, Written},
    error::{ArmError, Class},
    transport::{MAX_REPLY, Transport, TransportError},
};
