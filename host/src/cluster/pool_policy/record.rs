//! A Lease that names the enforced policies, for a controller that starts without the right to list PoolPolicies. With
//! no policy named, that controller can run on its flags; otherwise it would drop a policy's rules. Nobody holds the
//! Lease. That kind is used because every role for a cloud controller manager may read and write it.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::PostParams};
use tokio::{sync::watch, time::sleep};

use super::{
    DEFAULT_NAMESPACE, Listing, Store,
    store::{RETRY, TIMEOUT},
};
use crate::{
    cluster::api::{describe, status_code, within},
    model::Mode,
};

const NAME: &str = "poolkeeper-policies";
const ENFORCED: &str = "poolkeeper.io/enforced";
const MAX_NAMES: usize = 20;

impl Store {
    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), DEFAULT_NAMESPACE)
    }

    /// Sets the listing for a controller that may not list, and returns what to log.
    pub(super) async fn fall_back_to_lease(
        &self,
        problem: String,
        listing: &watch::Sender<Listing>,
    ) -> String {
        let record = format!("Lease {DEFAULT_NAMESPACE}/{NAME}");
        let risk = match within(TIMEOUT, self.leases().get_opt(NAME)).await {
            Ok(lease) => match lease.as_ref().map_or("", names_in) {
                "" => {
                    listing.send_replace(Listing::Forbidden);
                    return format!(
                        "{problem}. None has been enforced, so the controller runs on its flags and ignores any \
                         PoolPolicy until its role allows list and watch on poolpolicies"
                    );
                }
                names => format!("{record} says that these are enforced: {names}"),
            },
            Err(error) if status_code(&error) == Some(403) => {
                format!("{record}, which says whether one is enforced, may not be read either")
            }
            Err(error) => return format!("{problem}, nor read {record}: {}", describe(&error)),
        };
        let problem = format!(
            "{problem}. {risk}. Allow list and watch on poolpolicies in the controller's role"
        );
        listing.send_replace(Listing::Unreadable(problem.clone()));
        problem
    }

    /// Keeps the record in step with the listing. A cluster that has never enforced a policy gets no Lease.
    pub async fn record_enforced_policies(&self, mut listed: watch::Receiver<Listing>) {
        let (mut recorded, mut has_warned) = (None, false);
        loop {
            let names = enforced_names(&listed.borrow_and_update());
            if let Some(names) = names.filter(|names| recorded.as_ref() != Some(names)) {
                if let Err(error) = self.write_record(&names).await {
                    if !has_warned {
                        has_warned = true;
                        tracing::warn!(
                            "cannot record the enforced policies in Lease {DEFAULT_NAMESPACE}/{NAME}: {}",
                            describe(&error)
                        );
                    }
                    sleep(RETRY).await;
                    continue;
                }
                (recorded, has_warned) = (Some(names), false);
            }
            if listed.changed().await.is_err() {
                return;
            }
        }
    }

    async fn write_record(&self, names: &str) -> kube::Result<()> {
        let (leases, options) = (self.leases(), PostParams::default());
        let found = within(TIMEOUT, leases.get_opt(NAME)).await?;
        if found.as_ref().map_or("", names_in) == names {
            return Ok(());
        }
        let is_new = found.is_none();
        let mut lease = found.unwrap_or_default();
        lease.metadata.name = Some(NAME.into());
        lease
            .annotations_mut()
            .insert(ENFORCED.into(), names.into());
        match is_new {
            true => within(TIMEOUT, leases.create(&options, &lease)).await?,
            false => within(TIMEOUT, leases.replace(NAME, &options, &lease)).await?,
        };
        Ok(())
    }
}

fn names_in(lease: &Lease) -> &str {
    lease.annotations().get(ENFORCED).map_or("", String::as_str)
}

fn enforced_names(listing: &Listing) -> Option<String> {
    let Listing::Known(policies) = listing else {
        return None;
    };
    let enforced = policies.iter().filter(|one| one.spec.mode == Mode::Enforce);
    let mut names = Vec::from_iter(enforced.map(ResourceExt::name_any));
    names.sort();
    names.truncate(MAX_NAMES);
    Some(names.join(", "))
}
