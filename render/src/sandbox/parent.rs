//! The parent's side: it starts the child, sends the request, and waits for the reply.

use std::io::{self, ErrorKind};
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::child_log::ChildLog;
use super::failure::{Failure, Fault};
use super::limits::{DEADLINE, REPLY_BYTES};

/// How many children may run at once. Further requests wait their turn.
const MAX_CHILDREN: usize = 2;
static CHILDREN: Semaphore = Semaphore::const_new(MAX_CHILDREN);

/// This is the running program even after an upgrade has replaced its file, so the two sides
/// always agree on the messages.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// Has a child answer the request. Dropping the future kills the child.
pub(crate) async fn run(subcommand: &str, request: &[u8]) -> Result<Vec<u8>, Failure> {
    let Ok(Ok(_permit)) = timeout(DEADLINE, CHILDREN.acquire()).await else {
        return Err(Failure::Host("too many other templates are being rendered".into()));
    };
    let mut child = spawn(subcommand)
        .map_err(|error| Failure::Host(format!("cannot start {THIS_PROGRAM}: {error}")))?;

    let mut log = ChildLog::default();
    let Ok(exchanged) = timeout(DEADLINE, exchange(&mut child, request, &mut log)).await else {
        if log.has_begun_work() {
            return Err(log.blame(Fault::Deadline));
        }
        return Err(Failure::Host("the renderer did not start".into()));
    };
    let reply = exchanged
        .map_err(|error| Failure::Host(format!("cannot talk to the renderer: {error}")))?;
    if reply.len() as u64 > REPLY_BYTES {
        return Err(log.blame(Fault::Output));
    }

    let status = child
        .wait()
        .await
        .map_err(|error| Failure::Host(format!("cannot wait for the renderer: {error}")))?;
    if status.success() { Ok(reply) } else { Err(log.explain(status)) }
}

fn spawn(subcommand: &str) -> io::Result<Child> {
    Command::new(THIS_PROGRAM)
        .arg0(std::env::args_os().next().unwrap_or_default())
        .arg(subcommand)
        // Making a backtrace takes memory and time that a dying child does not have.
        .env("RUST_BACKTRACE", "0")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
}

/// Sends the request, and reads both outputs until the child closes them by exiting.
async fn exchange(child: &mut Child, request: &[u8], log: &mut ChildLog) -> io::Result<Vec<u8>> {
    let stdin = child.stdin.take().ok_or(ErrorKind::BrokenPipe)?;
    let stdout = child.stdout.take().ok_or(ErrorKind::BrokenPipe)?;
    let stderr = child.stderr.take().ok_or(ErrorKind::BrokenPipe)?;
    let ((), reply, ()) =
        tokio::try_join!(send(stdin, request), receive(stdout), log.read(stderr))?;
    Ok(reply)
}

async fn send(mut stdin: ChildStdin, request: &[u8]) -> io::Result<()> {
    match stdin.write_all(request).await {
        // The child has died, and its exit status will say why.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Reads one byte past the limit at most. Closing the pipe then ends a child that has more.
async fn receive(stdout: ChildStdout) -> io::Result<Vec<u8>> {
    let mut reply = Vec::new();
    stdout.take(REPLY_BYTES + 1).read_to_end(&mut reply).await?;
    Ok(reply)
}
