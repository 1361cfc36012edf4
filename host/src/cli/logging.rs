//! Sets up logging. Logs go to standard error, so that they never mix with a command's result.

use anstream::{AutoStream, ColorChoice};
use tracing_subscriber::EnvFilter;

use super::output::Format;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Args {
    /// Detail: 4 adds debug messages, 6 every call to ARM. RUST_LOG overrides it
    #[arg(short, long, global = true, value_name = "LEVEL", default_value_t = 0)]
    v: u8,
    /// How to write logs
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    logging_format: Format,
}

impl Args {
    pub fn is_json(&self) -> bool {
        self.logging_format == Format::Json
    }

    /// A command that prints a result keeps quiet about its work unless it is asked.
    pub fn start(&self, is_controller: bool) {
        let level = match self.v {
            0 if !is_controller => "warn",
            0..4 => "info",
            4..6 => "debug",
            6.. => "trace",
        };
        // These libraries log failures that poolkeeper reports itself, in better words.
        let usual = format!(
            "warn,kube_client=off,typespec_client_core=off,rustls_platform_verifier=off,poolkeeper={level}"
        );
        let chosen = std::env::var("RUST_LOG")
            .ok()
            .filter(|directives| !directives.is_empty());
        let logs =
            tracing_subscriber::fmt().with_env_filter(EnvFilter::new(chosen.unwrap_or(usual)));
        let logs = logs.with_writer(std::io::stderr).log_internal_errors(false);
        if self.is_json() {
            logs.json().flatten_event(true).init();
        } else {
            logs.with_target(false)
                .with_ansi(AutoStream::choice(&std::io::stderr()) != ColorChoice::Never)
                .init();
        }
    }
}
