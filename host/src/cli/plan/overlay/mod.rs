//! What is about to be applied, laid over a survey. Only the survey's copy of the cluster changes.

mod nodes;
mod policies;
mod services;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use self::{policies::PolicyManifests, services::ServiceApplier};
use crate::{
    cli::{
        names::{is_dns_label, is_dns_subdomain},
        page::some_of,
        survey::Survey,
    },
    input::manifests,
    model::{ArmJson, Snapshot},
};

const OTHER_CORE_KINDS: [&str; 13] = [
    "Binding",
    "ComponentStatus",
    "Endpoints",
    "Event",
    "LimitRange",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "PodTemplate",
    "ReplicationController",
    "ResourceQuota",
    "Secret",
    "ServiceAccount",
];

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Preview")]
pub struct Overlay {
    /// Plan as if these manifests were applied: a file, a folder, or - for standard input. Repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The namespace of manifests that name none [default: the context's, or default]
    #[arg(short, long, value_name = "NAME", requires = "files")]
    namespace: Option<String>,
    /// Plan as if this policy were removed. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    without: Vec<String>,
    /// Plan as if this node were cordoned. Repeatable
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    cordon: Vec<String>,
}

/// What a plan takes as done already.
#[derive(Default, Serialize)]
pub struct Preview {
    pub objects: Vec<Previewed>,
    /// Where applying the manifests may give another result.
    pub warnings: Vec<String>,
    /// The kinds in the manifests that the controller does not read.
    pub ignored: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Previewed {
    pub kind: String,
    pub name: String,
    pub action: Applied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Applied {
    Created,
    Configured,
    Unchanged,
    Cordoned,
    Deleted,
}

impl Applied {
    fn between<T: PartialEq>(old: Option<&T>, new: Option<&T>) -> Self {
        match old {
            _ if old == new => Self::Unchanged,
            None => Self::Created,
            Some(_) => Self::Configured,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
            Self::Cordoned => "cordoned",
            Self::Deleted => "deleted",
        }
    }
}

impl Preview {
    fn add(&mut self, kind: &str, name: impl ToString, action: Applied) {
        self.objects.push(Previewed {
            kind: kind.into(),
            name: name.to_string(),
            action,
        });
    }
}

impl Overlay {
    /// Changes the survey's cluster and chain, and renews its forecast.
    pub async fn apply(&self, survey: &mut Survey) -> Result<Preview> {
        let mut preview = Preview::default();
        if self.files.is_empty() && self.without.is_empty() && self.cordon.is_empty() {
            return Ok(preview);
        }
        let client = survey.client.as_ref();
        let namespace = (self.namespace.as_deref())
            .or(client.map(|client| client.default_namespace()))
            .unwrap_or("default");
        let policies = self.change_cluster(&mut survey.snapshot, namespace, &mut preview)?;
        survey.chain = policies
            .change_chain(&survey.chain, &self.without, client, &mut preview)
            .await?;
        survey.forecast_again().await;
        Ok(preview)
    }

    /// Returns the policies among the manifests.
    fn change_cluster(
        &self,
        snapshot: &mut Snapshot,
        namespace: &str,
        preview: &mut Preview,
    ) -> Result<PolicyManifests> {
        let mut applier = ManifestApplier {
            services: ServiceApplier::new(&snapshot.cluster),
            policies: PolicyManifests::default(),
            snapshot,
            preview,
            namespace,
        };
        for given in &self.files {
            for file in files(given)? {
                manifests::read(&file, |kind, object| applier.apply(kind, object))?;
            }
        }
        for name in &self.cordon {
            nodes::cordon(applier.snapshot, name).context("--cordon")?;
            applier.preview.add("Node", name, Applied::Cordoned);
        }
        Ok(applier.policies)
    }
}

/// Applies each object of the manifests to the snapshot, and records it in the preview.
struct ManifestApplier<'a> {
    snapshot: &'a mut Snapshot,
    services: ServiceApplier,
    policies: PolicyManifests,
    preview: &'a mut Preview,
    namespace: &'a str,
}

impl ManifestApplier<'_> {
    fn apply(&mut self, kind: &str, mut object: Value) -> Result<()> {
        // Other groups have kinds of the same names, such as Knative's Service.
        let group = object["apiVersion"].text().split_once('/');
        let group = group.map_or("", |(group, _)| group).to_owned();
        // A null removes a field of a Node, and the API server keeps one in a policy's settings.
        if !["Node", "PoolPolicy"].contains(&kind) {
            manifests::remove_nulls(&mut object);
        }
        if ["Service", "EndpointSlice", "ConfigMap"].contains(&kind)
            && object["metadata"]["namespace"].text().is_empty()
        {
            *object.entry("metadata").entry("namespace") = self.namespace.into();
        }
        let (object, metadata) = (&object, &object["metadata"]);
        let name = match metadata["namespace"].as_str() {
            Some(namespace) => format!("{namespace}/{}", metadata["name"].text()),
            None => metadata["name"].text().to_owned(),
        };
        let (snapshot, preview) = (&mut *self.snapshot, &mut *self.preview);
        let action = match (group.as_str(), kind) {
            ("", "Service") => read_checked(kind, object, || {
                self.services.apply(snapshot, object, &mut preview.warnings)
            })?,
            ("", "Node") => read_checked(kind, object, || nodes::apply(snapshot, object))?,
            ("", "Namespace") => read_checked(kind, object, || apply_namespace(snapshot, object))?,
            ("" | "discovery.k8s.io", "EndpointSlice") => read_checked(kind, object, || {
                manifests::set_endpoint_slice(&mut snapshot.cluster, object);
                Ok(Applied::Configured)
            })?,
            ("", "ConfigMap") => {
                self.policies.add_config_map(name, object);
                return Ok(());
            }
            ("" | "poolkeeper.io", "PoolPolicy") => {
                return read_checked(kind, object, || self.policies.add(object));
            }
            _ => {
                ensure!(
                    group != "poolkeeper.io" || kind == "PoolPolicyPart",
                    "poolkeeper.io has no kind {kind}; did you mean PoolPolicy?"
                );
                // A misspelt Service must not pass for a kind that changes nothing.
                ensure!(
                    !group.is_empty() || OTHER_CORE_KINDS.contains(&kind),
                    "Kubernetes has no kind {kind:?} in apiVersion v1; check `kind` and `apiVersion`"
                );
                let full_name = format!("{kind}.{group}");
                preview
                    .ignored
                    .insert(full_name.trim_end_matches('.').into());
                return Ok(());
            }
        };
        preview.add(kind, name, action);
        Ok(())
    }
}

/// Checks the object's name and namespace, then calls `read`. A name that the API server would refuse would otherwise
/// be planned as a new object.
fn read_checked<T>(kind: &str, object: &Value, read: impl FnOnce() -> Result<T>) -> Result<T> {
    manifests::checked(kind, object, || {
        let metadata = &object["metadata"];
        let name = metadata["name"].text();
        let is_valid = match kind {
            "Service" | "Namespace" => is_dns_label(name),
            _ => is_dns_subdomain(name),
        };
        let rule = "lower-case letters and digits, with `-` only between them";
        ensure!(is_valid, "metadata.name must be {rule}");
        ensure!(
            metadata["namespace"]
                .as_str()
                .is_none_or(|namespace| namespace.is_empty() || is_dns_label(namespace)),
            "metadata.namespace must be {rule}"
        );
        read()
    })
}

fn apply_namespace(snapshot: &mut Snapshot, object: &Value) -> Result<Applied> {
    let (mut object, name) = (object.clone(), object["metadata"]["name"].text());
    // The API server sets this label.
    *(object.entry("metadata").entry("labels")).entry("kubernetes.io/metadata.name") = name.into();
    let old = snapshot.cluster.namespace_labels.get(name).cloned();
    manifests::set_namespace(&mut snapshot.cluster, &object)?;
    let new = snapshot.cluster.namespace_labels.get(name);
    Ok(Applied::between(old.as_ref(), new))
}

/// As for kubectl, a folder stands for the manifests that are directly in it.
fn files(given: &Path) -> Result<Vec<PathBuf>> {
    const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
    if given.as_os_str() == "-" {
        return Ok(vec!["/dev/stdin".into()]);
    }
    if !given.is_dir() {
        return Ok(vec![given.into()]);
    }
    let (mut files, failed) = (Vec::new(), || format!("cannot read {}", given.display()));
    for entry in given.read_dir().with_context(failed)? {
        let path = entry.with_context(failed)?.path();
        let extension = path.extension().unwrap_or_default();
        if EXTENSIONS.iter().any(|known| extension == *known) && !path.is_dir() {
            files.push(path);
        }
    }
    ensure!(
        !files.is_empty(),
        "{} holds no file whose name ends in one of {}",
        given.display(),
        some_of(&EXTENSIONS)
    );
    files.sort();
    Ok(files)
}
