//! Official release downloads, checked against the checksums published beside them.

use std::{
    env::consts,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};

/// Where a program is published. `{os}` and `{arch}` stand for Go's names of this platform.
pub(super) struct Release<Folder = &'static str> {
    pub folder: Folder,
    /// The program itself, or a `.tar.gz` that holds it.
    pub file: &'static str,
    /// A file in `sha256sum`'s format, or holding one bare digest. `{file}` stands for the file's name.
    pub checksums: &'static str,
}

fn for_this_platform(template: &str) -> String {
    let arch = consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    template
        .replace("{os}", &consts::OS.replace("macos", "darwin"))
        .replace("{arch}", &arch)
}

impl<Folder: AsRef<str>> Release<Folder> {
    pub fn fetch(&self, program: &str, into: &Path) -> Result<PathBuf> {
        let (folder, file) = (
            for_this_platform(self.folder.as_ref()),
            for_this_platform(self.file),
        );
        let checksums = String::from_utf8(get(format!(
            "{folder}/{}",
            self.checksums.replace("{file}", &file)
        ))?)?;
        let expected = digest_of(&file, &checksums)
            .with_context(|| format!("no checksum is published for {file}"))?;
        let content = get(format!("{folder}/{file}"))?;
        let actual = hex::encode(Sha256::digest(&content));
        ensure!(
            actual.eq_ignore_ascii_case(expected),
            "{file} has checksum {actual}, but {expected} is published"
        );
        fs::create_dir_all(into)?;
        let mut partial = tempfile::NamedTempFile::new_in(into)?;
        if file.ends_with(".tar.gz") {
            extract(&content, program, &mut partial)?;
        } else {
            partial.write_all(&content)?;
        }
        partial
            .as_file()
            .set_permissions(Permissions::from_mode(0o755))?;
        partial.persist(into.join(program))?;
        Ok(into.join(program))
    }
}

fn digest_of<'a>(file: &str, checksums: &'a str) -> Option<&'a str> {
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next()?;
        words
            .next()
            .is_none_or(|name| name.trim_start_matches('*') == file)
            .then_some(digest)
    })
}

fn extract(archive: &[u8], program: &str, into: &mut impl Write) -> Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(program) {
            return Ok(io::copy(&mut entry, into).map(drop)?);
        }
    }
    bail!("the archive does not hold {program}")
}

/// Blocks, and may be called inside a runtime or outside one.
fn get(url: String) -> Result<Vec<u8>> {
    let download = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime
            .block_on(get_with_progress(&url))
            .with_context(|| format!("cannot download {url}"))
    };
    std::thread::spawn(download)
        .join()
        .map_err(|_| anyhow!("the download panicked"))?
}

async fn get_with_progress(url: &str) -> Result<Vec<u8>> {
    const STEP: usize = 16 << 20;
    eprintln!("Downloading {url}");
    let patience = Duration::from_secs(30);
    let client = reqwest::Client::builder()
        .connect_timeout(patience)
        .read_timeout(patience)
        .build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let total = response
        .content_length()
        .map_or(String::new(), |bytes| format!(" of {}", bytes >> 20));
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if (content.len() + chunk.len()) / STEP > content.len() / STEP {
            eprintln!("  {}{total} MiB", (content.len() + chunk.len()) >> 20);
        }
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use axum::{Router, routing::get};

    use super::*;

    const SCRIPT: &[u8] = b"#!/bin/sh\n";

    fn hex(content: &[u8]) -> String {
        hex::encode(Sha256::digest(content))
    }

    fn archive() -> Vec<u8> {
        let mut builder = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            flate2::Compression::fast(),
        ));
        for (path, content) in [
            ("release/toolctl", &b"another"[..]),
            ("release/tool", SCRIPT),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            builder.append_data(&mut header, path, content).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap()
    }

    /// Fetches `tool` from a loopback server that publishes that file and those checksums.
    async fn fetch(
        file: &'static str,
        content: Vec<u8>,
        checksums: String,
    ) -> (Result<PathBuf>, tempfile::TempDir) {
        let routes = Router::new()
            .route(
                &format!("/{}", for_this_platform(file)),
                get(async || content),
            )
            .route("/sums", get(async || checksums));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let release = Release {
            folder: format!("http://{}", listener.local_addr().unwrap()),
            file,
            checksums: "sums",
        };
        tokio::spawn(axum::serve(listener, routes).into_future());
        let folder = tempfile::tempdir().unwrap();
        tokio::task::spawn_blocking(move || (release.fetch("tool", folder.path()), folder))
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn a_bare_program_is_installed_as_an_executable() {
        let (path, _folder) = fetch("tool", SCRIPT.into(), hex(SCRIPT)).await;
        let path = path.unwrap();
        assert_eq!(fs::read(&path).unwrap(), SCRIPT);
        assert_eq!(
            fs::metadata(path).unwrap().permissions().mode() & 0o777,
            0o755
        );
    }

    #[tokio::test]
    async fn a_program_is_taken_from_the_archive_for_this_platform() {
        let file = "tool-{os}-{arch}.tar.gz";
        let checksums = format!(
            "{}  other.tar.gz\n{}  {}\n",
            hex(b"other"),
            hex(&archive()),
            for_this_platform(file)
        );
        let (path, _folder) = fetch(file, archive(), checksums).await;
        assert_eq!(fs::read(path.unwrap()).unwrap(), SCRIPT);
    }

    #[tokio::test]
    async fn a_wrong_or_missing_checksum_installs_nothing() {
        for (checksums, complaint) in [
            (hex(b"other"), "has checksum"),
            (String::new(), "no checksum"),
        ] {
            let (path, folder) = fetch("tool", SCRIPT.into(), checksums).await;
            assert!(path.unwrap_err().to_string().contains(complaint));
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
        }
    }
}
