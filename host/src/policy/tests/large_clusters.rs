//! The built-in policies stay within the sandbox's limits in the largest clusters.

use serde_json::json;

use super::{
    built_in,
    fleet::{Fleet, SHARED},
};

#[test]
fn rules_run_over_5000_nodes_and_1000_services() {
    let mut fleet = Fleet::new(5000).usual_labels();
    for node in (0..5000).step_by(10) {
        fleet = fleet.label(node, "spot");
    }
    let mut services = Vec::new();
    for number in 0..1000 {
        fleet = fleet.service(&format!("team-{}-{number}", number % 50));
    }
    for team in 0..20 {
        let when = format!("service.name.startsWith('team-{team}-')");
        services.push(json!({"when": when, "then": "place", "pool": format!("team-{team}"), "because": "team"}));
    }
    services.push(
        json!({"when": "size(service.sourceRanges) == 0", "then": "warn", "because": "open"}),
    );
    let members = [
        "node.labels[?'tier'].orValue('') == 'batch' && !pool.internal",
        "node.taints.exists(t, t.key == 'old') || !node.ready",
        "pool.services.exists(s, 'pci' in s.namespaceLabels) && !('pci' in node.labels)",
        "'spot' in node.labels && pool.candidates.filter(n, !('spot' in n.labels)).size() >= 3",
    ];
    let members =
        members.map(|when| json!({"when": when, "then": "leave", "because": "house rule"}));
    let outcome = fleet.run(vec![built_in(
        "rules",
        json!({"members": members, "services": services}),
    )]);
    let report = &outcome.reports[1];
    assert_eq!(report.error, None);
    // Azure's limit on the rules of a NIC holds some.
    let placed = report.moves.len() + report.held_moves.len();
    assert_eq!((placed, report.warnings.len()), (400, 600));
    assert_eq!(fleet.members(&outcome, SHARED).len(), 4500);
}
