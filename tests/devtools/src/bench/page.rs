//! Writes results into docs/performance.md. Each replaces the table row that begins with its title, or gets a new one.

use std::fs;

use anyhow::{Context, Result};

use super::{
    chart,
    figures::{Results, number},
    scenarios::COMPARED,
};

const MACHINE: &str = "Machine";
const FIGURES_HEADING: &str = "| Measure | Result | Target |\n|---|---|---|\n";

pub fn record(results: &Results) -> Result<()> {
    let docs = testkit::checkout("docs");
    let page = docs.join("performance.md");
    let text =
        fs::read_to_string(&page).with_context(|| format!("cannot read {}", page.display()))?;
    fs::write(
        &page,
        with_row(&with_results(text, results)?, MACHINE, &[machine()])?,
    )?;
    if results.costs.len() == COMPARED.len() {
        fs::write(docs.join("performance.svg"), chart::render(&results.costs))?;
    }
    Ok(())
}

fn with_results(mut text: String, results: &Results) -> Result<String> {
    for (scenario, cost) in &results.costs {
        let pairs = cost.values().into_iter().zip(scenario.upstream.values());
        let cells: Vec<String> = pairs
            .map(|(own, upstream)| format!("**{}** ({})", number(own), number(upstream)))
            .collect();
        text = with_row(&text, scenario.title, &cells)?;
    }
    for figure in results.figures.iter().rev() {
        let start = format!("| {} |", figure.title);
        if !text.contains(&start) {
            text = text.replacen(FIGURES_HEADING, &format!("{FIGURES_HEADING}{start}\n"), 1);
        }
        text = with_row(
            &text,
            &figure.title,
            &[figure.value(), figure.target().unwrap_or_default()],
        )?;
    }
    Ok(text)
}

fn with_row(text: &str, title: &str, cells: &[String]) -> Result<String> {
    let start = format!("| {title} |");
    let old = text.lines().find(|line| line.starts_with(&start));
    let old =
        old.with_context(|| format!("docs/performance.md has no row that begins with `{start}`"))?;
    Ok(text.replacen(old, &format!("{start} {} |", cells.join(" | ")), 1))
}

fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        Some(
            text.lines()
                .find(|line| line.starts_with(name))?
                .split_once(':')?
                .1
                .trim()
                .to_owned(),
        )
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let processor =
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    format!("{cores} cores of {processor}, Linux")
}

#[cfg(test)]
mod tests {
    use super::{
        super::figures::{Figure, Unit},
        *,
    };

    #[test]
    fn results_replace_their_own_rows_of_the_page_and_nothing_else() {
        let page = include_str!("../../../../docs/performance.md");
        let results = Results {
            costs: COMPARED
                .iter()
                .map(|scenario| (*scenario, scenario.upstream))
                .collect(),
            figures: vec![
                Figure::new("Failover after SIGTERM", 1234.56, Unit::Milliseconds).at_most(15.0),
            ],
        };
        let written = with_results(page.into(), &results).unwrap();
        assert!(written.contains(
            "| 100 Services created together | **331** (331) | **1,802** (1,802) | **0** (0) |"
        ));
        assert!(written.contains("| Failover after SIGTERM | 1,235 ms | 15 ms |\n"));
        assert_eq!(
            page.lines()
                .zip(written.lines())
                .filter(|(old, new)| old != new)
                .count(),
            6
        );
        assert!(
            with_row(page, MACHINE, &[machine()])
                .unwrap()
                .contains(" cores of ")
        );
        let figures = vec![Figure::new("A new figure", 2.0, Unit::Times)];
        let written = with_results(
            page.into(),
            &Results {
                figures,
                ..Results::default()
            },
        );
        assert!(
            written
                .unwrap()
                .contains("|---|\n| A new figure | 2× |  |\n")
        );
    }
}
