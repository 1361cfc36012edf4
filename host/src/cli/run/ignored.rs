//! Upstream's flags that have no meaning here. They are accepted so that an existing manifest keeps working.

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, parser::ValueSource};
use tracing::info;

use crate::config::Switch;

const SWITCHES: &str = "\
    add-dir-header allow-untagged-cloud alsologtostderr authentication-skip-lookup \
    authentication-tolerate-lookup-failure contention-profiling disable-http2-serving enable-leader-migration \
    log-json-split-stream log-text-split-stream logtostderr one-output permit-address-sharing permit-port-sharing \
    profiling skip-headers skip-log-headers use-service-account-credentials";

const WITH_VALUES: &str = "\
    address allow-metric-labels allow-metric-labels-manifest authentication-kubeconfig \
    authentication-token-webhook-cache-ttl authorization-kubeconfig authorization-webhook-cache-authorized-ttl \
    authorization-webhook-cache-unauthorized-ttl cert-dir client-ca-file concurrent-node-syncs \
    concurrent-service-syncs controller-start-interval disabled-metrics emulated-version \
    external-cloud-volume-plugin feature-gates http2-max-streams-per-connection kube-api-burst \
    kube-api-content-type kube-api-qps leader-migration-config log-backtrace-at log-dir log-file log-file-max-size \
    log-flush-frequency min-resync-period node-sync-period port \
    requestheader-allowed-names requestheader-client-ca-file requestheader-extra-headers-prefix \
    requestheader-group-headers requestheader-uid-headers requestheader-username-headers \
    route-reconciliation-period show-hidden-metrics-for-version stderrthreshold tls-cipher-suites \
    tls-curve-preferences tls-min-version tls-sni-cert-key vmodule";

/// The ignored flags that are on the command line.
pub struct IgnoredFlags(Vec<&'static str>);

impl IgnoredFlags {
    pub fn log(&self) {
        if !self.0.is_empty() {
            info!(
                "these flags have no effect in poolkeeper: --{}",
                self.0.join(", --")
            );
        }
    }
}

impl FromArgMatches for IgnoredFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let names = SWITCHES.split(' ').chain(WITH_VALUES.split(' '));
        Ok(Self(
            names
                .filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for IgnoredFlags {
    fn augment_args(command: Command) -> Command {
        // Go's flags take underscores for dashes, and the logging flags are usually written so.
        let flag = |name: &'static str| {
            Arg::new(name)
                .long(name)
                .aliases(name.contains('-').then(|| name.replace('-', "_")))
                .hide(true)
        };
        let switches = SWITCHES.split(' ').map(|name| flag(name).switch(false));
        command.args(switches).args(
            WITH_VALUES
                .split(' ')
                .map(|name| flag(name).action(ArgAction::Append)),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
