//! Sorts ARM's errors into classes, by status and code. Only a known code ever means that a resource does not exist.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Response};
use serde_json::Value;

const MAX_MESSAGE: usize = 1500;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Codes that say that another operation is in the way.
const BUSY: [&str; 6] = [
    "RetryableError",
    "AnotherOperationInProgress",
    "Conflict",
    "Canceled",
    "OperationPreempted",
    "ConflictingUserInput",
];

/// The only codes that say that a resource does not exist. An unknown API version is a 404 too.
const NOT_FOUND: [&str; 4] = [
    "ResourceNotFound",
    "NotFound",
    "ParentResourceNotFound",
    "ResourceGroupNotFound",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    NotFound,
    /// The resource is not as it was read.
    Precondition,
    /// Another operation holds the resource, or cancelled this one.
    Busy,
    /// The same request would fail again.
    Refused,
    Forbidden,
    /// Nothing is known: a write may or may not have been applied.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ArmError {
    pub class: Class,
    /// 0 if no reply carried the error.
    pub status: u16,
    pub code: String,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// Azure took the write, and it was its operation that failed.
    pub accepted: bool,
    /// The request never left this process.
    pub unsent: bool,
}

impl ArmError {
    pub(super) fn unavailable(code: &str, message: impl AsRef<str>) -> Self {
        let (code, message) = (code.into(), one_line(message.as_ref()));
        Self {
            class: Class::Unavailable,
            status: 0,
            code,
            message,
            retry_after: None,
            accepted: false,
            unsent: false,
        }
    }

    pub(super) fn unsent(code: &str, message: impl AsRef<str>) -> Self {
        Self {
            unsent: true,
            ..Self::unavailable(code, message)
        }
    }

    /// Whether a write that ended with this error may have changed anything.
    pub fn may_have_applied(&self) -> bool {
        self.accepted || (self.class == Class::Unavailable && !self.unsent)
    }

    pub(super) fn unreadable(what: impl fmt::Display) -> Self {
        Self::unavailable(
            "UnreadableReply",
            format!("ARM's reply cannot be used: {what}"),
        )
    }

    pub(super) fn from_reply(reply: &Response<Bytes>) -> Self {
        let status = reply.status();
        let (code, message) =
            code_and_message(&serde_json::from_slice(reply.body()).unwrap_or_default());
        let class = match status.as_u16() {
            404 if NOT_FOUND
                .iter()
                .any(|known| code.eq_ignore_ascii_case(known)) =>
            {
                Class::NotFound
            }
            // A 404 without a code comes from a proxy or a gateway.
            404 if code.is_empty() || code == "SubscriptionNotFound" => Class::Unavailable,
            412 => Class::Precondition,
            401 | 403 => Class::Forbidden,
            400 | 409 | 429 if BUSY.contains(&code.as_str()) => Class::Busy,
            408 | 429 => Class::Unavailable,
            400..500 => Class::Refused,
            _ => Class::Unavailable,
        };
        let message = match missing_action(&message).filter(|_| class == Class::Forbidden) {
            Some((action, scope)) => {
                format!("the identity lacks {action} on {scope}; add that action to its role")
            }
            None => message,
        };
        let code = if code.is_empty() {
            status
                .canonical_reason()
                .unwrap_or("Error")
                .replace(' ', "")
        } else {
            code
        };
        Self {
            class,
            status: status.as_u16(),
            retry_after: retry_after(reply.headers()),
            ..Self::unavailable(&code, message)
        }
    }

    /// The failure of an operation, from the body of its last poll.
    pub(super) fn from_operation(state: &str, body: &Value) -> Self {
        let (code, message) = code_and_message(body);
        let class = match code.as_str() {
            _ if state.eq_ignore_ascii_case("Canceled") || BUSY.contains(&code.as_str()) => {
                Class::Busy
            }
            "PreconditionFailed" => Class::Precondition,
            "" => Class::Unavailable,
            code if code.contains("Internal") && code.ends_with("Error") => Class::Unavailable,
            _ => Class::Refused,
        };
        let message = if message.is_empty() {
            format!("the operation ended as {state}")
        } else {
            message
        };
        Self {
            class,
            accepted: true,
            ..Self::unavailable(if code.is_empty() { state } else { &code }, message)
        }
    }

    /// A 404 for a later page of a list, or for an operation, does not mean that the resource is absent.
    pub(super) fn without_absence(self) -> Self {
        Self {
            class: if self.class == Class::NotFound {
                Class::Unavailable
            } else {
                self.class
            },
            ..self
        }
    }
}

impl fmt::Display for ArmError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.message.is_empty() {
            f.write_str(&self.code)
        } else {
            write!(f, "{}: {}", self.code, self.message)
        }
    }
}

impl std::error::Error for ArmError {}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers
        .get("retry-after")?
        .to_str()
        .ok()?
        .trim()
        .parse()
        .ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

/// Some providers capitalise the keys of an error.
fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let found = object
        .as_object()
        .into_iter()
        .flatten()
        .find(|(key, _)| key.eq_ignore_ascii_case(name));
    found.map_or(&Value::Null, |(_, value)| value)
}

fn code_and_message(body: &Value) -> (String, String) {
    let error = Some(member(body, "error"))
        .filter(|error| error.is_object())
        .unwrap_or(body);
    let text = |object, name| member(object, name).as_str().unwrap_or_default();
    let mut message = text(error, "message").to_owned();
    for detail in member(error, "details")
        .as_array()
        .into_iter()
        .flatten()
        .take(5)
    {
        let parts = [text(detail, "code"), text(detail, "message")];
        let new: Vec<&str> = parts
            .into_iter()
            .filter(|part| !message.contains(part))
            .collect();
        if !new.is_empty() {
            message += &format!(" ({})", new.join(": "));
        }
    }
    (text(error, "code").chars().take(200).collect(), message)
}

/// The action and scope of a 403. The one for a linked resource first names an action that the caller does have.
fn missing_action(message: &str) -> Option<(&str, &str)> {
    let (_, lacking) = message.split_once("does not have")?;
    let mut quoted = lacking.split('\'').skip(1).step_by(2);
    quoted
        .next()
        .filter(|action| action.contains('/'))
        .zip(quoted.next())
}

fn one_line(text: &str) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    words
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(MAX_MESSAGE)
        .collect()
}
