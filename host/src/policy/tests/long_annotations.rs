//! One Service's annotation must not make a policy fail, which would affect every pool.

use std::sync::Arc;

use serde_json::json;

use super::{
    built_in,
    fleet::{Fleet, SHARED},
};
use crate::model::{Placement, Service};

const NODES: u32 = 1000;

/// Why the selector policy refuses a Service with this annotation, if it does.
fn refusal(selector: &str) -> Option<String> {
    let mut fleet = Fleet::new(NODES).service("web").service("picky");
    let picky = fleet.0.cluster.services.get_mut("default/picky").unwrap();
    let mut manifest = picky.manifest.clone();
    manifest.metadata.annotations = [("poolkeeper.io/node-selector", selector)]
        .into_iter()
        .collect();
    *picky = Arc::new(Service::from(manifest));

    let outcome = fleet.run(vec![built_in("selector", json!({}))]);
    assert_eq!(fleet.members(&outcome, SHARED).len(), NODES as usize);
    match &outcome.decision.placements["default/picky"] {
        Placement::Placed(..) => None,
        Placement::Refused(why) => Some(why.reason.to_string()),
    }
}

#[test]
fn a_selector_may_list_thousands_of_values() {
    let names: Vec<_> = (0..4000)
        .map(|n| format!("retired-12345678-vmss{n:06}"))
        .collect();
    assert_eq!(
        refusal(&format!("kubernetes.io/hostname in ({})", names.join(","))),
        None
    );
    assert_eq!(refusal(&format!("a in ({}a)", "a,".repeat(60_000))), None);
}

#[test]
fn a_selector_past_a_limit_refuses_its_service_alone() {
    let many_terms = refusal(&vec!["!a"; 40_000].join(",")).unwrap();
    assert!(many_terms.contains("the limit is 20"), "{many_terms}");
    let too_long = refusal(&vec!["!a"; 80_000].join(",")).unwrap();
    assert!(too_long.contains("too long"), "{too_long}");
}
