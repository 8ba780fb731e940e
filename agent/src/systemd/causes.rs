//! Asking systemd why a unit has failed, and putting that into words.

use fleet_model::UnitName;

use super::Systemd;
use crate::manager::{BusError, Seen, unless_refused};

/// How a process ended, as in `waitid(2)`.
const EXITED: i32 = 1;

pub(super) async fn was_skipped(systemd: &Systemd, name: &UnitName) -> Result<bool, BusError> {
    let met = unless_refused(systemd.property(name, "Unit", "ConditionResult").await)?;
    let checked =
        unless_refused(systemd.property::<u64>(name, "Unit", "ConditionTimestamp").await)?;
    let result = result_of(systemd, name).await?.unwrap_or_default();
    Ok((met == Some(false) && checked != Some(0)) || result.ends_with("-condition"))
}

async fn result_of(systemd: &Systemd, name: &UnitName) -> Result<Option<String>, BusError> {
    let (initial, rest) = name.unit_type().split_at(1);
    unless_refused(systemd.property(name, &(initial.to_uppercase() + rest), "Result").await)
}

pub(super) async fn trouble(
    systemd: &Systemd,
    name: &UnitName,
    seen: &Seen,
) -> Result<Option<String>, BusError> {
    if seen.state.load != "loaded" {
        let error = unless_refused(systemd.property(name, "Unit", "LoadError").await)?;
        let (_, message): (String, String) = error.unwrap_or_default();
        return Ok(Some(format!("systemd rejects the file ({}): {message}", seen.state.load)));
    }
    let restarting = seen.state.sub.starts_with("auto-restart");
    if !seen.is_failed() && !restarting {
        return Ok(None);
    }
    let result = result_of(systemd, name).await?.unwrap_or_else(|| "failed".into());
    if name.unit_type() != "service" {
        return Ok(Some(describe_other(name.unit_type(), &result)));
    }
    let number = async |property| unless_refused(systemd.property(name, "Service", property).await);
    let (code, status) = (number("ExecMainCode").await?, number("ExecMainStatus").await?);
    let cause = describe(&result, code.zip(status).unwrap_or_default());
    Ok(Some(if restarting { format!("{cause}, and systemd is restarting it") } else { cause }))
}

/// For a unit that is no service, and so has no main process.
fn describe_other(unit_type: &str, result: &str) -> String {
    match (unit_type, result) {
        ("mount", "exit-code") => "mount(8) failed; its message is in the unit's journal".into(),
        ("socket", "resources") => "it cannot listen; its address may be in use".into(),
        (_, "timeout") => "it timed out".into(),
        _ => format!("systemd gives the result {result:?}"),
    }
}

fn describe(result: &str, main_process: (i32, i32)) -> String {
    match (result, main_process) {
        (_, (EXITED, 203)) => "its program could not be executed (status 203/EXEC)".into(),
        ("exit-code" | "success" | "start-limit-hit", (EXITED, status))
            if status != 0 || result == "success" =>
        {
            format!("its process exited with status {status}")
        }
        ("signal" | "core-dump", (code, signal)) if code > EXITED => {
            format!("its process was killed by signal {signal}")
        }
        ("exit-code" | "signal" | "core-dump", _) => {
            format!("a command such as ExecStartPre= failed ({result})")
        }
        ("timeout", _) => "it timed out".into(),
        _ => format!("systemd gives the result {result:?}"),
    }
}
