//! The flags that shape the wanted state, under upstream's names.

use std::{path::PathBuf, time::Duration};

use anyhow::{bail, ensure};
use clap::{Arg, ArgAction, Args, FromArgMatches, builder::BoolishValueParser};
use ipnet::IpNet;

use crate::{
    input,
    model::{Controllers, NodeSettings, is_resource_name},
};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Configuration")]
pub struct Flags {
    /// The path of azure.json
    #[arg(long, value_name = "FILE", value_parser = path)]
    pub cloud_config: Option<PathBuf>,
    /// The Secret that holds azure.json, if --cloud-config is empty
    #[arg(long, value_name = "NAME")]
    pub cloud_config_secret_name: Option<String>,
    /// That Secret's namespace
    #[arg(long, value_name = "NAMESPACE", default_value = "kube-system")]
    pub cloud_config_secret_namespace: String,
    /// That Secret's key
    #[arg(long, value_name = "KEY", default_value = "cloud-config")]
    pub cloud_config_key: String,
    /// Names the load balancers, pools and public IPs
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    pub cluster_name: String,
    /// Take what bears these former names in Azure for this cluster's: move it, and remove what no Service wants
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub adopt: Vec<String>,
    /// Serve only Services of this class, beside another controller
    #[arg(long, value_name = "CLASS")]
    pub load_balancer_class: Option<String>,
    /// Which of service, cloud-node, cloud-node-lifecycle, node-ipam and route run; * is all, -NAME leaves one out
    #[arg(
        long,
        value_name = "LIST",
        default_value = "*",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    pub controllers: Vec<String>,
    /// How often Azure is read again to notice outside changes
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = period)]
    pub refresh_interval: Duration,
    /// The most writes in flight to the instances of one scale set
    #[arg(long, value_name = "COUNT", default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    pub scale_set_concurrency: u16,

    /// Write the model of a scale set with a rolling upgrade policy too, although that can resume an upgrade
    #[arg(long, switch = false)]
    pub allow_rolling_upgrades: bool,

    /// Give each Node a pod range out of --cluster-cidr
    #[arg(long, help_heading = NODES, switch = false)]
    pub allocate_node_cidrs: bool,
    /// Keep a route to each Node's pod range
    #[arg(long, help_heading = NODES, switch = true)]
    pub configure_cloud_routes: bool,
    /// The pod ranges of the cluster, one for each IP family
    #[arg(long, help_heading = NODES, value_name = "CIDRS")]
    pub cluster_cidr: Option<String>,
    /// The Service ranges, which no Node is given
    #[arg(long, help_heading = NODES, value_name = "CIDRS")]
    pub service_cluster_ip_range: Option<String>,
    /// The size of a Node's pod range in a cluster with one IP family
    #[arg(long, help_heading = NODES, value_name = "BITS")]
    pub node_cidr_mask_size: Option<u8>,
    /// The size of a Node's IPv4 pod range [default: 24]
    #[arg(long, help_heading = NODES, value_name = "BITS")]
    pub node_cidr_mask_size_ipv4: Option<u8>,
    /// The size of a Node's IPv6 pod range [default: 64]
    #[arg(long, help_heading = NODES, value_name = "BITS")]
    pub node_cidr_mask_size_ipv6: Option<u8>,
    /// With CloudAllocator, a scale set's tags may set those sizes
    #[arg(long, help_heading = NODES, value_name = "TYPE", default_value = "RangeAllocator")]
    #[arg(value_parser = ["RangeAllocator", "CloudAllocator"])]
    pub cidr_allocator_type: String,
    /// How often a Node's addresses are compared with Azure's
    #[arg(long, help_heading = NODES, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub node_status_update_frequency: Duration,
    /// How often the machines of Nodes that are not Ready are looked at
    #[arg(long, help_heading = NODES, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub node_monitor_period: Duration,
}

const NODES: &str = "Nodes and routes";

/// Each controller's short and long name.
const CONTROLLERS: [[&str; 2]; 5] = [
    ["service", "service-lb-controller"],
    ["cloud-node", "cloud-node-controller"],
    ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
    ["node-ipam", "node-ipam-controller"],
    ["route", "node-route-controller"],
];

/// Unlike clap's own parser, this takes the empty path that manifests pass for "none".
pub fn path(text: &str) -> anyhow::Result<PathBuf> {
    Ok(text.into())
}

/// Makes a flag behave like Go's: `--flag`, `--flag=true` or `--flag=false`.
pub trait Switch {
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        let flag = self
            .action(ArgAction::Set)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true);
        let flag = flag
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true);
        flag.default_missing_value("true")
            .default_value(default.to_string())
    }
}

/// Parses a duration such as `1m30s`.
pub fn period(text: &str) -> anyhow::Result<Duration> {
    let period = input::duration(text).map_err(anyhow::Error::msg)?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600);
    ensure!(
        allowed.contains(&period),
        "it must lie between 1ms and a year"
    );
    Ok(period)
}

impl Default for Flags {
    fn default() -> Self {
        Self::parse(&[]).expect("every flag has a valid default")
    }
}

impl Flags {
    pub fn parse(arguments: &[&str]) -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("poolkeeper").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }

    /// Manifests pass an empty `--cloud-config` to choose the Secret.
    pub fn file(&self) -> Option<&PathBuf> {
        self.cloud_config
            .as_ref()
            .filter(|path| !path.as_os_str().is_empty())
    }

    pub fn secret_name(&self) -> Option<&str> {
        self.cloud_config_secret_name
            .as_deref()
            .filter(|name| !name.is_empty() && self.file().is_none())
    }

    pub fn class(&self) -> Option<&str> {
        self.load_balancer_class
            .as_deref()
            .filter(|class| !class.is_empty())
    }

    /// Finds what is wrong with the flags alone.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.file().is_some() || self.secret_name().is_some(),
            "say where azure.json is, with --cloud-config FILE or --cloud-config-secret-name NAME"
        );
        self.resolve().map(drop)
    }

    /// Upstream starts with this flag whatever the families, so it is no error.
    pub(super) fn unused_mask_size(&self, nodes: &NodeSettings) -> Option<String> {
        let is_given = self.node_cidr_mask_size.is_some_and(|size| size > 0);
        (is_given && nodes.cluster_ranges.len() > 1).then(|| {
            "--node-cidr-mask-size has no effect with two IP families; use --node-cidr-mask-size-ipv4 and -ipv6".into()
        })
    }

    pub(super) fn resolve(&self) -> anyhow::Result<(Controllers, NodeSettings)> {
        ensure!(
            is_resource_name(&self.cluster_name),
            "--cluster-name must be letters, digits and - _ ."
        );
        let is_class = |class: &str| {
            class
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        };
        ensure!(
            self.class().is_none_or(is_class),
            "--load-balancer-class must be a name such as example.com/trial"
        );
        let nodes = self.nodes()?;
        let [services, initialisation, lifecycle, pod_ranges, routes] = self.chosen()?;
        // With a class, the other controller still looks after the Nodes.
        let owns_nodes = self.class().is_none();
        let controllers = Controllers {
            services,
            node_initialisation: owns_nodes && initialisation,
            node_lifecycle: owns_nodes && lifecycle,
            pod_ranges: owns_nodes && pod_ranges && self.allocate_node_cidrs,
            routes: owns_nodes
                && routes
                && self.configure_cloud_routes
                && !nodes.cluster_ranges.is_empty(),
        };
        ensure!(
            !controllers.pod_ranges || !nodes.cluster_ranges.is_empty(),
            "--allocate-node-cidrs needs --cluster-cidr"
        );
        for range in nodes
            .cluster_ranges
            .iter()
            .filter(|_| controllers.pod_ranges)
        {
            let size = if range.addr().is_ipv4() {
                nodes.mask_size_ipv4
            } else {
                nodes.mask_size_ipv6
            };
            ensure!(
                (range.prefix_len()..=range.max_prefix_len()).contains(&size),
                "a /{size} pod range does not fit in --cluster-cidr {range}; change --node-cidr-mask-size"
            );
        }
        Ok((controllers, nodes))
    }

    /// The first mention of a controller decides; `*` covers those that are not mentioned.
    fn chosen(&self) -> anyhow::Result<[bool; 5]> {
        let words = || {
            self.controllers
                .iter()
                .map(|word| word.trim())
                .filter(|word| !word.is_empty())
        };
        let names =
            |names: &[&str; 2], word: &str| names.contains(&word.strip_prefix('-').unwrap_or(word));
        if let Some(word) =
            words().find(|word| *word != "*" && !CONTROLLERS.iter().any(|known| names(known, word)))
        {
            bail!(
                "--controllers: {word:?} is not one of {}",
                CONTROLLERS.map(|[name, _]| name).join(", ")
            );
        }
        Ok(
            CONTROLLERS.map(|known| match words().find(|word| names(&known, word)) {
                Some(word) => !word.starts_with('-'),
                None => words().any(|word| word == "*"),
            }),
        )
    }

    fn nodes(&self) -> anyhow::Result<NodeSettings> {
        let cluster_ranges = ranges("--cluster-cidr", self.cluster_cidr.as_deref())?;
        let given = |size: Option<u8>| size.filter(|size| *size > 0);
        let (either, defaults) = (given(self.node_cidr_mask_size), NodeSettings::default());
        let size_for = |ipv4: bool| {
            either.filter(|_| matches!(cluster_ranges[..], [only] if only.addr().is_ipv4() == ipv4))
        };
        Ok(NodeSettings {
            address_refresh: self.node_status_update_frequency,
            monitor_period: self.node_monitor_period,
            service_ranges: ranges(
                "--service-cluster-ip-range",
                self.service_cluster_ip_range.as_deref(),
            )?,
            mask_size_ipv4: given(self.node_cidr_mask_size_ipv4)
                .or(size_for(true))
                .unwrap_or(defaults.mask_size_ipv4),
            mask_size_ipv6: given(self.node_cidr_mask_size_ipv6)
                .or(size_for(false))
                .unwrap_or(defaults.mask_size_ipv6),
            cloud_allocator: self.cidr_allocator_type == "CloudAllocator",
            cluster_ranges,
            ..defaults
        })
    }
}

fn ranges(flag: &str, list: Option<&str>) -> anyhow::Result<Vec<IpNet>> {
    let mut ranges: Vec<IpNet> = Vec::new();
    for text in list
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|text| !text.is_empty())
    {
        let Ok(range) = text.parse::<IpNet>() else {
            bail!("{flag}: {text:?} is not a range such as 10.244.0.0/16")
        };
        let is_first = ranges
            .iter()
            .all(|other| other.addr().is_ipv4() != range.addr().is_ipv4());
        ensure!(is_first, "{flag} takes one range for each IP family");
        ranges.push(range.trunc());
    }
    Ok(ranges)
}
