//! Everything that is printed. Data goes to standard output and the rest to standard error.
//!
//! `println!` is never used: it panics on a closed pipe.

pub(crate) mod access;
pub(crate) mod as_of;
pub(crate) mod clocks;
pub(crate) mod cluster;
mod descriptor;
pub(crate) mod did_you_mean;
pub(crate) mod event_line;
pub(crate) mod hosts;
pub(crate) mod inventory;
pub(crate) mod keyboard;
pub(crate) mod lifecycle;
pub(crate) mod namespaces;
pub(crate) mod parquet;
pub(crate) mod progress;
pub(crate) mod rollout;
pub(crate) mod rows;
mod scaling;
pub(crate) mod scheduling;
pub(crate) mod services;
pub(crate) mod simulation;
mod table;
mod text;
pub(crate) mod usage;
pub(crate) mod views;
pub(crate) mod volumes;
pub(crate) mod watches;

use std::{
    fmt::{self, Display},
    io::{self, IsTerminal},
    sync::LazyLock,
};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::{Result, anyhow};
use serde::Serialize;
use text::{age, line, pairs};
pub(crate) use text::{counted, escape, job_words, shell_word};

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const BUSY: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default();

/// Whoever read the output has gone, as `head` does. That is no error.
#[derive(Debug)]
pub(crate) struct PipeClosed;

impl Display for PipeClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for PipeClosed {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// True on a terminal, unless `NO_COLOR` or `TERM` says otherwise.
    pub(crate) fn has_colour(self) -> bool {
        static CHOICES: LazyLock<[ColorChoice; 2]> = LazyLock::new(|| {
            [AutoStream::choice(&io::stdout()), AutoStream::choice(&io::stderr())]
        });
        CHOICES[self as usize] != ColorChoice::Never
    }

    pub(crate) fn is_terminal(self) -> bool {
        match self {
            Stream::Stdout => io::IsTerminal::is_terminal(&io::stdout()),
            Stream::Stderr => io::IsTerminal::is_terminal(&io::stderr()),
        }
    }

    /// Writes the bytes as they are, at once.
    pub(crate) fn write(self, bytes: &[u8]) -> Result<()> {
        let written = match self {
            Stream::Stdout => descriptor::write_all(io::stdout().lock(), bytes),
            Stream::Stderr => descriptor::write_all(io::stderr().lock(), bytes),
        };
        written.map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => PipeClosed.into(),
            _ => anyhow!("cannot write the output: {error}"),
        })
    }
}

/// A phase or a state has the same colour wherever it appears.
fn style_of(word: &str) -> Style {
    match word {
        "running" | "ready" | "completed" | "succeeded" => GOOD,
        "failed" | "lost" => BAD,
        "stopped" | "suspended" => DIM,
        _ => BUSY,
    }
}

fn paint(text: &str, style: Style, colour: bool) -> String {
    if colour { format!("{style}{text}{style:#}") } else { text.into() }
}

/// Prints text that is already laid out and escaped.
pub(crate) fn print(text: &str) -> Result<()> {
    Stream::Stdout.write(text.as_bytes())
}

pub(crate) fn print_line(text: impl Display) -> Result<()> {
    print(&line(text.to_string()))
}

/// One line for programs, indented for people.
pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    let json = if io::stdout().is_terminal() {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    };
    print(&(json? + "\n"))
}

pub(crate) fn note(message: impl Display) {
    say("", message);
}

pub(crate) fn warn(message: impl Display) {
    say(&paint("warning: ", BUSY.bold(), Stream::Stderr.has_colour()), message);
}

pub(crate) fn error(message: impl Display) {
    say(&paint("error: ", BAD.bold(), Stream::Stderr.has_colour()), message);
}

fn say(label: &str, message: impl Display) {
    let line = format!("{label}{}\n", escape(&message.to_string()));
    // There is nowhere left to report that standard error failed.
    progress::hidden_during(|| drop(Stream::Stderr.write(line.as_bytes())));
}
