//! What the flags mean.

use super::*;

fn resolve(line: &str) -> Result<Settings, String> {
    let flags = Flags::parse(&line.split_whitespace().collect::<Vec<_>>())
        .map_err(|error| error.to_string())?;
    from_text(&file(json!({})).to_string(), &flags)
        .map(|config| config.settings)
        .map_err(|error| error.to_string())
}

#[test]
fn controllers_are_chosen_as_upstream_chooses_them() {
    let pods = "--allocate-node-cidrs --cluster-cidr=10.244.0.0/16";
    for (line, expected) in [
        ("", "service initialisation lifecycle"),
        (
            &format!("--controllers=*,-cloud-node {pods}"),
            "service lifecycle ranges routes",
        ),
        (
            &format!("--configure-cloud-routes=false {pods}"),
            "service initialisation lifecycle ranges",
        ),
        (
            "--controllers -service-lb-controller,* --allocate-node-cidrs=False",
            "initialisation lifecycle",
        ),
        (
            "--controllers=node-route-controller --cluster-cidr=10.244.0.0/16",
            "routes",
        ),
    ] {
        let chosen = resolve(line).unwrap().controllers;
        let running = [
            chosen.services,
            chosen.node_initialisation,
            chosen.node_lifecycle,
            chosen.pod_ranges,
            chosen.routes,
        ];
        let names = ["service", "initialisation", "lifecycle", "ranges", "routes"]
            .into_iter()
            .zip(running);
        assert_eq!(
            names
                .filter_map(|(name, runs)| runs.then_some(name))
                .collect::<Vec<_>>()
                .join(" "),
            expected
        );
    }
}

#[test]
fn the_mask_size_applies_to_the_clusters_one_family() {
    let nodes = resolve("--cluster-cidr=fd00::/48 --node-cidr-mask-size=60")
        .unwrap()
        .nodes;
    assert_eq!((nodes.mask_size_ipv4, nodes.mask_size_ipv6), (24, 60));
}

#[test]
fn with_two_families_the_mask_size_is_only_warned_of() {
    let flags = Flags::parse(&[
        "--cluster-cidr=10.244.0.0/16,fd00::/48",
        "--node-cidr-mask-size=25",
    ]);
    let config = from_text(&file(json!({})).to_string(), &flags.unwrap()).unwrap();
    let nodes = config.settings.nodes;
    assert_eq!((nodes.mask_size_ipv4, nodes.mask_size_ipv6), (24, 64));
    assert!(config.warnings[0].starts_with("--node-cidr-mask-size has no effect"));
}

#[test]
fn a_wrong_flag_is_named() {
    for (line, expected) in [
        (
            "--controllers=services",
            "\"services\" is not one of service,",
        ),
        ("--allocate-node-cidrs", "needs --cluster-cidr"),
        (
            "--cluster-cidr=10.244.0.0",
            "--cluster-cidr: \"10.244.0.0\" is not a range",
        ),
        (
            "--cluster-cidr=10.1.0.0/16,10.2.0.0/16",
            "one range for each IP family",
        ),
        (
            "--allocate-node-cidrs --cluster-cidr=10.1.0.0/25",
            "a /24 podCIDR does not fit",
        ),
        ("--cluster-name=a/b", "--cluster-name must be"),
        ("--refresh-interval=0s", "--refresh-interval"),
    ] {
        let error = resolve(line).unwrap_err();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}
