//! What the benchmarks measure, and how it is printed.

use super::scenarios::Scenario;

/// What one of the five workloads took.
#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub calls: f64,
    pub throttled: f64,
    /// In seconds.
    pub cpu: f64,
    pub peak_mib: f64,
}

impl Cost {
    const HEADINGS: [&str; 5] = [
        "Seconds",
        "ARM calls",
        "Throttled",
        "CPU seconds",
        "Peak MiB",
    ];

    fn values(&self) -> [f64; 5] {
        [
            self.seconds,
            self.calls,
            self.throttled,
            self.cpu,
            self.peak_mib,
        ]
    }
}

pub struct Figure {
    pub title: String,
    value: f64,
    unit: Unit,
    target: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Count,
    Milliseconds,
    Seconds,
    Mebibytes,
    Percent,
    Times,
}

impl Figure {
    pub fn new(title: impl Into<String>, value: f64, unit: Unit) -> Self {
        Self {
            title: title.into(),
            value,
            unit,
            target: None,
        }
    }

    pub fn at_most(self, target: f64) -> Self {
        Self {
            target: Some(target),
            ..self
        }
    }

    pub fn value(&self) -> String {
        self.with_unit(self.value)
    }

    pub fn target(&self) -> Option<String> {
        self.target.map(|target| self.with_unit(target))
    }

    fn with_unit(&self, value: f64) -> String {
        number(value)
            + match self.unit {
                Unit::Count => "",
                Unit::Milliseconds => " ms",
                Unit::Seconds => " s",
                Unit::Mebibytes => " MiB",
                Unit::Percent => "%",
                Unit::Times => "×",
            }
    }

    pub fn print(&self, judged: bool) {
        let verdict = if self.target.is_some_and(|target| self.value > target) {
            "  MISSED"
        } else {
            ""
        };
        let target = self
            .target()
            .filter(|_| judged)
            .map(|target| format!("  (target {target}){verdict}"));
        println!(
            "{:<68} {:>9}{}",
            self.title,
            self.value(),
            target.unwrap_or_default()
        );
    }
}

pub fn print_cost(scenario: &Scenario, cost: &Cost, judged: bool) {
    for ((heading, value), target) in Cost::HEADINGS
        .iter()
        .zip(cost.values())
        .zip(scenario.target.values())
    {
        Figure::new(format!("{}: {heading}", scenario.title), value, Unit::Count)
            .at_most(target)
            .print(judged);
    }
}

/// No more digits than a run can repeat, with a comma in the thousands.
pub fn number(value: f64) -> String {
    let scale = if value < 1.0 {
        100.0
    } else if value < 20.0 {
        10.0
    } else {
        1.0
    };
    match (value * scale).round() / scale {
        large if large >= 1000.0 => format!("{},{:03}", large as u64 / 1000, large as u64 % 1000),
        small => small.to_string(),
    }
}
