//! Reads the tables and headings of the manual, for the tests that compare it with the source.

use std::{collections::BTreeSet, fs};

use testkit::checkout;

pub fn page(path: &str) -> String {
    fs::read_to_string(checkout(path)).expect(path)
}

/// The text under a second-level heading.
pub fn section<'a>(page: &'a str, title: &str) -> &'a str {
    page.split("\n## ")
        .find(|section| section.lines().next() == Some(title))
        .expect(title)
}

/// The lines outside blocks of code.
pub fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

pub fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The cells of each row of each table.
fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let rows = text.lines().filter_map(|line| line.strip_prefix('|'));
    rows.map(|row| row.split('|').map(str::trim).collect())
}

/// What stands in code type in the first column of each table.
pub fn row_names(text: &str) -> BTreeSet<String> {
    rows(text)
        .flat_map(|cells| code_spans(cells[0]))
        .map(String::from)
        .collect()
}

/// The second cell of the row whose first cell has this name.
pub fn second_cell<'a>(text: &'a str, name: &str) -> &'a str {
    let row = rows(text).find(|cells| code_spans(cells[0]).any(|span| span == name));
    row.expect(name)[1]
}

#[track_caller]
pub fn assert_same(documented: BTreeSet<String>, real: BTreeSet<String>) {
    let missing: Vec<_> = real.difference(&documented).collect();
    let stale: Vec<_> = documented.difference(&real).collect();
    assert!(
        !real.is_empty() && missing.is_empty() && stale.is_empty(),
        "add {missing:?}; remove {stale:?}"
    );
}
