//! The command line's help, and the reference pages against the code.

use std::{collections::BTreeSet, process::Command};

use poolkeeper::{
    config::{self, Keys, Shape},
    model::service,
};
use testkit::real_cluster::poolkeeper_binary;

const ANNOTATIONS: &str = include_str!("../../../../docs/annotations.md");
const CONFIGURATION: &str = include_str!("../../../../docs/configuration.md");

fn printed_by(arguments: &[&str]) -> String {
    let output = Command::new(poolkeeper_binary())
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn section<'a>(page: &'a str, title: &str) -> &'a str {
    page.split("\n## ")
        .find(|section| section.lines().next() == Some(title))
        .expect(title)
}

/// What stands in code type in the first column of each table.
fn row_names(text: &str) -> BTreeSet<String> {
    let cells = text
        .lines()
        .filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .map(String::from)
        .collect()
}

fn assert_same(documented: BTreeSet<String>, real: BTreeSet<String>) {
    let (missing, stale): (Vec<_>, Vec<_>) = (
        real.difference(&documented).collect(),
        documented.difference(&real).collect(),
    );
    assert!(
        !real.is_empty() && missing.is_empty() && stale.is_empty(),
        "add {missing:?}; remove {stale:?}"
    );
}

#[test]
fn every_annotation_is_documented() {
    let per_port = service::PORT_KEYS.map(|key| format!("port_N_{key}"));
    assert_same(
        row_names(ANNOTATIONS),
        service::KEYS
            .map(String::from)
            .into_iter()
            .chain(per_port)
            .collect(),
    );
}

#[test]
fn every_key_of_azure_json_is_documented_as_used_or_as_ignored() {
    fn used(keys: Keys) -> BTreeSet<String> {
        let with_members = |(name, shape): &(&str, Shape)| match *shape {
            Shape::Ignored => BTreeSet::new(),
            // Selectors are Kubernetes' own.
            Shape::Object(members) | Shape::List(&Shape::Object(members))
                if !name.ends_with("Selector") =>
            {
                used(members)
                    .into_iter()
                    .chain([name.to_string()])
                    .collect()
            }
            _ => [name.to_string()].into(),
        };
        keys.iter().flat_map(with_members).collect()
    }
    assert_same(
        row_names(section(CONFIGURATION, "Keys")),
        used(config::KEYS),
    );
    let ignored = config::KEYS
        .iter()
        .filter(|(_, shape)| matches!(shape, Shape::Ignored));
    assert_same(
        row_names(section(CONFIGURATION, "Keys without effect")),
        ignored.map(|(name, _)| name.to_string()).collect(),
    );
}

#[test]
fn the_example_of_azure_json_loads() {
    let example = CONFIGURATION
        .split("```json\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap();
    let config = config::from_text(example, &config::Flags::default()).unwrap();
    assert!(config.ignored.is_empty() && config.warnings.is_empty());
}

#[test]
fn every_flag_of_run_is_documented() {
    let help = printed_by(&["run", "--help"]);
    let rows = help
        .lines()
        .filter(|line| line.starts_with("      --") || line.starts_with("  -"));
    let flags = rows.filter_map(|row| {
        row.split([' ', '['])
            .find(|word| word.starts_with("--") && *word != "--help")
    });
    assert_same(
        row_names(section(CONFIGURATION, "Flags")),
        flags.map(String::from).collect(),
    );
}

#[test]
fn the_command_line_describes_itself() {
    assert_eq!(
        printed_by(&["--version"]).trim(),
        concat!("poolkeeper ", env!("CARGO_PKG_VERSION"))
    );
    assert!(printed_by(&["--help"]).contains("Exit codes:"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(printed_by(&["completions", shell]).contains("cluster-name"));
    }
}
