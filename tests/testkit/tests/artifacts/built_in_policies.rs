//! The cases of each built-in policy, on the component that the binary embeds.

use poolkeeper::{cases, policy::BUILT_IN};

#[test]
fn every_built_in_policy_passes_its_cases() {
    let root = testkit::checkout("");
    for (name, _) in BUILT_IN {
        let report = cases::run(
            root.join(format!("host/built-in/{name}.wasm")),
            root.join(format!("policies/{name}/cases")),
        );
        let report = report.unwrap();
        assert!(report.passed(), "{name}: {report}");
    }
}
