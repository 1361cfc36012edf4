//! Reads the state of an operation from a reply. A reply that cannot be understood never counts as a success.

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::azure::{ArmError, Class, Condition, exchange::Call};

/// Where an operation's progress shows.
pub enum Monitor {
    Status(Url),
    /// Answers 202 until the end.
    Location(Url),
    Resource,
}

pub enum OperationState {
    Running,
    /// With the resource, if the poll showed it.
    Done(Option<Value>),
    Failed(ArmError),
}

/// A POST is sent to an action below its resource.
pub fn resource_url(write: &Call) -> Url {
    let mut url = write.url.clone();
    if let (&Method::POST, Ok(mut segments)) = (&write.method, url.path_segments_mut()) {
        segments.pop();
    }
    url
}

/// Whether a GET of the resource shows it as it was before the write.
pub fn predates(answer: &Result<Response<Bytes>, ArmError>, write: &Call) -> bool {
    match (answer, &write.condition) {
        (Ok(reply), Condition::Matches(etag)) => {
            resource_in(reply.body()).is_some_and(|shown| shown["etag"] == **etag)
        }
        (Ok(_), _) => false,
        (Err(error), _) => error.class == Class::NotFound && write.method == Method::PUT,
    }
}

/// A reply to a write that names no operation to follow.
pub fn progress_at_once(
    reply: &Response<Bytes>,
    method: &Method,
) -> Result<OperationState, ArmError> {
    let resource = result_in(reply.body(), method)?;
    if resource.is_none() && method == Method::PUT {
        return Err(ArmError::unreadable("it names no resource"));
    }
    Ok(progress_of(resource))
}

pub fn read_poll(
    monitor: &Monitor,
    reply: &Response<Bytes>,
    method: &Method,
) -> Result<OperationState, ArmError> {
    let deletes = method == Method::DELETE;
    Ok(match monitor {
        Monitor::Status(_) => {
            let body: Value = serde_json::from_slice(reply.body()).map_err(ArmError::unreadable)?;
            let status = body["status"]
                .as_str()
                .ok_or_else(|| ArmError::unreadable("it gives no status"))?;
            state_named(status, &body)
        }
        Monitor::Location(_) if reply.status() == StatusCode::ACCEPTED => OperationState::Running,
        Monitor::Location(_) => progress_of(result_in(reply.body(), method)?.filter(|_| !deletes)),
        Monitor::Resource => {
            let resource = resource_in(reply.body())
                .ok_or_else(|| ArmError::unreadable("it names no resource"))?;
            match progress_of(Some(resource)) {
                OperationState::Done(_) if deletes => OperationState::Running,
                progress => progress,
            }
        }
    })
}

/// The resource in a reply that ends a write, if it has one. A proxy's page with status 200 is no success.
fn result_in(body: &[u8], method: &Method) -> Result<Option<Value>, ArmError> {
    if body.trim_ascii().is_empty() {
        return Ok(None);
    }
    let result: Value = serde_json::from_slice(body).map_err(ArmError::unreadable)?;
    if result["id"].is_string() {
        Ok(Some(result))
    } else if result.is_null()
        || result["status"] == "Succeeded"
        || (method == Method::POST && result.is_object())
    {
        Ok(None)
    } else {
        Err(ArmError::unreadable("it names no resource"))
    }
}

pub fn resource_in(body: &[u8]) -> Option<Value> {
    serde_json::from_slice::<Value>(body)
        .ok()
        .filter(|resource| resource["id"].is_string())
}

fn progress_of(resource: Option<Value>) -> OperationState {
    let state = resource
        .as_ref()
        .and_then(|resource| resource["properties"]["provisioningState"].as_str());
    match state_named(state.unwrap_or("Succeeded"), &Value::Null) {
        OperationState::Done(_) => OperationState::Done(resource),
        progress => progress,
    }
}

fn state_named(state: &str, body: &Value) -> OperationState {
    match state.to_ascii_lowercase().as_str() {
        "succeeded" => OperationState::Done(None),
        "failed" | "canceled" => OperationState::Failed(ArmError::from_operation(state, body)),
        _ => OperationState::Running,
    }
}
