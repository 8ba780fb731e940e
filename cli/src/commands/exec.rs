//! `exec`: runs a command in a unit, with this process's input and output.

use std::io::{self, IsTerminal};

use anyhow::Result;
use fleet_client::Client;
use fleet_proto::v1::ExecInput;
use fleet_proto::v1::exec_input::{self, Start};
use fleet_proto::v1::inspect_output::Part;
use futures_util::stream;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::args::exec::Exec;
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::lookup;
use crate::output::{Content, Reader, Stream};
use crate::terminal::{self, RawMode};

const CHUNK_BYTES: usize = 32 * 1024;
/// This is the code of a program whose reader has gone.
const EXIT_BROKEN_PIPE: Exit = Exit(141);

pub(super) async fn exec(client: &Client, args: &Exec) -> Result<Exit> {
    let has_terminal = !args.no_tty && io::stdin().is_terminal() && Stream::Stdout.is_terminal();
    let start = Start {
        unit: UnitArg::parse(&args.unit)?.name.to_string(),
        machine: lookup::machine_id(client, args.machine.as_deref()).await?,
        command: args.command.clone(),
        window: has_terminal.then(|| terminal::window().unwrap_or_default()),
        term: std::env::var("TERM").unwrap_or_else(|_| "dumb".into()),
        container: String::new(),
    };
    let (input, mut queued) = mpsc::channel(1);
    input.send(exec_input::Part::Start(start)).await?;
    let messages = stream::poll_fn(move |context| {
        queued.poll_recv(context).map(|part| part.map(|part| ExecInput { part: Some(part) }))
    });
    let mut output = client.exec(messages).await?;

    let _raw_mode = has_terminal.then(RawMode::enter).transpose()?;
    let relay_output = async {
        loop {
            let (stream, bytes) = match client.next(&mut output).await?.part {
                Some(Part::Stdout(bytes)) => (Stream::Stdout, bytes),
                Some(Part::Stderr(bytes)) => (Stream::Stderr, bytes),
                Some(Part::ExitCode(code)) => return Ok(Exit(code.try_into().unwrap_or(u8::MAX))),
                None => continue,
            };
            let content = if has_terminal { Content::Interactive } else { Content::Data };
            if stream.relay(&bytes, content) == Reader::Gone {
                return Ok(EXIT_BROKEN_PIPE);
            }
        }
    };
    tokio::select! {
        exit = relay_output => exit,
        Err(error) = send_input(&input) => Err(anyhow::Error::from(error).context("cannot read the input")),
        Err(error) = send_sizes(&input), if has_terminal => Err(error.into()),
    }
}

/// It stops early if the command has ended, which the output then tells.
async fn send_input(input: &mpsc::Sender<exec_input::Part>) -> io::Result<()> {
    let mut stdin = tokio::io::stdin();
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let count = stdin.read(&mut chunk).await?;
        let part = match count {
            0 => exec_input::Part::EndOfInput(true),
            _ => exec_input::Part::Stdin(chunk[..count].to_vec()),
        };
        if input.send(part).await.is_err() || count == 0 {
            return Ok(());
        }
    }
}

async fn send_sizes(input: &mpsc::Sender<exec_input::Part>) -> io::Result<()> {
    let mut changes = signal(SignalKind::window_change())?;
    while changes.recv().await.is_some() {
        let window = terminal::window().unwrap_or_default();
        if input.send(exec_input::Part::Resize(window)).await.is_err() {
            break;
        }
    }
    Ok(())
}
