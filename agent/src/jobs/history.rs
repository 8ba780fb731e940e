//! Checks a run that seems to have succeeded against what systemd has logged of it.
//!
//! A unit that is inactive and has not failed looks the same after a success, after someone has
//! stopped it, and after `systemctl reset-failed`. And `systemctl restart` makes one run of two.

use std::io;

use fleet_model::{RunEnd, RunOutcome, UnitName, WallTime};
use serde::Deserialize;

use super::output::journalctl;
use crate::settings::SystemdScope;

/// Who has seen a run from its start to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    ThisDaemon,
    /// An earlier daemon has started it, so it may have ended while there was none.
    Nobody,
}

/// One of systemd's own messages about a unit.
#[derive(Default, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Message {
    job_type: Option<String>,
    job_result: Option<String>,
    unit_result: Option<String>,
}

/// The end as it is to be recorded. The journal must have been synced.
pub(super) async fn checked(
    name: &UnitName,
    scope: SystemdScope,
    started: WallTime,
    witness: Witness,
    end: RunEnd,
) -> RunEnd {
    if end.outcome != RunOutcome::Succeeded {
        return end;
    }
    let messages = read(name, scope, started).await.unwrap_or_else(|error| {
        tracing::warn!(unit = %name, "systemd's log of {name} cannot be read: {error}");
        Vec::new()
    });
    judge(&messages, witness, end)
}

async fn read(name: &UnitName, scope: SystemdScope, since: WallTime) -> io::Result<Vec<Message>> {
    let unit = name.in_systemd();
    let mut arguments = vec![
        "--quiet".into(),
        "--output=json".into(),
        "--output-fields=JOB_TYPE,JOB_RESULT,UNIT_RESULT".into(),
        format!("--since={}", since.for_journal()),
    ];
    match scope {
        SystemdScope::System => arguments.extend(["_PID=1".into(), format!("UNIT={unit}")]),
        SystemdScope::User => arguments.push(format!("USER_UNIT={unit}")),
    }
    let printed = journalctl(scope, &arguments).await?;
    Ok(serde_json::Deserializer::from_slice(&printed).into_iter().collect::<Result<_, _>>()?)
}

fn judge(messages: &[Message], witness: Witness, success: RunEnd) -> RunEnd {
    let otherwise =
        |outcome, detail: String| RunEnd { outcome, exit: None, detail, ..success.clone() };
    // What comes before the start may be the late news of an earlier run.
    let is_start = |message: &Message| message.job_type.as_deref() == Some("start");
    for message in messages.iter().skip_while(|message| !is_start(message)) {
        if let Some(result) = &message.unit_result {
            return otherwise(
                RunOutcome::Failed,
                format!("systemd has logged it as failed ({result})"),
            );
        }
        match (message.job_type.as_deref(), message.job_result.as_deref()) {
            (Some("start"), Some("done")) => return success,
            (Some("stop" | "restart"), _) => {
                return otherwise(
                    RunOutcome::Failed,
                    "it was stopped or restarted on its machine".into(),
                );
            }
            _ => {}
        }
    }
    match witness {
        // A host may keep no such log, and systemd has told this daemon that the start was done.
        Witness::ThisDaemon => success,
        Witness::Nobody => {
            otherwise(RunOutcome::Lost, "it ended while fleetd was not running".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(log: &[&str], witness: Witness) -> RunOutcome {
        let message = |line: &&str| match line.split(' ').collect::<Vec<_>>()[..] {
            ["result", result] => {
                Message { unit_result: Some(result.into()), ..Message::default() }
            }
            ref words => Message {
                job_type: Some(words[0].into()),
                job_result: words.get(1).map(|result| (*result).into()),
                unit_result: None,
            },
        };
        let messages: Vec<_> = log.iter().map(message).collect();
        judge(&messages, witness, RunEnd::new(RunOutcome::Succeeded, WallTime(1), "")).outcome
    }

    #[test]
    fn only_the_first_end_after_the_start_counts() {
        for witness in [Witness::ThisDaemon, Witness::Nobody] {
            let late_news = ["stop done", "start", "start done", "start", "result signal"];
            assert_eq!(outcome(&late_news, witness), RunOutcome::Succeeded);
            assert_eq!(outcome(&["start", "result exit-code"], witness), RunOutcome::Failed);
            let restarted = ["start", "restart done", "start", "start done"];
            assert_eq!(outcome(&restarted, witness), RunOutcome::Failed);
        }
    }

    #[test]
    fn with_no_log_a_success_needs_a_witness() {
        assert_eq!(outcome(&[], Witness::ThisDaemon), RunOutcome::Succeeded);
        assert_eq!(outcome(&[], Witness::Nobody), RunOutcome::Lost);
    }
}
