//! What commands print on standard output.

use std::{
    fmt::Display,
    io::{ErrorKind, Write},
};

use clap::ValueEnum;
use serde::Serialize;

use super::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text", help_heading = None::<&str>)]
    output: Format,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }
}

/// Prints whole lines, with colour only on a terminal. A reader that has gone, such as `head`, is no error.
pub fn print(text: impl Display) {
    let text = text.to_string();
    let written = writeln!(
        anstream::stdout().lock(),
        "{}",
        text.strip_suffix('\n').unwrap_or(&text)
    );
    if let Err(error) = written
        && error.kind() != ErrorKind::BrokenPipe
    {
        eprintln!("error: cannot write the output: {error}");
        std::process::exit(Outcome::Failed as i32);
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?);
    Ok(())
}
