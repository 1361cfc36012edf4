//! Reads the command line under each of the program's names, and keeps the help of the read-only commands short.

use std::{ffi::OsString, path::Path};

use clap::{Arg, ArgGroup, Args, Command, CommandFactory, FromArgMatches};

use super::Cli;
use crate::config::Flags;

/// The group of the flags that say where azure.json is.
const AZURE_JSON: &str = "azure_json";

pub(super) fn parse() -> Cli {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let program = arguments.first().map(Path::new).and_then(Path::file_stem);
    let program = program.unwrap_or_default().to_string_lossy().into_owned();
    let mut command = command();
    if program == "kubectl-poolkeeper" {
        command = command.bin_name("kubectl poolkeeper");
    }
    // Under upstream's name the subcommand may be left out, so that upstream's manifests need only another image.
    if program.ends_with("cloud-controller-manager") {
        let parsed = (command.clone().ignore_errors(true)).try_get_matches_from(&arguments);
        if parsed.is_ok_and(|matches| matches.subcommand().is_none()) {
            arguments.insert(1, "run".into());
        }
    }
    Cli::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}

pub(super) fn command() -> Command {
    Cli::command().mut_subcommands(|command| match command.get_name() {
        "plan" | "pools" | "snapshot" => hide_controller_flags(command),
        "explain" => command.mut_subcommands(hide_controller_flags),
        _ => command,
    })
}

/// For a command that asks the running controller unless it is given azure.json. The controller's flags matter only
/// with that file, so they are hidden from the help, and refused without it.
fn hide_controller_flags(command: Command) -> Command {
    let flags = Flags::augment_args(Command::new("flags"));
    let is_controller_flag = |arg: &Arg| flags.get_arguments().any(|flag| flag == arg);
    let config_flags = ["cloud_config", "cloud_config_secret_name"];
    let command = command.mut_args(|arg| match arg.get_id().as_str() {
        "cloud_config" => arg
            .help("Read Azure with this azure.json, and do not ask the controller. Add the flags that `run` has")
            .help_heading("Cluster"),
        "load_balancer_class" => arg
            .help("Ask the controller that serves this class")
            .help_heading("Cluster"),
        "cloud_config_secret_name" | "master" => arg.hide(true),
        _ if is_controller_flag(&arg) => arg.hide(true).requires(AZURE_JSON),
        _ => arg,
    });
    command.group(ArgGroup::new(AZURE_JSON).args(config_flags).multiple(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(line: &str) -> Result<(), String> {
        let parsed = command().try_get_matches_from(line.split(' '));
        parsed.map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn a_flag_that_the_controllers_answer_would_ignore_is_refused() {
        let error = outcome("poolkeeper explain node a --cluster-name prod").unwrap_err();
        assert!(error.contains("--cloud-config <FILE>"), "{error}");
        for line in [
            "poolkeeper plan --load-balancer-class example.com/trial",
            "poolkeeper plan --cluster-name prod --cloud-config azure.json",
            "poolkeeper pools --cluster-name prod --cloud-config= --cloud-config-secret-name azure",
        ] {
            assert_eq!(outcome(line), Ok(()));
        }
    }

    #[test]
    fn the_help_of_explain_fits_on_a_screen() {
        let help = outcome("poolkeeper explain service --help").unwrap_err();
        assert!(help.lines().count() <= 40, "{help}");
    }
}
