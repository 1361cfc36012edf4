//! ARM over HTTP: from a request to its reply.
//!
//! A call is checked in this order: token, path, quota, rights, scope. Each is logged, even if it is refused.

pub(super) mod lag;
pub(super) mod operations;
mod rbac;
mod reads;
mod route;
pub(super) mod throttle;
mod writes;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use http::{Method, Request, Response};
use serde_json::{Value, json};

use self::route::{Route, Target};
use super::{
    Call, Effect, NoReply, Refusal, Role, Simulator,
    refusal::{ArmResult, require},
};

/// A reply before it becomes HTTP.
pub(super) struct Answer {
    status: u16,
    /// Null for none.
    body: Value,
    /// Sent in place of the body.
    html: Option<&'static str>,
    headers: Vec<(&'static str, String)>,
}

impl Answer {
    pub fn new(status: u16, body: Value) -> Self {
        Self {
            status,
            body,
            html: None,
            headers: Vec::new(),
        }
    }

    pub fn ok(body: Value) -> Self {
        Self::new(200, body)
    }

    /// What a proxy or a captive portal might send in ARM's place.
    pub fn garbage() -> Self {
        Self {
            html: Some("<html><body>Please try again later.</body></html>"),
            ..Self::ok(Value::Null)
        }
    }

    /// Adds a header, unless the value is `None`.
    fn with_header(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.headers
            .extend(value.map(|value| (name, value.to_string())));
        self
    }

    fn into_response(self) -> Response<Bytes> {
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        let built = match (self.html, self.body) {
            (Some(html), _) => response
                .header("content-type", "text/html")
                .body(html.into()),
            (None, Value::Null) => response.body(Bytes::new()),
            (None, body) => response
                .header("content-type", "application/json; charset=utf-8")
                .body(serde_json::to_vec(&body).expect("JSON has a text").into()),
        };
        built.expect("the simulator's statuses and headers are valid")
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        Answer::new(refusal.status, json!({"error": refusal.to_json()}))
            .with_header("retry-after", refusal.retry_after)
    }
}

pub(super) fn header<'a>(request: &'a Request<Bytes>, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

pub(super) fn parse_form(text: &[u8]) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(text).into_owned().collect()
}

impl Simulator {
    /// Answers one request to ARM or Entra.
    pub fn handle(&mut self, request: &Request<Bytes>) -> Result<Response<Bytes>, NoReply> {
        self.advance();
        if let Some(answer) = self.entra.answer(request, &self.origin) {
            return Ok(answer.into_response());
        }
        let route = Route::parse(request.uri());
        let mut call = self.describe(request, route.as_ref().ok());
        let mut quota_headers = Vec::new();
        let outcome = match self.admit_call(route, &call, &mut quota_headers) {
            Ok(route) => self.serve(request, &route, &call),
            Err(refusal) => Ok(Err(refusal)),
        };
        if let Ok(Err(refusal)) = &outcome {
            call.code = Some(refusal.code.clone());
        }
        let outcome = outcome.map(|result| result.unwrap_or_else(Answer::from));
        call.status = outcome.as_ref().map_or(0, |answer| answer.status);
        if !self.settings.log_bodies {
            (call.body, call.linked_actions) = (None, Vec::new());
        }
        self.calls.push(call);
        let mut answer = outcome?;
        answer.headers.extend(quota_headers);
        Ok(answer.into_response())
    }

    /// Checks a call's token and path, charges it to the quota, and checks its rights.
    fn admit_call(
        &mut self,
        route: ArmResult<Route>,
        call: &Call,
        quota_headers: &mut Vec<(&'static str, String)>,
    ) -> ArmResult<Route> {
        self.entra.check(call.token.as_deref())?;
        let route = route?;
        let throttling = self.settings.throttling;
        self.buckets
            .spend(throttling, call, &route, &self.operations, quota_headers)?;
        rbac::authorise(self.settings.allowed_actions.as_deref(), call)?;
        Ok(route)
    }

    /// The log's entry for a request, as yet without its status.
    fn describe(&self, request: &Request<Bytes>, route: Option<&Route>) -> Call {
        let text = |name| header(request, name).map(str::to_owned);
        let body = serde_json::from_slice::<Value>(request.body()).ok();
        let role = match route.map(|route| &route.target) {
            Some(Target::Operation { .. }) => Role::Poll,
            _ if request.method() == Method::GET => Role::Read,
            _ => Role::Write,
        };
        Call {
            at: self.elapsed(),
            method: request.method().clone(),
            path: request.uri().path().to_owned(),
            query: request.uri().query().unwrap_or_default().to_owned(),
            api_version: route
                .and_then(|route| route.parameter("api-version"))
                .unwrap_or_default()
                .into(),
            role,
            if_match: text("if-match"),
            token: header(request, "authorization")
                .map(|value| value.trim_start_matches("Bearer ").to_owned()),
            auxiliary_token: text("x-ms-authorization-auxiliary"),
            user_agent: text("user-agent"),
            action: route.and_then(|route| rbac::action(request.method(), route)),
            linked_actions: body
                .as_ref()
                .map(|body| rbac::linked_actions(request.uri().path(), body))
                .unwrap_or_default(),
            body: body.map(Arc::new),
            status: 0,
            code: None,
        }
    }

    /// Serves a call that is signed in, within quota and allowed, unless it meets a fault.
    fn serve(
        &mut self,
        request: &Request<Bytes>,
        route: &Route,
        call: &Call,
    ) -> Result<ArmResult<Answer>, NoReply> {
        let effect = self
            .faults
            .iter_mut()
            .find_map(|fault| fault.take_effect(call));
        match &effect {
            Some(Effect::Refuse(refusal)) => return Ok(Err(refusal.clone())),
            Some(Effect::Garbage) => return Ok(Ok(Answer::garbage())),
            Some(Effect::Hang) => return Err(NoReply::Hang),
            Some(Effect::ResetBeforeApplying) => return Err(NoReply::Reset),
            _ => {}
        }
        let result = self.check_scope(route).and_then(|()| match call.role {
            Role::Write => self.write(request, route, call, effect.as_ref()),
            Role::Read | Role::Poll => self.read(route),
        });
        match effect {
            Some(Effect::ResetAfterApplying) => Err(NoReply::Reset),
            Some(Effect::RefuseAfterApplying(refusal)) => Ok(Err(refusal)),
            _ => Ok(result),
        }
    }

    fn check_scope(&self, route: &Route) -> ArmResult {
        let subscription = &route.subscription;
        if !self.cloud.has_subscription(subscription) {
            let message = format!("The subscription '{subscription}' could not be found.");
            return Err(Refusal::new(404, "SubscriptionNotFound", message));
        }
        if let Some(group) = &route.group
            && !self.cloud.has_group(&format!(
                "/subscriptions/{subscription}/resourceGroups/{group}"
            ))
        {
            let message = format!("Resource group '{group}' could not be found.");
            return Err(Refusal::new(404, "ResourceGroupNotFound", message));
        }
        let version = route.parameter("api-version").unwrap_or_default();
        require!(
            !version.is_empty(),
            "MissingApiVersionParameter",
            "The api-version query parameter is required."
        );
        require!(
            route.accepts_version(version),
            "NoRegisteredProviderFound",
            "No registered resource provider found for API version '{version}' and type '{}'.",
            route.resource_type
        );
        Ok(())
    }
}
