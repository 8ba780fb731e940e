//! Runs a version's `Validate=` commands, before that version replaces anything.
//!
//! Each runs as a transient service. So systemd provides the new version's user, even a dynamic one,
//! and its secrets, and ends whatever the command leaves behind. The output goes to the journal and
//! not into the status, because it may quote a password and more people may read a status.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use fleet_model::UnitSpec;
use tokio::process::Command;
use tokio::time::timeout;

use super::credentials;
use super::draft::Draft;
use super::error::{InputError, Rejection};
use super::install::StagedInputs;
use super::layout::{Access, Layout, create_folder};
use crate::settings::SystemdScope;
use crate::storage::disk::{self, DiskContext, DiskError};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// systemd ends a command at the time limit. This is for a systemd that does not answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(TIME_LIMIT.as_secs() + 30);

/// systemd ends a command with these codes before it has run.
const EXIT_GROUP: i32 = 216;
const EXIT_USER: i32 = 217;

pub(super) async fn validate(
    layout: &Layout,
    scope: SystemdScope,
    spec: &UnitSpec,
    staged: &StagedInputs,
) -> Result<(), InputError> {
    if spec.runtime.validations.is_empty() {
        return Ok(());
    }
    let service = spec.name.validation_service();
    let workspace = Draft::create(&layout.validations(), Access::Everyone)?;
    let script = workspace.path().join("script");
    let mut options = spec.validation_options();
    options.extend([format!("RuntimeMaxSec={}", TIME_LIMIT.as_secs()), "TimeoutStopSec=1".into()]);
    if let Some(secrets) = &staged.secrets {
        options.extend(credentials::assignments(spec, &secrets.path().to_string_lossy()));
    }
    let mut arguments =
        vec!["--wait".into(), "--quiet".into(), "--collect".into(), format!("--unit={service}")];
    if let Some(folder) = &staged.folder {
        arguments.push(format!("--setenv=FLEET_FILES={}", folder.path().display()));
        // A user's own systemd cannot mount.
        if scope == SystemdScope::System {
            let view = workspace.path().join("files");
            make_view(layout, spec, folder.path(), &view)?;
            options.push(format!(
                "BindReadOnlyPaths={}:{}",
                view.display(),
                layout.links().display()
            ));
        }
    }
    arguments.extend(options.iter().map(|option| format!("--property={option}")));
    arguments.extend(["/bin/sh".into(), script.to_string_lossy().into_owned()]);

    // The command of a preparation that was cancelled may still be running. Usually there is none,
    // and systemctl fails for that.
    run("systemctl", scope, &["stop".into(), "--".into(), service]).await?;
    for command in &spec.runtime.validations {
        write_script(&script, command).context("write", &layout.validations())?;
        let began = Instant::now();
        let output = run("systemd-run", scope, &arguments).await?;
        judge(spec, &output, began.elapsed())?;
    }
    Ok(())
}

/// Makes what the command sees as `/run/fleet/files`. The unit's own link there leads to the incoming
/// files, so that a file which includes another by its full path is checked against the new one.
fn make_view(
    layout: &Layout,
    spec: &UnitSpec,
    incoming: &Path,
    view: &Path,
) -> Result<(), DiskError> {
    create_folder(view, Access::Everyone)?;
    let own = layout.link_of(&spec.name);
    let others = disk::list(&layout.links())?.into_iter().filter(|link| *link != own);
    let others = others.filter_map(|link| Some((fs::read_link(&link).ok()?, link)));
    for (target, link) in others.chain([(incoming.to_owned(), own.clone())]) {
        let name = link.file_name().unwrap_or_default();
        symlink(target, view.join(name)).context("write", &layout.validations())?;
    }
    Ok(())
}

/// As an argument, the command would have its `$` and `%` expanded by systemd.
fn write_script(path: &Path, command: &str) -> io::Result<()> {
    fs::write(path, command)?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

async fn run(
    program: &str,
    scope: SystemdScope,
    arguments: &[String],
) -> Result<Output, InputError> {
    let mut command = Command::new(program);
    if scope == SystemdScope::User {
        command.arg("--user");
    }
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(CALL_TIMEOUT, command.output())
        .await
        .unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    output.map_err(|error| InputError::NotValidated(format!("{program}: {error}")))
}

fn judge(spec: &UnitSpec, output: &Output, took: Duration) -> Result<(), InputError> {
    if output.status.success() {
        return Ok(());
    }
    // The command's own output goes elsewhere, so this is systemd-run's refusal.
    let complaint = String::from_utf8_lossy(&output.stderr);
    if !complaint.trim().is_empty() {
        return Err(InputError::NotValidated(complaint.trim().to_owned()));
    }
    if matches!(output.status.code(), Some(EXIT_GROUP | EXIT_USER)) {
        return Err(InputError::NotValidated("the host lacks the unit's user or group".into()));
    }
    let outcome = if took >= TIME_LIMIT {
        Rejection::TimedOut(TIME_LIMIT)
    } else {
        Rejection::Failed(output.status)
    };
    Err(InputError::Rejected { unit: spec.name.clone(), outcome })
}
