//! Holds the locks, and renews the guard's permit with each heartbeat while it holds them all.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fleet_link::{ClusterLink, LinkError, SessionId, SessionState};
use fleet_model::UnitName;
use tokio::sync::watch;

use super::Fences;
use super::permit::{Permit, trips};
use crate::disk::{DiskError, log_failure};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

pub(crate) async fn keep(
    link: impl ClusterLink,
    ttl: Duration,
    fences: watch::Sender<Fences>,
    folder: PathBuf,
) {
    log_failure(Permit::shorten_to(ttl, &folder));
    let standing = link.session();
    let keeper = Keeper { link, ttl, fences, folder };
    SessionState::in_each_session(standing.clone(), |lease| keeper.under(lease, standing.clone()))
        .await;
}

struct Keeper<L> {
    link: L,
    ttl: Duration,
    fences: watch::Sender<Fences>,
    folder: PathBuf,
}

#[derive(Default)]
struct Locks {
    asked: BTreeSet<UnitName>,
    /// No longer asked for, and not yet known to be released.
    releasing: BTreeSet<UnitName>,
    /// An earlier daemon may have left locks on the lease.
    unswept: bool,
}

impl<L: ClusterLink> Keeper<L> {
    async fn under(&self, lease: SessionId, standing: watch::Receiver<SessionState>) -> Infallible {
        self.fences.send_modify(|fences| (fences.held, fences.permitted_until) = ([].into(), None));
        let confirmed = watch::Sender::new(None);
        tokio::select! {
            never = self.hold_locks(lease) => never,
            never = self.renew_permit(confirmed.subscribe()) => never,
            never = self.confirm_heartbeats(lease, standing, &confirmed) => never,
        }
    }

    /// While a lock is asked for, passes on when the last heartbeat that etcd stands by was sent.
    async fn confirm_heartbeats(
        &self,
        lease: SessionId,
        mut standing: watch::Receiver<SessionState>,
        confirmed: &watch::Sender<Option<Instant>>,
    ) -> Infallible {
        let (mut changes, mut failing) = (self.fences.subscribe(), false);
        loop {
            let is_needed = !changes.borrow_and_update().asked.is_empty();
            let latest = standing.borrow_and_update().heartbeat(lease);
            let Some(sent) = latest.filter(|_| is_needed && latest != *confirmed.borrow()) else {
                tokio::select! {
                Ok(()) = standing.changed() => continue,
                _ = changes.changed() => continue,
                }
            };
            let cause = match self.link.confirm_heartbeat(lease, sent).await {
                Ok(true) => {
                    confirmed.send_replace(latest);
                    failing = false;
                    continue;
                }
                Ok(false) => "etcd's leader knows nothing of it".into(),
                Err(error) => error.to_string(),
            };
            if !std::mem::replace(&mut failing, true) {
                tracing::warn!("fenced units cannot rely on the last heartbeat: {cause}");
            }
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    async fn hold_locks(&self, lease: SessionId) -> Infallible {
        let mut locks = Locks { unswept: true, ..Locks::default() };
        let mut failing = false;
        loop {
            let outcome = self.settle_locks(lease, &mut locks).await;
            if let Err(error) = &outcome {
                if !failing {
                    tracing::warn!("cannot check the locks of fenced units: {error}");
                }
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            failing = outcome.is_err();
        }
    }

    /// Brings the locks in line with what is asked, and waits until that may need doing again.
    async fn settle_locks(&self, lease: SessionId, locks: &mut Locks) -> Result<(), LinkError> {
        let mut changes = self.fences.subscribe();
        let mut asked = BTreeSet::new();
        // A lock stops counting as held before it is let go.
        self.fences.send_modify(|fences| {
            fences.held.retain(|name| fences.asked.contains(name));
            asked = fences.asked.clone();
        });
        locks.releasing.extend(&locks.asked - &asked);
        locks.asked.clone_from(&asked);
        let claims = self.link.claim_locks(lease, &asked, &locks.releasing).await?;
        self.fences
            .send_modify(|f| (f.held, f.denied) = (claims.held.clone(), claims.denied.clone()));
        if locks.unswept || !locks.releasing.is_empty() {
            self.link.release_locks(lease, &asked).await?;
            (locks.unswept, locks.releasing) = (false, [].into());
        }
        tokio::select! {
            _ = changes.wait_for(|fences| fences.asked != asked) => Ok(()),
            outcome = self.link.await_lock_change(&claims) => outcome,
        }
    }

    async fn renew_permit(&self, mut confirmed: watch::Receiver<Option<Instant>>) -> Infallible {
        let mut changes = self.fences.subscribe();
        loop {
            let heartbeat = *confirmed.borrow_and_update();
            self.fences.send_if_modified(|fences| {
                let before = (fences.permitted_until, fences.trips);
                log_failure(self.update_permit(fences, heartbeat));
                before != (fences.permitted_until, fences.trips)
            });
            tokio::select! {
                           Ok(()) = confirmed.changed() => {}
            _ = changes.changed() => {}
                       }
        }
    }

    fn update_permit(
        &self,
        fences: &mut Fences,
        heartbeat: Option<Instant>,
    ) -> Result<(), DiskError> {
        let folder = &self.folder;
        if fences.asked.is_empty() {
            fences.permitted_until = None;
            return Permit::withdraw(folder);
        }
        fences.trips = trips(folder)?;
        if fences.in_use.iter().any(|name| fences.denied.contains_key(name)) {
            fences.permitted_until = None;
            return Permit::default().write(folder);
        }
        if let Some(sent) = heartbeat
            && fences.in_use.is_subset(&fences.held)
        {
            let (permit, until) = Permit::after(sent, self.ttl)?;
            if fences.permitted_until != Some(until) {
                permit.write(folder)?;
                fences.permitted_until = Some(until);
            }
        }
        Ok(())
    }
}
