mod fleet;

use self::fleet::Fleet;
use super::*;

#[test]
fn the_default_policy_places_and_selects() {
    let fleet = Fleet::new(3).label(1, "node.kubernetes.io/exclude-from-external-load-balancers").service("web");
    let outcome = fleet.run(Vec::new());
    assert_eq!(outcome.reports[0].error, None);
    assert_eq!(fleet.members(&outcome, "kubernetes/kubernetes"), [0, 2]);
    assert_eq!(outcome.reports[0].joins(), 2);
    assert!(Link::default_policy().unwrap().is_default());
}
