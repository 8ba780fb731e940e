//! How things are printed. Nothing here decides anything.

pub(crate) mod diff;
pub(crate) mod json;
pub(crate) mod moves;
pub(crate) mod problems;
pub(crate) mod rollouts;
pub(crate) mod table;
pub(crate) mod terminal;

use std::fmt::Arguments;
use std::io::{ErrorKind, Write};

use clap::builder::styling::AnsiColor;
use fleet_model::MachineId;
use fleet_proto::v1::machine::Availability;
use fleet_proto::v1::{MachineRef, State};
use terminal::{above_spinner, has_colour, painted};

macro_rules! say {
    ($($format:tt)*) => { $crate::output::print(format_args!("{}\n", format_args!($($format)*))) };
}

macro_rules! complain {
    ($($format:tt)*) => { $crate::output::print_error(format_args!($($format)*)) };
}

pub(crate) use {complain, say};

/// A reader that has gone, as `head` does, is no reason to leave a command half done.
pub(crate) fn print(text: Arguments) {
    relay(text.to_string().as_bytes());
}

/// Says whether there is still a reader.
pub(crate) fn relay(bytes: &[u8]) -> bool {
    let mut stdout = std::io::stdout().lock();
    match above_spinner(|| stdout.write_all(bytes).and_then(|()| stdout.flush())) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            complain!("Error: cannot write the output: {error}");
            std::process::exit(1);
        }
        outcome => outcome.is_ok(),
    }
}

pub(crate) fn print_error(text: Arguments) {
    // There is nowhere left to report a failure of this.
    _ = above_spinner(|| writeln!(std::io::stderr(), "{text}"));
}

pub(crate) fn print_failure(error: &anyhow::Error) {
    let label = if has_colour(&std::io::stderr()) {
        painted("Error", AnsiColor::Red)
    } else {
        "Error".into()
    };
    complain!("{label}: {error:#}");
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
