//! The log of calls to ARM.

use std::{fmt, sync::Arc, time::Duration};

use http::Method;
use serde_json::Value;

use super::Kind;

/// What a call is for. This is not an RBAC role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Read,
    /// PUT, PATCH, POST or DELETE.
    Write,
    /// A GET of an operation's status.
    Poll,
}

/// One call to ARM. Sign-ins are logged apart, in [`super::Entra::sign_ins`].
#[derive(Clone, Debug)]
pub struct Call {
    /// Since the simulator began.
    pub at: Duration,
    pub method: Method,
    pub path: String,
    pub query: String,
    pub api_version: String,
    pub role: Role,
    pub if_match: Option<String>,
    pub token: Option<String>,
    /// `x-ms-authorization-auxiliary`, which carries a second tenant's token.
    pub auxiliary_token: Option<String>,
    pub user_agent: Option<String>,
    pub body: Option<Arc<Value>>,
    /// The RBAC action that the call needs on its own path. Polls need none.
    pub action: Option<String>,
    /// The actions that it needs on resources named in its body, each with that resource's id.
    pub linked_actions: Vec<(&'static str, String)>,
    /// 0 if the connection hung or was reset.
    pub status: u16,
    /// Azure's error code.
    pub code: Option<String>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.role == Role::Write
    }

    /// Whether Azure refused it as something that should never have been sent.
    pub fn was_invalid(&self) -> bool {
        matches!(self.status, 400 | 403 | 405)
    }

    /// The kind of resource that the call is on or within.
    pub fn kind(&self) -> Option<Kind> {
        Kind::of(&self.path)
    }

    /// The path after the provider, such as `loadBalancers/alpha`.
    pub fn short_path(&self) -> &str {
        let Some(at) = self.path.to_ascii_lowercase().find("/providers/") else {
            return &self.path;
        };
        let rest = &self.path[at + "/providers/".len()..];
        rest.split_once('/').map_or(rest, |(_, short)| short)
    }

    /// Whether the method is that one (or `*`) and the path contains `fragment` in any letter case. A final `$`
    /// matches the end of the path.
    pub fn is(&self, method: &str, fragment: &str) -> bool {
        let (path, fragment) = (
            self.path.to_ascii_lowercase(),
            fragment.to_ascii_lowercase(),
        );
        (method == "*" || self.method == method)
            && fragment
                .strip_suffix('$')
                .map_or_else(|| path.contains(&fragment), |end| path.ends_with(end))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:7.2}s {} {} -> {}",
            self.at.as_secs_f64(),
            self.method,
            self.short_path(),
            self.status
        )?;
        self.code.iter().try_for_each(|code| write!(f, " {code}"))
    }
}
