//! Text for a terminal. Much of it comes from annotations, policies and Azure, so control characters are shown escaped.

use std::fmt::{self, Display, Write};

use anstyle::{AnsiColor, Style};

pub use crate::model::some_of;
use crate::policy::Mode;

pub const PLAIN: Style = Style::new();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl Display) {
        self.marked(PLAIN, "", text);
    }

    /// A line that begins with a few words in colour.
    pub fn marked(&mut self, style: Style, mark: impl Display, text: impl Display) {
        let _ = writeln!(self.0, "{style}{}{style:#}{}", escaped(mark), escaped(text));
    }

    /// Leaves an empty line, except at the top.
    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    pub fn heading(&mut self, text: impl Display) {
        self.gap();
        self.marked(Style::new().bold(), text, "");
    }

    pub fn field(&mut self, name: &str, value: impl Display) {
        self.line(format_args!("  {name:<16} {value}"));
    }

    /// A heading and its lines, or nothing if there are none.
    pub fn list(&mut self, heading: &str, lines: impl IntoIterator<Item = impl Display>) {
        for (position, line) in lines.into_iter().enumerate() {
            if position == 0 {
                self.heading(heading);
            }
            self.line(format_args!("  {line}"));
        }
    }
}

impl Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn escaped(text: impl Display) -> String {
    let mut safe = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe
}

/// What follows a policy's name or digest to show its mode.
pub fn mode_suffix(mode: Mode) -> &'static str {
    match mode {
        Mode::Enforce => "",
        Mode::Monitor => " (monitor)",
    }
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal_or_forge_a_line() {
        let mut page = Page::default();
        page.line("a\x1b[2J\nb");
        assert_eq!(page.to_string(), "a\\u{1b}[2J\\nb\n");
    }
}
