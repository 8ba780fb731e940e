//! `ssh` and `fd-forward`, and running a program on a machine for `status` and `journal`.

use std::io::{self, ErrorKind, IsTerminal};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use fleet_client::Client;
use fleet_model::UnitName;
use fleet_proto::v1::{Machine, MachineRef};
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::UnixStream;
use tokio::process::Command;

use crate::args::Connection;
use crate::args::ssh::{FdForward, Ssh};
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::lookup;
use crate::openssh::{OpenSsh, SSH_FAILED, escape_tokens, shell_join};
use crate::output::{Content, Reader, Stream, complain, relay};

/// Opens a shell, or runs a command, on a machine. Its output is not escaped.
pub(super) async fn ssh(client: &Client, connection: &Connection, args: &Ssh) -> Result<Exit> {
    let mut words = args.words.as_slice();
    let machine = if let Some(machine) = &args.machine {
        as_reference(lookup::live_machine(client, machine).await?)
    } else if let Some(unit) = &args.unit {
        machine_of_unit(client, &UnitArg::parse(unit)?.name).await?
    } else {
        let target = words.split_off_first().context("name a machine or a unit")?;
        machine_or_unit(client, target).await?
    };
    let remote_command = match words {
        [] => None,
        // One word is a line for the remote shell, which may hold pipes and the like.
        [line] => Some(line.clone()),
        words => Some(shell_join(words)?),
    };

    // ssh runs its LocalCommand once it has logged in, which tells its 255 from the command's.
    let scratch = tempfile::tempdir()?;
    let login_marker = scratch.path().join("connected");
    let touch = escape_tokens(&shell_join(&["touch", &login_marker.to_string_lossy()])?);
    let mut flags = vec!["-oPermitLocalCommand=yes".into(), format!("-oLocalCommand={touch}")];
    if args.forward_agent {
        flags.push("-A".into());
    }
    flags.extend(terminal_flags());

    let ssh = OpenSsh::new(connection)?;
    let mut session = ssh.session(address(&machine)?, args.port.ssh_port, flags, remote_command)?;
    let exit = exit_of(session.status().await.context("cannot run ssh")?);
    ensure!(exit != SSH_FAILED || login_marker.exists(), "cannot log in to {}", machine.ip);
    Ok(exit)
}

/// Joins standard input and output to a unix socket, until the socket is closed.
pub(super) async fn fd_forward(FdForward { socket }: &FdForward) -> Result<Exit> {
    let stream = UnixStream::connect(socket).await;
    let stream = stream.with_context(|| format!("cannot connect to {}", socket.display()))?;
    let (mut from_socket, mut to_socket) = stream.into_split();
    let send = async {
        copy(&mut tokio::io::stdin(), &mut to_socket).await?;
        to_socket.shutdown().await?;
        // The answers may still be coming, so only an error ends the command from this side.
        std::future::pending().await
    };
    let mut stdout = tokio::io::stdout();
    let result: io::Result<u64> = tokio::select! {
        failure = send => failure,
        received = copy(&mut from_socket, &mut stdout) => received,
    };
    let is_hang_up = |kind| matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
    match result {
        Err(error) if !is_hang_up(error.kind()) => Err(error.into()),
        _ => Ok(Exit::SUCCESS),
    }
}

/// Runs a program on a machine, and passes on its output. It needs no SSH if that is this machine.
pub(super) async fn run_on(
    connection: &Connection,
    machine: &MachineRef,
    port: u16,
    words: &[String],
    content: Content,
) -> Result<Exit> {
    let is_local = is_this_machine(machine);
    let mut command = match words {
        [program, arguments @ ..] if is_local => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        _ => {
            let ssh = OpenSsh::new(connection)?;
            ssh.session(address(machine)?, port, terminal_flags(), Some(shell_join(words)?))?
        }
    };
    if !is_interactive() {
        // ssh would otherwise swallow the rest of a script's input.
        command.stdin(Stdio::null());
    }
    let exit = run_escaped(command, content).await?;
    if exit == SSH_FAILED && !is_local {
        complain!("Error: SSH to {} failed", machine.ip);
    }
    Ok(exit)
}

/// Runs a program that prints users' text, and so must not write to the terminal itself.
async fn run_escaped(mut command: Command, content: Content) -> Result<Exit> {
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
    match reader {
        Reader::Present => Ok(exit_of(status)),
        // A program fails when its pipe is closed, which is no failure of the command.
        Reader::Gone => Ok(Exit::SUCCESS),
    }
}

/// The machine that the word names, or that of the unit which it names.
async fn machine_or_unit(client: &Client, word: &str) -> Result<MachineRef> {
    let mut unit = None;
    if let Ok(UnitArg { name, .. }) = UnitArg::parse(word)
        && !client.find_units([&name]).await?.is_empty()
    {
        unit = Some(name);
    }
    let mut machines = client.list_machines().await?.machines;
    // Hosts are often named for their units, and to fleet such a name meant the unit.
    if unit.is_some() {
        for machine in &mut machines {
            machine.hostname.clear();
        }
    }
    match (lookup::machine_among(&machines, word)?, unit) {
        (Some(machine), None) => Ok(as_reference(machine)),
        (None, Some(name)) => machine_of_unit(client, &name).await,
        (None, None) => bail!("{word} is neither a live machine nor a unit"),
        (Some(_), Some(_)) => bail!("{word} is both a machine and a unit; use --machine or --unit"),
    }
}

async fn machine_of_unit(client: &Client, name: &UnitName) -> Result<MachineRef> {
    let unit = lookup::unit(client, name).await?;
    ensure!(!unit.global, "{name} is global; use `fleetctl ssh MACHINE` for one of its machines");
    lookup::machines_of(client, &unit).await?.pop().context("the unit has no machine")
}

fn as_reference(machine: Machine) -> MachineRef {
    MachineRef { id: machine.id, ip: machine.ip }
}

fn address(MachineRef { id, ip }: &MachineRef) -> Result<&str> {
    ensure!(!ip.is_empty(), "machine {id} has no known address; set public_ip in its fleet.conf");
    Ok(ip)
}

fn is_this_machine(machine: &MachineRef) -> bool {
    std::fs::read_to_string("/etc/machine-id").is_ok_and(|id| id.trim() == machine.id)
}

fn is_interactive() -> bool {
    io::stdin().is_terminal() && Stream::Stdout.is_terminal()
}

/// Asks for a remote terminal if we are at one, so that sudo can ask for a password.
fn terminal_flags() -> Vec<String> {
    if is_interactive() { vec!["-t".into()] } else { Vec::new() }
}

/// A program that a signal has killed has no code, and counts as ssh's failure does.
fn exit_of(status: ExitStatus) -> Exit {
    status.code().and_then(|code| code.try_into().ok()).map_or(SSH_FAILED, Exit)
}
