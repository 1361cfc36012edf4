//! The SDK's sources, so that a new policy builds without a registry.

macro_rules! sources {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../sdk/", $path)))),*] };
}

/// The files of the crate `poolkeeper-sdk`, by relative path.
pub fn sdk_files() -> Vec<(&'static str, &'static str)> {
    // As a workspace of its own, it could not sit inside the policy's.
    let manifest = include_str!("../../sdk/manifest.toml").trim_end_matches("\n[workspace]\n");
    let sources = sources![
        "src/cluster.rs",
        "src/labels.rs",
        "src/lib.rs",
        "src/node.rs",
        "src/placing.rs",
        "src/selection.rs",
        "src/selector.rs",
        "src/settings.rs",
        "src/wire.rs"
    ];
    [
        ("Cargo.toml", manifest),
        ("wit/policy.wit", include_str!("../../wit/policy.wit")),
    ]
    .into_iter()
    .chain(sources)
    .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_module_of_the_sdk_is_embedded() {
        let files = super::sdk_files();
        let text = |path: &str| {
            files
                .iter()
                .find(|(name, _)| *name == path)
                .map(|(_, text)| *text)
        };
        let lines = text("src/lib.rs").unwrap().lines();
        for module in lines.filter_map(|line| {
            line.trim_start_matches("pub ")
                .strip_prefix("mod ")?
                .strip_suffix(';')
        }) {
            assert!(text(&format!("src/{module}.rs")).is_some(), "{module}");
        }
        assert!(!text("Cargo.toml").unwrap().contains("workspace"));
    }
}
