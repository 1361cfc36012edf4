//! A standby compiles the version of each policy that the leader uses, so that a failover waits for no compiler.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use super::load::restore;
use crate::cluster::{
    Client,
    pool_policy::{Listing, PoolPolicy, Store},
};

const RETRY: Duration = Duration::from_secs(60);

/// Writes nothing. What it has compiled stays with the process, for the leader that it may become.
pub async fn stand_by(client: Client) -> Infallible {
    let store = Store::new(client);
    let (listing, mut listed) = watch::channel(Listing::Unknown);
    let load = async {
        // By the policy's UID. Each is the version that was tried, and its program if it loaded.
        let mut tried = BTreeMap::new();
        loop {
            let policies = match &*listed.borrow_and_update() {
                Listing::Known(policies) => policies.clone(),
                _ => Vec::new(),
            };
            let current = async |policy: PoolPolicy| {
                let (name, uid) = (policy.name_any(), policy.uid()?);
                let good = policy.status?.last_good?;
                if let Some((_, chain_entry)) = tried.get(&uid).filter(|(known, _)| *known == good)
                {
                    return Some((uid, (good, Option::clone(chain_entry))));
                }
                let restored = restore(&store, &name, &uid, &good).await;
                match &restored {
                    Ok(_) => info!(policy = name, "loaded {} for a failover", good.digest),
                    Err(error) => warn!(policy = name, "cannot load it for a failover: {error:#}"),
                }
                Some((
                    uid,
                    (good, restored.ok().map(|(_, chain_entry)| chain_entry)),
                ))
            };
            let loaded = join_all(policies.into_iter().map(current)).await;
            tried = loaded.into_iter().flatten().collect();
            if timeout(RETRY, listed.changed()).await.is_err() {
                tried.retain(|_, (_, chain_entry)| chain_entry.is_some());
            }
        }
    };
    tokio::join!(store.watch(listing), load).1
}
