//! Keeps the file that each unit with `Uses=` sees as `/etc/hosts`.
//!
//! The loop says which units need one, and a task beside it follows the changes.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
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
    /// It is notified when the units have changed, or their files are in doubt.
    has_work: Arc<Notify>,
}

#[derive(Default)]
struct State {
    uses: Uses,
    feeds: BTreeMap<ServiceName, Feed>,
    /// The units whose files have been there.
    written: BTreeSet<UnitName>,
    /// What the feeds said when the files were last written.
    answers: BTreeMap<ServiceName, Arc<Endpoints>>,
    /// Whether running units may have lost sight of their files.
    doubts_mounts: bool,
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
            state.written.retain(|unit| uses.contains_key(unit));
            state.uses = uses;
            self.has_work.notify_one();
        }
        self.write_all(&mut state);
    }

    /// Has the files and their mounts looked at again, in case someone has changed them.
    pub fn doubt(&self) {
        self.has_work.notify_one();
    }

    /// `are_mounts_in_doubt` is for a daemon that has found units running.
    pub async fn keep_up_to_date(
        self,
        scope: SystemdScope,
        are_mounts_in_doubt: bool,
    ) -> Infallible {
        let mut changes = self.catalog.changes();
        let mut stamp = system_stamp();
        self.state().doubts_mounts |= are_mounts_in_doubt;
        loop {
            let is_in_use = !self.state().uses.is_empty();
            tokio::select! {
                () = changed(&mut changes) => {}
                () = self.has_work.notified() => {}
                () = wait_for_other_stamp(&stamp), if is_in_use => {}
            }
            let earlier = std::mem::replace(&mut stamp, system_stamp());
            for unit in self.refresh(earlier != stamp) {
                if let Err(error) = self.mount_again_if_lost(&unit, scope).await {
                    tracing::error!(%unit, "{unit} cannot resolve services until it restarts: {error}");
                }
            }
        }
    }

    /// Writes the files, and returns the units whose mounts must be checked.
    fn refresh(&self, has_system_file_changed: bool) -> Vec<UnitName> {
        let mut state = self.state();
        self.write_all(&mut state);
        let is_in_doubt = std::mem::take(&mut state.doubts_mounts) || has_system_file_changed;
        if is_in_doubt { state.uses.keys().cloned().collect() } else { Vec::new() }
    }

    fn write_all(&self, state: &mut State) {
        state.answers = state.latest_answers();
        if state.uses.is_empty() {
            return;
        }
        // A host need not have the file, and it need not be UTF-8.
        let own = fs::read(SYSTEM_FILE).unwrap_or_default();
        let own = String::from_utf8_lossy(&own);
        let known: BTreeMap<_, _> =
            state.answers.iter().map(|(service, it)| (service, lines_of(service, it))).collect();
        for (unit, services) in &state.uses {
            let path = self.layout.hosts_file_of(unit);
            let is_new = !path.exists();
            // What an earlier daemon has written stands until the cluster has answered.
            if is_new || services.iter().all(|service| known.contains_key(service)) {
                let lines = services.iter().filter_map(|service| known.get(service)).flatten();
                log_failure(write_in_place(&path, &own, lines.cloned().collect()));
            }
            // A running unit still has the file that someone has removed.
            state.doubts_mounts |= !state.written.insert(unit.clone()) && is_new;
        }
    }

    /// When a file is renamed over the host's `/etc/hosts`, the kernel takes away every mount on it.
    async fn mount_again_if_lost(&self, unit: &UnitName, scope: SystemdScope) -> io::Result<()> {
        let name = unit.in_systemd();
        let pid = systemctl(scope, &["show", "--value", "--property=MainPID", "--", name.as_str()])
            .await?;
        let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
        let root = Path::new("/proc").join(pid.trim()).join("root");
        let file = self.layout.hosts_file_of(unit);
        if !root.exists() || identity(&root.join(&SYSTEM_FILE[1..])) == identity(&file) {
            return Ok(());
        }
        tracing::info!(%unit, "giving {unit} its /etc/hosts again");
        let source = file.to_string_lossy();
        systemctl(
            scope,
            &["bind", "--read-only", "--mkdir", "--", name.as_str(), &source, SYSTEM_FILE],
        )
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

fn write_in_place(path: &Path, own: &str, lines: BTreeSet<String>) -> Result<(), DiskError> {
    let write = || -> io::Result<()> {
        fs::create_dir_all(path.with_file_name(""))?;
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut old = Vec::new();
        file.read_to_end(&mut old)?;
        let text = next_text(&String::from_utf8_lossy(&old), own, lines);
        if text.as_bytes() != old {
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all_at(text.as_bytes(), 0)?;
            file.set_len(text.len() as u64)?;
        }
        Ok(())
    };
    write().context("write", path)
}
