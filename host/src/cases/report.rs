//! What a run of cases found.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

/// The results of all cases. It displays as plain text, or with `{:#}` in colour.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// By file name, then in the order written.
    pub cases: Vec<CaseResult>,
}

/// The result of one case.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// The file that holds the case.
    pub file: PathBuf,
    /// The case's `name`.
    pub name: String,
    /// Each difference from what the case expects. Empty if it passed.
    pub failures: Vec<String>,
    /// The fuel that the policy used, which is about one unit for each instruction.
    pub fuel: u64,
    /// The policy's memory at its largest, in bytes.
    pub memory: usize,
    /// What the policy logged.
    pub log: Vec<String>,
}

impl CaseResult {
    pub(super) fn unusable(file: &Path, name: &str, cause: String) -> Self {
        Self {
            file: file.into(),
            name: name.into(),
            failures: vec![cause],
            fuel: 0,
            memory: 0,
            log: Vec::new(),
        }
    }
}

impl Report {
    /// Whether every case passed.
    pub fn passed(&self) -> bool {
        self.failed() == 0
    }

    fn failed(&self) -> usize {
        self.cases
            .iter()
            .filter(|case| !case.failures.is_empty())
            .count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let styles = [
            AnsiColor::Green.on_default(),
            AnsiColor::Red.on_default(),
            Style::new().dimmed(),
        ];
        let [green, red, dim] = if f.alternate() {
            styles
        } else {
            [Style::new(); 3]
        };
        for cases in self.cases.chunk_by(|a, b| a.file == b.file) {
            writeln!(f, "{}", cases[0].file.display())?;
            for case in cases {
                let (style, word) = if case.failures.is_empty() {
                    (green, "ok    ")
                } else {
                    (red, "FAILED")
                };
                write!(f, "  {style}{word}{style:#} {}", case.name)?;
                if case.fuel > 0 {
                    write!(
                        f,
                        " {dim}(fuel {}, memory {} KiB){dim:#}",
                        case.fuel,
                        case.memory >> 10
                    )?;
                }
                writeln!(f)?;
                for line in case.failures.iter().flat_map(|failure| failure.lines()) {
                    let style = match line.trim_start().get(..2) {
                        Some("- ") => red,
                        Some("+ ") => green,
                        _ => Style::new(),
                    };
                    writeln!(f, "         {style}{line}{style:#}")?;
                }
                for line in case.log.iter().filter(|_| !case.failures.is_empty()) {
                    writeln!(f, "         {dim}log: {line}{dim:#}")?;
                }
            }
        }
        writeln!(
            f,
            "\n{} passed, {} failed",
            self.cases.len() - self.failed(),
            self.failed()
        )
    }
}
