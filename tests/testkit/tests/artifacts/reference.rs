//! The reference pages against the source: annotations, azure.json, flags, commands and chart values. A name that one has
//! and the other lacks fails a test, and so does a wrong default of a flag or chart value.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use poolkeeper::{
    config::{self, Keys, Shape},
    model::service,
};
use testkit::{
    prelude::*,
    real_cluster::{documents, poolkeeper_binary},
};

use crate::markdown::{assert_same, page, row_names, second_cell, section};

fn printed_by(arguments: &[&str]) -> String {
    let output = Command::new(poolkeeper_binary())
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn configuration(title: &str) -> String {
    section(&page("docs/configuration.md"), title).into()
}

/// Each flag in a command's help, with its default if that is one word.
fn flags_in(help: &str) -> BTreeMap<String, Option<String>> {
    let mut flags: Vec<(String, Option<String>)> = Vec::new();
    for line in help.lines() {
        if line.starts_with("      --") || line.starts_with("  -") {
            let name = line.split([' ', '[']).find(|word| word.starts_with("--"));
            flags.extend(name.map(|name| (name.into(), None)));
        }
        if let Some((_, rest)) = line.split_once("[default: ")
            && let Some((default, _)) = rest.split_once(']')
            && let Some(flag) = flags.last_mut()
            && !default.contains(' ')
        {
            flag.1 = Some(default.into());
        }
    }
    flags.retain(|(name, _)| name != "--help");
    flags.into_iter().collect()
}

fn subcommands_in(help: &str) -> Vec<&str> {
    let (_, list) = help.split_once("Commands:\n").unwrap_or_default();
    let rows = list.lines().take_while(|line| !line.is_empty());
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !name.is_empty() && *name != "help")
        .collect()
}

/// Whether the text has this word, and not only a longer one that contains it.
fn has_word(text: &str, word: &str) -> bool {
    text.split([' ', '\n', '`', ',', '='])
        .any(|found| found == word)
}

#[track_caller]
fn assert_default(table: &str, name: &str, default: &str) {
    let cell = second_cell(table, name);
    assert!(
        has_word(cell, default),
        "the default of {name} is {default}, and the manual says {cell}"
    );
}

#[test]
fn every_annotation_is_documented() {
    let per_port = service::PORT_KEYS.map(|key| format!("port_N_{key}"));
    assert_same(
        row_names(&page("docs/annotations.md")),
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
    assert_same(row_names(&configuration("Keys")), used(config::KEYS));
    let ignored = config::KEYS
        .iter()
        .filter(|(_, shape)| matches!(shape, Shape::Ignored));
    assert_same(
        row_names(&configuration("Keys without effect")),
        ignored.map(|(name, _)| name.to_string()).collect(),
    );
}

#[test]
fn the_example_of_azure_json_loads() {
    let page = page("docs/configuration.md");
    let example = page
        .split("```json\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap();
    let config = config::from_text(example, &config::Flags::default()).unwrap();
    assert!(config.ignored.is_empty() && config.warnings.is_empty());
}

#[test]
fn every_flag_of_run_is_documented_with_its_default() {
    let table = configuration("Flags");
    let flags = flags_in(&printed_by(&["run", "--help"]));
    assert_same(row_names(&table), flags.keys().cloned().collect());
    for (name, default) in &flags {
        if let Some(default) = default {
            assert_default(&table, name, default);
        }
    }
}

#[test]
fn every_other_command_and_its_flags_are_documented() {
    let manual = page("docs/commands.md");
    let flags_of_run = flags_in(&printed_by(&["run", "--help"]));
    let mut pending: Vec<Vec<String>> = vec![Vec::new()];
    let mut missing = BTreeSet::new();
    while let Some(command) = pending.pop() {
        let words = command.iter().map(String::as_str).chain(["--help"]);
        let help = printed_by(&words.collect::<Vec<_>>());
        for name in subcommands_in(&help) {
            if !has_word(&manual, name) {
                missing.insert(name.to_owned());
            }
            pending.push([&command[..], &[name.into()]].concat());
        }
        for flag in flags_in(&help).into_keys() {
            if !flags_of_run.contains_key(&flag) && !has_word(&manual, &flag) {
                missing.insert(flag);
            }
        }
    }
    assert!(missing.is_empty(), "docs/commands.md lacks {missing:?}");
}

fn yaml(path: &str) -> Value {
    documents(&page(path)).remove(0)
}

/// The dotted path of each field that has no fields of its own in a JSON Schema.
fn leaf_paths(schema: &Value) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let below = leaf_paths(field);
        if below.is_empty() {
            paths.insert(name.clone());
        }
        paths.extend(below.iter().map(|path| format!("{name}.{path}")));
    }
    paths
}

#[test]
fn every_chart_value_is_documented_with_its_default() {
    let table = configuration("Chart values");
    let values = yaml("deploy/chart/values.yaml");
    let mut paths = leaf_paths(&yaml("deploy/chart/values.schema.json"));
    // Helm adds this one to the values of a subchart.
    paths.remove("global");
    assert_same(row_names(&table), paths.clone());
    for path in paths {
        match values.pointer(&format!("/{}", path.replace('.', "/"))) {
            None => panic!("values.yaml lacks {path}"),
            Some(Value::String(text)) if !text.is_empty() => assert_default(&table, &path, text),
            Some(value @ (Value::Bool(_) | Value::Number(_))) => {
                assert_default(&table, &path, &value.to_string())
            }
            Some(_) => {}
        }
    }
}

#[test]
fn the_chart_takes_every_field_of_a_pool_policy() {
    let definition = yaml("deploy/chart/crds/poolpolicy.yaml");
    let spec =
        &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let schema = yaml("deploy/chart/values.schema.json");
    let mut entry = schema["properties"]["policies"]["additionalProperties"].clone();
    entry["properties"]["source"]["properties"]["oci"]["properties"]["pullSecret"] =
        schema["definitions"]["secret"].clone();
    assert_same(leaf_paths(&entry), leaf_paths(spec));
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
