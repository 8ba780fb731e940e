//! Running a program on a unit's machine by SSH, and fd-forward.

use std::io::IsTerminal;
use std::path::Path;
use std::process::{ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use fleet_model::UnitName;
use fleet_proto::v1::{MachineRef, State, Unit};
use tokio::io::{AsyncWriteExt, copy};
use tokio::process::Command;

use crate::args::{Connection, Ssh};
use crate::client::{Client, pick_machine};
use crate::openssh::{OpenSsh, SSH_FAILED, quoted, without_tokens};
use crate::output::stream::{Content, Reader, Stream};
use crate::output::{complain, relay};
use crate::sources::Argument;

pub(crate) async fn ssh(client: &Client, connection: &Connection, args: &Ssh) -> Result<ExitCode> {
    let (machine, words) = match (&args.machine, &args.unit, &args.words[..]) {
        (Some(id), _, words) => (reference(client.machine(id).await?), words),
        (_, Some(unit), words) => (machine_of(client, &Argument::parse(unit)?.name).await?, words),
        (.., [target, words @ ..]) => (either(client, target).await?, words),
        _ => bail!("name a machine or a unit"),
    };
    let line = match words {
        [] => None,
        [line] => Some(line.clone()),
        words => Some(quoted(words)?),
    };
    // ssh runs its LocalCommand once it has logged in, which tells its 255 from the command's.
    let scratch = tempfile::tempdir()?;
    let connected = scratch.path().join("connected");
    let mark = without_tokens(&quoted(&["touch", &connected.to_string_lossy()])?);
    let mut flags = vec!["-oPermitLocalCommand=yes".into(), format!("-oLocalCommand={mark}")];
    flags.extend(args.forward_agent.then(|| "-A".into()));
    flags.extend(at_a_terminal().then(|| "-t".into()));
    let session =
        OpenSsh::new(connection)?.session(address(&machine)?, args.port.ssh_port, flags, line)?;
    let code = finish(session).await?;
    ensure!(code != SSH_FAILED || connected.exists(), "cannot log in to {}", machine.ip);
    Ok(code.into())
}

pub(crate) async fn fd_forward(socket: &Path) -> Result<bool> {
    let stream = tokio::net::UnixStream::connect(socket).await;
    let stream = stream.with_context(|| format!("cannot connect to {}", socket.display()))?;
    let (mut from_socket, mut to_socket) = stream.into_split();
    let sending = async {
        copy(&mut tokio::io::stdin(), &mut to_socket).await?;
        to_socket.shutdown().await?;
        std::future::pending().await
    };
    let mut stdout = tokio::io::stdout();
    let ended: std::io::Result<u64> = tokio::select! {
        failed = sending => failed,
        ended = copy(&mut from_socket, &mut stdout) => ended,
    };
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
    match ended {
        Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => Err(error.into()),
        _ => Ok(true),
    }
}

fn reference(machine: fleet_proto::v1::Machine) -> MachineRef {
    MachineRef { id: machine.id, ip: machine.ip }
}

async fn either(client: &Client, target: &str) -> Result<MachineRef> {
    let unit = match Argument::parse(target) {
        Ok(Argument { name, .. }) => client.units([&name]).await?.pop().map(|_| name),
        Err(_) => None,
    };
    let mut machines = client.machines().await?.machines;
    // Hosts are often named for their units, and to fleet such a name meant the unit.
    if unit.is_some() {
        machines.iter_mut().for_each(|machine| machine.hostname.clear());
    }
    match (pick_machine(&machines, target)?, unit) {
        (Some(machine), None) => Ok(reference(machine)),
        (None, Some(name)) => machine_of(client, &name).await,
        (None, None) => bail!("{target} is neither a live machine nor a unit"),
        (Some(_), Some(_)) => {
            bail!("{target} is both a machine and a unit; use --machine or --unit")
        }
    }
}

async fn machine_of(client: &Client, name: &UnitName) -> Result<MachineRef> {
    let unit = client.unit(name).await?;
    ensure!(!unit.global, "{name} is global; use `fleetctl ssh MACHINE` for one of its machines");
    machines_of(client, &unit).await?.pop().context("the unit has no machine")
}

/// The machines that have the unit. It is an error if none has.
pub(super) async fn machines_of(client: &Client, unit: &Unit) -> Result<Vec<MachineRef>> {
    let machines: Vec<_> = if unit.global {
        let states = client.states().await?.states.into_iter();
        let installed = states.filter(|state| state.name == unit.name && !state.hash.is_empty());
        installed.filter_map(|state| state.machine).collect()
    } else {
        unit.machine.iter().filter(|_| unit.current_state() != State::Inactive).cloned().collect()
    };
    ensure!(
        !machines.is_empty(),
        "unit {0} is on no machine; see `fleetctl explain {0}`",
        unit.name
    );
    Ok(machines)
}

fn address(MachineRef { id, ip }: &MachineRef) -> Result<&str> {
    ensure!(!ip.is_empty(), "machine {id} has no known address; set public_ip in its fleet.conf");
    Ok(ip)
}

fn at_a_terminal() -> bool {
    std::io::stdin().is_terminal() && Stream::Stdout.is_terminal()
}

pub(super) async fn run_on(
    connection: &Connection,
    machine: &MachineRef,
    port: u16,
    words: &[&str],
    content: Content,
) -> Result<u8> {
    let is_here =
        std::fs::read_to_string("/etc/machine-id").is_ok_and(|id| id.trim() == machine.id);
    let mut command = match words {
        [program, arguments @ ..] if is_here => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        _ => {
            let flags = Vec::from_iter(at_a_terminal().then(|| "-t".into()));
            OpenSsh::new(connection)?.session(
                address(machine)?,
                port,
                flags,
                Some(quoted(words)?),
            )?
        }
    };
    if !at_a_terminal() {
        // Or ssh would swallow the rest of a script's input.
        command.stdin(Stdio::null());
    }
    let code = finish_escaped(command, content).await?;
    if code == SSH_FAILED && !is_here {
        complain!("Error: SSH to {} failed", machine.ip);
    }
    Ok(code)
}

async fn finish(mut command: Command) -> Result<u8> {
    let program = command.as_std().get_program().display().to_string();
    let status = command
        .kill_on_drop(true)
        .status()
        .await
        .with_context(|| format!("cannot run {program}"))?;
    Ok(exit_code(status))
}

/// Runs a program that prints users' text, and so must not write to the terminal itself.
async fn finish_escaped(mut command: Command, content: Content) -> Result<u8> {
    let program = command.as_std().get_program().display().to_string();
    let mut child = command
        // ssh passes this on. systemd's own colours could not be told from a unit's escape codes.
        .env("TERM", "dumb")
        .env_remove("SYSTEMD_COLORS")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let stdout = child.stdout.take().context("the program has no standard output")?;
    let stderr = child.stderr.take().context("the program has no standard error")?;
    let (reader, _) = tokio::try_join!(
        relay::copy(stdout, Stream::Stdout, content),
        relay::copy(stderr, Stream::Stderr, Content::Report),
    )?;
    let status = child.wait().await?;
    // A program fails when its pipe is closed, which is no failure of the command.
    Ok(if reader == Reader::Gone { 0 } else { exit_code(status) })
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().and_then(|code| code.try_into().ok()).unwrap_or(SSH_FAILED)
}
