//! A compiled policy. A process compiles each component once, however many entries and threads ask for it.

use std::{
    fmt,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use anyhow::Context;
use serde_json::Value;

use super::{
    BUILT_IN, LoadError, MAX_COMPONENT_SIZE,
    answers::printable,
    component::compile,
    digest,
    sandbox::{CallError, Sandbox},
};

pub const DEFAULT: &str = "default";

/// How many programs that nothing uses stay compiled, for a retry or a roll-back.
const SPARE: usize = 4;

pub struct Program {
    /// `sha256:<hex>`.
    pub digest: String,
    pub size: usize,
    pub name: String,
    pub version: String,
    pub settings_schema: Value,
    /// The component that it was compiled from.
    pub bytes: Box<[u8]>,
    /// The name of the built-in policy that has these very bytes.
    pub built_in: Option<&'static str>,
    pub(super) sandbox: Sandbox,
}

type Slot = OnceLock<Result<Arc<Program>, LoadError>>;

/// By digest, oldest first.
fn loaded() -> MutexGuard<'static, Vec<(String, Arc<Slot>)>> {
    static LOADED: Mutex<Vec<(String, Arc<Slot>)>> = Mutex::new(Vec::new());
    LOADED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Drops the oldest programs that nothing else refers to, until [`SPARE`] of them are left.
fn forget_unused(loaded: &mut Vec<(String, Arc<Slot>)>) {
    let is_unused =
        |slot: &Slot| matches!(slot.get(), Some(Ok(program)) if Arc::strong_count(program) == 1);
    let unused = loaded.iter().filter(|(_, slot)| is_unused(slot)).count();
    let oldest = loaded.extract_if(.., |(_, slot)| is_unused(slot));
    oldest.take(unused.saturating_sub(SPARE)).for_each(drop);
}

impl Program {
    /// Compiles once per digest. A caller waits for a compilation of the same bytes that is under way.
    pub fn load(bytes: &[u8]) -> Result<Arc<Self>, LoadError> {
        if let Some((name, _)) = BUILT_IN.iter().find(|(_, known)| *known == bytes) {
            return Self::built_in(name);
        }
        let (digest, mut loaded) = (digest(bytes), loaded());
        // A failure may have a passing cause, so it is not remembered.
        loaded.retain(|(_, slot)| !matches!(slot.get(), Some(Err(_))));
        let known = loaded.iter().find(|(known, _)| *known == digest);
        let slot = match known {
            Some((_, slot)) => slot.clone(),
            None => {
                forget_unused(&mut loaded);
                let slot = Arc::<Slot>::default();
                loaded.push((digest, slot.clone()));
                slot
            }
        };
        drop(loaded);
        slot.get_or_init(|| Self::compile(bytes, None)).clone()
    }

    /// The program of that digest, if this process has it compiled.
    pub fn known(digest: &str) -> Option<Arc<Self>> {
        let loaded = loaded();
        let (_, slot) = loaded.iter().find(|(known, _)| known == digest)?;
        slot.get()?.clone().ok()
    }

    pub fn read(path: &Path) -> anyhow::Result<Arc<Self>> {
        let failed = || format!("cannot load {}", path.display());
        if path
            .metadata()
            .is_ok_and(|file| file.len() > MAX_COMPONENT_SIZE as u64)
        {
            return Err(LoadError::TooLarge).with_context(failed);
        }
        Self::load(&crate::input::read_bytes(path, MAX_COMPONENT_SIZE)?).with_context(failed)
    }

    pub fn built_in(name: &str) -> Result<Arc<Self>, LoadError> {
        static COMPILED: [Slot; BUILT_IN.len()] = [const { Slot::new() }; BUILT_IN.len()];
        let found = BUILT_IN
            .iter()
            .zip(&COMPILED)
            .find(|((known, _), _)| *known == name);
        let ((name, bytes), slot) = found.ok_or_else(|| LoadError::NoSuchBuiltIn(name.into()))?;
        slot.get_or_init(|| Self::compile(bytes, Some(name)))
            .clone()
    }

    fn compile(bytes: &[u8], built_in: Option<&'static str>) -> Result<Arc<Self>, LoadError> {
        let digest = digest(bytes);
        let sandbox = compile(bytes, &digest, built_in.is_some())?;
        let (description, _) = sandbox.call(0, |hooks, store| hooks.call_describe(store));
        let description = description.map_err(|error| match error {
            CallError::Mismatch(cause) => LoadError::Mismatch(cause),
            CallError::Failed(cause) => LoadError::Describe(cause),
        })?;
        let settings_schema =
            serde_json::from_str(&description.settings_schema).map_err(|error| {
                LoadError::Describe(format!("its settings schema is not JSON: {error}"))
            })?;
        Ok(Arc::new(Self {
            digest,
            size: bytes.len(),
            name: printable(&description.name),
            version: printable(&description.version),
            settings_schema,
            bytes: bytes.into(),
            built_in,
            sandbox,
        }))
    }

    /// The error says what is wrong with the settings.
    pub fn validate(&self, settings: &Value) -> Result<(), String> {
        if !settings.is_object() && !settings.is_null() {
            return Err("settings must be keys with values".into());
        }
        let settings = settings_text(settings);
        let (answer, _) = self.sandbox.call(settings.len(), |hooks, store| {
            hooks.call_validate(store, &settings)
        });
        answer?.map_err(|problem| printable(&problem))
    }
}

pub(super) fn settings_text(settings: &Value) -> String {
    if settings.is_null() {
        "{}".into()
    } else {
        settings.to_string()
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.name, self.version, self.digest)
    }
}
