//! PUT, PATCH, DELETE and POST: preconditions, overlap with running operations, and the first reply.

use bytes::Bytes;
use http::{Method, Request};
use serde_json::{Value, json};

use super::{
    Answer, header,
    operations::{PlannedEnd, PollUrl, cancellation},
    route::{Action, Route, Target},
};
use crate::{
    Call, Effect, Kind, Polling, Refusal, Simulator,
    cloud::{
        Change, child_list,
        id::{name_of, owner_of, parent_of},
    },
    json::{Json, merge},
    refusal::ArmResult,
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
    ) -> ArmResult<Answer> {
        if let Some(hook) = &mut self.before_write {
            hook(&mut self.cloud, call);
        }
        let answer = match &route.target {
            Target::Action { id, action } if call.method == Method::POST => {
                self.run_action(id, *action, call)
            }
            Target::Resource { kind, id }
                if child_list(*kind, id).is_none_or(|l| WRITABLE_CHILDREN.contains(&l)) =>
            {
                self.write_resource(request, *kind, id, call, effect)
            }
            _ => Err(not_allowed(call)),
        }?;
        if let Some(hook) = &mut self.after_write {
            hook(&mut self.cloud, call);
        }
        Ok(answer)
    }

    fn run_action(&mut self, id: &str, action: Action, call: &Call) -> ArmResult<Answer> {
        let body = call.body.as_deref().unwrap_or(&Value::Null);
        self.existing(id)?;
        if action == Action::MigrateToIpBased {
            return membership::migrate_to_addresses(&mut self.cloud, id, body).map(Answer::ok);
        }
        let asked = body["instanceIds"].items();
        for instance in self.cloud.instance_ids(id) {
            if asked
                .iter()
                .any(|number| number == name_of(&instance) || number == "*")
            {
                compute::upgrade(&mut self.cloud, &instance);
            }
        }
        Ok(Answer::ok(Value::Null))
    }

    fn write_resource(
        &mut self,
        request: &Request<Bytes>,
        kind: Kind,
        id: &str,
        call: &Call,
        effect: Option<&Effect>,
    ) -> ArmResult<Answer> {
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
        let end = self.plan_end(kind, id, effect);
        let polling = if end.error.is_some() {
            Polling::AsyncOperation
        } else {
            self.choose_polling(deleting)
        };
        let proposed = match &change {
            Change::Store(_, body) if !end.applies && !existed => Some(body.clone()),
            _ => None,
        };
        let number = self.begin(id, call, change, end);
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
        let url = |url| Some(self.operation_url(number, url));
        let answer = match polling {
            Polling::Location => {
                Answer::new(202, Value::Null).with_header("location", url(PollUrl::Location))
            }
            Polling::Resource => Answer::new(status, reply),
            _ if deleting => Answer::new(202, reply)
                .with_header("azure-asyncoperation", url(PollUrl::AsyncOperation))
                .with_header("location", url(PollUrl::Location)),
            _ => Answer::new(status, reply)
                .with_header("azure-asyncoperation", url(PollUrl::AsyncOperation)),
        };
        Ok(answer
            .with_header("etag", etag)
            .with_header("retry-after", self.settings.poll_hint))
    }

    /// Network takes only tags from a PATCH; Compute takes a merge patch. Both replace the tags whole.
    fn admit_patch(&mut self, kind: Kind, id: &str, patch: &Value) -> ArmResult<Change> {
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
    ) -> ArmResult {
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

    fn check_overlap(&self, kind: Kind, id: &str) -> ArmResult {
        let running = self.operations.is_running_on(owner_of(id));
        let is_set_at_limit = kind == Kind::Instance
            && (self.settings.instance_writes_per_set)
                .is_some_and(|limit| self.operations.running_under(parent_of(id)) >= limit);
        if running && kind == Kind::VirtualNetwork {
            let message =
                format!("Another operation on this or dependent resource is in progress: {id}.");
            Err(Refusal::new(409, "AnotherOperationInProgress", message))
        } else if is_set_at_limit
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

    /// Draws how long the operation takes, and says how a fault or the state of a NIC's VM makes it end.
    fn plan_end(&mut self, kind: Kind, id: &str, effect: Option<&Effect>) -> PlannedEnd {
        let mut end = PlannedEnd {
            after: Some(self.settings.latency.draw(&mut self.random)),
            applies: true,
            error: None,
        };
        match effect {
            Some(Effect::FailLate(refusal)) => {
                (end.applies, end.error) = (false, Some(refusal.clone()))
            }
            Some(Effect::Cancel) => (end.applies, end.error) = (false, Some(cancellation(kind))),
            Some(Effect::LeaveFailed(refusal)) => end.error = Some(refusal.clone()),
            Some(Effect::NeverEnd) => end.after = None,
            _ if kind == Kind::Nic && self.is_vm_being_deleted(id) => {
                let refusal = Refusal::being_deleted(&format!("the VM of {id}"));
                (end.applies, end.error) = (false, Some(refusal));
            }
            _ => {}
        }
        end
    }

    fn is_vm_being_deleted(&self, nic: &str) -> bool {
        let vm = self
            .cloud
            .links
            .users(nic)
            .next()
            .and_then(|vm| self.cloud.entry(vm));
        vm.is_some_and(|vm| vm.state() == "Deleting")
    }

    fn choose_polling(&mut self, deleting: bool) -> Polling {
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
