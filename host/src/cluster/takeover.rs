//! Finds which controller manager a cluster has now, from its Lease and from the field managers of its Nodes. Nothing
//! here writes.

use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    api::{describe, plain_error, status_code, within},
    leader::Election,
};

const TIMEOUT: Duration = Duration::from_secs(20);
/// The holder's clock wrote the time of renewal, and may differ from this machine's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

pub struct HeldLease {
    pub namespace: String,
    pub name: String,
    pub holder: String,
}

impl HeldLease {
    fn of(lease: Lease) -> Option<Self> {
        Some(Self {
            namespace: lease.namespace()?,
            name: lease.name_any(),
            holder: current_holder(lease, CLOCK_SKEW)?,
        })
    }
}

/// The identity of the Lease's holder, unless the Lease expired more than `grace` ago by this machine's clock.
pub(super) fn current_holder(lease: Lease, grace: SignedDuration) -> Option<String> {
    let spec = lease.spec?;
    let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    let is_live = Timestamp::now().duration_since(spec.renew_time?.0) < duration + grace;
    spec.holder_identity
        .filter(|holder| is_live && !holder.is_empty())
}

/// The election's Lease, if a process holds it.
pub async fn held_lease(client: &Client, election: &Election) -> Result<Option<HeldLease>> {
    let leases = Api::<Lease>::namespaced(client.clone(), &election.namespace);
    let found = within(TIMEOUT, leases.get_opt(&election.name))
        .await
        .map_err(plain_error)?;
    Ok(found.and_then(HeldLease::of))
}

/// A held Lease of upstream's name, in any namespace where the caller may look.
pub async fn upstreams_lease(client: &Client) -> Result<Option<HeldLease>> {
    let usual = Election::default();
    let named = ListParams::default().fields(&format!("metadata.name={}", usual.name));
    match within(TIMEOUT, Api::<Lease>::all(client.clone()).list(&named)).await {
        Ok(leases) => Ok(leases.into_iter().find_map(HeldLease::of)),
        Err(error) if status_code(&error) == Some(403) => held_lease(client, &usual).await,
        Err(error) => Err(plain_error(error)),
    }
}

/// The program that wrote a field of the newest Node that has it. Older Nodes may show a program that is gone.
#[derive(Clone)]
pub struct FieldWriter {
    pub node: String,
    /// The field manager, which for a Go client is the name of its binary.
    pub program: String,
    created: Timestamp,
}

impl FieldWriter {
    pub fn is_controller_manager(&self) -> bool {
        self.program == "poolkeeper" || self.program.ends_with("cloud-controller-manager")
    }
}

#[derive(Default)]
pub struct NodeWriters {
    pub pod_range: Option<FieldWriter>,
    pub initialisation: Option<FieldWriter>,
}

pub async fn node_writers(client: &Client) -> Result<NodeWriters> {
    let nodes = Api::<Node>::all(client.clone());
    let (mut writers, mut page) = (NodeWriters::default(), ListParams::default().limit(500));
    loop {
        let list = within(TIMEOUT, nodes.list_metadata(&page))
            .await
            .map_err(|error| anyhow!("cannot list nodes: {}", describe(&error)))?;
        for node in &list.items {
            let created = node.creation_timestamp().map(|time| time.0);
            for entry in node.managed_fields() {
                let (Some(program), Some(fields)) = (&entry.manager, &entry.fields_v1) else {
                    continue;
                };
                let writer = FieldWriter {
                    node: node.name_any(),
                    program: program.clone(),
                    created: created.unwrap_or_default(),
                };
                let (spec, labels) = (&fields.0["f:spec"], &fields.0["f:metadata"]["f:labels"]);
                if spec.get("f:podCIDR").is_some() {
                    keep_newest(&mut writers.pod_range, &writer);
                }
                if labels.get("f:topology.kubernetes.io/region").is_some() {
                    keep_newest(&mut writers.initialisation, &writer);
                }
            }
        }
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(writers);
        }
    }
}

fn keep_newest(known: &mut Option<FieldWriter>, writer: &FieldWriter) {
    if known.as_ref().is_none_or(|it| it.created <= writer.created) {
        *known = Some(writer.clone());
    }
}
