//! Running other programs.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

#[derive(Debug)]
pub struct Finished {
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command) -> Result<Finished> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {command:?}; see scripts/setup"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Finished {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    })
}

impl Finished {
    /// Its output, if it succeeded.
    pub fn ok(self) -> Result<String> {
        ensure!(self.code == Some(0), "exit {:?}: {}{}", self.code, self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

pub(crate) fn ip(arguments: &str) -> Result<()> {
    let outcome = finish(Command::new("ip").args(arguments.split(' ')))?.ok();
    outcome.map(drop).with_context(|| format!("ip {arguments}"))
}
