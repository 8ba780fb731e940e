//! Holds the locks, and renews the guard's permit with each heartbeat while it holds them all.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use backon::ConstantBuilder;
use fleet_link::{ClusterLink, LinkError, SessionId, SessionState, retry};
use fleet_model::UnitName;
use tokio::sync::{Mutex, watch};

use super::permit::{Permit, trips};
use crate::state::FenceState;
use crate::storage::disk::{DiskError, log_failure};

/// The pause is short, because the permit is running out meanwhile.
const RETRY: ConstantBuilder = retry::every(Duration::from_millis(250));
const INCOMPLETE_CLAIM_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Keeper<L> {
    pub link: L,
    /// How long the machine's session outlasts a heartbeat.
    pub ttl: Duration,
    pub fences: watch::Sender<FenceState>,
    /// Where the permit is.
    pub folder: PathBuf,
}

/// What the keeper knows of one session's locks.
struct Locks {
    /// The locks that were requested when it last looked.
    requested: BTreeSet<UnitName>,
    /// The locks that are no longer requested, and are not yet known to be released.
    releasing: BTreeSet<UnitName>,
    /// Whether the session may still have locks that an earlier daemon took, or a failed claim.
    may_have_leftovers: bool,
}

/// Why a heartbeat cannot renew the permit.
#[derive(Debug, thiserror::Error)]
enum Unconfirmed {
    #[error("etcd's leader knows nothing of it")]
    Unknown,
    #[error(transparent)]
    Link(#[from] LinkError),
}

impl<L: ClusterLink> Keeper<L> {
    pub async fn run(self) -> Infallible {
        log_failure(Permit::shorten_to(self.ttl, &self.folder));
        SessionState::in_each_session(self.link.session(), |session| self.run_in(session)).await
    }

    async fn run_in(&self, session: SessionId) -> Infallible {
        // Locks end with their session, so a new one starts with none.
        self.fences.send_modify(|fences| {
            fences.held.clear();
            fences.permitted_until = None;
        });
        let confirmed = watch::Sender::new(None);
        tokio::select! {
            never = self.hold_locks(session) => never,
            never = self.renew_permit(confirmed.subscribe()) => never,
            never = self.confirm_heartbeats(session, &confirmed) => never,
        }
    }

    /// Passes on when the last heartbeat that the cluster stands by was sent.
    async fn confirm_heartbeats(
        &self,
        session: SessionId,
        confirmed: &watch::Sender<Option<Instant>>,
    ) -> Infallible {
        loop {
            let last = *confirmed.borrow();
            let sent = retry::until_ok(
                RETRY,
                || self.confirm_next_heartbeat(session, last),
                |cause| tracing::warn!("fenced units cannot rely on the last heartbeat: {cause}"),
            );
            confirmed.send_replace(Some(sent.await));
        }
    }

    async fn confirm_next_heartbeat(
        &self,
        session: SessionId,
        last: Option<Instant>,
    ) -> Result<Instant, Unconfirmed> {
        let sent = self.next_heartbeat(session, last).await;
        let is_confirmed = self.link.confirm_heartbeat(session, sent).await?;
        if is_confirmed { Ok(sent) } else { Err(Unconfirmed::Unknown) }
    }

    /// Waits for a heartbeat other than `last`. Confirming costs a request, so a machine that needs
    /// no lock waits for ever.
    async fn next_heartbeat(&self, session: SessionId, last: Option<Instant>) -> Instant {
        let mut state = self.link.session();
        let mut fences = self.fences.subscribe();
        loop {
            let needs_locks = !fences.borrow_and_update().requested.is_empty();
            let latest = state.borrow_and_update().heartbeat(session);
            if let Some(sent) = latest
                && needs_locks
                && latest != last
            {
                return sent;
            }
            tokio::select! {
                Ok(()) = state.changed() => {}
                // This cannot fail, because the keeper holds a sender.
                _ = fences.changed() => {}
            }
        }
    }

    async fn hold_locks(&self, session: SessionId) -> Infallible {
        let locks = Mutex::new(Locks {
            requested: BTreeSet::new(),
            releasing: BTreeSet::new(),
            may_have_leftovers: true,
        });
        loop {
            retry::until_ok(
                RETRY,
                || async { self.sync_locks(session, &mut *locks.lock().await).await },
                |error| tracing::warn!("cannot check the locks of fenced units: {error}"),
            )
            .await;
        }
    }

    /// Brings the locks in line with what is requested, and waits until that may need doing again.
    async fn sync_locks(&self, session: SessionId, locks: &mut Locks) -> Result<(), LinkError> {
        let mut changes = self.fences.subscribe();
        let mut requested = BTreeSet::new();
        // A lock stops counting as held before it is released.
        self.fences.send_modify(|fences| {
            fences.held.retain(|name| fences.requested.contains(name));
            requested = fences.requested.clone();
        });
        locks.releasing.extend(&locks.requested - &requested);
        locks.requested.clone_from(&requested);

        let claims = self.link.claim_locks(session, &requested, &locks.releasing).await;
        // A claim that has timed out may still take effect.
        let claims = claims.inspect_err(|_| locks.may_have_leftovers = true)?;
        self.fences.send_modify(|fences| {
            fences.held = claims.held.clone();
            fences.denied = claims.denied.clone();
        });
        if locks.may_have_leftovers || !locks.releasing.is_empty() {
            self.link.release_locks(session, &requested, claims.revision).await?;
            locks.may_have_leftovers = false;
            locks.releasing.clear();
        }

        // A worker is refused the lock of a unit that is not assigned to it, and a full etcd stores
        // no lock. Nothing tells when either has changed.
        let is_incomplete = claims.held.len() + claims.denied.len() < requested.len();
        tokio::select! {
            () = tokio::time::sleep(INCOMPLETE_CLAIM_PAUSE), if is_incomplete => Ok(()),
            _ = changes.wait_for(|fences| fences.requested != requested) => Ok(()),
            // A machine that wants no lock has none to check on.
            outcome = self.link.await_lock_change(&claims), if !requested.is_empty() => outcome,
        }
    }

    async fn renew_permit(&self, mut confirmed: watch::Receiver<Option<Instant>>) -> Infallible {
        let mut changes = self.fences.subscribe();
        loop {
            let heartbeat = *confirmed.borrow_and_update();
            self.fences.send_if_modified(|fences| {
                let FenceState { permitted_until, trips, .. } = *fences;
                log_failure(self.update_permit(fences, heartbeat));
                fences.permitted_until != permitted_until || fences.trips != trips
            });
            tokio::select! {
                Ok(()) = confirmed.changed() => {}
                _ = changes.changed() => {}
            }
        }
    }

    fn update_permit(
        &self,
        fences: &mut FenceState,
        heartbeat: Option<Instant>,
    ) -> Result<(), DiskError> {
        let folder = &self.folder;
        if fences.requested.is_empty() {
            fences.permitted_until = None;
            return Permit::withdraw(folder);
        }
        fences.trips = trips(folder)?;

        // Another machine holds the lock of a unit that may be running here, so the guard must act.
        if fences.in_use.iter().any(|name| fences.denied.contains_key(name)) {
            fences.permitted_until = None;
            return Permit::ENDED.write(folder);
        }
        if let Some(sent) = heartbeat
            && fences.in_use.is_subset(&fences.held)
        {
            let until = sent + Permit::running_time(self.ttl);
            if fences.permitted_until != Some(until) {
                Permit::after(sent, self.ttl)?.write(folder)?;
                fences.permitted_until = Some(until);
            }
        }
        Ok(())
    }
}
