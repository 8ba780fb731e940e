//! The parent's side: it starts the child, waits for it, and works out why it died.

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{DEADLINE, Failure, Fault, PLACE_PREFIX, REPLY_BYTES};

/// How many children may run at once. Further requests wait their turn.
const MAX_CHILDREN: usize = 2;
static SLOTS: Semaphore = Semaphore::const_new(MAX_CHILDREN);

/// This is the running program even after an upgrade has replaced its file, so the two sides
/// always agree on the messages.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// How much is kept of each line that the child writes to standard error, and of all its errors.
const STDERR_BYTES: usize = 4096;

/// The exit code of a Rust program that has panicked.
const PANICKED: i32 = 101;

/// Has a child answer the request. Dropping the future kills the child.
pub(crate) async fn run(subcommand: &str, request: &[u8]) -> Result<Vec<u8>, Failure> {
    let Ok(Ok(_slot)) = timeout(DEADLINE, SLOTS.acquire()).await else {
        return Err(Failure::Host("too many other templates are being rendered".into()));
    };
    let mut child = spawn(subcommand)
        .map_err(|error| Failure::Host(format!("cannot start {THIS_PROGRAM}: {error}")))?;

    let mut log = ChildLog::default();
    match timeout(DEADLINE, exchange(&mut child, request, &mut log)).await {
        Ok(Ok(reply)) if reply.len() as u64 > REPLY_BYTES => Err(log.blame(Fault::Output)),
        Ok(Ok(reply)) => match child.wait().await {
            Ok(status) if status.success() => Ok(reply),
            Ok(status) => Err(log.explain(status)),
            Err(error) => Err(Failure::Host(format!("cannot wait for the renderer: {error}"))),
        },
        Ok(Err(error)) => Err(Failure::Host(format!("cannot talk to the renderer: {error}"))),
        Err(_) if log.place.is_none() => Err(Failure::Host("the renderer did not start".into())),
        Err(_) => Err(log.blame(Fault::Deadline)),
    }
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

/// What the child has written to standard error.
#[derive(Default)]
struct ChildLog {
    /// The last file that it named.
    place: Option<String>,
    /// What it has written since, which is Rust's last words if it has aborted or panicked.
    errors: String,
}

impl ChildLog {
    async fn read(&mut self, stderr: ChildStderr) -> io::Result<()> {
        let mut stderr = BufReader::new(stderr);
        loop {
            let mut line = Vec::new();
            if (&mut stderr).take(STDERR_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok(());
            }
            let line = String::from_utf8_lossy(&line);
            if let Some(place) = line.strip_prefix(PLACE_PREFIX) {
                *self = Self { place: Some(place.trim_end().to_owned()), errors: String::new() };
            } else if self.errors.len() < STDERR_BYTES && !line.starts_with("note: ") {
                self.errors.push_str(&line);
            }
        }
    }

    fn blame(self, fault: Fault) -> Failure {
        Failure::Input { place: self.place, fault }
    }

    /// Decides whose fault it is that the child ended with this status.
    fn explain(self, status: ExitStatus) -> Failure {
        let errors = Vec::from_iter(self.errors.split_whitespace()).join(" ");
        let fault = match status.signal().and_then(Signal::from_named_raw) {
            Some(Signal::XCPU) => Fault::Cpu,
            // Rust aborts in both of these cases, so only its message tells them apart.
            Some(Signal::ABORT) if errors.contains("overflowed its stack") => Fault::Stack,
            Some(Signal::ABORT) if errors.contains("memory allocation of") => Fault::Memory,
            Some(Signal::ABORT | Signal::SEGV) => Fault::Crash(format!("{status} {errors}")),
            None if status.code() == Some(PANICKED) => Fault::Crash(errors),
            // It could not set itself up, or something else killed it, such as a stop of fleetd.
            _ => {
                let why = format!("the renderer ended with {status} {errors}");
                return Failure::Host(why.trim_end().to_owned());
            }
        };
        self.blame(fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(wait_status: i32, errors: &str) -> Failure {
        let log = ChildLog { place: Some("web.j2".into()), errors: errors.into() };
        log.explain(ExitStatus::from_raw(wait_status))
    }

    #[test]
    fn a_child_that_was_killed_or_could_not_set_up_is_not_the_templates_fault() {
        for signal in [Signal::KILL, Signal::TERM, Signal::INT] {
            assert!(matches!(explain(signal.as_raw(), ""), Failure::Host(_)));
        }
        let failure = explain(1 << 8, "no threads\n");
        assert_eq!(
            failure,
            Failure::Host("the renderer ended with exit status: 1 no threads".into())
        );
    }

    #[test]
    fn a_panic_is_the_templates_fault() {
        let fault = Fault::Crash("capacity overflow".into());
        let expected = Failure::Input { place: Some("web.j2".into()), fault };
        assert_eq!(explain(PANICKED << 8, "\ncapacity overflow\n"), expected);
    }
}
