//! Running systemd's programs against the systemd that the daemon uses.

use tokio::process::Command;

use crate::daemon::Daemon;

/// Begins a command for `systemctl` or `journalctl`.
pub(crate) fn systemd_command(daemon: &Daemon, program: &str) -> Command {
    let mut command = Command::new(program);
    command.arg("--no-pager");
    if daemon.systemd_user {
        command.arg("--user");
    }
    // Neither the daemon's socket to systemd nor its settings are the program's business.
    command.env_remove("NOTIFY_SOCKET").env_remove("JOURNAL_STREAM");
    command
}
