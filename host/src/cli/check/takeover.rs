//! What `check` asks of a live cluster: whether the controller can take the place of the one that runs there.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::{Finding, Level};
use crate::{
    azure::{Arm, Class},
    cli::{Connection, page::count, run::ProcessFlags},
    cluster::{
        Client,
        leader::Election,
        rights::{Rights, ServiceAccount},
        takeover::{self, HeldLease},
    },
    config::{Config, Switch},
    model::{ArmJson, Cluster},
};

/// The ServiceAccounts of poolkeeper's chart and of upstream's manifests.
const USUAL_ACCOUNTS: [&str; 2] = ["poolkeeper", "cloud-controller-manager"];

#[derive(clap::Args)]
#[command(next_help_heading = "The swap")]
pub struct TakeoverFlags {
    /// The controller's account [default: the caller if it is one, or else poolkeeper or cloud-controller-manager]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    service_account: Option<ServiceAccount>,
    /// Only warn of a controller that is in use and would not run
    #[arg(long, switch = false)]
    allow_dropped_controllers: bool,
}

pub struct Takeover<'a> {
    flags: &'a TakeoverFlags,
    process: &'a ProcessFlags,
    connection: &'a Connection,
    client: Client,
    config: Config,
    election: Option<Election>,
}

impl<'a> Takeover<'a> {
    pub async fn new(
        flags: &'a TakeoverFlags,
        process: &'a ProcessFlags,
        connection: &'a Connection,
    ) -> Result<Self> {
        let config = connection.config().await?;
        Ok(Self {
            flags,
            process,
            connection,
            client: connection.client().await?,
            election: process.election(&config.settings),
            config,
        })
    }

    /// `cluster` is missing if the survey failed, which a lack of rights may explain.
    pub async fn findings(&self, cluster: Option<&Cluster>) -> Vec<Finding> {
        let mut answers = vec![
            ("account", self.account().await),
            ("lease", self.lease().await),
        ];
        if let Some(cluster) = cluster {
            answers.push(("controllers", self.controllers(cluster).await));
        }
        let mut found = Vec::new();
        for (check, answer) in answers {
            found.push(answer.unwrap_or_else(|error| {
                Finding::new(check, Level::Warning, format!("cannot tell: {error:#}"))
            }));
        }
        found
    }

    async fn account(&self) -> Result<Finding> {
        let caller = ServiceAccount::of_caller(&self.client).await;
        let account = match self.flags.service_account.clone().or(caller.clone()) {
            Some(account) => Some(account),
            None => self.usual_account().await,
        };
        let other = account.as_ref().filter(|_| account != caller);
        let lacking = self.rights().lacking(&self.client, other).await?;
        let who = match &account {
            Some(account) => format!("ServiceAccount {account}"),
            None => "the kubeconfig's user".into(),
        };
        let finding = if account.is_some() {
            Finding::ok("account", format!("{who} has every right that is used"))
        } else {
            let summary = format!(
                "{who} has every right that is used; if the controller runs as another, pass --service-account"
            );
            Finding::new("account", Level::Warning, summary)
        };
        let (level, fix) = if lacking.has_required() {
            (Level::Failed, "grant them as the chart's roles do")
        } else {
            (Level::Warning, "deploy/add-on-role.yaml grants them")
        };
        let summary = format!("{who} lacks these rights; {fix}");
        Ok(finding.unless(lacking.lines(), level, summary))
    }

    async fn usual_account(&self) -> Option<ServiceAccount> {
        for name in USUAL_ACCOUNTS {
            let account = ServiceAccount {
                namespace: self.election.clone().unwrap_or_default().namespace,
                name: name.into(),
            };
            if account.is_found(&self.client).await {
                return Some(account);
            }
        }
        None
    }

    fn rights(&self) -> Rights {
        let (settings, flags) = (&self.config.settings, &self.connection.flags);
        let mut rights = if self.process.shadow {
            Rights::to_read(settings)
        } else {
            Rights::to_control(settings, self.election.as_ref())
        };
        if let Some(name) = flags.secret_name() {
            let namespace = &flags.cloud_config_secret_namespace;
            rights.require_in(namespace, "get", "secrets", Some(name));
        }
        rights
    }

    async fn lease(&self) -> Result<Finding> {
        if self.config.settings.load_balancer_class.is_some() {
            let summary = "a controller for one class shares none with the controller manager";
            return Ok(Finding::ok("lease", summary));
        }
        if let Some(election) = &self.election
            && let Some(held) = takeover::held_lease(&self.client, election).await?
        {
            let summary = format!(
                "{}, and the controller would wait for it",
                describe_holder(&held)
            );
            return Ok(Finding::ok("lease", summary));
        }
        if let Some(held) = takeover::upstreams_lease(&self.client).await? {
            let summary = format!(
                "{}, and the controller would write beside it; pass --leader-elect=true \
                 --leader-elect-resource-namespace={} --leader-elect-resource-name={}",
                describe_holder(&held),
                held.namespace,
                held.name
            );
            return Ok(Finding::new("lease", Level::Failed, summary));
        }
        let state = match &self.election {
            Some(lease) => format!("nobody holds {}/{}", lease.namespace, lease.name),
            None => "leader election is off".into(),
        };
        let summary = format!(
            "{state}, so the controller would write at once; stop any other controller manager first"
        );
        Ok(Finding::new("lease", Level::Warning, summary))
    }

    async fn controllers(&self, cluster: &Cluster) -> Result<Finding> {
        let settings = &self.config.settings;
        let (on, mut dropped) = (settings.controllers, Vec::new());
        let finding = Finding::ok("controllers", "none that is in use would be dropped");
        if settings.load_balancer_class.is_some() {
            return Ok(finding);
        }
        let writers = takeover::node_writers(&self.client).await?;
        let by_manager = takeover::FieldWriter::is_controller_manager;
        if let Some(writer) = writers.pod_range.filter(by_manager)
            && !on.pod_ranges
        {
            dropped.push(format!(
                "node-ipam: {} gave node {} its podCIDR; pass --allocate-node-cidrs and --cluster-cidr, or set the \
                 chart's controllers.podCIDRs",
                writer.program, writer.node
            ));
        }
        if let Some(writer) = writers.initialisation.filter(by_manager)
            && !on.node_initialisation
        {
            dropped.push(format!(
                "cloud-node: {} initialised node {}; name it in --controllers, or set the chart's \
                 controllers.nodeInitialization",
                writer.program, writer.node
            ));
        }
        if !on.routes {
            dropped.extend(self.routes_in_use(cluster).await?);
        }
        let level = if self.flags.allow_dropped_controllers {
            Level::Warning
        } else {
            Level::Failed
        };
        let summary = "these are in use, and new Nodes would go without them; if that is meant, pass \
                       --allow-dropped-controllers";
        Ok(finding.unless(dropped, level, summary))
    }

    /// Reads the route table itself, since a CNI overwrites what the Nodes' conditions say of routes.
    async fn routes_in_use(&self, cluster: &Cluster) -> Result<Option<String>> {
        let nodes = cluster.nodes.values();
        let ranges: FxHashSet<_> = nodes.flat_map(|node| &node.spec.pod_ranges).collect();
        let id = self.config.settings.route_table.as_ref();
        let Some(id) = id.filter(|_| !ranges.is_empty()) else {
            return Ok(None);
        };
        let arm = Arm::connect(&self.config).await?.read_only();
        let table = match arm.get(id.as_str(), &[]).await {
            Err(error) if error.class == Class::NotFound => return Ok(None),
            // An identity that may not read the table keeps no routes in it.
            Err(error) if error.class == Class::Forbidden => return Ok(None),
            table => table?,
        };
        let mut routed = 0;
        for route in table.property("routes").items() {
            let range = route.property("addressPrefix").text().parse();
            routed += usize::from(range.is_ok_and(|range: ipnet::IpNet| ranges.contains(&range)));
        }
        Ok((routed > 0).then(|| {
            format!(
                "route: {} has {} to Nodes; pass --configure-cloud-routes and --cluster-cidr, or set the chart's \
                 controllers.routes",
                id.describe(),
                count(routed, "route")
            )
        }))
    }
}

fn describe_holder(lease: &HeldLease) -> String {
    format!("{} holds {}/{}", lease.holder, lease.namespace, lease.name)
}
