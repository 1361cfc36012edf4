//! The small worlds that are searched.

use itertools::Itertools;

use super::*;

/// Every world in which `given` holds, each of `known` is true or false, and each of `unknown` may also be in doubt.
fn worlds(given: State, known: &[State], unknown: &[State]) -> Vec<Bounds<State>> {
    let (known, unknown): (State, State) = (known.iter().sum(), unknown.iter().sum());
    let with_doubts = |possible: State| {
        subsets(possible & unknown).map(move |in_doubt| Bounds {
            sure: given | possible & !in_doubt,
            possible: given | possible,
        })
    };
    subsets(known | unknown).flat_map(with_doubts).collect()
}

fn assert_varied([admitted, held]: [usize; 2]) {
    assert!(
        admitted > 1000 && held > 1000,
        "{admitted} admitted, {held} held"
    );
}

#[test]
fn steps_on_members_and_rules_are_held_exactly_when_they_may_harm() {
    let members = iproduct!(0..2, 0..2).map(|(pool, node)| member(pool, node));
    let changing = members.chain([rule(0), rule(1)]).collect_vec();
    let unknown = [&changing[..5], &[runs(0), runs(1)]].concat();
    let kinds = [
        PLAIN,
        Rule {
            endpoint: Some(0),
            ..PLAIN
        },
        Rule {
            is_wanted: false,
            ..PLAIN
        },
    ];
    let mut counts = [0; 2];
    for (first, second, pool) in iproduct!(kinds, kinds, 0..2) {
        let cluster = SmallCluster::new(first, Rule { pool, ..second });
        for world in worlds(rule(1), &[], &unknown) {
            cluster.check(&world, &changing, &mut counts);
        }
    }
    assert_varied(counts);
}

#[test]
fn steps_on_admin_states_are_held_exactly_when_they_may_harm() {
    let changing = [down(0), down(1), member(0, 0), member(0, 1), member(1, 0)];
    let unknown = [&changing[..], &[runs(0), runs(1)]].concat();
    let mut counts = [0; 2];
    for endpoint in [None, Some(0)] {
        let cluster = SmallCluster::new(Rule { endpoint, ..PLAIN }, PLAIN);
        for world in worlds(rule(0), &[], &unknown) {
            cluster.check(&world, &changing, &mut counts);
        }
    }
    assert_varied(counts);
}

#[test]
fn steps_at_a_frontend_are_held_exactly_when_they_may_harm() {
    let mut changing = [OFFICE, STRANGER, DENY_ALL]
        .map(|kind| filter(FRONTEND, kind))
        .to_vec();
    changing.extend([rule(0), rule(1)]);
    let flags = [true, false];
    let mut counts = [0; 2];
    for (exposure, is_wanted, permits_network, neighbour_permits) in
        iproduct!([Exposure::Public, Exposure::Internal], flags, flags, flags)
    {
        let cluster = SmallCluster::new(
            Rule {
                exposure,
                is_wanted,
                permits_network,
                ..PLAIN
            },
            Rule {
                exposure,
                permits_network: neighbour_permits,
                ..PLAIN
            },
        );
        for world in worlds(runs(0) | member(0, 0) | member(1, 0), &[], &changing) {
            cluster.check(&world, &changing, &mut counts);
        }
    }
    assert_varied(counts);
}

#[test]
fn steps_on_node_ports_are_held_exactly_when_they_may_harm() {
    let at = |node| (0..4).map(move |kind| filter(node, kind));
    let known = at(0).chain([rule(0), rule(1), runs(1)]).collect_vec();
    let unknown = at(1).chain([member(0, 1)]).collect_vec();
    let changing = [&unknown[..], &[member(0, 0), rule(0)]].concat();
    let on_nodes = Rule {
        exposure: Exposure::OnNodes,
        ..PLAIN
    };
    let mut counts = [0; 2];
    for permits_network in [true, false] {
        let cluster = SmallCluster::new(
            Rule {
                permits_network,
                ..on_nodes
            },
            Rule {
                permits_network: true,
                ..on_nodes
            },
        );
        for world in worlds(runs(0) | member(0, 0) | member(1, 1), &known, &unknown) {
            cluster.check(&world, &changing, &mut counts);
        }
    }
    assert_varied(counts);
}
