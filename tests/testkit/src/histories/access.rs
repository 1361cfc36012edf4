//! The checks of access that hold even for a Service that is invalid or refused.

use std::time::Duration;

use arm_simulator::{Effect, Fault, Refusal};

use super::{
    CheckResult, check,
    driver::Driver,
    history::Refused,
    nth,
    paths::{Paths, paths},
    spec::{Access, SpecChange, service_name},
};

/// Time enough to find the refused part of a write, and to send the rest.
const ISOLATION_PERIOD: Duration = Duration::from_secs(120);

impl Driver {
    /// Restricts the nth Service to the office, or to an unknown tag, while Azure refuses something
    /// that is asked for at the same moment.
    pub async fn restrict_despite(&mut self, number: usize, refused: Refused) -> CheckResult {
        self.quiet_period().await?;
        let slot_of = |number| nth(self.services.keys().copied(), number);
        let (Some(slot), Some(next)) = (slot_of(number), slot_of(number + 1)) else {
            return Ok(());
        };
        self.change_service(slot, &[SpecChange::Access(Access::Office)]);
        let unknown_tag = [SpecChange::Access(Access::UnknownTag)];
        match refused {
            Refused::OwnTag => self.change_service(slot, &unknown_tag),
            Refused::AnothersTag => self.change_service(next, &unknown_tag),
            Refused::OwnPorts => {
                let refusal =
                    Refusal::new(403, "RequestDisallowedByPolicy", "A policy forbids this.");
                let fault = Fault::on("PUT", "/loadBalancers/", Effect::Refuse(refusal));
                self.rig.azure(|azure| azure.inject(fault.always()));
                self.change_service(slot, &[SpecChange::Ports(&[("TCP", 8443)])]);
            }
        }
        self.rig.run_for(ISOLATION_PERIOD).await;
        self.check_after_step()?;
        self.check_restrictions(&paths(&self.rig.cloud()))?;

        // Azure would refuse the tag for good, and the history could never settle.
        for slot in [slot, next] {
            if self.services[&slot].spec.access == Access::UnknownTag {
                self.change_service(slot, &[SpecChange::Access(Access::Partner)]);
            }
        }
        Ok(())
    }

    /// No rule of a Service is open to a source that its manifest now shuts out.
    pub fn check_restrictions(&self, paths: &Paths) -> CheckResult {
        let checker = self.checker();
        for (slot, live) in &self.services {
            for (path, state) in paths.iter().filter(|(path, _)| path.prefix == live.prefix) {
                for source in checker.open_to(path, state).iter() {
                    check!(
                        RestrictionApplied,
                        !live.spec.excludes(source),
                        "{} is still open to {source:?} at {path}",
                        service_name(*slot)
                    );
                }
            }
        }
        Ok(())
    }

    /// A permitted source that one running member of an untouched Service answers, all answer.
    pub fn check_every_member(&self, paths: &Paths) -> CheckResult {
        let checker = self.checker();
        for live in self.services.values() {
            let Some(record) = checker
                .services
                .get(&live.prefix)
                .filter(|record| !record.touched)
            else {
                continue;
            };
            for (path, state) in paths.iter().filter(|(path, _)| path.prefix == live.prefix) {
                let admitted = checker
                    .serving(state)
                    .flat_map(|member| member.admits.iter());
                for source in admitted.filter(|source| live.spec.permits(*source)) {
                    let is_answered = checker.serving(state).any(|member| member.answers(source));
                    for member in checker.serving(state) {
                        check!(
                            EveryMemberAdmitted,
                            member.answers(source) || !is_answered,
                            "{} does not answer {source:?} for {} at {path}, as other members do",
                            member.name,
                            record.name
                        );
                    }
                }
            }
        }
        Ok(())
    }
}
