//! Keeps the machine code of compiled components between commands. That code runs outside the sandbox, so it is read
//! only from a folder and a file that nobody but this user can write. Any error means compiling again.

use std::{
    env,
    fs::{self, DirBuilder, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
    time::SystemTime,
};

use sha2::{Digest, Sha256};
use wasmtime::Engine;

/// Past this, the entries that were used longest ago are deleted.
const MAX_BYTES: u64 = 512 << 20;

pub(super) struct Cache {
    folder: PathBuf,
    user: u32,
}

impl Cache {
    /// `None` without a home that can be written, or if others could write to the folder.
    pub fn open() -> Option<Self> {
        let absolute = |name| {
            env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let home = || absolute("HOME").filter(|home| home.is_dir());
        let base = absolute("XDG_CACHE_HOME").or_else(|| Some(home()?.join(".cache")))?;
        let folder = base.join("poolkeeper/compiled");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .ok()?;
        // The owner of a new file is this process's user, which the standard library has no call for.
        let user = tempfile::tempfile_in(&folder).ok()?.metadata().ok()?.uid();
        let cache = Self { folder, user };
        cache
            .is_private(&cache.folder.metadata().ok()?)
            .then_some(cache)
    }

    /// An entry's name. It changes with wasmtime's version and configuration, and with the processor.
    pub fn key(engine: &Engine, digest: &str) -> String {
        let mut build = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut build);
        format!(
            "{}-{:016x}",
            digest.trim_start_matches("sha256:"),
            build.finish()
        )
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let mut file = File::open(self.folder.join(key)).ok()?;
        let metadata = file.metadata().ok()?;
        if !self.is_private(&metadata) || metadata.len() > MAX_BYTES {
            return None;
        }
        let (mut stored_sum, mut code) = ([0; 32], Vec::new());
        file.read_exact(&mut stored_sum).ok()?;
        file.read_to_end(&mut code).ok()?;
        let _ = file.set_modified(SystemTime::now());
        (stored_sum == checksum(key, &code)).then_some(code)
    }

    pub fn put(&self, key: &str, code: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&checksum(key, code))?;
        file.write_all(code)?;
        file.persist(self.folder.join(key))?;
        self.trim(MAX_BYTES)
    }

    fn trim(&self, max_bytes: u64) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            entries.push((metadata.modified()?, metadata.len(), entry.path()));
        }
        entries.sort();
        let mut total = 0;
        for (_, size, path) in entries.into_iter().rev() {
            total += size;
            if total > max_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// A file that others may even read is not private. The cache never writes such a file, so it came from elsewhere,
    /// such as a checkout or an archive.
    fn is_private(&self, metadata: &Metadata) -> bool {
        metadata.uid() == self.user && metadata.mode() & 0o077 == 0
    }
}

/// Covers the key too, so that an entry that was renamed fails the check as a damaged one does.
fn checksum(key: &str, code: &[u8]) -> [u8; 32] {
    Sha256::new()
        .chain_update(key)
        .chain_update(code)
        .finalize()
        .into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_entries_that_were_used_longest_ago_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache {
            user: folder.path().metadata().unwrap().uid(),
            folder: folder.path().into(),
        };
        for (key, second) in [("a", 1), ("b", 2), ("c", 3)] {
            cache.put(key, &[0; 68]).unwrap();
            let file = File::open(folder.path().join(key)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
                .unwrap();
        }
        assert_eq!(cache.get("a").unwrap(), [0; 68]);
        cache.trim(200).unwrap();
        assert_eq!(
            ["a", "b", "c"].map(|key| cache.get(key).is_some()),
            [true, false, true]
        );
    }
}
