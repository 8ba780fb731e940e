//! Reads the last lines that a run has printed from the journal.

use std::io;
use std::time::Duration;

use fleet_model::{JournalEntry, JournalStart, RunOutput, UnitName, WallTime};

use crate::settings::SystemdScope;
use crate::systemd::tools;

const JOURNAL_TIMEOUT: Duration = Duration::from_secs(10);

/// What stands for a secret's value.
const REDACTED: &str = "[secret]";
/// Anything shorter would be found all over the output.
const SHORTEST_REDACTED: usize = 4;

/// Returns the output, and a time by which the journal had all of it. The output goes into etcd and
/// into backups, so the values of the job's secrets are taken out.
pub(super) async fn read_output(
    name: &UnitName,
    scope: SystemdScope,
    started: WallTime,
    secrets: &[String],
) -> (RunOutput, WallTime) {
    // journald answers this only when it has read all that it has been sent. Only root may ask.
    let synced = journalctl(SystemdScope::System, &["--sync".into()]).await;
    let complete_at = WallTime::now();
    let output = match last_lines(name, scope, started).await {
        Ok(printed) => {
            let kept = redacted(&printed, secrets);
            RunOutput { is_whole: kept.is_whole && synced.is_ok(), ..kept }
        }
        Err(error) => {
            tracing::warn!(unit = %name, "the output of {name} cannot be read: {error}");
            RunOutput::default()
        }
    };
    (output, complete_at)
}

/// It reads one line more than is kept, which shows whether there were more.
async fn last_lines(
    name: &UnitName,
    scope: SystemdScope,
    started: WallTime,
) -> io::Result<Vec<u8>> {
    let mut arguments = vec!["--reverse".into(), format!("--lines={}", RunOutput::MAX_LINES + 1)];
    let is_user_unit = scope == SystemdScope::User;
    arguments.extend(JournalEntry::query(name, is_user_unit, JournalStart::At(started), None));

    let mut printed = Vec::new();
    for line in journalctl(scope, &arguments).await?.split_inclusive(|byte| *byte == b'\n').rev() {
        printed.extend(JournalEntry::parse(line)?.line());
    }
    Ok(printed)
}

pub(super) async fn journalctl(scope: SystemdScope, arguments: &[String]) -> io::Result<Vec<u8>> {
    tools::run_to_success("journalctl", scope, arguments, JOURNAL_TIMEOUT).await
}

/// A value of several lines may be printed in part, so each of its lines is looked for.
fn redacted(printed: &[u8], secrets: &[String]) -> RunOutput {
    let mut text = String::from_utf8_lossy(printed).into_owned();
    for line in secrets.iter().flat_map(|value| value.lines()).map(str::trim) {
        if line.len() >= SHORTEST_REDACTED {
            text = text.replace(line, REDACTED);
        }
    }
    let kept = RunOutput::of(text.as_bytes());
    RunOutput { is_whole: kept.tail.as_bytes() == printed, ..kept }
}
