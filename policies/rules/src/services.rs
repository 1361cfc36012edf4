//! The rules for Services.

use poolkeeper_sdk::{Placement, Placing, PoolKind, Target};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    condition::{Conditions, Scope},
    values::{Subject, Variables},
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ServiceRule")]
pub struct Rule {
    /// A CEL expression that is true or false.
    when: String,
    then: Action,
    /// The reason that events and `poolkeeper explain` show.
    because: String,
    /// For `place`: the name of a pool, which all Services that are sent to it share.
    pool: Option<String>,
    /// For `place`: a load balancer, without `-internal`.
    load_balancer: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ServiceAction")]
enum Action {
    Warn,
    Refuse,
    Close,
    Place,
}

pub fn compile(rules: &[Rule]) -> Result<Conditions, String> {
    for (at, rule) in rules.iter().enumerate() {
        let has_target = rule.pool.is_some() || rule.load_balancer.is_some();
        let is_name = |name: &String| {
            let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.');
            !name.is_empty() && name.chars().all(is_allowed)
        };
        let problem = match (rule.then == Action::Place, has_target) {
            (true, false) => "`then: place` needs `pool`, `loadBalancer` or both",
            (false, true) => "`pool` and `loadBalancer` go only with `then: place`",
            _ if !rule.pool.as_ref().is_none_or(is_name) => {
                "a pool's name has lower-case letters, digits and `-_.`"
            }
            _ => continue,
        };
        return Err(format!("services[{at}]: {problem}"));
    }
    Conditions::compile(Scope::Services, rules.iter().map(|rule| &*rule.when))
}

pub fn apply(rules: &[Rule], mut conditions: Conditions, placing: &mut Placing) {
    for placement in &mut placing.placements {
        let variables = Variables {
            cluster: placing.cluster,
            subject: Subject::Service(placement.service, placing.nodes),
        };
        match conditions.first_match(&variables) {
            Ok(Some(at)) => rules[at].apply(placement),
            Ok(None) => {}
            Err(failure) => placement.refuse(&failure),
        }
    }
}

impl Rule {
    /// It may also be true of a rule that only has the word in a string.
    pub fn may_read_nodes(&self) -> bool {
        self.when.contains("nodes")
    }

    fn apply(&self, placement: &mut Placement) {
        match (self.then, placement.proposed()) {
            (Action::Warn, _) => placement.warn(&self.because),
            (Action::Refuse, _) => placement.refuse(&self.because),
            (Action::Close, _) => placement.close(&self.because),
            (Action::Place, Some(proposed)) => {
                let load_balancer = self.load_balancer.as_ref();
                let pool = self.pool.clone().map(PoolKind::Named);
                let target = Target::new(
                    load_balancer.unwrap_or(&proposed.load_balancer),
                    pool.unwrap_or_else(|| proposed.pool.clone()),
                );
                placement.place(target, &self.because);
            }
            // An earlier policy's refusal stands.
            (Action::Place, None) => {}
        }
    }
}
