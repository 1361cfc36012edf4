//! Every link between the pages leads to a file and a heading that exist, and the README lists every page.

use std::{fs, path::PathBuf};

use testkit::checkout;

use crate::markdown::{page, prose};

fn pages_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(checkout(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in prose(page).filter(|line| line.starts_with('#')) {
        let mut anchor = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
        anchors.push(anchor);
    }
    anchors
}

fn link_targets(page: &str) -> impl Iterator<Item = &str> {
    let after_text = prose(page).flat_map(|line| line.split("](").skip(1));
    after_text.filter_map(|rest| rest.split(')').next())
}

#[test]
fn every_link_leads_to_a_file_and_to_one_heading() {
    let mut broken = Vec::new();
    for path in [pages_in(""), pages_in("docs")].concat() {
        let text = fs::read_to_string(&path).unwrap();
        for target in link_targets(&text).filter(|target| !target.starts_with("https://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let linked = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let is_valid = if anchor.is_empty() {
                linked.exists()
            } else {
                let anchors = anchors(&fs::read_to_string(linked).unwrap_or_default());
                anchors.iter().filter(|known| *known == anchor).count() == 1
            };
            if !is_valid {
                broken.push(format!("{}: {target}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = page("README.md");
    for path in pages_in("docs") {
        let link = format!("(docs/{})", path.file_name().unwrap().display());
        assert!(readme.contains(&link), "README.md lacks {link}");
    }
}
