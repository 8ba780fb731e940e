//! The child process that enters a unit's context, and then becomes the command of `fleetctl exec`.
//!
//! The unit controls its environment and may control its root folder. So nothing from either is run
//! or loaded until this has the unit's own user, which is why it is not left to `nsenter`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};

/// The child is this program with this argument. Its order is in the variable, where neither systemd
/// nor other users see it.
pub(super) const ARGUMENT: &str = "enter-unit";
pub(super) const ORDER_VARIABLE: &str = "FLEETD_ENTER";

const NAMESPACES: [&str; 4] = ["ipc", "uts", "net", "mnt"];
/// With these, the command could speak to systemd in the unit's name.
const MAIN_PROCESS_VARIABLES: [&str; 4] =
    ["NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_", "JOURNAL_STREAM"];
/// These are a shell's codes.
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    /// The process whose context to enter. With none, the command runs on the host.
    pub process: Option<u32>,
    pub command: Vec<String>,
    /// If there is one, standard input is a terminal of this type.
    pub term: Option<String>,
    /// Variables for where the process lacks them. Some servers overwrite theirs with a title.
    pub defaults: BTreeMap<String, String>,
}

/// Runs the order if this process is the child, and then returns only if that fails. It must be called
/// while the process has one thread.
pub fn enter_unit_if_child() -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|argument| argument == ARGUMENT)?;
    let order: Order = serde_json::from_str(&std::env::var(ORDER_VARIABLE).ok()?).ok()?;
    let (code, message) = match run(&order) {
        Err(Failure::Enter(error)) => (EXIT_CANNOT_RUN, format!("cannot enter the unit: {error}")),
        Err(Failure::Exec(error)) => {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let program = order.command.first()?;
            let code = if is_missing { EXIT_NOT_FOUND } else { EXIT_CANNOT_RUN };
            (code, format!("cannot run {program}: {error}"))
        }
    };
    // There is nowhere left to report a failure of this.
    _ = writeln!(io::stderr(), "Error: {message}");
    Some(code.into())
}

enum Failure {
    Enter(io::Error),
    Exec(io::Error),
}

fn run(order: &Order) -> Result<Infallible, Failure> {
    let mut command = prepare(order).map_err(Failure::Enter)?;
    Err(Failure::Exec(command.exec()))
}

fn prepare(order: &Order) -> io::Result<Command> {
    let (program, arguments) = order.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).env_remove(ORDER_VARIABLE);

    // The daemon runs ahead of the workloads, and is the last to be killed for memory.
    if rustix::process::getpriority_process(None)? < 0 {
        rustix::process::setpriority_process(None, 0)?;
    }
    if geteuid().is_root() {
        fs::write("/proc/self/oom_score_adj", "0")?;
    }
    rustix::process::setsid()?;

    if let Some(pid) = order.process {
        let process = Path::new("/proc").join(pid.to_string());
        command
            .env_clear()
            .envs(&order.defaults)
            .envs(variables(&fs::read(process.join("environ"))?));
        enter(&process)?;
    }
    if let Some(term) = &order.term {
        rustix::process::ioctl_tiocsctty(io::stdin())?;
        command.env("TERM", term);
    }
    Ok(command)
}

fn variables(environ: &[u8]) -> Vec<(OsString, OsString)> {
    let pairs = environ.split(|byte| *byte == 0).filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        let is_name = !name.is_empty() && !name.iter().any(u8::is_ascii_whitespace);
        let is_private = MAIN_PROCESS_VARIABLES.iter().any(|it| name.starts_with(it.as_bytes()));
        let pair = (OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into());
        (is_name && !is_private).then_some(pair)
    });
    pairs.collect()
}

/// Takes on the process's namespaces, folders, user, groups and umask.
fn enter(process: &Path) -> io::Result<()> {
    // All is opened first, as the unit may see another /proc, or none.
    let status = fs::read_to_string(process.join("status"))?;
    let root = File::open(process.join("root"))?;
    let working_folder = File::open(process.join("cwd"))?;
    let mut namespaces = Vec::new();
    for name in NAMESPACES {
        let theirs = File::open(process.join("ns").join(name))?;
        if theirs.metadata()?.ino() != fs::metadata(format!("/proc/self/ns/{name}"))?.ino() {
            namespaces.push(theirs);
        }
    }

    for namespace in &namespaces {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
    }
    if geteuid().is_root() {
        rustix::process::fchdir(&root)?;
        rustix::process::chroot(".")?;
        rustix::process::fchdir(&working_folder)?;
        take_account(&status)?;
    } else {
        rustix::process::fchdir(&working_folder)?;
    }
    if let Ok(mask) = u32::from_str_radix(value(&status, "Umask:").trim(), 8) {
        rustix::process::umask(Mode::from_bits_truncate(mask));
    }
    if numbers(&status, "NoNewPrivs:") == [1] {
        rustix::thread::set_no_new_privs(true)?;
    }
    Ok(())
}

fn take_account(status: &str) -> io::Result<()> {
    // Each of these lines has the real ID first, and the effective one second.
    let effective = |key| numbers(status, key).get(1).copied().ok_or(io::ErrorKind::InvalidData);
    let groups: Vec<_> = numbers(status, "Groups:").into_iter().map(Gid::from_raw).collect();
    let user = effective("Uid:")?;
    // Scripts open /dev/stderr and its like, which only the owner of the pipe or terminal may.
    for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
        fchown(stream, Some(user), None)?;
    }
    setgroups(&groups)?;
    setgid(Gid::from_raw(effective("Gid:")?))?;
    Ok(setuid(Uid::from_raw(user))?)
}

/// What follows the key on one line of a process's status.
fn value<'a>(status: &'a str, key: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default()
}

fn numbers(status: &str, key: &str) -> Vec<u32> {
    value(status, key).split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_and_the_socket_to_systemd_are_not_passed_on() {
        let environ = b"postgres: a=b\0\0A=1=2\0NOTIFY_SOCKET=/run/x\0LISTEN_FDS=1\0=x\0";
        assert_eq!(variables(environ), [("A".into(), "1=2".into())]);
    }
}
