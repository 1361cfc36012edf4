//! The flags that shape the wanted state. Those that upstream has keep its names and Go's syntax for booleans, so a
//! manifest for upstream can pass them unchanged.

use std::{path::PathBuf, time::Duration};

use anyhow::{bail, ensure};
use clap::{Arg, ArgAction, Args, FromArgMatches, builder::BoolishValueParser};
use ipnet::IpNet;

use super::comma_separated;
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
    /// Treat Azure resources with these former names as this cluster's: move them, and remove those that no Service uses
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

    /// Give each Node a podCIDR out of --cluster-cidr
    #[arg(long, help_heading = NODES, switch = false)]
    pub allocate_node_cidrs: bool,
    /// Keep a route to each Node's podCIDR
    #[arg(long, help_heading = NODES, switch = true)]
    pub configure_cloud_routes: bool,
    /// The pod network, one CIDR for each IP family
    #[arg(long, help_heading = NODES, value_name = "CIDRS")]
    pub cluster_cidr: Option<String>,
    /// The Service ranges, which no Node is given
    #[arg(long, help_heading = NODES, value_name = "CIDRS")]
    pub service_cluster_ip_range: Option<String>,
    /// The size of a Node's podCIDR in a cluster with one IP family
    #[arg(long, help_heading = NODES, value_name = "BITS")]
    pub node_cidr_mask_size: Option<u8>,
    /// The size of a Node's IPv4 podCIDR [default: 24]
    #[arg(long, help_heading = NODES, value_name = "BITS")]
    pub node_cidr_mask_size_ipv4: Option<u8>,
    /// The size of a Node's IPv6 podCIDR [default: 64]
    #[arg(long, help_heading = NODES, value_name = "BITS")]
    pub node_cidr_mask_size_ipv6: Option<u8>,
    /// With CloudAllocator, a scale set's tags may set those sizes
    #[arg(long, help_heading = NODES, value_name = "TYPE", default_value = "RangeAllocator")]
    #[arg(value_parser = ["RangeAllocator", "CloudAllocator"])]
    pub cidr_allocator_type: String,
    /// How often a Node's addresses are compared with Azure's
    #[arg(long, help_heading = NODES, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub node_status_update_frequency: Duration,
    /// How often the VMs of Nodes that are not Ready are read
    #[arg(long, help_heading = NODES, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub node_monitor_period: Duration,
}

const NODES: &str = "Nodes and routes";

/// A controller's two names in `--controllers`.
#[derive(Clone, Copy)]
struct ControllerName {
    short: &'static str,
    long: &'static str,
}

const SERVICE: ControllerName = ControllerName {
    short: "service",
    long: "service-lb-controller",
};
const CLOUD_NODE: ControllerName = ControllerName {
    short: "cloud-node",
    long: "cloud-node-controller",
};
const NODE_LIFECYCLE: ControllerName = ControllerName {
    short: "cloud-node-lifecycle",
    long: "cloud-node-lifecycle-controller",
};
const NODE_IPAM: ControllerName = ControllerName {
    short: "node-ipam",
    long: "node-ipam-controller",
};
const ROUTE: ControllerName = ControllerName {
    short: "route",
    long: "node-route-controller",
};
const CONTROLLERS: [ControllerName; 5] = [SERVICE, CLOUD_NODE, NODE_LIFECYCLE, NODE_IPAM, ROUTE];

impl ControllerName {
    /// Whether an entry of `--controllers` names this controller, to run it or, with `-`, to leave it out.
    fn is_named_by(self, entry: &str) -> bool {
        let name = entry.strip_prefix('-').unwrap_or(entry);
        name == self.short || name == self.long
    }
}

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

    /// Upstream accepts `--node-cidr-mask-size` in a dual-stack cluster, so here it is a warning and not an error.
    pub(super) fn unused_mask_size_warning(&self, nodes: &NodeSettings) -> Option<String> {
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
        self.check_controller_names()?;
        // With a class, the other controller still looks after the Nodes.
        let owns_nodes = self.class().is_none();
        let controllers = Controllers {
            services: self.selects(SERVICE),
            node_initialisation: owns_nodes && self.selects(CLOUD_NODE),
            node_lifecycle: owns_nodes && self.selects(NODE_LIFECYCLE),
            pod_ranges: owns_nodes && self.selects(NODE_IPAM) && self.allocate_node_cidrs,
            routes: owns_nodes
                && self.selects(ROUTE)
                && self.configure_cloud_routes
                && !nodes.cluster_ranges.is_empty(),
        };
        if controllers.pod_ranges {
            check_pod_cidrs_fit(&nodes)?;
        }
        Ok((controllers, nodes))
    }

    fn controller_entries(&self) -> impl Iterator<Item = &str> {
        self.controllers
            .iter()
            .map(|entry| entry.trim())
            .filter(|entry| !entry.is_empty())
    }

    fn check_controller_names(&self) -> anyhow::Result<()> {
        for entry in self.controller_entries() {
            ensure!(
                entry == "*" || CONTROLLERS.iter().any(|name| name.is_named_by(entry)),
                "--controllers: {entry:?} is not one of {}",
                CONTROLLERS.map(|name| name.short).join(", ")
            );
        }
        Ok(())
    }

    /// The first entry that names the controller decides. `*` covers the controllers that no entry names.
    fn selects(&self, controller: ControllerName) -> bool {
        match self
            .controller_entries()
            .find(|entry| controller.is_named_by(entry))
        {
            Some(entry) => !entry.starts_with('-'),
            None => self.controller_entries().any(|entry| entry == "*"),
        }
    }

    fn nodes(&self) -> anyhow::Result<NodeSettings> {
        let cluster_ranges = parse_cidrs("--cluster-cidr", self.cluster_cidr.as_deref())?;
        let given = |size: Option<u8>| size.filter(|size| *size > 0);
        let defaults = NodeSettings::default();
        // The flag without a family counts only if the cluster has one family.
        let (single_ipv4, single_ipv6) = match cluster_ranges[..] {
            [IpNet::V4(_)] => (given(self.node_cidr_mask_size), None),
            [IpNet::V6(_)] => (None, given(self.node_cidr_mask_size)),
            _ => (None, None),
        };
        Ok(NodeSettings {
            address_refresh: self.node_status_update_frequency,
            monitor_period: self.node_monitor_period,
            service_ranges: parse_cidrs(
                "--service-cluster-ip-range",
                self.service_cluster_ip_range.as_deref(),
            )?,
            mask_size_ipv4: given(self.node_cidr_mask_size_ipv4)
                .or(single_ipv4)
                .unwrap_or(defaults.mask_size_ipv4),
            mask_size_ipv6: given(self.node_cidr_mask_size_ipv6)
                .or(single_ipv6)
                .unwrap_or(defaults.mask_size_ipv6),
            cloud_allocator: self.cidr_allocator_type == "CloudAllocator",
            cluster_ranges,
            ..defaults
        })
    }
}

fn check_pod_cidrs_fit(nodes: &NodeSettings) -> anyhow::Result<()> {
    ensure!(
        !nodes.cluster_ranges.is_empty(),
        "--allocate-node-cidrs needs --cluster-cidr"
    );
    for range in &nodes.cluster_ranges {
        let size = match range {
            IpNet::V4(_) => nodes.mask_size_ipv4,
            IpNet::V6(_) => nodes.mask_size_ipv6,
        };
        ensure!(
            (range.prefix_len()..=range.max_prefix_len()).contains(&size),
            "a /{size} podCIDR does not fit in --cluster-cidr {range}; change --node-cidr-mask-size"
        );
    }
    Ok(())
}

fn parse_cidrs(flag: &str, list: Option<&str>) -> anyhow::Result<Vec<IpNet>> {
    let mut ranges: Vec<IpNet> = Vec::new();
    for text in comma_separated(list) {
        let Ok(range) = text.parse::<IpNet>() else {
            bail!("{flag}: {text:?} is not a range such as 10.244.0.0/16")
        };
        let is_new_family = ranges
            .iter()
            .all(|other| other.addr().is_ipv4() != range.addr().is_ipv4());
        ensure!(is_new_family, "{flag} takes one range for each IP family");
        ranges.push(range.trunc());
    }
    Ok(ranges)
}
