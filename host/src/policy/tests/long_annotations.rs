//! One Service's annotation must not make a policy fail, which would affect every pool.

use serde_json::json;

use super::{
    built_in,
    fleet::{Fleet, SHARED},
};
use crate::model::Placement;

const NODES: u32 = 5000;

/// Why the selector policy refuses a Service with this annotation, if it does.
fn refusal(selector: &str) -> Option<String> {
    let fleet = Fleet::new(NODES)
        .usual_labels()
        .service("web")
        .service("picky");
    let fleet = fleet.annotate("default/picky", "poolkeeper.io/node-selector", selector);
    let outcome = fleet.run(vec![built_in("selector", json!({}))]);
    assert_eq!(outcome.reports[1].error, None);
    assert_eq!(fleet.members(&outcome, SHARED).len(), NODES as usize);
    match &outcome.decision.placements["default/picky"] {
        Placement::Placed(..) => None,
        other => Some(other.why().reason.to_string()),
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
}

#[test]
fn a_selector_past_a_limit_refuses_its_service_alone() {
    let many_terms = refusal(&vec!["!a"; 9000].join(",")).unwrap();
    assert!(many_terms.contains("the limit is 20"), "{many_terms}");
    let many_values = refusal(&format!("a in ({})", ",".repeat(131_000))).unwrap();
    assert!(many_values.contains("10000 values"), "{many_values}");
    let too_long = refusal(&vec!["!a"; 80_000].join(",")).unwrap();
    assert!(too_long.contains("too long"), "{too_long}");
}

#[test]
fn the_costliest_selector_within_the_limits_is_served() {
    let values: Vec<_> = (0..500)
        .map(|n| format!("{:04x}", n * 7919 % 4096))
        .collect();
    let term = format!("example.com/label-29 notin ({})", values.join(","));
    assert_eq!(refusal(&vec![term; 20].join(",")), None);
}

#[test]
fn a_rule_that_loops_over_a_long_annotation_refuses_its_service_alone() {
    let fleet = Fleet::new(1).service("web").service("long");
    let fleet = fleet.annotate("default/long", "owners", &"a,".repeat(60_000));
    let when = "service.annotations[?'owners'].orValue('').split(',').exists(one, one == 'b')";
    let settings = json!({"services": [{"when": when, "then": "warn", "because": "b"}]});
    let placements = fleet
        .run(vec![built_in("rules", settings)])
        .decision
        .placements;
    assert!(placements["default/web"].target().is_some());
    assert!(
        placements["default/long"]
            .why()
            .reason
            .contains("iteration budget")
    );
}
