//! How single values are written, in tables and in sentences alike.

use std::time::{Duration, UNIX_EPOCH};

use fleet_model::MachineId;
use fleet_proto::v1::machine::Availability;
use fleet_proto::v1::{MachineRef, State};

const SHORT_HASH_CHARS: usize = 7;

/// Whether IDs and hashes are cut short, or whole as `--full` asks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Length {
    Short,
    Full,
}

/// A machine's ID, as in `2c250b5a...`.
pub(crate) fn machine_id(id: &str, length: Length) -> String {
    match length {
        Length::Short => format!("{}...", id.get(..MachineId::SHORT_CHARS).unwrap_or(id)),
        Length::Full => id.to_owned(),
    }
}

/// A machine's ID and address, as in `2c250b5a.../10.0.0.1`.
pub(crate) fn machine(machine: &MachineRef, length: Length) -> String {
    let id = machine_id(&machine.id, length);
    if machine.ip.is_empty() { id } else { format!("{id}/{}", machine.ip) }
}

/// The hash of a unit's text.
pub(crate) fn hash(hash: &str, length: Length) -> String {
    match length {
        Length::Short => hash.get(..SHORT_HASH_CHARS).unwrap_or(hash).to_owned(),
        Length::Full => hash.to_owned(),
    }
}

/// A unit's desired or current state.
pub(crate) fn state(state: State) -> &'static str {
    match state {
        State::Unspecified => "",
        State::Inactive => "inactive",
        State::Loaded => "loaded",
        State::Launched => "launched",
    }
}

/// Whether a machine takes new units.
pub(crate) fn availability(availability: Availability) -> &'static str {
    match availability {
        Availability::Open => "open",
        Availability::Cordoned => "cordoned",
        Availability::Drained => "drained",
    }
}

/// Seconds since 1970, in RFC 3339.
pub(crate) fn time(seconds: u64) -> String {
    // The format has no digits for a later time.
    const END_OF_YEAR_9999: u64 = 253_402_300_799;
    let since_1970 = Duration::from_secs(seconds.min(END_OF_YEAR_9999));
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_1970).to_string()
}

/// A string of the API, where an empty one stands for none.
pub(crate) fn non_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

/// A table's cell, where `-` stands for nothing.
pub(crate) fn or_dash(text: &str) -> String {
    non_empty(text).unwrap_or("-").to_owned()
}

/// A value that may be absent, which is then empty.
pub(crate) fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
