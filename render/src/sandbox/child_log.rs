//! Reads a child's standard error, and works out from it why the child died.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;

use super::failure::{Failure, Fault};

/// Starts a line of standard error that names what the child is working on.
pub(super) const PLACE_PREFIX: &str = "working on: ";

/// How much is kept of each line that the child writes to standard error, and of all its errors.
const STDERR_BYTES: usize = 4096;

/// The exit code of a Rust program that has panicked.
const PANICKED: i32 = 101;

/// What the child has written to standard error.
#[derive(Default)]
pub(super) struct ChildLog {
    /// The last file that it named.
    place: Option<String>,
    /// What it has written since, which is Rust's last words if it has aborted or panicked.
    errors: String,
}

impl ChildLog {
    /// Reads until the child closes its standard error.
    pub async fn read(&mut self, stderr: ChildStderr) -> io::Result<()> {
        let mut stderr = BufReader::new(stderr);
        loop {
            let mut line = Vec::new();
            let mut limited = (&mut stderr).take(STDERR_BYTES as u64);
            let length = limited.read_until(b'\n', &mut line).await?;
            if length == 0 {
                return Ok(());
            }
            let line = String::from_utf8_lossy(&line);
            if let Some(place) = line.strip_prefix(PLACE_PREFIX) {
                self.place = Some(place.trim_end().to_owned());
                self.errors.clear();
            } else if self.errors.len() < STDERR_BYTES && !line.starts_with("note: ") {
                self.errors.push_str(&line);
            }
        }
    }

    /// Whether the child got as far as naming a file.
    pub fn has_begun_work(&self) -> bool {
        self.place.is_some()
    }

    /// Blames the fault on the file that the child was working on.
    pub fn blame(self, fault: Fault) -> Failure {
        Failure::Input { place: self.place, fault }
    }

    /// Decides whose fault it is that the child ended with this status.
    pub fn explain(self, status: ExitStatus) -> Failure {
        let words: Vec<_> = self.errors.split_whitespace().collect();
        let errors = words.join(" ");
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
