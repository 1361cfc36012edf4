//! PUT, PATCH, DELETE and POST: preconditions, overlap with running operations, and the first reply.

use bytes::Bytes;
use http::{Method, Request};
use serde_json::{Value, json};

use super::{
    Answer, header,
    operations::Ending,
    route::{Route, Target},
};
use crate::{
    Call, Effect, Kind, Polling, Refusal, Simulator,
    cloud::{
        Change, child_list,
        id::{owner_of, parent_of},
    },
    json::{Json, merge},
    refusal::Verdict,
    resources::{compute, membership},
};

/// The children that have a PUT and a DELETE of their own.
const WRITABLE_CHILDREN: [&str; 6] = [
    "backendAddressPools",
    "inboundNatRules",
    "securityRules",
    "subnets",
    "routes",
    "privateEndpointConnections",
];

fn not_allowed(call: &Call) -> Refusal {
    Refusal::new(
        405,
        "MethodNotAllowed",
        format!("{} is not supported on {}.", call.method, call.path),
    )
}

impl Simulator {
    pub(super) fn write(
        &mut self,
        request: &Request<Bytes>,
        route: &Route,
        call: &Call,
        effect: Option<&Effect>,
    ) -> Verdict<Answer> {
        if let Some(hook) = &mut self.before_write {
            hook(&mut self.cloud, call);
        }
        let answer = match &route.target {
            Target::Action { id, name } if call.method == Method::POST => self.act(id, name, call),
            Target::Resource { kind, id }
                if child_list(*kind, id).is_none_or(|l| WRITABLE_CHILDREN.contains(&l)) =>
            {
                self.change(request, *kind, id, call, effect)
            }
            _ => Err(not_allowed(call)),
        }?;
        if let Some(hook) = &mut self.after_write {
            hook(&mut self.cloud, call);
        }
        Ok(answer)
    }

    fn act(&mut self, id: &str, name: &str, call: &Call) -> Verdict<Answer> {
        let body = call.body.as_deref().unwrap_or(&Value::Null);
        self.existing(id)?;
        if name == "migrateToIpBased" {
            return membership::migrate_to_addresses(&mut self.cloud, id, body).map(Answer::ok);
        }
        let wanted = |number: &Value| {
            body["instanceIds"]
                .items()
                .iter()
                .any(|asked| asked == number || asked == "*")
        };
        let instances = self
            .cloud
            .instances(id)
            .filter(|instance| wanted(&instance.body["instanceId"]));
        for instance in instances
            .map(|instance| instance.id().to_owned())
            .collect::<Vec<_>>()
        {
            compute::upgrade(&mut self.cloud, &instance);
        }
        Ok(Answer::ok(Value::Null))
    }

    fn change(
        &mut self,
        request: &Request<Bytes>,
        kind: Kind,
        id: &str,
        call: &Call,
        effect: Option<&Effect>,
    ) -> Verdict<Answer> {
        let (existed, deleting) = (self.cloud.body(id).is_some(), call.method == Method::DELETE);
        if deleting && !existed {
            return Ok(Answer::new(204, Value::Null));
        }
        if kind == Kind::Instance && !existed {
            return Err(match self.existing(id) {
                Err(refusal) if self.cloud.scale_set_of(id).is_none() => refusal,
                _ => compute::inactive_instance(id),
            });
        }
        self.check_preconditions(request, kind, id, existed)?;
        self.check_overlap(kind, id)?;
        let body = || {
            let body = call.body.as_deref().cloned();
            body.ok_or_else(|| {
                Refusal::new(
                    400,
                    "InvalidRequestContent",
                    "The request content is not valid JSON.",
                )
            })
        };
        let change = match call.method.as_str() {
            "PUT" => self.cloud.admit_put(id, body()?),
            "DELETE" => self.cloud.admit_delete(id),
            "PATCH"
                if id == owner_of(id)
                    && !matches!(kind, Kind::Instance | Kind::PrivateLinkService) =>
            {
                self.admit_patch(kind, id, &body()?)
            }
            _ => Err(not_allowed(call)),
        }?;
        let ending = self.ending(kind, id, effect);
        let polling = if ending.error.is_some() {
            Polling::AsyncOperation
        } else {
            self.polling(deleting)
        };
        let proposed = match &change {
            Change::Store(_, body) if !ending.applies && !existed => Some(body.clone()),
            _ => None,
        };
        let number = self.begin(id, call, change, ending);
        let reply = if deleting {
            Value::Null
        } else {
            self.cloud.find(id).or(proposed).unwrap_or_default()
        };
        let etag = self
            .cloud
            .entry(id)
            .and_then(|entry| entry.etag())
            .filter(|_| kind.is_compute() && !deleting);
        let status = if existed { 200 } else { 201 };
        let url = |list| Some(self.operation_url(number, list));
        let answer = match polling {
            Polling::Location => {
                Answer::new(202, Value::Null).with("location", url("operationResults"))
            }
            Polling::Resource => Answer::new(status, reply),
            _ if deleting => Answer::new(202, reply)
                .with("azure-asyncoperation", url("operations"))
                .with("location", url("operationResults")),
            _ => Answer::new(status, reply).with("azure-asyncoperation", url("operations")),
        };
        Ok(answer
            .with("etag", etag)
            .with("retry-after", self.settings.poll_hint))
    }

    /// Network takes only tags from a PATCH; Compute takes a merge patch. Both replace the tags whole.
    fn admit_patch(&mut self, kind: Kind, id: &str, patch: &Value) -> Verdict<Change> {
        let mut body = self.existing(id)?.body.clone();
        if kind.is_compute() {
            let mut whole = json!({"location": body["location"]});
            merge(&mut whole, patch);
            return self.cloud.admit_put(id, whole);
        }
        if patch["tags"].is_object() {
            body["tags"] = patch["tags"].clone();
        }
        self.cloud.admit(kind, id, body)
    }

    fn check_preconditions(
        &self,
        request: &Request<Bytes>,
        kind: Kind,
        id: &str,
        existed: bool,
    ) -> Verdict {
        let current = self.cloud.entry(id).and_then(|entry| entry.etag());
        let message = match (
            header(request, "if-match"),
            header(request, "if-none-match"),
        ) {
            (Some(given), _)
                if current
                    .as_ref()
                    .is_none_or(|etag| given != etag && given != "*") =>
            {
                let current = current.as_deref().unwrap_or("(none)");
                format!(
                    "Etag provided in if-match header {given} does not match etag {current} of resource {id}."
                )
            }
            // Nothing says that Network heeds this header, so the controller must not count on it.
            (_, Some("*")) if existed && kind.is_compute() => {
                format!("Resource {id} already exists.")
            }
            _ => return Ok(()),
        };
        let refusal = Refusal::new(412, "PreconditionFailed", message);
        Err(if kind.is_compute() {
            refusal
        } else {
            refusal.detail("PreconditionFailedEtagMismatch")
        })
    }

    fn check_overlap(&self, kind: Kind, id: &str) -> Verdict {
        let running = self.operations.is_running_on(owner_of(id));
        let crowded = kind == Kind::Instance
            && (self.settings.instance_writes_per_set)
                .is_some_and(|limit| self.operations.running_under(parent_of(id)) >= limit);
        if running && kind == Kind::VirtualNetwork {
            let message =
                format!("Another operation on this or dependent resource is in progress: {id}.");
            Err(Refusal::new(409, "AnotherOperationInProgress", message))
        } else if crowded
            || (running && self.settings.refuse_overlapping_writes && kind.is_compute())
        {
            Err(Refusal::new(
                409,
                "Conflict",
                "The request failed due to conflict with a concurrent request.",
            ))
        } else if running && self.settings.refuse_overlapping_writes {
            Err(Refusal::busy(1))
        } else {
            Ok(())
        }
    }

    fn ending(&mut self, kind: Kind, id: &str, effect: Option<&Effect>) -> Ending {
        let after = Some(self.settings.latency.draw(&mut self.random));
        let unapplied = |error| Ending {
            after,
            applies: false,
            error: Some(error),
        };
        let vm = self
            .cloud
            .links
            .users(id)
            .next()
            .filter(|_| kind == Kind::Nic)
            .and_then(|vm| self.cloud.entry(vm));
        match effect {
            Some(Effect::FailLate(refusal)) => unapplied(refusal.clone()),
            Some(Effect::Cancel) => unapplied(super::operations::cancellation(kind)),
            Some(Effect::LeaveFailed(refusal)) => Ending {
                after,
                applies: true,
                error: Some(refusal.clone()),
            },
            Some(Effect::NeverEnd) => Ending {
                after: None,
                applies: true,
                error: None,
            },
            _ if vm.is_some_and(|vm| vm.state() == "Deleting") => {
                let message = format!(
                    "Operation is not allowed on the VM of {id} since it is marked for deletion."
                );
                unapplied(Refusal::new(409, "OperationNotAllowed", message))
            }
            _ => Ending {
                after,
                applies: true,
                error: None,
            },
        }
    }

    fn polling(&mut self, deleting: bool) -> Polling {
        let style = match self.settings.polling {
            Polling::Mixed => [
                Polling::AsyncOperation,
                Polling::Location,
                Polling::Resource,
            ][self.random.usize(0..3)],
            style => style,
        };
        if deleting && style == Polling::Resource {
            Polling::Location
        } else {
            style
        }
    }
}
