//! The one reader for what users write. It bounds size and nesting, and never repeats a value in an error, since any
//! value may be a secret.

pub mod manifests;
mod messages;
#[cfg(test)]
mod tests;
mod yaml;

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};

pub use self::{
    messages::closest,
    yaml::{ParseError, for_each_document, parse, parse_allowing_repeats},
};

/// Reads a text file of at most `limit` bytes. See `decode`.
pub fn read_file(path: impl AsRef<Path>, limit: usize) -> anyhow::Result<String> {
    let path = path.as_ref();
    decode(read_bytes(path, limit)?).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a file of at most `limit` bytes.
pub fn read_bytes(path: impl AsRef<Path>, limit: usize) -> anyhow::Result<Vec<u8>> {
    let (path, mut bytes) = (path.as_ref(), Vec::new());
    File::open(path)
        .and_then(|file| {
            file.take((limit as u64).saturating_add(1))
                .read_to_end(&mut bytes)
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= limit,
        "{} is larger than the limit of {}",
        path.display(),
        size(limit)
    );
    Ok(bytes)
}

/// A limit as messages show it, in the largest unit that divides it.
pub fn size(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} bytes"),
    }
}

/// Turns UTF-8, or UTF-16 with a byte-order mark, into text. No other encoding is guessed.
pub fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !text.contains('\0'),
        "it is not text; save the file as UTF-8"
    );
    if is_malformed {
        let valid = text
            .lines()
            .take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
        bail!(
            "line {} is not {} text; save the file as UTF-8",
            valid.count() + 1,
            encoding.name()
        );
    }
    Ok(text.into_owned())
}

/// Parses a time such as `1m30s`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err("M would mean months; write m for minutes");
    }
    humantime::parse_duration(text)
        .map_err(|_| "expected a time with a unit, such as 90s, 5m or 2d")
}
