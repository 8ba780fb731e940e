//! Keeping a machine's stored reports equal to its agent's, and writing only what differs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use fleet_model::MachineCondition;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::error::LinkError;
use crate::reports::{Report, ReportChanges, ReportSubject, Reports};
use crate::retry;
use crate::session::SessionId;

/// Units that change together are likely to change again at once, as from starting to running. So
/// the reports of more than a few wait this long, and take one write in place of several.
const GATHERING_TIME: Duration = Duration::from_millis(300);
const FEW_REPORTS: usize = 8;

/// Where one machine's reports are kept. Each method makes one attempt, with a deadline.
pub trait ReportStore: Sync {
    fn read_reports(
        &self,
        session: SessionId,
    ) -> impl Future<Output = Result<StoredReports, LinkError>> + Send;

    /// Writes each report unless that has been written after `revision`, so that a write which timed
    /// out cannot land on top of a later one. It gives the revision for the next write, or `None` if
    /// the reports must be read again.
    fn write_reports(
        &self,
        session: SessionId,
        changes: &ReportChanges,
        revision: i64,
    ) -> impl Future<Output = Result<Option<i64>, LinkError>> + Send;

    /// When to read the stored reports again, in case they have changed unnoticed. `quiet_resyncs`
    /// is how many in a row have come with no write having failed.
    fn next_resync(&self, quiet_resyncs: u32) -> Instant;
}

/// What the cluster holds of a machine's reports.
#[derive(Default)]
pub struct StoredReports {
    /// `None` is a record that is damaged or of an earlier session, and so must be written again.
    pub reports: BTreeMap<ReportSubject, Option<Report>>,
    pub revision: i64,
}

impl StoredReports {
    fn changes_to_latest(&self, reports: &mut watch::Receiver<Option<Reports>>) -> ReportChanges {
        reports.borrow_and_update().as_ref().map(|it| self.changes_to(it)).unwrap_or_default()
    }

    fn changes_to(&self, wanted: &Reports) -> ReportChanges {
        let wanted = wanted.split();
        let unwanted = self.reports.keys().filter(|subject| !wanted.contains_key(subject));
        let mut changes: ReportChanges = unwanted.map(|subject| (subject.clone(), None)).collect();
        for (subject, report) in wanted {
            let stored = self.reports.get(&subject).and_then(Option::as_ref);
            if stored != Some(&report) {
                changes.insert(subject, Some(report));
            }
        }
        changes
    }

    fn apply(&mut self, changes: ReportChanges) {
        for (subject, report) in changes {
            match report {
                Some(report) => self.reports.insert(subject, Some(report)),
                None => self.reports.remove(&subject),
            };
        }
    }
}

/// Does what [`ClusterLink::publish_reports`](crate::ClusterLink::publish_reports) promises.
pub async fn keep_published(
    store: &impl ReportStore,
    session: SessionId,
    reports: watch::Receiver<Option<Reports>>,
) -> Infallible {
    let mut quiet_resyncs = 0;
    loop {
        let mut has_failed = false;
        let warn = |error: &LinkError| {
            has_failed = true;
            tracing::warn!("cannot report the state of units: {error}");
        };
        let mut is_retry = false;
        let publish = || {
            let resync = store.next_resync(if is_retry { 0 } else { quiet_resyncs });
            is_retry = true;
            publish_until_in_doubt(store, session, reports.clone(), resync)
        };
        retry::until_ok(retry::WITH_JITTER, publish, warn).await;
        quiet_resyncs = if has_failed { 0 } else { quiet_resyncs.saturating_add(1) };
    }
}

/// Reads what is stored, and then writes each change. It returns when that must be read again.
async fn publish_until_in_doubt(
    store: &impl ReportStore,
    session: SessionId,
    mut reports: watch::Receiver<Option<Reports>>,
    resync: Instant,
) -> Result<(), LinkError> {
    let first_condition = condition_in(&reports);
    let mut stored = store.read_reports(session).await?;
    loop {
        let mut changes = stored.changes_to_latest(&mut reports);
        if changes.len() > FEW_REPORTS {
            sleep(GATHERING_TIME).await;
            changes = stored.changes_to_latest(&mut reports);
        }
        // The new condition may be that etcd has gone back in time, and then its reports have too.
        if condition_in(&reports) != first_condition {
            return Ok(());
        }
        if !changes.is_empty() {
            let written = store.write_reports(session, &changes, stored.revision).await?;
            let Some(revision) = written else { return Ok(()) };
            stored.revision = revision;
            stored.apply(changes);
        }
        match timeout_at(resync, reports.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_agent_has_ended)) => std::future::pending().await,
            Err(_resync_is_due) => return Ok(()),
        }
    }
}

fn condition_in(reports: &watch::Receiver<Option<Reports>>) -> Option<MachineCondition> {
    reports.borrow().as_ref()?.condition
}
