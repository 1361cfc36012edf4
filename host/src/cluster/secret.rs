//! Reads one key of a Secret. An error names keys, never values.

use std::time::Duration;

use anyhow::Context;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use super::api::{plain_error, within};

const TIMEOUT: Duration = Duration::from_secs(15);

pub async fn read_secret(
    client: &Client,
    namespace: &str,
    name: &str,
    key: &str,
) -> anyhow::Result<Vec<u8>> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let secret = within(TIMEOUT, secrets.get(name))
        .await
        .map_err(plain_error)?;
    let mut data = secret.data.unwrap_or_default();
    let keys = data.keys().join(", ");
    data.remove(key)
        .map(|bytes| bytes.0)
        .with_context(|| format!("it has no key {key}; its keys are [{keys}]"))
}
