//! A unit's status and journal, from this machine or from the daemon of another.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use fleet_client::Tls;
use fleet_model::{MachineId, UnitName};
use fleet_pki::{api_url, machine_name};
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::inspect_output::Part;
use fleet_proto::v1::inspect_request::Journal;
use fleet_proto::v1::{InspectOutput, InspectRequest};
use fleet_registry::Scope;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;
use tonic::Status;

use crate::error::ApiError;
use crate::grpc::Flow;
use crate::{Daemon, Service};

const PEER_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_PIECE: u64 = 64 * 1024;
/// As ssh gives when it has no code to pass on.
const KILLED: u32 = 255;

fn command(unit: &UnitName, journal: Option<Journal>, is_user: bool) -> Command {
    let mut command = Command::new(if journal.is_some() { "journalctl" } else { "systemctl" });
    command.arg("--no-pager").args(is_user.then_some("--user"));
    match journal {
        // Each value is joined to its flag, so that none can be taken for another flag.
        Some(Journal { lines, follow, output }) => command
            .args([
                format!("--unit={unit}"),
                format!("--lines={lines}"),
                format!("--output={output}"),
            ])
            .args(follow.then_some("--follow")),
        None => command.args(["status", "--full", "--", unit.as_str()]),
    };
    command
}

fn pieces(
    pipe: impl AsyncRead + Unpin,
    part: fn(Vec<u8>) -> Part,
) -> impl Stream<Item = io::Result<Part>> {
    stream::try_unfold(BufReader::new(pipe), move |mut pipe| async move {
        let mut line = Vec::new();
        let length = (&mut pipe).take(LONGEST_PIECE).read_until(b'\n', &mut line).await?;
        Ok((length > 0).then(|| (part(line), pipe)))
    })
}

/// The program ends when the stream is dropped.
fn output_of(mut command: Command) -> io::Result<Flow<InspectOutput>> {
    // Neither the daemon's socket to systemd nor its settings are the program's business.
    command.env_remove("NOTIFY_SOCKET").env_remove("JOURNAL_STREAM");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (stdout, stderr) =
        child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let end = stream::once(async move {
        Ok(Part::ExitCode(child.wait().await?.code().map_or(KILLED, i32::unsigned_abs)))
    });
    let parts =
        stream::select(pieces(stdout, Part::Stdout), pieces(stderr, Part::Stderr)).chain(end);
    Ok(parts
        .map_ok(|part| InspectOutput { part: Some(part) })
        .map_err(|error| Status::internal(error.to_string()))
        .boxed())
}

fn inspect_here(daemon: &Daemon, request: InspectRequest) -> Result<Flow<InspectOutput>, ApiError> {
    let unit: UnitName = request.unit.parse()?;
    // The host's own units are none of a caller's business.
    let is_ours = daemon
        .reports
        .borrow()
        .as_ref()
        .and_then(|reports| reports.units.get(&unit))
        .is_some_and(|status| status.installed.is_some());
    if !is_ours {
        return Err(ApiError::NotFound(format!(
            "machine {} does not have {unit} from this cluster",
            daemon.machine.short()
        )));
    }
    output_of(command(&unit, request.journal, daemon.systemd_user))
        .map_err(|error| ApiError::Internal(format!("cannot ask systemd about {unit}: {error}")))
}

impl Service {
    pub(crate) async fn inspect(
        &self,
        request: InspectRequest,
    ) -> Result<Flow<InspectOutput>, Status> {
        let machine: MachineId = request.machine.parse().map_err(ApiError::from)?;
        if let Some(daemon) = self.daemon.as_ref().filter(|daemon| daemon.machine == machine) {
            return Ok(inspect_here(daemon, request)?);
        }
        let (url, tls) = self.way_to(&machine).await?;
        let unreachable = |cause: String| {
            Status::unavailable(format!(
                "cannot reach the daemon of machine {} at {url}: {cause}",
                machine.short()
            ))
        };
        let mut peer = FleetClient::new(
            tls.channel(&url, None).map_err(|error| unreachable(error.to_string()))?,
        );
        let answer = tokio::time::timeout(PEER_TIMEOUT, peer.inspect(request))
            .await
            .map_err(|_| unreachable(format!("no answer within {PEER_TIMEOUT:?}")))?;
        match answer {
            Ok(output) => Ok(output.into_inner().boxed()),
            Err(status) if std::error::Error::source(&status).is_some() => {
                Err(unreachable(status.message().into()))
            }
            Err(status) => Err(status),
        }
    }

    async fn way_to(&self, machine: &MachineId) -> Result<(String, Tls), ApiError> {
        let closed = || {
            ApiError::Conflict(format!(
                "machine {} has not joined with a token, or this is no control host",
                machine.short()
            ))
        };
        let identity = self.identity().filter(|host| host.is_control()).ok_or_else(closed)?;
        let records = self.registry().await?.read(&Scope::Machines).await?;
        let address = records
            .presence(machine)
            .filter(|presence| presence.serves_logs)
            .and_then(|presence| presence.public_ip);
        Ok((
            api_url(address.ok_or_else(closed)?),
            Tls { server_name: Some(machine_name(machine)), ..identity.into() },
        ))
    }
}
