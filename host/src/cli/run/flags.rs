//! The flags that say how the process runs, under upstream's names. `check` takes them too.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{bail, ensure};

use super::ignored::IgnoredFlags;
use crate::{
    cluster::leader::Election,
    config::{Switch, path, period},
    model::Settings,
    telemetry::server::Options,
};

#[derive(clap::Args)]
pub struct ProcessFlags {
    /// Run beside another controller manager: take no Lease, write nothing, and log what would change
    #[arg(long, help_heading = "Configuration", switch = false)]
    pub shadow: bool,
    /// Take up changes to azure.json without a restart
    #[arg(long, help_heading = "Configuration", switch = true)]
    pub(super) enable_dynamic_reloading: bool,
    #[arg(long, hide = true, value_parser = ["azure", "external", ""])]
    cloud_provider: Option<String>,
    #[arg(long, hide = true)]
    node_filter_requirements: Option<String>,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    pub(super) server: ServerFlags,
    #[command(flatten)]
    pub(super) ignored: IgnoredFlags,
}

impl ProcessFlags {
    /// Finds what is wrong with the flags alone.
    pub fn check(&self) -> anyhow::Result<()> {
        let filter = self.node_filter_requirements.as_deref();
        ensure!(
            filter.is_none_or(|filter| filter.trim().is_empty()),
            "--node-filter-requirements is not supported, and without it the Nodes that it hides would be joined to \
             backend pools, tainted and deleted; label those kubernetes.azure.com/managed=false, and remove the flag"
        );
        self.server.options()?;
        self.election.election().map_or(Ok(()), |it| it.check())
    }

    pub(super) fn elects(&self) -> bool {
        self.election.leader_elect
    }

    /// The election that the flags describe, even in shadow mode, where the controller takes no part in it.
    pub fn election(&self, settings: &Settings) -> Option<Election> {
        Some(self.election.election()?.for_class(settings))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
struct ElectionFlags {
    /// Act only while holding the Lease
    #[arg(long, switch = true)]
    leader_elect: bool,
    /// How long others wait after the leader's last renewal
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    leader_elect_renew_deadline: Duration,
    /// The time between renewals
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    leader_elect_retry_period: Duration,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value_t = Election::default().name)]
    leader_elect_resource_name: String,
    /// The Lease's namespace
    #[arg(long, value_name = "NAMESPACE", default_value_t = Election::default().namespace)]
    leader_elect_resource_namespace: String,
    #[arg(long, hide = true, value_parser = ["leases", "endpointsleases", "configmapsleases"])]
    leader_elect_resource_lock: Option<String>,
}

impl ElectionFlags {
    fn election(&self) -> Option<Election> {
        self.leader_elect.then(|| Election {
            namespace: self.leader_elect_resource_namespace.clone(),
            name: self.leader_elect_resource_name.clone(),
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Probes and metrics")]
pub struct ServerFlags {
    /// The https port of /healthz, /readyz and /metrics; 0 for none
    #[arg(long, value_name = "PORT", default_value_t = 10258)]
    secure_port: u16,
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The server's certificate, in PEM [default: a self-signed one]
    #[arg(long, value_name = "FILE", value_parser = path)]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", value_parser = path)]
    tls_private_key_file: Option<PathBuf>,
    /// Paths that need no authorisation, besides the probes
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    authorization_always_allow_paths: Vec<String>,
}

impl ServerFlags {
    pub fn options(&self) -> anyhow::Result<Option<Options>> {
        let given =
            |path: &Option<PathBuf>| path.clone().filter(|path| !path.as_os_str().is_empty());
        let certificate = match (
            given(&self.tls_cert_file),
            given(&self.tls_private_key_file),
        ) {
            (Some(_), None) | (None, Some(_)) => {
                bail!("give both --tls-cert-file and --tls-private-key-file")
            }
            (certificate, key) => certificate.zip(key),
        };
        let (address, open_paths) = (
            (self.bind_address, self.secure_port).into(),
            self.authorization_always_allow_paths.clone(),
        );
        Ok((self.secure_port != 0).then_some(Options {
            address,
            certificate,
            open_paths,
        }))
    }
}
