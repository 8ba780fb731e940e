//! Running systemd's own programs, for the tasks beside the loop, which have no connection to the bus.

use std::ffi::OsStr;
use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

use crate::settings::SystemdScope;

/// systemd ends a reload after 90 s, unless the unit says otherwise.
const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs the program against that systemd, and kills it after the time limit.
pub(crate) async fn run(
    program: &str,
    scope: SystemdScope,
    arguments: &[impl AsRef<OsStr>],
    limit: Duration,
) -> io::Result<Output> {
    let mut command = Command::new(program);
    if scope == SystemdScope::User {
        command.arg("--user");
    }
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    timeout(limit, command.output()).await?
}

/// Returns what the program prints, or fails with the first line of its complaint.
pub(crate) async fn run_to_success(
    program: &str,
    scope: SystemdScope,
    arguments: &[impl AsRef<OsStr>],
    limit: Duration,
) -> io::Result<Vec<u8>> {
    let output = run(program, scope, arguments, limit).await?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(complaint.lines().next().unwrap_or_default()));
    }
    Ok(output.stdout)
}

pub(crate) async fn systemctl(scope: SystemdScope, arguments: &[&str]) -> io::Result<String> {
    let printed = run_to_success("systemctl", scope, arguments, SYSTEMCTL_TIMEOUT).await?;
    Ok(String::from_utf8_lossy(&printed).into_owned())
}
