//! `poolkeeper policy manifest`, and the PoolPolicy that it shares with `policy push`. A PoolPolicy is printed only
//! for a component that loads and accepts its settings, and is pinned to that component's digest.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::Resource;
use serde_json::{Value, json};

use super::component_at;
use crate::{
    cli::{Outcome, names::is_dns_subdomain, print},
    cluster::pool_policy::{
        ConfigMapKey, DEFAULT_KEY, DEFAULT_NAMESPACE, ObjectName, PoolPolicy, PoolPolicySpec,
        Source,
    },
    input,
    policy::{Allowances, MAX_COMPONENT_SIZE, Mode, Program},
    policy_flags::read_settings,
};

const CONFIG_MAP_LIMIT: usize = 1 << 20;
/// Plain `kubectl apply` copies the object into an annotation, and those hold 256 KiB.
const CLIENT_SIDE_LIMIT: usize = 190 << 10;
/// Finds the ConfigMaps of all versions of a policy.
const POLICY_LABEL: &str = "poolkeeper.io/policy";
const LONGEST_LABEL: usize = 63;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  poolkeeper policy manifest keep-out | kubectl apply --server-side -f -"
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// The ConfigMap's namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE, value_parser = object_name)]
    namespace: String,
}

#[derive(clap::Args)]
pub(super) struct PolicyArgs {
    /// A policy's folder, or a component
    #[arg(value_name = "POLICY")]
    path: PathBuf,
    /// The PoolPolicy's name [default: the policy's own]
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// The policy's settings: a YAML or JSON file, or {inline: text}
    #[arg(long, value_name = "FILE")]
    settings: Option<String>,
    /// Change nothing, and report in the status what the policy would change
    #[arg(long)]
    monitor: bool,
    /// Monitor it in place of this PoolPolicy, under the name POLICY-next unless --name is given
    #[arg(long, value_name = "POLICY", value_parser = object_name)]
    replaces: Option<String>,
    /// Lift guard rails for it: cut-egress, exclude-majority, empty-pool or close-majority
    #[arg(long, value_name = "ALLOWANCE,...", value_delimiter = ',')]
    allow: Vec<String>,
    /// Policies run in ascending order
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    order: i32,
}

/// A component that loads and accepts its settings, with its PoolPolicy, which still lacks a source.
pub(super) struct CheckedPolicy {
    pub component: Vec<u8>,
    pub program: Arc<Program>,
    name: String,
    spec: PoolPolicySpec,
}

impl PolicyArgs {
    pub fn check(self) -> Result<CheckedPolicy> {
        let path = component_at(&self.path)?;
        let component = input::read_bytes(&path, MAX_COMPONENT_SIZE)?;
        let settings = self.settings.as_deref().map(read_settings).transpose();
        let settings = settings.context("--settings")?.unwrap_or_default();
        let program =
            Program::load(&component).with_context(|| format!("cannot load {}", path.display()))?;
        let refused = |cause| {
            anyhow!(
                "{} refuses its settings: {cause}; see --settings",
                program.name
            )
        };
        program.validate(&settings).map_err(refused)?;
        let own_name = || object_name(&program.name.to_lowercase().replace('_', "-"));
        let next = self.replaces.as_ref().map(|old| format!("{old}-next"));
        let name = (self.name.or(next))
            .map_or_else(own_name, Ok)
            .map_err(|cause| anyhow!("{cause}; give one with --name"))?;
        ensure!(
            self.replaces.as_ref() != Some(&name),
            "--name and --replaces are both {name}, so applying it would stop enforcing that policy; give another --name"
        );
        let mut allow = Allowances::default();
        for name in &self.allow {
            allow.grant(name.parse().context("--allow")?);
        }
        let spec = PoolPolicySpec {
            source: Source::default(),
            sha256: Some(program.digest.trim_start_matches("sha256:").into()),
            settings,
            order: self.order,
            mode: if self.monitor || self.replaces.is_some() {
                Mode::Monitor
            } else {
                Mode::Enforce
            },
            replaces: self.replaces,
            allow,
            scope: None,
        };
        Ok(CheckedPolicy {
            component,
            program,
            name,
            spec,
        })
    }
}

impl CheckedPolicy {
    /// The `PoolPolicy` as YAML. It leaves out what is not allowed, so that applying it keeps what an admin has allowed.
    pub fn object(&self, source: Source) -> Result<String> {
        let mut spec = serde_json::to_value(PoolPolicySpec {
            source,
            ..self.spec.clone()
        })?;
        if self.spec.allow == Allowances::default() {
            if let Some(spec) = spec.as_object_mut() {
                spec.remove("allow");
            }
        } else if let Some(allow) = spec["allow"].as_object_mut() {
            allow.retain(|_, is_allowed| *is_allowed == true);
        }
        let (version, kind) = (PoolPolicy::api_version(&()), PoolPolicy::kind(&()));
        yaml(
            &json!({"apiVersion": version, "kind": kind, "metadata": {"name": self.name}, "spec": spec}),
        )
    }
}

pub fn run(
    Args {
        mut policy,
        namespace,
    }: Args,
) -> Result<Outcome> {
    // The size is checked first, because compiling a large component takes long.
    policy.path = component_at(&policy.path)?;
    let size = input::read_bytes(&policy.path, MAX_COMPONENT_SIZE)?.len();
    ensure!(
        size <= CONFIG_MAP_LIMIT,
        "the component has {} KiB and a ConfigMap holds {}; publish it with `poolkeeper policy push`",
        size.div_ceil(1024),
        input::size(CONFIG_MAP_LIMIT)
    );
    let checked = policy.check()?;
    if size > CLIENT_SIDE_LIMIT {
        eprintln!("A component of this size needs `kubectl apply --server-side`.");
    }
    // Each component has a ConfigMap of its own, so that an earlier manifest still finds what it names.
    let hash = checked.program.digest.trim_start_matches("sha256:");
    let object = ObjectName {
        name: format!("poolkeeper-policy-{}-{hash:.12}", checked.name),
        namespace,
    };
    let label = format!("{:.LONGEST_LABEL$}", checked.name);
    let labels = json!({POLICY_LABEL: label.trim_end_matches(['-', '.'])});
    let config_map = yaml(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": object.name, "namespace": object.namespace, "labels": labels},
        "immutable": true,
        "binaryData": {DEFAULT_KEY: STANDARD.encode(&checked.component)},
    }))?;
    let source = Source {
        config_map: Some(ConfigMapKey {
            object,
            key: DEFAULT_KEY.into(),
        }),
        ..Source::default()
    };
    print(format!("{config_map}---\n{}", checked.object(source)?));
    Ok(Outcome::Done)
}

fn yaml(object: &Value) -> Result<String> {
    // Folding would put line ends into a long value.
    Ok(serde_saphyr::to_string_with_options(
        object,
        serde_saphyr::ser_options! { prefer_block_scalars: false },
    )?)
}

pub(super) fn object_name(text: &str) -> Result<String, String> {
    if text.len() > 200 || !is_dns_subdomain(text) {
        return Err(format!(
            "{text:?} is not a Kubernetes name of a-z, 0-9, - and ."
        ));
    }
    Ok(text.into())
}
