//! azure.json as people and installers write it.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::seeded;

const YAML: &str = "\
tenantId: tenant
subscriptionId: home
aadClientId: client
aadClientSecret: Zq8~hunter2.Xy
resourceGroup: Cluster
location: westeurope
vnetName: net
";

/// The JSON text with these lines before its closing brace.
fn json_with(lines: &str) -> String {
    format!(
        "{},\n{lines}\n}}",
        format!("{:#}", file(json!({}))).trim_end_matches(['}', '\n'])
    )
}

#[test]
fn every_shape_that_distributions_write_means_the_same() {
    let plain = with(json!({}));
    for text in [
        YAML.into(),
        format!("---\n# made by the installer\n{YAML}subnetName:\ntagsMap:\n"),
        format!("{YAML}---\n"),
        json_with(""),
        json_with("\"subnetName\": \"\", \"tagsMap\": \"\", \"disableOutboundSNAT\": null")
            .replace("  ", "\t"),
        json_with(
            "\"maximumLoadBalancerRuleCount\": 0, \"putVMSSVMBatchSize\": \"\", \"cloudProviderRateLimitQPS\": 0.0",
        ),
        json_with(
            "\"loadBalancerSKU\": \"Standard\", \"vmType\": \"VMSS\", \"excludeMasterFromStandardLB\": True",
        ),
        json_with("\"subnetName\": ,\n\"disableOutboundSNAT\": \"false\"").replace('\n', "\r\n"),
        format!(
            "\u{feff}{}",
            json_with("// a comment\n/* another */ \"unheardOf\": {\"deep\": [1]}")
        ),
        json_with("\"location\": \"elsewhere\", \"LOCATION\": \" westeurope \""),
    ] {
        let config = read(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(
            (&config.settings, &config.access),
            (&plain.settings, &plain.access),
            "{text}"
        );
    }
}

#[test]
fn a_text_that_looks_like_a_number_keeps_its_digits() {
    for secret in ["0123", "1e5", "1.10", "true", "12345678901234567890123"] {
        assert_eq!(
            read(&YAML.replace(SECRET, secret)).unwrap().access,
            with(json!({"aadClientSecret": secret})).access
        );
    }
}

#[test]
fn a_mistake_is_refused_with_its_key_or_line() {
    let bomb = (1..12).fold(format!("{YAML}a0: &a0 [x, x]\n"), |text, n| {
        format!(
            "{text}a{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 9].join(", ")
        )
    });
    for (text, expected) in [
        (
            json_with("\"disableOutboundSNAT\": 7"),
            "disableOutboundSNAT: expected true or false",
        ),
        (
            json_with("\"putVMSSVMBatchSize\": -1"),
            "putVMSSVMBatchSize: expected a whole number",
        ),
        (json_with("\"subnetName\": [\"a\"]"), "subnetName: expected"),
        (
            json_with("\"tagsMap\": \"a=b\""),
            "tagsMap: expected keys with values",
        ),
        (
            json_with("\"tagsMap\": 5"),
            "tagsMap: expected keys with values",
        ),
        (
            json_with("\"subnetName\": \"a\"\n\"vmType\": \"b\""),
            "line 10",
        ),
        (
            format!("{YAML}// a comment\nvmType: vmss\n"),
            "a comment begins with #",
        ),
        (
            YAML.replace("resourceGroup", "resourceGrup"),
            "resourceGroup is missing (unknown key resourceGrup; did you",
        ),
        (" \n".into(), "it is empty"),
        (YAML.replace(SECRET, "!Abc"), "put it in quotes"),
        (
            json_with("# one\n// two\n\"vmType\": \"standard\""),
            "a comment begins with #",
        ),
        (YAML.replace(' ', "\u{a0}"), "non-breaking space in line 1"),
        (format!("```yaml\n{YAML}```"), "remove the Markdown fence"),
        ("[]".into(), "expected keys with values"),
        (
            json_with(&format!("\"a\": {}{}", "[".repeat(100), "]".repeat(100))),
            "limit of 64 levels",
        ),
        (format!("{YAML}#{}", "x".repeat(MAX_FILE)), "limit of 1 MiB"),
        (bomb, "aliases expand past the limit"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

#[test]
fn keys_without_effect_are_listed_and_near_misses_are_pointed_out() {
    let config =
        with(json!({"vmCacheTTLInSeconds": 60, "providerVaultName": "x", "subnetNmae": "nodes"}));
    assert_eq!(config.ignored, ["vmCacheTTLInSeconds"]);
    assert_eq!(
        BTreeSet::from_iter(config.warnings),
        BTreeSet::from([
            "unknown key providerVaultName has no effect".into(),
            "unknown key subnetNmae; did you mean subnetName?".into()
        ])
    );
}

#[test]
fn a_selector_that_is_not_understood_is_refused_and_never_matches_everything() {
    let entry = |more: &str| {
        read(&format!(
            "{YAML}loadBalancerBackendPoolConfigurationType: nodeIP\n\
             multipleStandardLoadBalancerConfigurations: [{{name: kubernetes, primaryVMSet: a, {more}}}]"
        ))
    };
    for (more, expected) in [
        (
            "serviceLabelSelector: {team: shop}",
            "[0].serviceLabelSelector: unknown key \"team\"; put labels under matchLabels",
        ),
        ("nodeSelector: {gpu: }", "put labels under matchLabels"),
        (
            "nodeSelector: {matchLabel: {a: b}}",
            "did you mean matchLabels?",
        ),
        (
            "nodeSelector: {matchExpressions: [{key: a, operator: Exists, value: b}]}",
            "did you mean values?",
        ),
        (
            "nodeSelecter: {matchLabels: {a: b}}",
            "did you mean nodeSelector?",
        ),
        (
            "namespaceSelector: {matchLabels: {a: b}}",
            "serviceNamespaceSelector",
        ),
        (
            "allowServicePlacment: false",
            "did you mean allowServicePlacement?",
        ),
    ] {
        let error = entry(more).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let config = entry("lbName: edge, nodeSelector: null").unwrap();
    assert_eq!(config.warnings, ["unknown key lbName has no effect"]);
    assert_eq!(
        config.settings.load_balancer_profiles[0].node_selector,
        None
    );
}

fn any_value() -> impl Strategy<Value = Value> {
    let single = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "\\PC{0,12}|shared|nodeIP|https://[a-z.:]{0,8}".prop_map(Value::from),
    ];
    single.prop_recursive(3, 12, 3, |inner| {
        let members = prop::collection::vec(
            (
                "name|primaryVMSet|nodeSelector|matchExpressions|vaultName",
                inner.clone(),
            ),
            0..3,
        );
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(Value::from),
            members.prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(seeded::cases(500))]

    #[test]
    fn any_value_under_any_key_loads_or_is_refused_by_name(index in 0..KEYS.len(), value in any_value()) {
        let key = KEYS[index].0;
        if let Err(error) = read(&file(json!({key: value})).to_string()) {
            prop_assert!(error.contains(key) || error.contains("aadFederatedTokenFile"), "{error}");
        }
    }

    #[test]
    fn the_letter_case_of_keys_never_matters(capitals in prop::collection::vec(any::<bool>(), 40)) {
        fn recase(value: &Value, capitals: &[bool]) -> Value {
            let Some(members) = value.as_object() else { return value.clone() };
            let letter = |(c, capital): (char, &bool)| if *capital { c.to_ascii_uppercase() } else { c.to_ascii_lowercase() };
            let key = |key: &str| key.chars().zip(capitals).map(letter).collect::<String>();
            members.iter().map(|(name, value)| (key(name), recase(value, capitals))).collect()
        }
        let file = file(json!({"obeyRateLimits": true, "loadBalancerRateLimit": {"cloudProviderRateLimit": true, "cloudProviderRateLimitQPS": 3}}));
        prop_assert_eq!(read(&recase(&file, &capitals).to_string()).unwrap(), read(&file.to_string()).unwrap());
    }

    #[test]
    fn no_slip_of_the_hand_puts_the_secret_in_a_message(
        as_yaml in any::<bool>(),
        slips in prop::collection::vec((any::<prop::sample::Index>(), 0..3usize, "[\"':,{}\\[\\]#&*!|>%\\\\\n\t ]{0,2}"), 1..4),
    ) {
        let mut text = if as_yaml { YAML.into() } else { json_with("") };
        for (place, removed, typed) in slips {
            // Near the secret, where a slip is most likely to expose it.
            let start = text.find("aadClient").unwrap_or(0);
            let at = start + place.index(70.min(text.len() - start));
            text.replace_range(at..text.len().min(at + removed), &typed);
        }
        let said = read(&text).map_or_else(|error| error, |config| format!("{:?} {:?}", config.ignored, config.warnings));
        prop_assert!(!said.contains("hunter2"), "{said}\n{text}");
    }
}
