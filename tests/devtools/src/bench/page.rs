//! Writes results into docs/performance.md. Each replaces the table row that begins with its title, or gets a new one.

use std::fs;

use anyhow::{Context, Result};

use super::figures::Figure;

const MACHINE: &str = "Machine";
/// Ends the table that gets new rows.
const END_OF_FIGURES: &str = "\n\n## Methods";

pub fn record(figures: &[Figure]) -> Result<()> {
    let page = testkit::checkout("docs/performance.md");
    let text =
        fs::read_to_string(&page).with_context(|| format!("cannot read {}", page.display()))?;
    let text = with_row(&with_figures(text, figures)?, MACHINE, &[machine()])?;
    Ok(fs::write(&page, text)?)
}

fn with_figures(mut text: String, figures: &[Figure]) -> Result<String> {
    for figure in figures {
        let start = format!("| {} |", figure.title);
        if !text.contains(&start) {
            text = text.replacen(END_OF_FIGURES, &format!("\n{start}{END_OF_FIGURES}"), 1);
        }
        let cells = [figure.value(), figure.target().unwrap_or_default()];
        text = with_row(&text, &figure.title, &cells)?;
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
    use super::{super::figures::Unit, *};

    const PAGE: &str = include_str!("../../../../docs/performance.md");

    #[test]
    fn a_figure_replaces_its_own_row_and_nothing_else() {
        let figure = Figure::new("Failover after SIGTERM", 1234.56, Unit::Milliseconds);
        let written = with_figures(PAGE.into(), &[figure.at_most(15.0)]).unwrap();
        let lines = PAGE.lines().zip(written.lines());
        let changed = Vec::from_iter(lines.filter(|(old, new)| old != new).map(|(_, new)| new));
        assert_eq!(changed, ["| Failover after SIGTERM | 1,235 ms | 15 ms |"]);
        let written = with_row(PAGE, MACHINE, &[machine()]).unwrap();
        assert!(written.contains(" cores of "));
    }

    #[test]
    fn a_new_figure_gets_a_row_at_the_end_of_the_last_table_of_figures() {
        let figure = Figure::new("A new figure", 2.0, Unit::Times);
        let written = with_figures(PAGE.into(), &[figure]).unwrap();
        assert!(written.contains(" |\n| A new figure | 2× |  |\n\n## Methods"));
    }
}
