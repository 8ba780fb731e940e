//! Finding a run's output in the journal of its machine.

use serde::Deserialize;

use super::time::WallTime;
use crate::name::UnitName;

/// Where to begin.
#[derive(Clone, Copy)]
pub enum JournalStart<'a> {
    At(WallTime),
    AfterCursor(&'a str),
}

/// One line that a run has printed.
#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct JournalEntry {
    #[serde(rename = "__CURSOR")]
    pub cursor: String,
    #[serde(rename = "MESSAGE")]
    message: Option<Message>,
}

/// journalctl gives a message that is not printable as an array of bytes.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
enum Message {
    Text(String),
    Bytes(Vec<u8>),
}

impl WallTime {
    /// The time as journalctl's `--since` and `--until` take it.
    pub fn for_journal(self) -> String {
        format!("@{}.{:06}", self.seconds(), self.0 % 1_000_000)
    }
}

impl JournalEntry {
    /// The arguments that have journalctl print the job's entries, one to a line. What systemd itself
    /// says of the unit is left out.
    pub fn query(
        unit: &UnitName,
        is_user_unit: bool,
        start: JournalStart,
        until: Option<WallTime>,
    ) -> Vec<String> {
        let field = if is_user_unit { "_SYSTEMD_USER_UNIT" } else { "_SYSTEMD_UNIT" };
        let format = ["--quiet", "--all", "--output=json", "--output-fields=MESSAGE"];

        let mut arguments = Vec::from(format.map(String::from));
        arguments.push(match start {
            JournalStart::At(time) => format!("--since={}", time.for_journal()),
            JournalStart::AfterCursor(cursor) => format!("--after-cursor={cursor}"),
        });
        arguments.extend(until.map(|time| format!("--until={}", time.for_journal())));
        arguments.push(format!("{field}={}", unit.in_systemd()));
        // Podman's monitor runs in the same unit, and logs its own warnings through syslog.
        if unit.is_container() {
            arguments.push("_TRANSPORT=stdout".into());
        }
        arguments
    }

    /// Reads one line of the answer.
    pub fn parse(line: &[u8]) -> Result<Self, serde_json::Error> {
        serde_json::from_slice(line)
    }

    /// The message, with a line ending.
    pub fn line(&self) -> Vec<u8> {
        let message = match &self.message {
            Some(Message::Text(text)) => text.as_bytes(),
            Some(Message::Bytes(bytes)) => bytes,
            None => &[],
        };
        [message, b"\n"].concat()
    }
}
