//! Finds the host's Podman and its generator, and runs them.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use fleet_model::PodmanVersion;
use tokio::process::Command;
use tokio::time::timeout;

use super::error::QuadletError;
use crate::settings::SystemdScope;
use crate::storage::disk::{self, log_failure};

/// Where distributions put the generator, from the folder above Podman's own.
const GENERATOR_PATHS: [&str; 2] =
    ["libexec/podman/quadlet", "lib/systemd/system-generators/podman-system-generator"];

/// This is for a call that needs no network. It may wait for Podman's locks.
pub(super) const LOCAL_TIMEOUT: Duration = Duration::from_secs(60);

/// systemd sets these for the daemon alone, and the others may hold etcd's password.
fn is_daemons_own(variable: &OsStr) -> bool {
    let prefixes = ["FLEET_", "LISTEN_", "NOTIFY_SOCKET", "JOURNAL_STREAM"];
    variable.to_str().is_some_and(|name| prefixes.iter().any(|it| name.starts_with(it)))
}

/// An installation of Podman that has Quadlet.
pub(crate) struct Podman {
    program: PathBuf,
    generator: PathBuf,
}

impl Podman {
    /// The first one on the daemon's `PATH`.
    pub fn find() -> Result<Self, QuadletError> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&folders).find_map(|folder| {
            let program = Some(folder.join("podman")).filter(|it| it.is_file())?;
            let prefix = program.canonicalize().ok()?.ancestors().nth(2)?.to_owned();
            let mut generators = GENERATOR_PATHS.iter().map(|path| prefix.join(path));
            Some(Self { program, generator: generators.find(|it| it.is_file())? })
        });
        found.ok_or(QuadletError::NoPodman)
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// A command for Podman. Unpacking an image is heavy, and the daemon runs at a high priority.
    pub fn command(&self) -> Command {
        let mut command = Command::new("nice");
        command.args(["-n", "5"]).arg(&self.program);
        command
    }

    /// A command that has the generator turn the files in `input` into services in `output`.
    pub(super) fn generator(&self, scope: SystemdScope, input: &Path, output: &Path) -> Command {
        let mut command = Command::new(&self.generator);
        command.env("QUADLET_UNIT_DIRS", input).env("PODMAN", &self.program).arg("-no-kmsg-log");
        if scope == SystemdScope::User {
            command.arg("-user");
        }
        command.arg(output);
        command
    }

    /// Runs Podman with no need of a network, and returns what it prints, unless it fails.
    pub async fn ask(&self, arguments: &[&str]) -> io::Result<Option<String>> {
        let output = run(self.command().args(arguments), LOCAL_TIMEOUT).await?;
        let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        Ok(output.status.success().then_some(printed))
    }

    fn version(&self) -> io::Result<PodmanVersion> {
        let mut command = std::process::Command::new("timeout");
        let output = command.arg("5").arg(&self.generator).arg("-version").output()?;
        String::from_utf8_lossy(&output.stdout).trim().parse().map_err(io::Error::other)
    }
}

/// Runs the command, and kills it after the time limit or when this is dropped.
pub(crate) async fn run(command: &mut Command, limit: Duration) -> io::Result<Output> {
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_daemons_own(name)) {
        command.env_remove(name);
    }
    timeout(limit, command.stdin(Stdio::null()).kill_on_drop(true).output()).await?
}

/// The version to declare. To declare none would stop the machine's containers, and Podman may be
/// missing only because it is being upgraded. So the last one that was seen stands until a reboot.
pub(crate) fn version_to_declare(state_directory: &Path) -> Option<PodmanVersion> {
    let note = state_directory.join("podman");
    match Podman::find().ok().map(|podman| podman.version()) {
        Some(Ok(version)) => {
            log_failure(disk::write_if_changed(&note, version.to_string().as_bytes()));
            return Some(version);
        }
        Some(Err(error)) => tracing::warn!("cannot tell the version of Podman: {error}"),
        None => {}
    }
    let noted = disk::read_if_present(&note).inspect_err(|error| tracing::warn!("{error}"));
    noted.ok()??.parse().ok()
}
