//! From bytes to a compiled component, or to a message that says what to do about them.

use anyhow::Context;
use wasmparser::{Parser, Payload};
use wasmtime::component::Component;

use super::{
    answers::printable,
    compiler::machine_code,
    sandbox::{Sandbox, engine},
};
use crate::input::size;

pub const INTERFACE: &str = "poolkeeper:policy@0.1.0";
pub const MAX_COMPONENT_SIZE: usize = 64 << 20;

const PACKAGE: &str = "poolkeeper:policy/";
const HOOKS: &str = "poolkeeper:policy/hooks@";

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    #[error(
        "it is larger than the limit of {}; build it in release mode, without debug information",
        size(MAX_COMPONENT_SIZE)
    )]
    TooLarge,
    #[error("it is not WebAssembly; give the policy.wasm that `poolkeeper policy build` writes")]
    NotWasm,
    #[error(
        "it is a core module, not a component; build it with `poolkeeper policy build`, or wrap it with `wasm-tools component new`"
    )]
    CoreModule,
    #[error("it is truncated or damaged ({0}); build or copy it again")]
    Damaged(String),
    #[error(
        "it imports {0}, but policies have no WASI; build for wasm32-unknown-unknown, or use componentize-py's \
         --stub-wasi or jco's --disable all"
    )]
    Wasi(String),
    #[error(
        "it imports {0}, but a policy may import only the log; build it against the world `policy` of {INTERFACE}"
    )]
    Import(String),
    #[error(
        "it is not a policy, since it exports {0}; build it against the world `policy` of {INTERFACE}"
    )]
    WrongWorld(String),
    #[error(
        "it was built for version {0} of the interface, and this is {INTERFACE}; rebuild it, or upgrade poolkeeper"
    )]
    Version(String),
    #[error(
        "its types are not those of {INTERFACE} ({0}); rebuild it against the unchanged interface"
    )]
    Mismatch(String),
    #[error("it cannot be compiled: {0}")]
    Compile(String),
    #[error("it cannot describe itself: {0}")]
    Describe(String),
    #[error("there is no built-in policy named {0:?}; there are {names}", names = super::BUILT_IN.map(|(name, _)| name).join(", "))]
    NoSuchBuiltIn(String),
}

/// Wraps a core module that was built with the SDK.
pub fn componentize(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    let wrap = || {
        wit_component::ComponentEncoder::default()
            .validate(true)
            .module(module)?
            .encode()
    };
    wrap().context("cannot make a component; a policy may import nothing but the SDK's log")
}

#[expect(unsafe_code)]
pub(super) fn compile(bytes: &[u8], digest: &str, is_built_in: bool) -> Result<Sandbox, LoadError> {
    check_without_compiling(bytes)?;
    let engine = engine().map_err(LoadError::Compile)?;
    let describe = |error: wasmtime::Error| printable(&format!("{error:#}"));
    let code = machine_code(engine, bytes, digest, is_built_in).map_err(LoadError::Compile)?;
    // SAFETY: this version of wasmtime made it with the same configuration, just now or for this user's private cache.
    let component = unsafe { Component::deserialize(engine, code) };
    let component = component.map_err(|error| LoadError::Compile(describe(error)))?;
    Sandbox::new(&component).map_err(|error| LoadError::Mismatch(describe(error)))
}

/// Finds the usual mistakes without compiling, which for a large component takes long.
fn check_without_compiling(bytes: &[u8]) -> Result<(), LoadError> {
    match bytes {
        _ if bytes.len() > MAX_COMPONENT_SIZE => return Err(LoadError::TooLarge),
        [] => return Err(LoadError::Damaged("it is empty".into())),
        _ if !bytes.starts_with(b"\0asm") => return Err(LoadError::NotWasm),
        _ if Parser::is_core_wasm(bytes) => return Err(LoadError::CoreModule),
        _ => {}
    }
    let (imports, exports) = imports_and_exports(bytes)
        .map_err(|error| LoadError::Damaged(printable(error.message())))?;
    if let Some(import) = imports.iter().find(|name| name.starts_with("wasi:")) {
        return Err(LoadError::Wasi(printable(import)));
    }
    match exports.iter().find_map(|name| name.strip_prefix(HOOKS)) {
        None if exports.is_empty() && imports.iter().any(|name| name.starts_with(PACKAGE)) => {
            return Err(LoadError::Damaged("it ends before its exports".into()));
        }
        None if exports.is_empty() => return Err(LoadError::WrongWorld("nothing".into())),
        None => return Err(LoadError::WrongWorld(printable(&exports.join(", ")))),
        Some(version) if !version.starts_with("0.1.") => {
            return Err(LoadError::Version(printable(version)));
        }
        Some(_) => {}
    }
    if let Some(import) = imports.iter().find(|name| !name.starts_with(PACKAGE)) {
        return Err(LoadError::Import(printable(import)));
    }
    Ok(())
}

/// The outermost component's imports and exports.
pub fn imports_and_exports(bytes: &[u8]) -> wasmparser::Result<(Vec<&str>, Vec<&str>)> {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import?.name.name);
                }
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.name);
                }
            }
            _ => {}
        }
    }
    Ok((imports, exports))
}
