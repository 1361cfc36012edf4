use std::net::IpAddr;

use ipnet::IpNet;
use proptest::prelude::*;
use serde_json::{Map, Value, json};

use crate::{
    model::{
        Service, is_resource_name,
        service::{ANNOTATION_PREFIX, KEYS, PORT_KEYS, RequestedAddress},
    },
    seeded,
};

const PREFIXES: &str =
    "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/publicIPPrefixes";

fn service<K: AsRef<str>, V: AsRef<str>>(annotations: impl IntoIterator<Item = (K, V)>) -> Service {
    let pair = |(key, value): (K, V)| {
        (
            format!("{ANNOTATION_PREFIX}{}", key.as_ref()),
            Value::from(value.as_ref()),
        )
    };
    let annotations: Map<_, _> = annotations.into_iter().map(pair).collect();
    let spec = json!({"type": "LoadBalancer", "ipFamilies": ["IPv4", "IPv6"], "ports": [{"port": 80, "nodePort": 30080}]});
    serde_json::from_value(
        json!({"metadata": {"name": "web", "annotations": annotations}, "spec": spec}),
    )
    .unwrap()
}

fn all_keys() -> Vec<String> {
    KEYS.map(String::from)
        .into_iter()
        .chain(PORT_KEYS.map(|key| format!("port_80_{key}")))
        .collect()
}

fn any_value() -> impl Strategy<Value = String> {
    prop_oneof![
        "true|True|false|http|-?[0-9]{1,6}",
        "[a-c0-9./?#%=, \n]{0,8}",
        "\\PC{0,200}",
        "[a./?# ]{1,4}".prop_map(|name| format!("{PREFIXES}/{name}")),
        any::<IpAddr>().prop_map(|address| address.to_string()),
    ]
}

fn any_range() -> impl Strategy<Value = IpNet> {
    let edges = [
        "0.0.0.0",
        "10.0.0.0",
        "10.0.0.128",
        "10.0.1.0",
        "255.255.255.255",
        "::",
        "fd00::",
        "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
    ];
    (
        prop::sample::select(edges.to_vec()),
        prop::sample::select(vec![0, 1, 23, 24, 25, 32, 127, 128]),
    )
        .prop_map(|(address, bits)| {
            let address: IpAddr = address.parse().unwrap();
            IpNet::new(address, bits.min(if address.is_ipv4() { 32 } else { 128 }))
                .unwrap()
                .trunc()
        })
}

proptest! {
    #![proptest_config(seeded::cases(300))]

    #[test]
    fn any_annotations_give_plain_names_and_complaints_that_name_a_key(
        annotations in prop::collection::btree_map(prop::sample::select(all_keys()), any_value(), 0..12),
    ) {
        let service = service(&annotations);
        let (options, link) = (&service.options, service.options.private_link.clone().unwrap_or_default());
        let pinned = options.pins.values().filter_map(|pin| match pin {
            RequestedAddress::Name(name) => Some(name.as_str()),
            RequestedAddress::Prefix(id) => Some(id.name()),
            RequestedAddress::Address(_) => None,
        });
        let names = [&options.subnet, &options.public_ip_group, &link.name, &link.group, &link.subnet];
        for name in names.into_iter().flatten().map(String::as_str).chain(pinned) {
            prop_assert!(is_resource_name(name), "{name:?}");
        }
        for complaint in service.problems.iter().chain(&service.hints) {
            prop_assert!(annotations.keys().any(|key| complaint.contains(key)), "{complaint}");
            prop_assert!(!complaint.contains('\n') && complaint.len() < 1500, "{complaint}");
        }
    }

    #[test]
    fn a_restriction_that_cannot_be_read_never_opens_the_service(
        key in "azure-allowed-ip-ranges|load-balancer-source-ranges|azure-allowed-service-tags",
        value in "[0-9./,; ]{0,5}[0-9./,;]",
    ) {
        prop_assert!(service([(key, value)]).access.restricted);
    }

    #[test]
    fn merged_ranges_admit_the_same_addresses_and_never_overlap(given in prop::collection::vec(any_range(), 1..6), probe in any_range()) {
        let list = given.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" , ");
        let merged = service([("azure-allowed-ip-ranges", list)]).access.ranges;
        for address in given.iter().chain([&probe]).flat_map(|range| [range.network(), range.broadcast()]) {
            let holders = merged.iter().filter(|range| range.contains(&address)).count();
            prop_assert_eq!(holders, usize::from(given.iter().any(|range| range.contains(&address))), "{}", address);
        }
    }

    #[test]
    fn only_a_plain_false_makes_an_internal_service_public(value in any_value()) {
        let is_off = value.trim().is_empty() || value.trim().eq_ignore_ascii_case("false");
        prop_assert_eq!(service([("azure-load-balancer-internal", value)]).options.internal, !is_off);
    }
}

#[test]
fn each_key_is_known_and_is_suggested_when_a_letter_is_dropped() {
    for key in all_keys() {
        assert!(service([(&key, "")]).hints.is_empty(), "{key}");
        let mut misspelt = key.clone();
        misspelt.remove(key.len() / 2 + 1);
        let hints = service([(&misspelt, "")]).hints;
        assert!(
            hints
                .concat()
                .ends_with(&format!("did you mean {ANNOTATION_PREFIX}{key}?")),
            "{misspelt}: {hints:?}"
        );
    }
}

#[test]
fn a_prefix_id_must_name_a_prefix() {
    let problems = |id: String| service([("azure-pip-prefix-id", id)]).problems.len();
    assert_eq!(problems(format!("{PREFIXES}/edge")), 0);
    assert_eq!(
        problems(format!("{PREFIXES}/edge").replace("Prefixes", "Addresses")),
        1
    );
}

fn ranges(count: u32) -> Vec<String> {
    let address = |n: u32| std::net::Ipv4Addr::from_bits((100 << 24) + 2 * n);
    (0..count).map(|n| format!("{}/32", address(n))).collect()
}

#[test]
fn a_huge_value_under_any_key_is_refused_with_the_limit() {
    let pasted = [
        "x".repeat(250_000),
        "x,".repeat(125_000),
        "x ".repeat(125_000),
    ];
    for key in all_keys().into_iter().chain(["anything-else".into()]) {
        for value in &pasted {
            let service = service([("azure-pls-create", "true"), (&key, value)]);
            let names_limit =
                |problem: &String| problem.contains(&key) && problem.contains("the limit is");
            assert!(service.problems.iter().any(names_limit), "{key}");
            let said = [service.problems, service.hints].concat();
            assert!(said.len() <= 4 && said.concat().len() < 2000, "{said:?}");
            assert!(service.options.ports[0].probe_path.len() < 100, "{key}");
            assert_eq!(
                service.options.internal,
                key == "azure-load-balancer-internal"
            );
        }
    }
}

#[test]
fn thousands_of_ranges_parse_and_too_many_admit_only_the_first() {
    let long = service([("azure-allowed-ip-ranges", ranges(6000).join(","))]);
    assert_eq!((long.access.ranges.len(), long.problems.len()), (6000, 0));

    let spec = json!({"spec": {"loadBalancerSourceRanges": ranges(15_000)}});
    for huge in [
        service([("azure-allowed-ip-ranges", ranges(15_000).join(","))]),
        serde_json::from_value(spec).unwrap(),
    ] {
        assert!(
            huge.problems
                .concat()
                .contains("15000 entries, and the limit is 10000")
        );
        assert!(huge.access.restricted);
        let kept: Vec<_> = huge.access.ranges.iter().map(IpNet::to_string).collect();
        assert_eq!(kept, ranges(10_000));
    }
}

#[test]
fn the_bad_entries_of_a_list_share_one_message() {
    let list = (0..40)
        .map(|n| format!("{n}?"))
        .collect::<Vec<_>>()
        .join(",");
    for key in [
        "azure-allowed-ip-ranges",
        "azure-allowed-service-tags",
        "azure-additional-public-ips",
        "azure-pip-tags",
    ] {
        let service = service([(key, &list)]);
        let said = [service.problems, service.hints].concat();
        assert_eq!(said.len(), 1, "{said:?}");
        assert!(
            said[0].contains(r#""0?", "1?", "2?" and 37 more;"#),
            "{said:?}"
        );
    }
}

#[test]
fn thousands_of_unknown_keys_give_a_few_hints() {
    let hints = service((0..3000).map(|n| (format!("azure-{n}"), "x"))).hints;
    assert_eq!(hints.len(), 11, "{hints:?}");
}

#[test]
fn an_internal_service_has_no_resource_group_for_a_public_ip() {
    let group = |internal| {
        let annotations = [
            ("azure-load-balancer-internal", internal),
            ("azure-load-balancer-resource-group", "addresses"),
        ];
        service(annotations).options.public_ip_group
    };
    assert_eq!(
        (group("true"), group("false")),
        (None, Some("addresses".into()))
    );
}

#[test]
fn only_a_key_that_is_close_to_a_restriction_counts_as_a_misspelt_one() {
    for (key, meant) in [
        (
            "azure-load-balancer-interal",
            "azure-load-balancer-internal",
        ),
        (
            "Azure_Load_Balancer_Internal",
            "azure-load-balancer-internal",
        ),
        (
            "azrue-load-balancer-internal",
            "azure-load-balancer-internal",
        ),
        (
            "azure-internal-load-balancer",
            "azure-load-balancer-internal",
        ),
        ("azure-allowed-ips", "azure-allowed-ip-ranges"),
        ("azure-allowed-service-tag", "azure-allowed-service-tags"),
        (
            "azure-load-balancer-source-ranges",
            "load-balancer-source-ranges",
        ),
    ] {
        let others = (0..100).map(|n| (format!("aws-{n}"), "x"));
        let found = service(others.chain([(key.into(), "x")])).misspelt_restriction;
        let suggestion = format!("did you mean {ANNOTATION_PREFIX}{meant}?");
        assert!(
            found.is_some_and(|hint| hint.ends_with(&suggestion)),
            "{key}"
        );
    }
    let harmless = [
        "aws-load-balancer-internal",
        "oci-load-balancer-internal",
        "openstack-internal-load-balancer",
        "azure-load-balancer-internal-subent",
        "azure-load-balancer-health-probe-intervall",
        "azure-shared-securityrule",
    ];
    for key in all_keys().iter().map(String::as_str).chain(harmless) {
        assert_eq!(service([(key, "true")]).misspelt_restriction, None, "{key}");
    }
}

#[test]
fn a_pause_is_off_only_when_it_says_so() {
    let with = |key: &str, value: &str| -> Service {
        serde_json::from_value(json!({"metadata": {"annotations": {key: value}}})).unwrap()
    };
    for (value, is_paused, hints) in [("True", true, 0), ("false", false, 0), ("yes", true, 1)] {
        let service = with("poolkeeper.io/paused", value);
        assert_eq!((service.is_paused, service.hints.len()), (is_paused, hints));
    }
    assert!(with("poolkeeper.io/pause", "true").hints[0].ends_with("poolkeeper.io/paused?"));
}

#[test]
fn a_service_with_too_many_ports_is_refused() {
    let problems = |count: u16| {
        let ports: Value = (1..=count).map(|port| json!({"port": port})).collect();
        let service: Service = serde_json::from_value(json!({"spec": {"ports": ports}})).unwrap();
        service.problems.concat()
    };
    assert_eq!(problems(3000), "");
    assert!(problems(20_000).contains("spec.ports has 20000 entries, and the limit is 3000"));
}
