//! `--fail-on`: turns dangers, held changes or warnings in a plan into a failing exit status, for use in CI.

use std::collections::BTreeSet;

use super::{overlay::Preview, report::Report};
use crate::{
    cli::{page::count, survey::Survey},
    model::Topology,
    policy::Mode,
};

#[derive(clap::Args)]
pub struct FailOn {
    /// Exit with status 1 if the plan would destroy a resource or endanger a Service, or has held changes or warnings
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',', help_heading = None::<&str>)]
    fail_on: Vec<FailCondition>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum FailCondition {
    Destroy,
    Held,
    Warning,
}

impl FailOn {
    pub fn includes_warning(&self) -> bool {
        self.fail_on.contains(&FailCondition::Warning)
    }

    /// A line for each condition that the survey's plan meets.
    pub fn failures_in(&self, survey: &Survey) -> Vec<String> {
        if self.fail_on.is_empty() {
            return Vec::new();
        }
        let topology = Topology::new(&survey.snapshot);
        let evaluation = survey.chain.evaluate(&topology);
        let (present, preview) = (&survey.snapshot, Preview::default());
        self.failures(&Report::new(
            survey,
            &topology,
            &evaluation,
            present,
            preview,
        ))
    }

    pub(super) fn failures(&self, report: &Report) -> Vec<String> {
        let mut failures = Vec::new();
        for condition in BTreeSet::from_iter(&self.fail_on) {
            let (name, counts) = condition.counts(report);
            let mut found = Vec::new();
            for (number, noun, state) in counts {
                if number > 0 {
                    found.push(format!("{}{state}", count(number, noun)));
                }
            }
            if !found.is_empty() {
                let found = found.join(", ");
                failures.push(format!("--fail-on {name}: the plan has {found}"));
            }
        }
        failures
    }
}

impl FailCondition {
    /// The condition's name, and each thing that meets it as a number, a noun and the words after the noun.
    fn counts(self, report: &Report) -> (&'static str, Vec<(usize, &'static str, &'static str)>) {
        match self {
            Self::Destroy => {
                let services =
                    BTreeSet::from_iter(report.dangers.iter().map(|danger| &danger.service));
                let counts = vec![
                    (report.summary.destroy, "resource", " to destroy"),
                    (services.len(), "Service", " in danger"),
                ];
                ("destroy", counts)
            }
            Self::Held => {
                let members: usize = report.pools.iter().map(|pool| pool.held.len()).sum();
                let enforced = report
                    .policies
                    .iter()
                    .filter(|policy| policy.mode == Mode::Enforce);
                let services: usize = enforced
                    .map(|policy| policy.held_closures + policy.held_moves.len())
                    .sum();
                let counts = vec![
                    (report.waiting.len(), "change", " waiting"),
                    (members + services, "change", " held by a guard rail"),
                    (report.refused.len(), "Service", " refused"),
                ];
                ("held", counts)
            }
            Self::Warning => {
                let warnings = report.warnings.len() + report.preview.warnings.len();
                ("warning", vec![(warnings, "warning", "")])
            }
        }
    }
}
