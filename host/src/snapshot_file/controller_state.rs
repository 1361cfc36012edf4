//! What only a running controller knows: what it is writing, what it waits for, and what Azure refuses.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{ResourceId, Subject};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ControllerState {
    pub host: String,
    pub version: String,
    pub writing: Vec<Remark>,
    pub waiting: Vec<Remark>,
    pub refused: Vec<Remark>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    #[serde(flatten)]
    pub subject: Option<Subject>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<ResourceId>,
    /// That of the Warning event which says the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(resource) = &self.resource {
            write!(f, "{}: ", resource.describe())?;
        }
        f.write_str(&self.message)
    }
}
