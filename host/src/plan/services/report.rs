//! Puts into the plan what waits and why: the reads that would end the wait, and Warnings where someone must act.

use super::{
    desired::Findings,
    step::{Step, Wait},
};
use crate::{
    model::{
        CHANGE_HELD, ClusterChange, ClusterEdit, Held, InternedStr, Plan, ResourceId, Service,
        ServiceState, Snapshot, Subject,
    },
    plan::fact::Doubt,
};

const SYNC_FAILED: &str = "SyncLoadBalancerFailed";
const DELETE_FAILED: &str = "DeleteLoadBalancerFailed";

pub struct Report<'p> {
    pub snapshot: &'p Snapshot,
    pub plan: &'p mut Plan,
}

impl<'p> Report<'p> {
    pub fn findings(&mut self, findings: Findings) {
        self.plan.notices.extend(findings.notices);
        for doubt in &findings.reads {
            self.read(doubt);
        }
        for (service, wait) in findings.waiting {
            self.waits(service, "serve it as its manifest asks", wait);
        }
    }

    pub fn waits(&mut self, service: &Service, to: &str, wait: Wait) {
        self.hold(Some(service.subject()), None, to.into(), &wait);
    }

    pub fn held(&mut self, step: Step, wait: &Wait) {
        let mut reasons = step.parts.into_iter().map(|part| part.reason);
        let first = reasons.next().unwrap_or_default();
        let what = match reasons.len() {
            0 => first,
            more => format!("{first}, and {more} more"),
        };
        self.hold(step.key.owner, Some(step.resource), what, wait);
    }

    fn hold(
        &mut self,
        subject: Option<Subject>,
        target: Option<ResourceId>,
        step: String,
        wait: &Wait,
    ) {
        let cause = match wait {
            Wait::Read(doubt) => {
                self.read(doubt);
                doubt.failure(&self.snapshot.azure)
            }
            Wait::Fix(cause) => Some(cause.clone()),
            _ => None,
        };
        if let Some(subject) = &subject {
            self.mark_unfinished(subject);
            let reason = match self.service(subject) {
                Some(service) if service.wants_load_balancer() => SYNC_FAILED,
                Some(_) => DELETE_FAILED,
                None => CHANGE_HELD,
            };
            if let Some(cause) = &cause {
                self.plan.warn(subject.clone(), reason, cause);
            }
        }
        let held = Held {
            subject,
            target,
            step,
            because: cause.clone().unwrap_or_else(|| wait.to_string()),
        };
        if let Some(Subject::Service(key)) = &held.subject {
            let state = match cause {
                Some(cause) => ServiceState::Blocked(cause),
                None => ServiceState::Pending(held.to_string()),
            };
            self.set_state(key, state);
        }
        self.plan.held.push(held);
    }

    /// Of a Service's held steps, the first that is blocked gives its state, and otherwise the first that waits.
    fn set_state(&mut self, key: &InternedStr, state: ServiceState) {
        use ServiceState::{Blocked, Pending};
        match (self.plan.states.get(key), &state) {
            (Some(Blocked(_)), _) | (Some(Pending(_)), Pending(_)) => {}
            _ => {
                self.plan.states.insert(key.clone(), state);
            }
        }
    }

    pub fn read(&mut self, doubt: &Doubt) {
        self.plan.wants.add(doubt.read.clone(), doubt.freshness);
    }

    fn service(&self, subject: &Subject) -> Option<&'p Service> {
        let Subject::Service(key) = subject else {
            return None;
        };
        self.snapshot.cluster.services.get(key).map(AsRef::as_ref)
    }

    pub fn mark_unfinished(&mut self, subject: &Subject) {
        if let Some(service) = self.service(subject) {
            self.plan.unfinished.insert(service.key.clone());
        }
    }

    pub fn is_unfinished(&self, service: &Service) -> bool {
        self.plan.unfinished.contains(&service.key)
    }

    pub fn change(&mut self, service: &Service, edit: ClusterEdit, reason: &str) {
        self.plan.unfinished.insert(service.key.clone());
        let change = ClusterChange::of_service(service, edit, reason);
        self.plan.cluster_changes.push(change);
    }
}
