//! ARM's error replies.

use std::fmt;

use serde_json::{Value, json};

use super::cloud::id::{Kind, group_of, name_of};

/// Why Azure did not do what was asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
    /// The code in the error's `details`.
    pub detail: Option<&'static str>,
    pub target: Option<&'static str>,
    /// Seconds.
    pub retry_after: Option<u64>,
}

/// What was asked for, or the error that ARM would reply with.
pub(crate) type ArmResult<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
            detail: None,
            target: None,
            retry_after: None,
        }
    }

    pub fn detail(self, code: &'static str) -> Self {
        Self {
            detail: Some(code),
            ..self
        }
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        Self {
            retry_after: Some(seconds),
            ..self
        }
    }

    /// The subscription's quota is spent.
    pub fn throttled(seconds: u64) -> Self {
        let message = format!(
            "Number of requests exceeded the limit. Please try again after '{seconds}' seconds."
        );
        Self::new(429, "SubscriptionRequestsThrottled", message).retry_after(seconds)
    }

    /// Another operation holds the resource. This 429 says nothing about quota.
    pub fn busy(seconds: u64) -> Self {
        Self::new(429, "RetryableError", "A retryable error occurred.")
            .detail("RetryableErrorDueToAnotherOperation")
            .retry_after(seconds)
    }

    pub(crate) fn missing(id: &str) -> Self {
        let kind = Kind::of(id).map(Kind::type_name).unwrap_or_default();
        let (name, group) = (name_of(id), name_of(group_of(id)));
        let message =
            format!("The Resource '{kind}/{name}' under resource group '{group}' was not found.");
        Self::new(404, "ResourceNotFound", message)
    }

    pub(crate) fn missing_child(id: &str) -> Self {
        Self::new(404, "NotFound", format!("Resource {id} not found."))
    }

    /// `subject` is a resource's id, or words that name one.
    pub(crate) fn being_deleted(subject: &str) -> Self {
        let message =
            format!("Operation is not allowed on {subject} since it is marked for deletion.");
        Self::new(409, "OperationNotAllowed", message)
    }

    pub(crate) fn bad_reference(target: &str, from: &str) -> Self {
        let message = format!("Resource {target} referenced by resource {from} was not found.");
        Self::new(400, "InvalidResourceReference", message)
    }

    /// The `error` member of a reply or of a failed operation.
    pub(crate) fn to_json(&self) -> Value {
        let mut error = json!({"code": self.code, "message": self.message});
        if let Some(code) = self.detail {
            error["details"] = json!([{"code": code, "message": self.message}]);
        }
        if let Some(target) = self.target {
            error["target"] = target.into();
            error["details"][0]["target"] = target.into();
        }
        error
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.status, self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

/// Returns a 400 with that code and message unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Refusal::new(400, $code, format!($($message)+)));
        }
    };
}
pub(crate) use require;
