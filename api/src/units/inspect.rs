//! Relays a unit's status and journal, from this machine or from the daemon of another.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use fleet_client::Tls;
use fleet_model::{Grant, JournalEntry, JournalStart, MachineId, Run, UnitName, WallTime};
use fleet_pki::{api_url, machine_name};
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
use crate::service::Service;

/// How long another machine's daemon has to begin its answer.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// A longer line is sent in several pieces.
const MAX_PIECE_BYTES: u64 = 64 * 1024;
/// The exit code of a program that a signal has ended. ssh gives the same when it has none to pass on.
const EXIT_CODE_IF_KILLED: u32 = 255;

/// Its errors are gRPC statuses, so that those of another machine's daemon pass through unchanged.
pub(crate) type InspectStream = BoxStream<'static, Result<InspectOutput, Status>>;

/// How to reach the daemon of another machine.
struct Peer {
    url: String,
    tls: Tls,
}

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
        let peer = self.find_peer(&machine).await?;
        inspect_remotely(&machine, &peer, request).await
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

    /// Only a control host may ask another daemon, and only one that has joined with a token.
    async fn find_peer(&self, machine: &MachineId) -> Result<Peer, ApiError> {
        let no_route = || {
            ApiError::FailedPrecondition(format!(
                "machine {} has not joined with a token, or this is no control host",
                machine.short()
            ))
        };
        let identity = self.identity().filter(|host| host.is_control()).ok_or_else(no_route)?;
        let records = self.view(&Scope::Machines).await?;
        let presence = records.presence(machine).filter(|presence| presence.serves_logs);
        let address = presence.and_then(|presence| presence.public_ip).ok_or_else(no_route)?;
        let tls = Tls { server_name: Some(machine_name(machine)), ..identity.into() };
        Ok(Peer { url: api_url(address), tls })
    }
}

async fn inspect_remotely(
    machine: &MachineId,
    peer: &Peer,
    request: InspectRequest,
) -> Result<InspectStream, Status> {
    let unreachable = |cause: &dyn Display| {
        Status::unavailable(format!(
            "cannot reach the daemon of machine {} at {}: {cause}",
            machine.short(),
            peer.url
        ))
    };
    let channel = peer.tls.channel(&peer.url, None).map_err(|error| unreachable(&error))?;
    let mut client = FleetClient::new(channel);
    match tokio::time::timeout(PEER_TIMEOUT, client.inspect(request)).await {
        Ok(Ok(output)) => Ok(output.into_inner().boxed()),
        // A status has a source only if the transport has failed, and not if the peer has sent it.
        Ok(Err(status)) if status.source().is_some() => Err(unreachable(&status.message())),
        Ok(Err(status)) => Err(status),
        Err(_) => Err(unreachable(&format!("no answer within {PEER_TIMEOUT:?}"))),
    }
}

fn inspect_locally(daemon: &Daemon, request: InspectRequest) -> Result<InspectStream, ApiError> {
    let unit: UnitName = request.unit.parse()?;
    // The host's own units are none of a caller's business.
    if request.run_output.is_none() && !has_installed(daemon, &unit) {
        return Err(ApiError::NotFound(format!(
            "machine {} does not have {unit} from this cluster",
            daemon.machine.short()
        )));
    }
    let command = match (&request.run_output, &request.journal) {
        (Some(run), _) => run_output_command(daemon, &unit, run),
        (None, Some(journal)) => journal_command(daemon, &unit, journal),
        (None, None) => status_command(daemon, &unit),
    };
    stream_output(command).map_err(|cause| ApiError::InspectFailed { unit, cause })
}

fn has_installed(daemon: &Daemon, unit: &UnitName) -> bool {
    let reports = daemon.reports.borrow();
    let status = reports.as_ref().and_then(|reports| reports.units.get(unit));
    status.is_some_and(|status| status.installed.is_some())
}

/// Begins a command for one of systemd's programs, aimed at the systemd that the daemon uses.
fn systemd_command(daemon: &Daemon, program: &str) -> Command {
    let mut command = Command::new(program);
    command.arg("--no-pager");
    if daemon.systemd_user {
        command.arg("--user");
    }
    // Neither the daemon's socket to systemd nor its settings are the program's business.
    command.env_remove("NOTIFY_SOCKET").env_remove("JOURNAL_STREAM");
    command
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
