//! Running other programs.

use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Finished {
    /// The exit code. There is none if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a program to its end, with no input. It is an error only if the program cannot be started.
pub fn finish(command: &mut Command) -> Result<Finished> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {command:?}; see scripts/setup"))?;
    Ok(output.into())
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Finished {
    /// The standard output, or an error with both streams if the exit code was not 0.
    pub fn ok(self) -> Result<String> {
        ensure!(self.code == Some(0), "exit {:?}: {}{}", self.code, self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

/// Runs `ip`, which must succeed.
pub(crate) fn ip(arguments: &str) -> Result<()> {
    let finished = finish(Command::new("ip").args(arguments.split(' ')))?;
    finished.ok().with_context(|| format!("ip {arguments}"))?;
    Ok(())
}
