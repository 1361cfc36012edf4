//! Building the components that are committed, so that installing poolkeeper needs no Wasm target.

use std::{
    env, fs,
    hash::Hasher,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xtask::cargo::{cargo, root, run};

use crate::wasm_target::{self, TARGET};

/// Each crate of `policies/`, and where its component goes.
const COMPONENTS: [(&str, &str); 6] = [
    ("default", BUILT_IN),
    ("drain", BUILT_IN),
    ("rules", BUILT_IN),
    ("selector", BUILT_IN),
    ("spread", BUILT_IN),
    ("faulty", "tests/fixtures"),
];
const BUILT_IN: &str = "host/built-in";
const SOURCES_HASH_FILE: &str = "host/built-in/sources.hash";

pub fn build() -> Result<()> {
    let (root, workspace) = (root(), root().join("policies"));
    let mut command = cargo(&workspace);
    if let Some(toolchain) = wasm_target::ensure()? {
        command.env("RUSTC", toolchain.join("rustc"));
    }
    // Panic messages name source files, which must not give away where they were built.
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or(env::home_dir().map(|home| home.join(".cargo")));
    let registries = home
        .and_then(|home| fs::read_dir(home.join("registry/src")).ok())
        .into_iter()
        .flatten()
        .flatten();
    let prefixes = registries
        .map(|registry| registry.path())
        .chain([root.clone()]);
    let flags: Vec<_> = prefixes
        .map(|prefix| format!("--remap-path-prefix={}/=", prefix.display()))
        .collect();
    command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    // A developer's own Cargo configuration outranks the manifest, and these would make the components larger.
    command
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1");
    command.args([
        "build",
        "--release",
        "--target",
        TARGET,
        "--target-dir",
        "target",
    ]);
    run(command.args(COMPONENTS.iter().flat_map(|(name, _)| ["--package", name])))?;
    for (name, folder) in COMPONENTS {
        let (module, component) = (
            format!("target/{TARGET}/release/{name}.wasm"),
            root.join(format!("{folder}/{name}.wasm")),
        );
        run(cargo(&workspace)
            .args(["run", "--quiet", "--package", "wrap", "--", &module])
            .arg(&component))?;
        println!(
            "{folder}/{name}.wasm: {} KiB",
            fs::metadata(&component)?.len().div_ceil(1024)
        );
    }
    fs::write(root.join(SOURCES_HASH_FILE), sources_hash()?)
        .with_context(|| format!("cannot write {SOURCES_HASH_FILE}"))
}

pub fn check() -> Result<()> {
    let recorded = fs::read_to_string(root().join(SOURCES_HASH_FILE)).unwrap_or_default();
    ensure!(
        recorded == sources_hash()?,
        "the committed components are older than their source: run `cargo xtask policies`"
    );
    Ok(())
}

/// A hash of all that the components are built from, and of the components.
fn sources_hash() -> Result<String> {
    let shared = [
        "wit",
        "guest-sdk/Cargo.toml",
        "guest-sdk/src",
        "policies/Cargo.toml",
        "policies/Cargo.lock",
        "policies/common",
    ];
    let own = COMPONENTS.iter().flat_map(|(name, folder)| {
        [
            format!("policies/{name}/Cargo.toml"),
            format!("policies/{name}/src"),
            format!("{folder}/{name}.wasm"),
        ]
    });
    let mut hash = Fnv(0xcbf2_9ce4_8422_2325);
    for path in shared.map(String::from).into_iter().chain(own) {
        hash_sources(&root().join(&path), &mut hash)
            .with_context(|| format!("cannot read {path}"))?;
    }
    Ok(format!("{:016x}\n", hash.finish()))
}

/// Hashes a file, or the Rust and WIT files below a folder.
fn hash_sources(path: &Path, hash: &mut Fnv) -> Result<()> {
    if !path.is_dir() {
        hash.write(&fs::read(path)?);
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    entries.retain(|entry| {
        entry.is_dir()
            || entry
                .extension()
                .is_some_and(|end| end == "rs" || end == "wit")
    });
    entries.sort();
    entries
        .iter()
        .try_for_each(|entry| hash_sources(entry, hash))
}

/// FNV-1a. The standard hasher may change between releases of Rust, and this hash only has to notice a forgotten rebuild.
struct Fnv(u64);

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, byte| {
            (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
        });
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
