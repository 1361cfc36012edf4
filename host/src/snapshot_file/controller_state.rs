//! What only a running controller knows: what it is writing, what it waits for, and what Azure refuses.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    model::{InternedStr, ResourceId, Subject},
    policy::{ChainEntry, Mode},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ControllerState {
    pub host: String,
    pub version: String,
    /// The policies that the controller runs. The command may plan with candidate policies in their place.
    pub policies: Vec<PolicyInUse>,
    pub writing: Vec<StatusMessage>,
    pub waiting: Vec<StatusMessage>,
    pub refused: Vec<StatusMessage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyInUse {
    pub name: InternedStr,
    pub mode: Mode,
    /// Absent if it is not loaded.
    pub digest: Option<String>,
}

impl From<&ChainEntry> for PolicyInUse {
    fn from(entry: &ChainEntry) -> Self {
        Self {
            name: entry.name.clone(),
            mode: entry.mode,
            digest: (entry.program.as_ref().ok()).map(|program| program.digest.clone()),
        }
    }
}

/// One write, wait or refusal, with the object and the Azure resource that it concerns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatusMessage {
    #[serde(flatten)]
    pub subject: Option<Subject>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<ResourceId>,
    /// The reason of the Warning event that reports the same thing, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub message: String,
}

impl fmt::Display for StatusMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(resource) = &self.resource {
            write!(f, "{}: ", resource.describe())?;
        }
        f.write_str(&self.message)
    }
}
