//! Runs a command of `fleetctl exec` in one of this machine's units.
//!
//! The command gets a scope of its own. In the unit's cgroup it could have the workload killed for
//! memory, and in the daemon's it would run ahead of the workloads.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use fleet_model::UnitName;
use fleet_proto::v1::exec_input::{self, Start};
use fleet_proto::v1::inspect_output::Part;
use fleet_proto::v1::{ExecInput, InspectOutput};
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::enter::{ARGUMENT, ORDER_VARIABLE, Order};
use super::programs::systemd_command;
use super::terminal::{Output, Streams, resize};
use crate::daemon::Daemon;
use crate::error::ApiError;

const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 32 * 1024;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The daemon's other variables may hold etcd's password.
const PASSED_VARIABLES: [&str; 4] = ["PATH", "HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];
/// The code of a command that was cut off. ssh gives the same.
const EXIT_CUT_OFF: u32 = 255;

/// Starts the command, and gives its output and then its exit code. Dropping that stops it.
pub(super) async fn run(
    daemon: Arc<Daemon>,
    start: Start,
    input: BoxStream<'static, ExecInput>,
) -> Result<impl Stream<Item = InspectOutput>, ApiError> {
    let unit: UnitName = start.unit.parse()?;
    daemon.require_installed(&unit)?;
    let failed = |cause| ApiError::InspectFailed { unit: unit.clone(), cause };
    let Some(pid) = main_process(&daemon, &unit).await.map_err(failed)? else {
        return Err(ApiError::FailedPrecondition(format!(
            "{unit} has no running process to enter; see `fleetctl status {unit}`"
        )));
    };
    let session = Session::start(daemon, &unit, pid, start).map_err(failed)?;

    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(session.supervise(input, sender));
    let parts = stream::poll_fn(move |context| receiver.poll_recv(context));
    Ok(parts.map(|part| InspectOutput { part: Some(part) }))
}

async fn main_process(daemon: &Daemon, unit: &UnitName) -> io::Result<Option<Pid>> {
    let name = unit.in_systemd();
    let printed =
        systemctl(daemon, &["show", "--value", "--property=MainPID", "--", name.as_str()]).await?;
    let number = String::from_utf8_lossy(&printed).trim().parse().unwrap_or(0);
    Ok(Pid::from_raw(number))
}

async fn systemctl(daemon: &Daemon, arguments: &[&str]) -> io::Result<Vec<u8>> {
    let mut command = systemd_command(daemon, "systemctl");
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(SYSTEMCTL_TIMEOUT, command.output()).await??;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(output.stdout)
}

/// A command that is running.
struct Session {
    daemon: Arc<Daemon>,
    scope: String,
    child: Child,
    streams: Streams,
    /// This is no pipe, but like one it becomes readable, when the unit's main process ends.
    unit_process: Receiver,
}

impl Session {
    fn start(daemon: Arc<Daemon>, unit: &UnitName, pid: Pid, start: Start) -> io::Result<Self> {
        let unit_process = pidfd_open(pid, PidfdFlags::empty())?;
        let unit_process = Receiver::from_owned_fd_unchecked(unit_process)?;
        let scope = format!("fleet-exec-{:016x}.scope", fastrand::u64(..));

        let mut command = Command::new("systemd-run");
        let streams = Streams::attach(&mut command, start.window)?;
        let passed = PASSED_VARIABLES.iter().filter_map(|it| Some((it, std::env::var_os(it)?)));
        let order = order_for(&daemon, unit, pid, start);
        command.env_clear().envs(passed).env(ORDER_VARIABLE, serde_json::to_string(&order)?);
        command.args(daemon.systemd_user.then_some("--user"));
        command.args(["--scope", "--quiet", "--collect", &format!("--unit={scope}")]);
        command.arg(format!("--description=fleetctl exec {unit}"));
        command.args(["--property=TimeoutStopSec=2", "--property=SendSIGHUP=yes"]);
        // This path leads to the daemon's own program even after an upgrade has replaced the file.
        command.arg(format!("/proc/{}/exe", std::process::id())).arg(ARGUMENT);
        let child = command.kill_on_drop(true).spawn()?;
        Ok(Self { daemon, scope, child, streams, unit_process })
    }

    /// Relays input and output until the command, the client or the unit ends. Then it stops whatever
    /// is left in the scope, which ends the output too.
    async fn supervise(self, input: BoxStream<'static, ExecInput>, sender: mpsc::Sender<Part>) {
        let Self { daemon, scope, mut child, streams, unit_process } = self;
        let mut stdin = Some(streams.input);
        let wait = async {
            let outcome = tokio::select! {
                status = child.wait() => status.map_err(|error| error.to_string()),
                _ = unit_process.readable() => Err("the unit's process has ended".into()),
                () = relay_input(input, &mut stdin) => Err("its input has broken off".into()),
                () = sender.closed() => Err("the client has gone".into()),
            };
            // This fails for a scope that has ended by itself, as most have.
            if let Err(error) = systemctl(&daemon, &["stop", "--no-block", &scope]).await {
                tracing::debug!("{scope} was not stopped: {error}");
            }
            outcome
        };
        let relays = streams.outputs.into_iter().map(|output| relay_output(output, &sender));
        let (outcome, _) = tokio::join!(wait, join_all(relays));

        let last_parts = match outcome {
            Ok(status) => vec![Part::ExitCode(exit_code(status))],
            Err(why) => {
                let line = format!("Error: the command was stopped, as {why}\n");
                vec![Part::Stderr(line.into()), Part::ExitCode(EXIT_CUT_OFF)]
            }
        };
        for part in last_parts {
            // This fails only if the client has gone.
            sender.send(part).await.ok();
        }
    }
}

fn order_for(daemon: &Daemon, unit: &UnitName, pid: Pid, start: Start) -> Order {
    let term = start.window.map(|_| start.term);
    if unit.is_container() {
        let mut command = Vec::from(["podman", "exec", "--interactive"].map(String::from));
        command.extend(term.as_ref().map(|_| "--tty".into()));
        command.extend(["--".into(), start.container].into_iter().chain(start.command));
        return Order { process: None, command, term, defaults: BTreeMap::new() };
    }

    let mut defaults = BTreeMap::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
    let credentials = format!("/run/credentials/{}", unit.in_systemd());
    if Path::new(&format!("/proc/{}/root{credentials}", pid.as_raw_pid())).exists() {
        defaults.insert("CREDENTIALS_DIRECTORY".into(), credentials);
    }
    let reports = daemon.reports.borrow();
    let offer = reports.as_ref().and_then(|it| it.units.get(unit)?.discovery().offer.as_ref());
    for (name, number) in offer.iter().flat_map(|offer| &offer.ports) {
        defaults.insert(name.variable(), number.to_string());
    }
    Order { process: Some(pid.as_raw_pid() as u32), command: start.command, term, defaults }
}

/// Returns if the client's stream breaks off. The command must not take that for the end of its
/// input, so `stdin` is closed only when the client says so.
async fn relay_input(mut input: BoxStream<'static, ExecInput>, stdin: &mut Option<Sender>) {
    while let Some(message) = input.next().await {
        let outcome = match (message.part, &mut *stdin) {
            (Some(exec_input::Part::Stdin(bytes)), Some(pipe)) => pipe.write_all(&bytes).await,
            (Some(exec_input::Part::Resize(window)), Some(terminal)) => resize(terminal, window),
            (Some(exec_input::Part::EndOfInput(_)), _) => {
                *stdin = None;
                return std::future::pending().await;
            }
            _ => Ok(()),
        };
        // A command need not read all of its input.
        if let Err(error) = outcome {
            tracing::debug!("a command's input is dropped: {error}");
        }
    }
}

async fn relay_output(mut output: Output, sender: &mpsc::Sender<Part>) {
    let relay = async {
        let mut chunk = vec![0; CHUNK_BYTES];
        // A terminal that its last user has closed gives an error in place of an end.
        while let Ok(count @ 1..) = output.pipe.read(&mut chunk).await {
            if sender.send((output.to_part)(chunk[..count].to_vec())).await.is_err() {
                return;
            }
        }
    };
    tokio::select! {
        () = relay => {}
        () = sender.closed() => {}
    }
}

/// A command that a signal has ended gets 128 plus its number, as in a shell.
fn exit_code(status: ExitStatus) -> u32 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(EXIT_CUT_OFF, i32::unsigned_abs)
}
