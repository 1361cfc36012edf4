//! What the controller knows and decides, as plain data. Imports no sibling module.

mod activity;
mod addresses;
mod backend_pool;
mod cluster;
mod cluster_change;
mod compute;
mod decision;
mod document;
mod drain;
mod edit;
mod egress;
mod fence;
mod holder;
mod inventory;
mod labels;
mod load_balancer;
mod manifest;
pub mod names;
mod node;
mod plan;
mod resource_id;
mod security_rule;
pub mod service;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod text;
pub mod time;
mod topology;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    activity::*, addresses::*, backend_pool::*, cluster::*, cluster_change::*, compute::*,
    decision::*, document::*, drain::*, edit::*, egress::*, fence::*, holder::*, inventory::*,
    labels::*, load_balancer::*, manifest::*, node::*, plan::*, resource_id::*, security_rule::*,
    service::Service, settings::*, sources::*, text::*, topology::*,
};

/// Everything that policies and planners may look at.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Snapshot {
    pub now: Timestamp,
    pub settings: Settings,
    pub cluster: Cluster,
    pub azure: Inventory,
    #[serde(skip)]
    pub activity: Activity,
}
