//! Keeps the machine's [`UnitHistory`] up to date, and on disk.

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use fleet_model::WallTime;

use crate::daemon::Daemon;
use crate::service::Service;
use crate::unit_history::UnitHistory;

const FILE_NAME: &str = "unit-history.json";
/// Changes are gathered for this long, so that starting many units costs one write.
const SAVE_DELAY: Duration = Duration::from_secs(1);

impl Service {
    /// Notes each unit that the agent installs or removes, until it is dropped.
    pub async fn keep_unit_history(&self) -> Infallible {
        let Some(daemon) = &self.daemon else { return std::future::pending().await };
        let path = daemon.persistent_directory.join(FILE_NAME);
        match load(&path) {
            Ok(history) => drop(daemon.unit_history.send_replace(history)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("cannot read {}: {error}", path.display()),
        }
        tokio::select! {
            never = save_changes(daemon, path) => never,
            never = observe(daemon) => never,
        }
    }
}

async fn observe(daemon: &Daemon) -> Infallible {
    let mut reports = daemon.reports.clone();
    loop {
        if let Some(reports) = &*reports.borrow_and_update() {
            let installed = reports.units.iter().filter(|(_, status)| status.installed.is_some());
            let names = installed.map(|(name, _)| name);
            daemon.unit_history.send_if_modified(|history| history.observe(names, WallTime::now()));
        }
        if reports.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

async fn save_changes(daemon: &Daemon, path: PathBuf) -> Infallible {
    let mut history = daemon.unit_history.subscribe();
    // The first change may come before this has subscribed.
    if history.borrow().names().next().is_some() {
        history.mark_changed();
    }
    while history.changed().await.is_ok() {
        tokio::time::sleep(SAVE_DELAY).await;
        let latest = history.borrow_and_update().clone();
        let file = path.clone();
        let saved = tokio::task::spawn_blocking(move || save(&file, &latest)).await;
        if let Err(error) = saved.unwrap_or_else(|error| Err(error.into())) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }
    std::future::pending().await
}

fn load(path: &Path) -> io::Result<UnitHistory> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

fn save(path: &Path, history: &UnitHistory) -> io::Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(&serde_json::to_vec(history)?)?;
    file.commit()
}
