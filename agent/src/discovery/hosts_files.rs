//! Keeps the file that each unit with `Uses=` sees as `/etc/hosts`.
//!
//! The loop says which units need one, and a task beside it follows the changes.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fleet_model::{Endpoints, ServiceName, UnitName};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::catalog::{Catalog, Feed, changed, query_for};
use super::hosts_text::{lines_of, next_text};
use crate::inputs::layout::Layout;
use crate::settings::SystemdScope;
use crate::storage::disk::{DiskContext, DiskError, log_failure};
use crate::systemd::tools::systemctl;

const SYSTEM_FILE: &str = "/etc/hosts";
/// How often the host's own file is looked at, while any unit has a copy of it.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// For each unit, the services that it uses.
pub(super) type Uses = BTreeMap<UnitName, BTreeSet<ServiceName>>;

/// All of the machine's hosts files. Clones share them.
#[derive(Clone)]
pub(super) struct HostsFiles {
    layout: Layout,
    catalog: Catalog,
    state: Arc<Mutex<State>>,
    /// It is notified when the units have changed, or their files are to be checked again.
    has_work: Arc<Notify>,
}

#[derive(Default)]
struct State {
    uses: Uses,
    feeds: BTreeMap<ServiceName, Feed>,
    /// Each file that has been at a unit's path. One that someone has removed may still be mounted.
    files: BTreeMap<UnitName, Vec<File>>,
    /// What the feeds said when the files were last written.
    answers: BTreeMap<ServiceName, Arc<Endpoints>>,
}

impl State {
    fn latest_answers(&self) -> BTreeMap<ServiceName, Arc<Endpoints>> {
        self.feeds
            .iter()
            .filter_map(|(service, feed)| Some((service.clone(), feed.current()?)))
            .collect()
    }
}

/// What tells one state of a file from the next.
#[derive(PartialEq, Eq)]
struct Stamp {
    inode: u64,
    changed_at: (i64, i64),
}

impl HostsFiles {
    pub fn new(layout: Layout, catalog: Catalog) -> Self {
        Self { layout, catalog, state: Arc::default(), has_work: Arc::default() }
    }

    /// When this returns, the files have every answer that had come before, so units may be started.
    pub fn provide(&self, uses: Uses) {
        let mut state = self.state();
        if state.uses == uses && state.answers == state.latest_answers() {
            return;
        }
        if state.uses != uses {
            let services = uses.values().flatten().collect::<BTreeSet<_>>().into_iter();
            state.feeds =
                services.map(|it| (it.clone(), self.catalog.open(&query_for(it)))).collect();
            state.files.retain(|unit, _| uses.contains_key(unit));
            state.uses = uses;
            self.has_work.notify_one();
        }
        self.write_all(&mut state);
    }

    /// Asks the task to write the files again, in case someone has changed them.
    pub fn recheck_files(&self) {
        self.has_work.notify_one();
    }

    /// Follows changes to the services and to the host's own file. A daemon that has found units
    /// running `must_check_mounts`, because that file may have been replaced while it was away.
    pub async fn keep_up_to_date(
        self,
        scope: SystemdScope,
        mut must_check_mounts: bool,
    ) -> Infallible {
        let mut changes = self.catalog.changes();
        let mut stamp = system_stamp();
        loop {
            let is_in_use = !self.state().uses.is_empty();
            tokio::select! {
                () = changed(&mut changes) => {}
                () = self.has_work.notified() => {}
                () = wait_for_other_stamp(&stamp), if is_in_use => {}
            }
            let earlier = std::mem::replace(&mut stamp, system_stamp());
            self.write_all(&mut self.state());
            // A container's mount does not lie on the host's file, and so is never lost with it.
            let units = Vec::from_iter(
                self.state().uses.keys().filter(|unit| unit.quadlet_kind().is_none()).cloned(),
            );
            if units.is_empty() || !(must_check_mounts || earlier != stamp) {
                continue;
            }
            must_check_mounts = false;
            for unit in units {
                if let Err(error) = self.mount_again_if_lost(&unit, scope).await {
                    tracing::error!(%unit, "{unit} cannot resolve services until it restarts: {error}");
                }
            }
        }
    }

    fn write_all(&self, state: &mut State) {
        state.answers = state.latest_answers();
        if state.uses.is_empty() {
            return;
        }
        let own = read_system_file().unwrap_or_else(|error| {
            tracing::error!("{error}");
            String::new()
        });
        let known: BTreeMap<_, _> =
            state.answers.iter().map(|(service, it)| (service, lines_of(service, it))).collect();
        for (unit, services) in &state.uses {
            let path = self.layout.hosts_file_of(unit);
            let files = state.files.entry(unit.clone()).or_default();
            let is_new = !path.exists();
            log_failure(open_if_new(&path, files).context("write", &path));
            // What an earlier daemon has written stands until the cluster has answered.
            if is_new || services.iter().all(|service| known.contains_key(service)) {
                let lines: BTreeSet<_> = services
                    .iter()
                    .filter_map(|service| known.get(service))
                    .flatten()
                    .cloned()
                    .collect();
                let written = files.iter().try_for_each(|file| write_in_place(file, &own, &lines));
                log_failure(written.context("write", &path));
            }
        }
    }

    /// When a file is renamed over the host's `/etc/hosts`, the kernel takes away every mount on it.
    async fn mount_again_if_lost(&self, unit: &UnitName, scope: SystemdScope) -> io::Result<()> {
        let name = unit.in_systemd();
        let pid = systemctl(scope, &["show", "--value", "--property=MainPID", "--", name.as_str()])
            .await?;
        // A unit that has no process has nothing there.
        let Ok(seen) = fs::metadata(format!("/proc/{}/root{SYSTEM_FILE}", pid.trim())) else {
            return Ok(());
        };
        if self.state().files.get(unit).is_none_or(|files| is_among(&seen, files)) {
            return Ok(());
        }
        tracing::info!(%unit, "giving {unit} its /etc/hosts again");
        let file = self.layout.hosts_file_of(unit);
        let source = file.to_string_lossy();
        systemctl(scope, &["bind", "--read-only", "--", name.as_str(), &source, SYSTEM_FILE])
            .await?;
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn system_stamp() -> Option<Stamp> {
    let file = fs::metadata(SYSTEM_FILE).ok()?;
    Some(Stamp { inode: file.ino(), changed_at: (file.ctime(), file.ctime_nsec()) })
}

async fn wait_for_other_stamp(stamp: &Option<Stamp>) {
    while system_stamp() == *stamp {
        sleep(POLL_INTERVAL).await;
    }
}

/// A mount needs a file to cover. So if the host has none, it is given an empty one.
fn read_system_file() -> Result<String, DiskError> {
    let path = Path::new(SYSTEM_FILE);
    if !path.exists() {
        open_readable(path).context("create", path)?;
    }
    Ok(String::from_utf8_lossy(&fs::read(path).context("read", path)?).into_owned())
}

/// Opens the file, which is made if it is missing. Every user may read it.
fn open_readable(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.with_file_name(""))?;
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file)
}

fn open_if_new(path: &Path, files: &mut Vec<File>) -> io::Result<()> {
    if !fs::metadata(path).is_ok_and(|found| is_among(&found, files)) {
        files.push(open_readable(path)?);
    }
    Ok(())
}

fn is_among(wanted: &Metadata, files: &[File]) -> bool {
    let mut all = files.iter().filter_map(|file| file.metadata().ok());
    all.any(|file| file.dev() == wanted.dev() && file.ino() == wanted.ino())
}

fn write_in_place(mut file: &File, own: &str, lines: &BTreeSet<String>) -> io::Result<()> {
    let mut old = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut old)?;
    let text = next_text(&String::from_utf8_lossy(&old), own, lines.clone());
    if text.as_bytes() != old {
        file.write_all_at(text.as_bytes(), 0)?;
        file.set_len(text.len() as u64)?;
    }
    Ok(())
}
