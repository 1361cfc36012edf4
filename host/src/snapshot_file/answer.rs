//! The controller's answer to a command: a snapshot file with the components of its policies, compressed.

use std::io::{BufWriter, Read};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::{ControllerState, MAX_BYTES, Saved, parse};
use crate::{
    input,
    model::Snapshot,
    policy::{Chain, ChainEntry, Program},
};

/// The text is compressed as it is made, so the controller never holds it whole.
pub fn pack(snapshot: Snapshot, chain: &Chain, state: ControllerState) -> Result<Vec<u8>> {
    let mut saved = Saved::new(snapshot, chain, Some(state));
    for entry in chain.entries() {
        let own = (entry.program.as_ref().ok()).filter(|program| program.built_in.is_none());
        (saved.components).push(own.map(|program| STANDARD.encode(&program.bytes)));
    }
    let mut text = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(3)));
    serde_json::to_writer(&mut text, &saved)?;
    Ok(text.into_inner()?.finish()?)
}

/// Reads an answer, and compiles the components in it.
pub fn unpack(answer: &[u8]) -> Result<(Snapshot, Vec<ChainEntry>, Option<ControllerState>)> {
    let mut text = String::new();
    let mut reader = GzDecoder::new(answer).take(MAX_BYTES as u64 + 1);
    reader.read_to_string(&mut text).context("it is damaged")?;
    ensure!(
        text.len() <= MAX_BYTES,
        "it is larger than {}",
        input::size(MAX_BYTES)
    );
    let saved = parse(&text)?;
    let mut entries: Vec<ChainEntry> = saved.policies.into_iter().map(ChainEntry::from).collect();
    for (entry, component) in entries.iter_mut().zip(saved.components) {
        if let Some(component) = component {
            let bytes = STANDARD.decode(component).context("it is damaged")?;
            entry.program = Program::load(&bytes).map_err(|error| error.to_string());
        }
    }
    Ok((saved.snapshot, entries, saved.controller))
}
