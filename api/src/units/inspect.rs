//! Relays a unit's status and journal, from this machine or from the daemon of another.

use std::io;
use std::process::Stdio;

use fleet_model::{Grant, JournalEntry, JournalStart, MachineId, Run, UnitName, WallTime};
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::inspect_output::Part;
use fleet_proto::v1::inspect_request::{Journal, RunOutput};
use fleet_proto::v1::{InspectOutput, InspectRequest};
use fleet_registry::Scope;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;
use tonic::Status;

use crate::access::Caller;
use crate::daemon::Daemon;
use crate::error::ApiError;
use crate::host::systemd_command;
use crate::peer::answer;
use crate::service::Service;

/// A longer line is sent in several pieces.
const MAX_PIECE_BYTES: u64 = 64 * 1024;
/// The exit code of a program that a signal has ended. ssh gives the same when it has none to pass on.
const EXIT_CODE_IF_KILLED: u32 = 255;

/// Its errors are gRPC statuses, so that those of another machine's daemon pass through unchanged.
pub(crate) type InspectStream = BoxStream<'static, Result<InspectOutput, Status>>;

impl Service {
    pub(crate) async fn inspect(&self, request: InspectRequest) -> Result<InspectStream, Status> {
        self.check_may_inspect(&request.unit).await?;
        let machine: MachineId = request.machine.parse().map_err(ApiError::from)?;
        if let Some(run) = &request.run_output {
            self.check_run_exists(&request.unit, &machine, run).await?;
        }

        if let Some(daemon) = &self.daemon
            && daemon.machine == machine
        {
            return Ok(inspect_locally(daemon, request)?);
        }
        let records = self.view(&Scope::Machines).await?;
        let output = async {
            let mut client = FleetClient::new(self.channel_to(&records, &machine)?);
            answer(client.inspect(request)).await
        };
        Ok(output.await.map_err(|error| error.into_status(&machine))?.boxed())
    }

    /// Only a deployer's rights depend on the unit, so anyone else is answered while etcd is down.
    async fn check_may_inspect(&self, unit: &str) -> Result<(), ApiError> {
        let caller = Caller::current();
        let mut owner = None;
        if caller.team().is_some()
            && let Ok(name) = unit.parse::<UnitName>()
        {
            owner = self.view(&Scope::Units([name.clone()].into())).await?.ownership(&name).owner;
        }
        caller.require_read(Grant::Logs, unit, owner.as_ref())
    }

    /// A job may have left the machine by the time its output is asked for. So it is the run's record
    /// that shows the unit to be the cluster's. Only control hosts can ask a worker, and they have
    /// checked this.
    async fn check_run_exists(
        &self,
        unit: &str,
        machine: &MachineId,
        asked: &RunOutput,
    ) -> Result<(), ApiError> {
        if self.is_on_worker() {
            return Ok(());
        }
        let name: UnitName = unit.parse()?;
        let records = self.view(&Scope::Jobs([name.clone()].into())).await?;
        let active = records.job(&name)?.and_then(|job| job.active.as_ref());
        let is_asked_for = |run: &Run| {
            run.machine() == Some(machine) && run.started == Some(WallTime(asked.started))
        };
        if records.ended_runs_of(&name).chain(active).any(is_asked_for) {
            return Ok(());
        }
        Err(ApiError::NotFound(format!("{name} has no such run on machine {}", machine.short())))
    }
}

fn inspect_locally(daemon: &Daemon, request: InspectRequest) -> Result<InspectStream, ApiError> {
    let unit: UnitName = request.unit.parse()?;
    if request.run_output.is_none() {
        daemon.require_installed(&unit)?;
    }
    let command = match (&request.run_output, &request.journal) {
        (Some(run), _) => run_output_command(daemon, &unit, run),
        (None, Some(journal)) => journal_command(daemon, &unit, journal),
        (None, None) => status_command(daemon, &unit),
    };
    stream_output(command).map_err(|cause| ApiError::InspectFailed { unit, cause })
}

fn status_command(daemon: &Daemon, unit: &UnitName) -> Command {
    let mut command = systemd_command(daemon, "systemctl");
    command.args(["status", "--full", "--", unit.in_systemd().as_str()]);
    command
}

fn journal_command(daemon: &Daemon, unit: &UnitName, journal: &Journal) -> Command {
    let mut command = systemd_command(daemon, "journalctl");
    // Each value is joined to its flag, so that none can be taken for another flag.
    command.arg(format!("--unit={}", unit.in_systemd()));
    command.arg(format!("--unit={}", unit.validation_service()));
    command.arg(format!("--lines={}", journal.lines));
    command.arg(format!("--output={}", journal.output));
    if journal.follow {
        command.arg("--follow");
    }
    command
}

fn run_output_command(daemon: &Daemon, unit: &UnitName, run: &RunOutput) -> Command {
    let mut command = systemd_command(daemon, "journalctl");
    if run.ended.is_none() {
        command.args(["--follow", "--no-tail"]);
    }
    let start = match run.after.as_str() {
        "" => JournalStart::At(WallTime(run.started)),
        cursor => JournalStart::AfterCursor(cursor),
    };
    command.args(JournalEntry::query(unit, daemon.systemd_user, start, run.ended.map(WallTime)));
    command
}

/// Runs the command, and streams its output and then its exit code. Dropping the stream kills it.
fn stream_output(mut command: Command) -> io::Result<InspectStream> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn()?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let output = stream::select(read_lines(stdout, Part::Stdout), read_lines(stderr, Part::Stderr));
    let exit_code = stream::once(async move {
        let status = child.wait().await?;
        Ok(Part::ExitCode(status.code().map_or(EXIT_CODE_IF_KILLED, i32::unsigned_abs)))
    });
    let messages = output.chain(exit_code).map_ok(|part| InspectOutput { part: Some(part) });
    Ok(messages.map_err(|error| Status::internal(error.to_string())).boxed())
}

fn read_lines(
    pipe: impl AsyncRead + Unpin,
    to_part: fn(Vec<u8>) -> Part,
) -> impl Stream<Item = io::Result<Part>> {
    stream::try_unfold(BufReader::new(pipe), move |mut pipe| async move {
        let mut line = Vec::new();
        (&mut pipe).take(MAX_PIECE_BYTES).read_until(b'\n', &mut line).await?;
        if line.is_empty() {
            return Ok(None);
        }
        Ok(Some((to_part(line), pipe)))
    })
}
