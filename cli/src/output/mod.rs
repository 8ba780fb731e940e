//! How things are printed. Nothing here decides anything.
//!
//! Users' text may hold escape codes, so `stream` is the only way out, and it takes `SafeText`.

pub(crate) mod diff;
pub(crate) mod json;
pub(crate) mod moves;
pub(crate) mod problems;
pub(crate) mod relay;
pub(crate) mod rollouts;
mod safe_text;
pub(crate) mod stream;
pub(crate) mod table;
pub(crate) mod terminal;

use std::fmt::Arguments;

use clap::builder::styling::AnsiColor;
use fleet_model::MachineId;
use fleet_proto::v1::machine::Availability;
use fleet_proto::v1::{MachineRef, State};
use safe_text::SafeText;
use stream::{Content, Stream};

macro_rules! say {
    ($($format:tt)*) => { $crate::output::print(format_args!("{}\n", format_args!($($format)*))) };
}

macro_rules! complain {
    ($($format:tt)*) => { $crate::output::print_error(format_args!($($format)*)) };
}

pub(crate) use {complain, say};

/// A reader that has gone, as `head` does, is no reason to leave a command half done.
pub(crate) fn print(text: impl Into<SafeText>) {
    Stream::Stdout.write(&text.into());
}

/// Prints a file's contents: exactly into a pipe or a file, and escaped on a terminal.
pub(crate) fn print_file(contents: &str) {
    Stream::Stdout.relay(contents.as_bytes(), Content::Data);
}

pub(crate) fn print_error(text: Arguments) {
    Stream::Stderr.write(&format_args!("{text}\n").into());
}

pub(crate) fn print_failure(error: &anyhow::Error) {
    print_with_red_label("Error", &format!(": {error:#}\n"));
}

/// clap quotes the command line unescaped, and a shell's glob can put any file's name there.
pub(crate) fn print_usage_error(error: &clap::Error) {
    const LABEL: &str = "error";
    let text = error.render().to_string();
    match text.strip_prefix(LABEL) {
        Some(rest) => print_with_red_label(LABEL, rest),
        None => complain!("{}", text.trim_end()),
    }
}

fn print_with_red_label(label: &str, rest: &str) {
    let mut text = SafeText::default();
    text.push_coloured(label, Stream::Stderr.colour(AnsiColor::Red));
    text.push(rest);
    Stream::Stderr.write(&text);
}

pub(crate) fn machine_id(id: &str, full: bool) -> String {
    if full {
        id.to_owned()
    } else {
        format!("{}...", id.get(..MachineId::SHORT_CHARS).unwrap_or(id))
    }
}

pub(crate) fn machine(MachineRef { id, ip }: &MachineRef, full: bool) -> String {
    let id = machine_id(id, full);
    if ip.is_empty() { id } else { format!("{id}/{ip}") }
}

pub(crate) fn hash(hash: &str, full: bool) -> String {
    hash.get(..7).filter(|_| !full).unwrap_or(hash).to_owned()
}

pub(crate) fn state(state: State) -> &'static str {
    match state {
        State::Unspecified => "",
        State::Inactive => "inactive",
        State::Loaded => "loaded",
        State::Launched => "launched",
    }
}

pub(crate) fn availability(availability: Availability) -> &'static str {
    match availability {
        Availability::Open => "open",
        Availability::Cordoned => "cordoned",
        Availability::Drained => "drained",
    }
}

pub(crate) fn time(seconds: u64) -> String {
    // The most that the format has digits for.
    const YEAR_9999: u64 = 253_402_300_799;
    let since_1970 = std::time::Duration::from_secs(seconds.min(YEAR_9999));
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since_1970).to_string()
}
