//! Asking systemd why a unit has failed, and putting that into words.

use fleet_model::{ProcessExit, SystemdName};

use super::bus::Systemd;
use crate::manager::{BusError, ObservedState, unless_refused};
use crate::names::unit_type;

/// The code of `waitid(2)` for a process that has exited. Higher ones are for signals.
const CLD_EXITED: i32 = 1;
/// The status with which systemd says that it could not execute the program.
const EXIT_EXEC: u8 = 203;
/// The start of the sub-states in which a service waits for `Restart=`.
const AUTO_RESTART: &str = "auto-restart";

pub(super) async fn was_skipped(systemd: &Systemd, name: &SystemdName) -> Result<bool, BusError> {
    let met = unless_refused(systemd.property(name, "Unit", "ConditionResult").await)?;
    let checked_at: Option<u64> =
        unless_refused(systemd.property(name, "Unit", "ConditionTimestamp").await)?;
    // The result is false, too, before the conditions have ever been checked.
    let has_unmet_condition = met == Some(false) && checked_at != Some(0);
    let result = result_of(systemd, name).await?.unwrap_or_default();
    Ok(has_unmet_condition || result.ends_with("-condition"))
}

pub(super) async fn failure_cause(
    systemd: &Systemd,
    name: &SystemdName,
    observed: &ObservedState,
) -> Result<Option<String>, BusError> {
    if !observed.is_loaded() {
        let error = unless_refused(systemd.property(name, "Unit", "LoadError").await)?;
        let (_, message): (String, String) = error.unwrap_or_default();
        let load = &observed.state.load;
        return Ok(Some(format!("systemd rejects the file ({load}): {message}")));
    }
    let is_restarting = observed.state.sub.starts_with(AUTO_RESTART);
    if !observed.is_failed() && !is_restarting {
        return Ok(None);
    }
    let result = result_of(systemd, name).await?.unwrap_or_else(|| "failed".into());
    if unit_type(name) != "service" {
        return Ok(Some(describe_result(unit_type(name), &result)));
    }
    let mut cause = describe_service(&result, main_exit(systemd, name).await?);
    if is_restarting {
        // If the next run has begun meanwhile, some of those answers were about that one.
        let sub: Option<String> = unless_refused(systemd.property(name, "Unit", "SubState").await)?;
        if !sub.is_some_and(|sub| sub.starts_with(AUTO_RESTART)) {
            return Ok(None);
        }
        cause += ", and systemd is restarting it";
    }
    Ok(Some(cause))
}

/// systemd's word for how the unit's last run went, such as `exit-code`.
async fn result_of(systemd: &Systemd, name: &SystemdName) -> Result<Option<String>, BusError> {
    // Each type has an interface of its own, such as `Socket` for sockets.
    let (initial, rest) = unit_type(name).split_at_checked(1).unwrap_or_default();
    let interface = initial.to_uppercase() + rest;
    unless_refused(systemd.property(name, &interface, "Result").await)
}

pub(super) async fn main_exit(
    systemd: &Systemd,
    name: &SystemdName,
) -> Result<Option<ProcessExit>, BusError> {
    let code = unless_refused(systemd.property(name, "Service", "ExecMainCode").await)?;
    let status: Option<i32> =
        unless_refused(systemd.property(name, "Service", "ExecMainStatus").await)?;
    Ok(match code.zip(status.and_then(|status| status.try_into().ok())) {
        Some((CLD_EXITED, status)) => Some(ProcessExit::Code(status)),
        Some((code, signal)) if code > CLD_EXITED => Some(ProcessExit::Signal(signal)),
        _ => None,
    })
}

fn describe_service(result: &str, main_process: Option<ProcessExit>) -> String {
    match (result, main_process) {
        (_, Some(ProcessExit::Code(EXIT_EXEC))) => {
            "its program could not be executed (status 203/EXEC)".into()
        }
        ("exit-code" | "success" | "start-limit-hit", Some(ProcessExit::Code(status)))
            if status != 0 || result == "success" =>
        {
            format!("its process exited with status {status}")
        }
        ("signal" | "core-dump", Some(ProcessExit::Signal(signal))) => {
            format!("its process was killed by signal {signal}")
        }
        // The main process does not account for the result, so another command does.
        ("exit-code" | "signal" | "core-dump", _) => {
            format!("a command such as ExecStartPre= failed ({result})")
        }
        _ => describe_result("service", result),
    }
}

/// What the result alone says.
fn describe_result(unit_type: &str, result: &str) -> String {
    match (unit_type, result) {
        ("mount", "exit-code") => "mount(8) failed; its message is in the unit's journal".into(),
        ("socket", "resources") => "it cannot listen; its address may be in use".into(),
        (_, "timeout") => "it timed out".into(),
        _ => format!("systemd gives the result {result:?}"),
    }
}
