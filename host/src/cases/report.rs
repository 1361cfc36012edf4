//! The results of a run of cases, as text, JSON or JUnit XML.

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
    /// If it failed, what each policy and guard rail said last, as lines of text.
    pub verdicts: Vec<String>,
}

impl CaseResult {
    pub(super) fn unusable(file: &Path, name: &str, cause: String) -> Self {
        Self {
            failures: vec![cause],
            ..Self::new(file, name)
        }
    }

    pub(super) fn new(file: &Path, name: &str) -> Self {
        Self {
            file: file.into(),
            name: name.into(),
            failures: Vec::new(),
            verdicts: Vec::new(),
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

    /// The results as JUnit XML.
    pub fn junit(&self) -> String {
        let (tests, failures) = (self.cases.len(), self.failed());
        let mut xml = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"policy\" tests=\"{tests}\" failures=\"{failures}\">\n"
        );
        for case in &self.cases {
            let (file, name) = (escaped(&case.file.to_string_lossy()), escaped(&case.name));
            xml += &format!("  <testcase classname=\"{file}\" name=\"{name}\">");
            if let Some(first) = case.failures.first() {
                let message = escaped(first.lines().next().unwrap_or_default());
                let text = escaped(&[&case.failures[..], &case.verdicts].concat().join("\n"));
                xml += &format!("<failure message=\"{message}\">{text}</failure>");
            }
            xml += "</testcase>\n";
        }
        xml + "</testsuite>\n"
    }

    fn failed(&self) -> usize {
        self.cases
            .iter()
            .filter(|case| !case.failures.is_empty())
            .count()
    }
}

/// XML cannot hold most control characters in any form.
fn escaped(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && c != '\n', " ");
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    entities
        .into_iter()
        .fold(text, |text, (character, entity)| {
            text.replace(character, entity)
        })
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
                for line in &case.verdicts {
                    writeln!(f, "         {dim}{line}{dim:#}")?;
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
