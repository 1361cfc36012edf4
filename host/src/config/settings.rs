//! Turns azure.json and the flags into [`Settings`], and refuses the combinations that Azure would refuse.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail, ensure};

use super::{Flags, comma_separated, document::Section};
use crate::model::{
    Controllers, EdgeZone, Kind, LabelRequirement, LabelSelector, LoadBalancerProfile, PoolType,
    ResourceId, Settings, SharedProbe, Sku,
};

const POOL_TYPE: &str = "loadBalancerBackendPoolConfigurationType";
const PROFILES: &str = "multipleStandardLoadBalancerConfigurations";

pub fn read(file: Section, flags: &Flags, azure_stack: bool) -> anyhow::Result<Settings> {
    refuse_service_gateway(file)?;
    let defaults = Settings::default();
    let (controllers, mut nodes) = flags.resolve()?;
    if let Some(seconds) = file.integer("nodeInstanceNotFoundGracePeriodInSeconds") {
        nodes.not_found_grace = Duration::from_secs(seconds.into());
    }
    let subscription = file.required_name("subscriptionId")?;
    let network_subscription = file
        .name("networkResourceSubscriptionID")?
        .unwrap_or(subscription);
    let resource_group = file.required_name("resourceGroup")?.to_lowercase();
    let group = |key| anyhow::Ok(file.name(key)?.unwrap_or(&resource_group).to_owned());
    let name = |key| anyhow::Ok(file.name(key)?.map(str::to_owned));
    let resource = |kind, name_key, group_key| {
        let group = group(group_key)?;
        anyhow::Ok(
            file.name(name_key)?
                .map(|name| ResourceId::new(network_subscription, &group, kind, name)),
        )
    };
    let preconfigured = [
        ("internal", (true, false)),
        ("external", (false, true)),
        ("all", (true, true)),
    ];
    let (preconfigured_internal, preconfigured_public) = file
        .choice("preConfiguredBackendPoolLoadBalancerTypes", &preconfigured)?
        .unwrap_or_default();
    let edge_zone = file
        .text("extendedLocationName")
        .zip(file.text("extendedLocationType"));
    let pool_type = file.choice(
        POOL_TYPE,
        &[
            ("nodeIPConfiguration", PoolType::Nic),
            ("nodeIP", PoolType::Ip),
        ],
    )?;
    let sku = file.choice(
        "loadBalancerSku",
        &[("standard", Sku::Standard), ("basic", Sku::Basic)],
    )?;
    let mut settings = Settings {
        cluster_name: flags.cluster_name.clone(),
        load_balancer_class: flags.class().map(Into::into),
        allow_rolling_upgrades: flags.allow_rolling_upgrades,
        adopted: flags.adopt.iter().map(|name| name.trim().into()).collect(),
        controllers,
        subscription: subscription.into(),
        network_subscription: network_subscription.into(),
        location: file.text("location").context("location is missing")?.into(),
        resource_group: resource_group.clone(),
        load_balancer_group: group("loadBalancerResourceGroup")?,
        private_link_group: group("privateLinkServiceResourceGroup")?,
        virtual_network: resource(Kind::VirtualNetwork, "vnetName", "vnetResourceGroup")?,
        subnet_name: name("subnetName")?,
        security_group: resource(
            Kind::SecurityGroup,
            "securityGroupName",
            "securityGroupResourceGroup",
        )?,
        route_table: resource(
            Kind::RouteTable,
            "routeTableName",
            "routeTableResourceGroup",
        )?,
        edge_zone: edge_zone.map(|(name, kind)| EdgeZone {
            name: name.into(),
            kind: kind.into(),
        }),
        azure_stack,
        vm_type: file
            .text("vmType")
            .map_or(defaults.vm_type, str::to_lowercase),
        primary_scale_set: name("primaryScaleSetName")?,
        primary_availability_set: name("primaryAvailabilitySetName")?,
        list_instances_without_power_state: file
            .is_on("listVmssVirtualMachinesWithoutInstanceView"),
        sku: sku.unwrap_or(defaults.sku),
        load_balancer_name: name("loadBalancerName")?,
        pool_type: pool_type.unwrap_or(defaults.pool_type),
        preconfigured_internal,
        preconfigured_public,
        exclude_control_plane: file
            .boolean("excludeMasterFromStandardLB")
            .unwrap_or(defaults.exclude_control_plane),
        disable_outbound_snat: file.is_on("disableOutboundSNAT"),
        maximum_rule_count: file
            .integer("maximumLoadBalancerRuleCount")
            .unwrap_or(defaults.maximum_rule_count),
        shared_probe: shared_probe(file)?,
        load_balancer_profiles: profiles(file, &flags.cluster_name).context(PROFILES)?,
        use_pool_migration_api: file.is_on("enableMigrateToIPBasedBackendPoolAPI"),
        mutate_ip_tags: file.is_on("enableIPTagMutationForExistingPublicIP"),
        tags: tags(file),
        system_tags: comma_separated(file.text("systemTags"))
            .map(Into::into)
            .collect(),
        refresh_interval: flags.refresh_interval,
        scale_set_concurrency: flags.scale_set_concurrency.into(),
        coordinated_scale_set_concurrency: file
            .integer("putVMSSVMBatchSize")
            .map(|size| size as usize),
        nodes,
    };
    if settings.load_balancer_class.is_some() {
        adapt_to_class(&mut settings)?;
    }
    if file.is_on("disableCloudProvider") {
        settings.controllers = Controllers {
            services: false,
            ..Controllers::default()
        };
    }
    check_combination(&settings)?;
    Ok(settings)
}

fn refuse_service_gateway(file: Section) -> anyhow::Result<()> {
    let has_value = |key, word: &str| {
        file.text(key)
            .is_some_and(|text| text.eq_ignore_ascii_case(word))
    };
    let setting = if has_value(POOL_TYPE, "podIP") {
        "loadBalancerBackendPoolConfigurationType: podIP"
    } else if has_value("loadBalancerSku", "service") {
        "loadBalancerSku: service"
    } else if file.is_on("serviceGatewayEnabled") {
        "serviceGatewayEnabled: true"
    } else {
        return Ok(());
    };
    bail!(
        "{setting} asks for the ServiceGateway mode, which poolkeeper does not have; \
         keep upstream's controller on this cluster"
    )
}

/// With `--load-balancer-class`, another controller owns the load balancers that azure.json describes. A NIC can be in
/// only one public load balancer, so this controller's pools list addresses.
fn adapt_to_class(settings: &mut Settings) -> anyhow::Result<()> {
    ensure!(
        settings.sku == Sku::Standard,
        "--load-balancer-class needs loadBalancerSku: standard"
    );
    settings.pool_type = PoolType::Ip;
    settings.load_balancer_profiles.clear();
    settings.preconfigured_internal = false;
    settings.preconfigured_public = false;
    Ok(())
}

fn check_combination(settings: &Settings) -> anyhow::Result<()> {
    let is_standard = settings.sku == Sku::Standard;
    let is_ip_based = settings.pool_type == PoolType::Ip;
    ensure!(
        is_standard || !settings.disable_outbound_snat,
        "disableOutboundSNAT needs loadBalancerSku: standard"
    );
    ensure!(
        is_standard || !is_ip_based,
        "{POOL_TYPE}: nodeIP needs loadBalancerSku: standard"
    );
    ensure!(
        is_ip_based || settings.load_balancer_profiles.is_empty(),
        "{PROFILES} needs {POOL_TYPE}: nodeIP"
    );
    ensure!(
        !is_ip_based || settings.virtual_network.is_some(),
        "vnetName is missing, and pools of addresses need it"
    );
    Ok(())
}

fn shared_probe(file: Section) -> anyhow::Result<Option<SharedProbe>> {
    let modes = [("servicenodeport", false), ("shared", true)];
    if file.choice("clusterServiceLoadBalancerHealthProbeMode", &modes)? != Some(true) {
        return Ok(None);
    }
    let key = "clusterServiceSharedLoadBalancerHealthProbePort";
    let port = file
        .integer(key)
        .unwrap_or(10256)
        .try_into()
        .ok()
        .with_context(|| format!("{key} must be up to 65535"))?;
    let path = file
        .text("clusterServiceSharedLoadBalancerHealthProbePath")
        .unwrap_or("/healthz")
        .into();
    Ok(Some(SharedProbe { port, path }))
}

fn parse_tag(entry: &str) -> Option<(&str, &str)> {
    entry
        .split_once('=')
        .filter(|(key, value)| !key.is_empty() && !value.contains('='))
}

pub fn has_malformed_tags(file: Section) -> bool {
    comma_separated(file.text("tags")).any(|item| parse_tag(item).is_none())
}

/// `tags` and then `tagsMap`. Azure compares tag names without letter case, so the last spelling of a name wins.
fn tags(file: Section) -> BTreeMap<String, String> {
    let map = file.map("tagsMap");
    let listed = comma_separated(file.text("tags")).filter_map(parse_tag);
    let mapped = map
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()));
    let mut by_lower_case = BTreeMap::new();
    for (key, value) in listed.chain(mapped) {
        let key = key.trim();
        if !key.is_empty() {
            by_lower_case.insert(key.to_ascii_lowercase(), (key.into(), value.trim().into()));
        }
    }
    by_lower_case.into_values().collect()
}

fn profiles(file: Section, cluster_name: &str) -> anyhow::Result<Vec<LoadBalancerProfile>> {
    let mut profiles: Vec<LoadBalancerProfile> = Vec::new();
    for (index, entry) in file.sections(PROFILES).enumerate() {
        let new = profile(entry).with_context(|| format!("entry {}", index + 1))?;
        for old in &profiles {
            ensure!(
                !old.name.eq_ignore_ascii_case(&new.name),
                "two entries have the name {}",
                new.name
            );
            let set = &new.primary_vm_set;
            ensure!(
                !old.primary_vm_set.eq_ignore_ascii_case(set),
                "two entries have the primaryVMSet {set}"
            );
        }
        profiles.push(new);
    }
    ensure!(
        profiles.is_empty()
            || profiles
                .iter()
                .any(|profile| profile.name.eq_ignore_ascii_case(cluster_name)),
        "one entry must be named {cluster_name}, after --cluster-name"
    );
    Ok(profiles)
}

fn profile(entry: Section) -> anyhow::Result<LoadBalancerProfile> {
    let selector = |key: &'static str| {
        entry
            .section(key)
            .map(label_selector)
            .transpose()
            .context(key)
    };
    Ok(LoadBalancerProfile {
        name: entry.required_name("name")?.into(),
        primary_vm_set: entry.required_name("primaryVMSet")?.into(),
        allow_service_placement: entry.boolean("allowServicePlacement").unwrap_or(true),
        service_selector: selector("serviceLabelSelector")?,
        namespace_selector: selector("serviceNamespaceSelector")?,
        node_selector: selector("nodeSelector")?,
    })
}

fn label_selector(section: Section) -> anyhow::Result<LabelSelector> {
    Ok(LabelSelector {
        match_labels: section.map("matchLabels"),
        match_expressions: section
            .sections("matchExpressions")
            .map(label_requirement)
            .collect::<anyhow::Result<_>>()?,
    })
}

fn label_requirement(section: Section) -> anyhow::Result<LabelRequirement> {
    let operators = ["In", "NotIn", "Exists", "DoesNotExist"].map(|word| (word, word));
    let operator = section
        .choice("operator", &operators)?
        .context("operator is missing")?;
    let values = section.texts("values");
    let takes_values = matches!(operator, "In" | "NotIn");
    ensure!(
        takes_values != values.is_empty(),
        "In and NotIn need values; other operators take none"
    );
    Ok(LabelRequirement {
        key: section.text("key").context("key is missing")?.into(),
        operator: operator.into(),
        values,
    })
}
