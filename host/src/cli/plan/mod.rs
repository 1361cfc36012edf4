//! `poolkeeper plan`: every change that the controller would make, as text, JSON or HTML. It makes none of them, and
//! exits with a failure if the plan is incomplete.

mod fail_on;
mod html;
mod outline;
mod overlay;
mod policies;
mod pools;
pub mod report;
#[cfg(test)]
mod tests;
pub mod text;
mod values;

use anyhow::Result;

pub use self::fail_on::FailOn;
use self::{overlay::Overlay, report::Report};
use super::{Outcome, print, print_json, survey::SurveySource};
use crate::model::Topology;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  poolkeeper plan
  poolkeeper plan -f manifests/ --fail-on destroy,held
  poolkeeper plan --cordon web000001 --without spread
  poolkeeper plan --context prod --cloud-config azure.json --cluster-name prod --exit-code
  poolkeeper plan --snapshot prod.json --policy my-policy -o html > plan.html")]
pub struct Args {
    /// How to print the result. html is one self-contained page, with a grid of nodes by pools
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Exit with status 3 if there are changes
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    fail_on: FailOn,
    #[command(flatten)]
    overlay: Overlay,
    #[command(flatten)]
    source: SurveySource,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

pub async fn run(args: Args) -> Result<Outcome> {
    let mut survey = args.source.survey(|_| {}).await?;
    let present = survey.snapshot.clone();
    let preview = args.overlay.apply(&mut survey).await?;
    let topology = Topology::new(&survey.snapshot);
    let evaluation = survey.chain.evaluate(&topology);
    let report = Report::new(&survey, &topology, &evaluation, &present, preview);
    match args.output {
        Format::Text => print(text::render(&report)),
        Format::Json => print_json(&report)?,
        Format::Html => print(html::render(&report, &topology, &evaluation.decision)),
    }
    let failures = args.fail_on.failures(&report);
    for failure in &failures {
        eprintln!("error: {failure}");
    }
    Ok(if !report.problems.is_empty() {
        if !matches!(args.output, Format::Text) {
            eprintln!("error: the plan is incomplete; its list of problems says why");
        }
        Outcome::Failed
    } else if !failures.is_empty() {
        Outcome::Failed
    } else if args.exit_code && !report.changes.is_empty() {
        Outcome::ChangesFound
    } else {
        Outcome::Done
    })
}
