//! `poolkeeper policy push`: uploads a component once it has loaded and accepted its settings, and prints a
//! PoolPolicy that names it by digest.

use anyhow::Result;

use super::manifest::{PolicyArgs, object_name};
use crate::{
    cli::{Outcome, print},
    cluster::pool_policy::{DEFAULT_NAMESPACE, ObjectName, OciSource, Source},
    oci::Artifact,
};

#[derive(clap::Args)]
#[command(after_help = "\
It signs in as `docker login` or `az acr login` left this machine.

Example:
  poolkeeper policy push keep-out registry.example/policies/keep-out:1 | kubectl apply --server-side -f -")]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// REGISTRY/REPOSITORY:TAG
    reference: String,
    /// The Secret that the controller signs in with, in kube-system unless a namespace is given
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = secret_name)]
    pull_secret: Option<ObjectName>,
    /// Use HTTP without TLS, here and in the controller
    #[arg(long)]
    plain_http: bool,
}

pub async fn run(
    Args {
        policy,
        reference,
        pull_secret,
        plain_http,
    }: Args,
) -> Result<Outcome> {
    let mut artifact = Artifact::at(&reference, plain_http)?.with_local_login()?;
    let checked = policy.check()?;
    let program = &checked.program;
    eprintln!(
        "Pushing {} {} ({} KiB)",
        program.name,
        program.version,
        program.size.div_ceil(1024)
    );
    let reference = artifact
        .push(checked.component.clone(), &program.name, &program.version)
        .await?;
    eprintln!("Pushed {reference}");
    let oci = Some(OciSource {
        reference,
        pull_secret,
        plain_http,
        follow_tag: false,
        public_key: None,
    });
    print(checked.object(Source {
        oci,
        ..Source::default()
    })?);
    Ok(Outcome::Done)
}

fn secret_name(text: &str) -> Result<ObjectName, String> {
    let (namespace, name) = text.split_once('/').unwrap_or((DEFAULT_NAMESPACE, text));
    Ok(ObjectName {
        name: object_name(name)?,
        namespace: object_name(namespace)?,
    })
}
