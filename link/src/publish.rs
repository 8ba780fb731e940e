//! Keeping a machine's stored reports equal to its agent's, and writing only what differs.

use std::collections::BTreeMap;
use std::convert::Infallible;

use fleet_model::MachineCondition;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::error::LinkError;
use crate::reports::{Report, ReportChanges, ReportSubject, Reports};
use crate::retry;
use crate::session::SessionId;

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

    /// When to read the stored reports again, in case they have changed unnoticed.
    fn next_resync(&self) -> Instant;
}

/// What the cluster holds of a machine's reports.
#[derive(Default)]
pub struct StoredReports {
    /// `None` is a record that is damaged or of an earlier session, and so must be written again.
    pub reports: BTreeMap<ReportSubject, Option<Report>>,
    pub revision: i64,
}

impl StoredReports {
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
    let warn = |error: &LinkError| tracing::warn!("cannot report the state of units: {error}");
    loop {
        let publish = || publish_until_in_doubt(store, session, reports.clone());
        retry::until_ok(retry::WITH_JITTER, publish, warn).await;
    }
}

/// Reads what is stored, and then writes each change. It returns when that must be read again.
async fn publish_until_in_doubt(
    store: &impl ReportStore,
    session: SessionId,
    mut reports: watch::Receiver<Option<Reports>>,
) -> Result<(), LinkError> {
    let resync = store.next_resync();
    let first_condition = condition_in(&reports);
    let mut stored = store.read_reports(session).await?;
    loop {
        // The new condition may be that etcd has gone back in time, and then its reports have too.
        if condition_in(&reports) != first_condition {
            return Ok(());
        }
        let changes = reports.borrow_and_update().as_ref().map(|wanted| stored.changes_to(wanted));
        if let Some(changes) = changes.filter(|changes| !changes.is_empty()) {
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
