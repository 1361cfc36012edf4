//! Asks `resourceManagerEndpoint` where its cloud signs in.

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::Request;
use serde_json::Value;
use url::Url;

use super::transport::{Transport, send_in_time};
use crate::{
    backoff::Backoff,
    config::{EndpointSource, Endpoints, https_url},
};

const RETRIES: u32 = 2;
const RETRY: Backoff = Backoff::seconds(1, 2);

pub async fn endpoints(
    location: &EndpointSource,
    transport: &dyn Transport,
) -> anyhow::Result<Endpoints> {
    match location {
        EndpointSource::Known(endpoints) => Ok((**endpoints).clone()),
        EndpointSource::Discover { at, names } => {
            let found = async { choose(&fetch(at, transport).await?, at, names) };
            found.await.with_context(|| {
                format!("cannot learn the cloud's endpoints from resourceManagerEndpoint {at}")
            })
        }
    }
}

async fn fetch(at: &Url, transport: &dyn Transport) -> anyhow::Result<Value> {
    let url = at.join("/metadata/endpoints?api-version=2019-05-01")?;
    // A fixed seed, so that runs under virtual time repeat exactly.
    let mut random = fastrand::Rng::with_seed(0);
    let mut failures = 0;
    loop {
        let failure =
            match send_in_time(transport, Request::get(url.as_str()).body(Bytes::new())?).await {
                Ok(reply) if reply.status().is_success() => {
                    return serde_json::from_slice(reply.body()).context("its reply is not JSON");
                }
                Ok(reply) if reply.status().is_server_error() => {
                    format!("it answered {}", reply.status())
                }
                Ok(reply) => bail!("it answered {}", reply.status()),
                Err(error) => error.to_string(),
            };
        failures += 1;
        ensure!(failures <= RETRIES, failure);
        tokio::time::sleep(RETRY.after(failures, &mut random)).await;
    }
}

fn choose(listing: &Value, at: &Url, names: &[String]) -> anyhow::Result<Endpoints> {
    let name_of = |cloud: &Value| cloud["name"].as_str().unwrap_or_default().to_owned();
    let is_wanted = |cloud: &&Value| {
        names.is_empty()
            || names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&name_of(cloud)))
    };
    let cloud = match listing.as_array() {
        Some(clouds) => clouds.iter().find(is_wanted).with_context(|| {
            format!(
                "set cloud to a name that it lists: {}",
                clouds.iter().map(name_of).collect::<Vec<_>>().join(", ")
            )
        })?,
        // Azure Stack describes itself alone.
        None => listing,
    };
    let authentication = &cloud["authentication"];
    Ok(Endpoints {
        resource_manager: https_url(
            "its resourceManager",
            cloud["resourceManager"].as_str().unwrap_or(at.as_str()),
        )?,
        authority: https_url(
            "its loginEndpoint",
            authentication["loginEndpoint"].as_str().unwrap_or_default(),
        )?,
        audience: authentication["audiences"][0]
            .as_str()
            .context("it names no token audience")?
            .into(),
        vault_domain: cloud["suffixes"]["keyVaultDns"]
            .as_str()
            .map(|domain| domain.trim_start_matches('.').into()),
    })
}
