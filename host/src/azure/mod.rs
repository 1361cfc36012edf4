//! Azure Resource Manager (ARM): sign-in, requests, operations and quota. Every call to Azure is made here.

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
