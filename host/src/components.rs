//! The bytes of the built-in policies, and the digest that names any component.

use sha2::{Digest, Sha256};

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_bytes!(concat!("../built-in/", $name, ".wasm")))),*] };
}

/// `cargo xtask policies` builds these from `policies/`.
pub static BUILT_IN: [(&str, &[u8]); 5] =
    built_in!["default", "drain", "rules", "selector", "spread"];

/// `sha256:<hex>`, as an OCI registry writes it.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
