//! Packs a component as an OCI artifact, and finds the component in a manifest. The layout is that of
//! <https://tag-runtime.cncf.io/wgs/wasm/deliverables/wasm-oci-artifact/>.

use anyhow::{Result, bail};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciManifest, WASM_LAYER_MEDIA_TYPE};
use serde_json::json;

use super::Layer;
use crate::policy::{digest, imports_and_exports};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";

/// The blobs and the manifest. They hold no time, so that one component always gives one digest.
pub(super) fn pack(
    component: Vec<u8>,
    title: &str,
    version: &str,
) -> Result<([Vec<u8>; 2], Vec<u8>)> {
    let (imports, exports) = imports_and_exports(&component)?;
    let config = serde_json::to_vec(&json!({
        "created": "1970-01-01T00:00:00Z",
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [digest(&component)],
        "component": {"imports": imports, "exports": exports},
    }))?;
    let manifest = serde_json::to_vec(&json!({
        "schemaVersion": 2,
        "mediaType": OCI_IMAGE_MEDIA_TYPE,
        "config": {"mediaType": CONFIG_TYPE, "digest": digest(&config), "size": config.len()},
        "layers": [{
            "mediaType": LAYER_TYPE,
            "digest": digest(&component),
            "size": component.len(),
            "annotations": {"org.opencontainers.image.title": "policy.wasm"},
        }],
        "annotations": {"org.opencontainers.image.title": title, "org.opencontainers.image.version": version},
    }))?;
    Ok(([component, config], manifest))
}

pub(super) fn layer_of(manifest: &OciManifest) -> Result<Layer> {
    let layers = match manifest {
        OciManifest::Image(image) => &image.layers[..],
        OciManifest::ImageIndex(_) => &[],
    };
    // Tools from before the CNCF layout write the second type.
    let mut wasm = layers
        .iter()
        .filter(|layer| [LAYER_TYPE, WASM_LAYER_MEDIA_TYPE].contains(&&*layer.media_type));
    match (wasm.next(), wasm.next()) {
        (Some(layer), None) => Ok(Layer {
            digest: layer.digest.clone(),
            size: layer.size.unsigned_abs(),
        }),
        _ => bail!(
            "it does not have exactly one layer of type {LAYER_TYPE}; publish it with `poolkeeper policy push`"
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn packed() -> ([Vec<u8>; 2], Value) {
        let text = r#"(component (import "log" (func)) (component (import "inner" (func))) (export "select" (func 0)))"#;
        let (blobs, manifest) = pack(wat::parse_str(text).unwrap(), "example", "1.0.0").unwrap();
        (blobs, serde_json::from_slice(&manifest).unwrap())
    }

    #[test]
    fn the_config_lists_the_outer_imports_and_exports() {
        let config: Value = serde_json::from_slice(&packed().0[1]).unwrap();
        assert_eq!(
            config["component"],
            json!({"imports": ["log"], "exports": ["select"]})
        );
    }

    #[test]
    fn only_an_artifact_with_one_wasm_layer_is_a_policy() {
        let (blobs, mut manifest) = packed();
        let layer = |manifest: &Value| layer_of(&serde_json::from_value(manifest.clone()).unwrap());
        assert_eq!(layer(&manifest).unwrap().digest, digest(&blobs[0]));
        manifest["layers"] = json!([manifest["layers"][0], manifest["layers"][0]]);
        assert!(layer(&manifest).is_err());
        manifest["layers"][0]["mediaType"] = "text/plain".into();
        assert!(layer(&manifest).is_ok());
        manifest["layers"][1]["mediaType"] = "application/vnd.oci.image.layer.v1.tar+gzip".into();
        assert!(layer(&manifest).is_err());
    }
}
