//! The chart of docs/performance.md: a panel for each measure, with a pair of bars for each workload.

use super::{
    figures::{Cost, number},
    scenarios::Scenario,
};

/// Positions in [`Cost::values`].
const PANELS: [usize; 3] = [0, 1, 3];
const TITLE_WIDTH: usize = 270;
const PANEL_WIDTH: usize = 210;
const LONGEST_BAR: f64 = 150.0;
const TOP: usize = 64;
const ROW_HEIGHT: usize = 46;
const SERIES: [(&str, &str); 2] = [("poolkeeper", "#0b6bcb"), ("upstream", "#a9b1ba")];

pub fn render(costs: &[(&Scenario, Cost)]) -> String {
    let (width, height) = (
        TITLE_WIDTH + PANELS.len() * PANEL_WIDTH,
        TOP + costs.len() * ROW_HEIGHT,
    );
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">"##
        ),
        "<title>poolkeeper and upstream on five workloads. Shorter is better.</title>".into(),
        format!(r##"<rect width="{width}" height="{height}" fill="#fff"/>"##),
    ];
    for (index, (name, colour)) in SERIES.iter().enumerate() {
        parts.extend([
            bar(12 + 110 * index, 12, 14.0, colour),
            text(32.0 + 110.0 * index as f64, 23, name),
        ]);
    }
    parts.push(text(
        TITLE_WIDTH as f64,
        23,
        "Azure is simulated. Shorter is better.",
    ));
    for (row, (scenario, _)) in costs.iter().enumerate() {
        parts.push(text(12.0, TOP + row * ROW_HEIGHT + 19, scenario.title));
    }
    for (panel, measure) in PANELS.into_iter().enumerate() {
        let left = TITLE_WIDTH + panel * PANEL_WIDTH;
        parts.push(format!(
            r#"<text x="{left}" y="{}" font-weight="bold">{}</text>"#,
            TOP - 10,
            Cost::HEADINGS[measure]
        ));
        let pairs = costs
            .iter()
            .map(|(scenario, cost)| [cost.values()[measure], scenario.upstream.values()[measure]]);
        let largest = pairs.clone().flatten().fold(f64::MIN_POSITIVE, f64::max);
        for (row, pair) in pairs.enumerate() {
            for (index, (value, (_, colour))) in pair.into_iter().zip(SERIES).enumerate() {
                let (top, length) = (
                    TOP + row * ROW_HEIGHT + 16 * index,
                    (LONGEST_BAR * value / largest).max(1.0),
                );
                parts.extend([
                    bar(left, top, length, colour),
                    text(left as f64 + length + 5.0, top + 11, &number(value)),
                ]);
            }
        }
    }
    parts.join("\n") + "\n</svg>\n"
}

fn bar(x: usize, y: usize, length: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{length:.1}" height="14" fill="{colour}"/>"#)
}

fn text(x: f64, y: usize, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}">{words}</text>"#)
}
