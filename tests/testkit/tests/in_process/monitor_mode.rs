//! What a monitored policy reports, against what enforcing it then does in Azure.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use poolkeeper::{
    model::{Snapshot, Topology},
    policy::{Allowances, Chain, ChainEntry, Mode, Report},
};
use testkit::prelude::*;

const SERVICES: [&str; 3] = ["a", "b", "inner"];
const LABELS: [&str; 3] = ["x", "y", "z"];

/// Each pool and node.
type Memberships = BTreeSet<(String, String)>;

fn random_policy(name: &str, random: &mut Rng) -> ChainEntry {
    let (mut members, mut services) = (Vec::new(), Vec::new());
    for _ in 0..random.usize(1..3) {
        let pool = random.choice([
            "true",
            "pool.name == 'edge'",
            "pool.name == ''",
            "pool.internal",
        ]);
        let (not, label) = (random.choice(["", "!"]), random.choice(LABELS));
        let when = format!(
            "{} && {}('{}' in node.labels)",
            pool.unwrap(),
            not.unwrap(),
            label.unwrap()
        );
        let then = random.choice(["leave", "leave", "leave", "join"]);
        members.push(json!({"when": when, "then": then, "because": "drawn"}));
    }
    for _ in 0..random.usize(0..3) {
        let when = format!("service.name == '{}'", random.choice(SERVICES).unwrap());
        services.push(match random.choice(["place", "place", "place", "close"]) {
            Some("place") => {
                json!({"when": when, "then": "place", "pool": "edge", "because": "drawn"})
            }
            then => json!({"when": when, "then": then, "because": "drawn"}),
        });
    }
    ChainEntry {
        name: name.into(),
        allow: Allowances {
            exclude_majority: random.bool(),
            ..Allowances::default()
        },
        ..built_in_policy("rules", json!({"members": members, "services": services}))
    }
}

fn memberships(rig: &Rig) -> Memberships {
    let mut all = Memberships::new();
    for load_balancer in rig.cloud().stored(Kind::LoadBalancer) {
        for pool in load_balancer["properties"]["backendAddressPools"].items() {
            let path = format!("{}/{}", load_balancer["name"].text(), pool["name"].text());
            let members = rig.cloud().members(pool["id"].text()).into_iter();
            all.extend(members.map(|node| (path.clone(), node)));
        }
    }
    all
}

/// The pool that each Service's rule names. A closed Service has none.
fn pools(rig: &Rig) -> BTreeMap<String, Value> {
    let pool = |service: &str| {
        let cloud = rig.cloud();
        let rule = cloud.rule_for(&rig.address(service), "Tcp", 80);
        rule.map(|rule| rule["properties"]["backendAddressPool"].clone())
    };
    BTreeMap::from(SERVICES.map(|name| (format!("default/{name}"), json!(pool(name)))))
}

fn report(entries: &[ChainEntry], position: usize, snapshot: &Snapshot) -> Report {
    let chain = Chain::new([&[ChainEntry::default_policy().unwrap()], entries].concat());
    let mut evaluation = chain.evaluate(&Topology::new(snapshot));
    evaluation.reports.swap_remove(position + 1)
}

#[tokio::test(start_paused = true)]
async fn enforcing_a_policy_does_what_monitoring_it_reported() {
    let mut seen = BTreeMap::<&str, usize>::new();
    for seed in 0..32 {
        let (mut random, mut rig) = (Rng::with_seed(seed), Rig::default());
        for node in rig.add(Machines::scale_set("pool", 5)) {
            let labels = LABELS.iter().filter(|_| random.usize(0..3) == 0);
            let labels = BTreeMap::from_iter(labels.map(|label| (label, "")));
            rig.patch_node(&node, json!({"metadata": {"labels": labels}}));
        }
        rig.start().await;
        rig.create(Service::new("a")).await;
        rig.create(Service::new("b")).await;
        rig.create(Service::new("inner").internal()).await;
        let mut entries =
            Vec::from_iter(["one", "two"].map(|name| random_policy(name, &mut random)));
        entries.truncate(random.usize(0..3));
        rig.set_policies(entries.clone());
        rig.run_for(std::time::Duration::from_secs(120)).await;

        let (mut next, position) = (
            random_policy("next", &mut random),
            random.usize(..=entries.len()),
        );
        // Chance seldom leaves a new pool without a member.
        if seed % 4 == 0 {
            next.settings["members"][0] =
                json!({"when": "pool.name == 'edge'", "then": "leave", "because": "none"});
        }
        let replaces = entries.get(position).filter(|_| random.bool());
        let replaces = replaces.map(|old| old.name.clone());
        let (mut monitored, mut enforced) = (entries.clone(), entries);
        enforced.retain(|entry| Some(&entry.name) != replaces.as_ref());
        enforced.insert(position, next.clone());
        let (mode, is_upgrade) = (Mode::Monitor, replaces.is_some());
        monitored.insert(
            position,
            ChainEntry {
                mode,
                replaces,
                ..next
            },
        );

        rig.take_writes();
        rig.set_policies(monitored.clone());
        rig.run_for(std::time::Duration::from_secs(30)).await;
        assert!(rig.take_writes().is_empty(), "seed {seed}");
        let snapshot = rig.snapshot().await;
        let reported = report(&monitored, position, &snapshot);
        let if_enforced = report(&enforced, position, &snapshot);
        assert_eq!(
            (&reported.error, reported.held()),
            (&None, if_enforced.held()),
            "seed {seed}"
        );
        if !is_upgrade {
            assert_eq!(
                (&reported.effects, &reported.moves),
                (&if_enforced.effects, &if_enforced.moves),
                "seed {seed}"
            );
        }

        let (mut expected, pools_before) = (memberships(&rig), pools(&rig));
        for effect in &reported.effects {
            let pair = |node: &_| (effect.pool.short_name(), ToString::to_string(node));
            for node in &effect.joins {
                let is_new = expected.insert(pair(node));
                assert!(is_new, "seed {seed}: {effect:?}");
            }
            for node in &effect.leaves {
                let was_in = expected.remove(&pair(node));
                assert!(was_in, "seed {seed}: {effect:?}");
            }
        }
        rig.set_policies(enforced.clone());
        rig.run_for(std::time::Duration::from_secs(120)).await;
        assert_eq!(
            memberships(&rig),
            expected,
            "seed {seed}: {reported:?} of {monitored:?}"
        );
        let mut moved = pools(&rig);
        moved.retain(|service, pool| pools_before[service] != *pool);
        let reported_moves = reported
            .moves
            .iter()
            .filter(|(_, to)| to.target().is_some() || to.is_closed());
        assert_eq!(
            Vec::from_iter(moved.keys().map(String::as_str)),
            Vec::from_iter(reported_moves.map(|(service, _)| service.as_str())),
            "seed {seed}: {reported:?} of {monitored:?}"
        );

        for (what, count) in [
            ("joins", reported.joins()),
            ("leaves", reported.leaves()),
            ("moves", moved.len()),
            ("holds", reported.held()),
            ("held moves", reported.held_moves.len()),
            ("upgrades", is_upgrade.into()),
        ] {
            *seen.entry(what).or_default() += count;
        }
    }
    assert!(seen.values().all(|count| *count > 0), "{seen:?}");
}
