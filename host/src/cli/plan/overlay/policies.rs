//! The chain as it would be with the PoolPolicies of the manifests. A candidate that the controller would reject is an
//! error, since the controller would then go on as before.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Applied, Preview};
use crate::{
    cli::page::some_of,
    cluster::{
        Client,
        pool_policy::{ConfigMapKey, PoolPolicySpec},
    },
    controller::policies::{fetch_once, unloaded},
    input::manifests::{convert, remove_nulls},
    model::{ArmJson, InternedStr},
    policy::{Chain, ChainEntry, Program},
    snapshot_file::SavedEntry,
};

#[derive(Default)]
pub struct PolicyManifests {
    specs: BTreeMap<String, PoolPolicySpec>,
    /// The `binaryData` of each ConfigMap, by `namespace/name`.
    config_maps: BTreeMap<String, Value>,
}

impl PolicyManifests {
    pub fn add(&mut self, object: &Value) -> Result<()> {
        let mut given = object["spec"].clone();
        remove_nulls(&mut given);
        let mut spec: PoolPolicySpec = convert(&given).context("spec")?;
        spec.settings = object["spec"]["settings"].clone();
        if let Some(path) = unread_key(&given, &serde_json::to_value(&spec)?) {
            bail!("unknown key `spec.{path}`; `kubectl explain poolpolicy.spec` lists the keys");
        }
        let source = &spec.source;
        let given = [
            source.builtin.is_some(),
            source.config_map.is_some(),
            source.oci.is_some(),
        ];
        ensure!(
            given.iter().filter(|is_given| **is_given).count() == 1,
            "spec.source must give exactly one of builtin, configMap and oci"
        );
        self.specs
            .insert(object["metadata"]["name"].text().into(), spec);
        Ok(())
    }

    pub fn add_config_map(&mut self, name: String, object: &Value) {
        self.config_maps.insert(name, object["binaryData"].clone());
    }

    pub async fn change_chain(
        &self,
        chain: &Chain,
        without: &[String],
        client: Option<&Client>,
        preview: &mut Preview,
    ) -> Result<Chain> {
        let mut entries = chain.entries().to_vec();
        for name in without {
            let names: Vec<&InternedStr> =
                chain.entries().iter().map(|entry| &entry.name).collect();
            ensure!(
                names.iter().any(|known| known.as_str() == name),
                "--without: there is no policy {name}; the chain has: {}",
                some_of(&names)
            );
            entries.retain(|entry| *entry.name != **name);
            preview.add("PoolPolicy", name, Applied::Deleted);
        }
        for (name, spec) in &self.specs {
            // A policy of the controller's flags runs beside its namesake. Offline, an entry without an order may also be
            // a component from `--policy`, or a PoolPolicy in an older snapshot.
            let may_be_object = |entry: &ChainEntry| {
                entry.order.is_some() || (client.is_none() && !entry.is_default())
            };
            let position = entries
                .iter()
                .rposition(|entry| *entry.name == **name && may_be_object(entry));
            let old = position.map(|position| entries.remove(position));
            let new = (self
                .candidate(name, spec, old.as_ref(), client, preview)
                .await)
                .with_context(|| format!("PoolPolicy {name}"))?;
            let action = match &old {
                Some(old) if is_same(old, &new) => Applied::Unchanged,
                Some(_) => Applied::Configured,
                None => Applied::Created,
            };
            preview.add("PoolPolicy", name, action);
            let runs_later =
                |entry: &ChainEntry| (entry.rank(), &entry.name) > (new.rank(), &new.name);
            let position = entries.iter().position(runs_later).unwrap_or(entries.len());
            entries.insert(position, new);
        }
        self.warn_of_unused_components(preview);
        Ok(Chain::new(entries))
    }

    async fn candidate(
        &self,
        name: &str,
        spec: &PoolPolicySpec,
        old: Option<&ChainEntry>,
        client: Option<&Client>,
        preview: &mut Preview,
    ) -> Result<ChainEntry> {
        let in_force = old.and_then(|old| old.program.clone().ok());
        let program = self.program(name, spec, in_force, client).await?;
        if let Some(pin) = spec.pinned_digest().filter(|pin| *pin != program.digest) {
            bail!(
                "the source holds {}, but spec.sha256 asks for {pin}; correct one of them",
                program.digest
            );
        }
        let mut entry = unloaded(name, spec, String::new());
        let has_settings =
            |old: &&ChainEntry| old.settings.as_object().is_some_and(|all| !all.is_empty());
        if let Some(old) = old.filter(has_settings).filter(|_| spec.settings.is_null()) {
            entry.settings = old.settings.clone();
            preview.warnings.push(format!(
                "policy {name}: planned with the settings in use, since the manifest has none. `kubectl apply` removes \
                 them if an earlier apply set them, so copy them into the manifest, or write `settings: {{}}`"
            ));
        }
        (program.validate(&entry.settings))
            .map_err(|problem| anyhow!("it refuses its settings: {problem}"))?;
        entry.program = Ok(program);
        Ok(entry)
    }

    /// `in_force` may have come from `--policy`, which is how to give a component offline.
    async fn program(
        &self,
        name: &str,
        spec: &PoolPolicySpec,
        in_force: Option<Arc<Program>>,
        client: Option<&Client>,
    ) -> Result<Arc<Program>> {
        if let Some(built_in) = &spec.source.builtin {
            return Ok(Program::built_in(built_in)?);
        }
        if let Some(source) = &spec.source.config_map
            && let Some(data) = self.config_maps.get(&source.object.to_string())
        {
            return component(source, data);
        }
        let pin = spec.pinned_digest();
        match (in_force, client) {
            (Some(program), _) if pin.as_ref() == Some(&program.digest) => Ok(program),
            (_, Some(client)) => fetch_once(client, spec).await,
            (Some(program), None) if pin.is_none() && program.built_in.is_none() => Ok(program),
            (_, None) => bail!(
                "a snapshot holds no components; give its ConfigMap with -f too, or the component with --policy {name}=FILE"
            ),
        }
    }

    /// Warns of a ConfigMap with a component that none of the manifests' PoolPolicies names. A policy in force may load
    /// from it, but a chain does not record its entries' sources, so the change cannot be planned.
    fn warn_of_unused_components(&self, preview: &mut Preview) {
        for (name, data) in &self.config_maps {
            let mut sources = (self.specs.values()).flat_map(|spec| &spec.source.config_map);
            if sources.any(|source| source.object.to_string() == *name) {
                continue;
            }
            let mut keys = data.as_object().into_iter().flat_map(|all| all.keys());
            if keys.any(|key| key.ends_with(".wasm")) {
                preview.warnings.push(format!(
                    "ConfigMap {name} is left out, since no PoolPolicy in the manifests names it; give its PoolPolicy too"
                ));
            } else {
                preview.ignored.insert("ConfigMap".into());
            }
        }
    }
}

fn component(ConfigMapKey { object, key }: &ConfigMapKey, data: &Value) -> Result<Arc<Program>> {
    let text = data[key].as_str().with_context(|| {
        format!("ConfigMap {object} has no key {key} in its binaryData; make it with `poolkeeper policy manifest`")
    })?;
    let bytes = (BASE64_STANDARD.decode(text.replace('\n', "")))
        .with_context(|| format!("{key} of ConfigMap {object} is not base64"))?;
    Program::load(&bytes).with_context(|| format!("cannot load {key} of ConfigMap {object}"))
}

fn is_same(old: &ChainEntry, new: &ChainEntry) -> bool {
    let saved = |entry: &ChainEntry| serde_json::to_value(SavedEntry::from(entry)).ok();
    saved(old) == saved(new)
}

/// The path of a key that was given and that parsing left out. Defaults such as `false` are never written back.
fn unread_key(given: &Value, read: &Value) -> Option<String> {
    for (key, value) in given.as_object()? {
        match read.get(key) {
            None if *value == false => {}
            None => return Some(key.clone()),
            Some(read) => {
                if let Some(path) = unread_key(value, read) {
                    return Some(format!("{key}.{path}"));
                }
            }
        }
    }
    None
}
