//! Runs a version's `Validate=` commands, before that version replaces anything.
//!
//! Each runs as a transient service. So systemd provides the new version's user, even a dynamic one,
//! and its secrets, and ends whatever the command leaves behind. The output goes to the journal and
//! not into the status, because it may quote a password and more people may read a status.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Output;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use fleet_model::{Ports, UnitName, UnitSpec};

use super::credentials;
use super::draft::Draft;
use super::environment::name_options;
use super::error::{InputError, Rejection};

use super::layout::{Access, IMAGE_VARIABLE_FILE, Layout, create_folder};
use crate::settings::{AgentSettings, SystemdScope};
use crate::storage::disk::{self, DiskContext, DiskError};
use crate::systemd::tools;

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// systemd ends a command at the time limit. This is for a systemd that does not answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(TIME_LIMIT.as_secs() + 30);

/// systemd ends a command with these codes before it has run.
const EXIT_GROUP: i32 = 216;
const EXIT_USER: i32 = 217;

/// What a version would be given.
pub(super) struct Candidate<'a> {
    pub folder: Option<&'a Path>,
    pub secrets: Option<&'a Path>,
    /// The folder of the service that Podman has made, if the unit is a Quadlet file.
    pub service: Option<&'a Path>,
    pub ports: &'a Ports,
}

/// Runs the validations of one agent.
pub(crate) struct Validator {
    pub(super) layout: Layout,
    scope: SystemdScope,
    /// A unit's new version and its live files are checked under one service name, so they take turns.
    turns: Mutex<HashMap<UnitName, Weak<tokio::sync::Mutex<()>>>>,
}

impl Validator {
    pub fn new(settings: &AgentSettings) -> Self {
        Self {
            layout: Layout::new(settings),
            scope: settings.systemd_scope,
            turns: Mutex::default(),
        }
    }

    pub(super) async fn validate(
        &self,
        spec: &UnitSpec,
        candidate: Candidate<'_>,
    ) -> Result<(), InputError> {
        if spec.runtime.validations.is_empty() {
            return Ok(());
        }
        let _turn = self.turn_of(&spec.name).lock_owned().await;
        validate(&self.layout, self.scope, spec, candidate).await
    }

    fn turn_of(&self, unit: &UnitName) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(unit).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(unit.clone(), Arc::downgrade(&turn));
        turn
    }
}

async fn validate(
    layout: &Layout,
    scope: SystemdScope,
    spec: &UnitSpec,
    candidate: Candidate<'_>,
) -> Result<(), InputError> {
    let service = spec.name.validation_service();
    let workspace = Draft::create(&layout.validations(), Access::Everyone)?;
    let script = workspace.path().join("script");
    let mut options = spec.validation_options();
    options.extend([format!("RuntimeMaxSec={}", TIME_LIMIT.as_secs()), "TimeoutStopSec=1".into()]);
    if let Some(secrets) = candidate.secrets {
        options.extend(credentials::assignments(spec, &secrets.to_string_lossy()));
    }
    if let Some(folder) = candidate.service {
        options.push(format!("EnvironmentFile={}", folder.join(IMAGE_VARIABLE_FILE).display()));
    }
    options.extend(name_options(spec, &layout.hosts_file_of(&spec.name).to_string_lossy()));
    for (name, number) in candidate.ports {
        options.push(format!("Environment={}={number}", name.variable()));
    }
    let mut arguments =
        vec!["--wait".into(), "--quiet".into(), "--collect".into(), format!("--unit={service}")];
    if let Some(folder) = candidate.folder {
        arguments.push(format!("--setenv=FLEET_FILES={}", folder.display()));
        // A user's own systemd cannot mount.
        if scope == SystemdScope::System {
            let view = workspace.path().join("files");
            make_view(layout, spec, folder, &view)?;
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
    let output = tools::run(program, scope, arguments, CALL_TIMEOUT).await;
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
