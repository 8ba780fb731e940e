//! Keeping a machine registered: opening its session, sending heartbeats, and opening another.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::error::LinkError;
use crate::retry;
use crate::session::{Registration, SessionId, SessionState};

const HEARTBEATS_PER_TTL: u32 = 6;

/// Where sessions are kept. Each method makes one attempt, with a deadline.
pub trait SessionStore: Sync {
    /// Opens a session. A restarted daemon gets its earlier one back.
    fn register(
        &self,
        registration: &Registration,
    ) -> impl Future<Output = Result<SessionId, LinkError>> + Send;

    fn heartbeat(
        &self,
        registration: &Registration,
        session: SessionId,
        kind: HeartbeatKind,
    ) -> impl Future<Output = Result<Heartbeat, LinkError>> + Send;

    /// Stores the presence if it has changed. The session stays, so no unit is disturbed.
    fn update_presence(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> impl Future<Output = Result<(), LinkError>> + Send;

    /// Withdraws the machine, its reports and its leadership at once.
    fn leave(
        &self,
        registration: &Registration,
        session: SessionId,
    ) -> impl Future<Output = Result<(), LinkError>> + Send;

    /// Whether trying to register again cannot cure this error.
    fn is_fatal(&self, error: &LinkError) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeartbeatKind {
    Renew,
    /// Some releases of etcd renew a lease that they have revoked, so once in each TTL the machine's
    /// record has the last word.
    RenewAndVerify,
}

/// What has become of a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heartbeat {
    Renewed,
    SessionEnded,
}

fn heartbeat_interval(ttl: Duration) -> Duration {
    ttl / HEARTBEATS_PER_TTL
}

/// How long a heartbeat waits for one server before it asks the next. However long other requests
/// may take, a dead server must not use up the session.
pub fn heartbeat_timeout(ttl: Duration) -> Duration {
    (heartbeat_interval(ttl) / 2).max(Duration::from_secs(1))
}

/// Keeps the machine registered, with the presence that `latest` holds, and tells `state` how that
/// goes. It returns only with an error that trying again cannot cure.
pub async fn stay_registered(
    store: &impl SessionStore,
    latest: &watch::Receiver<Registration>,
    state: &watch::Sender<SessionState>,
) -> LinkError {
    loop {
        let registration = latest.borrow().clone();
        match store.register(&registration).await {
            Ok(session) => {
                tracing::info!("registered as machine {}", registration.id);
                state.send_replace(SessionState::Open { id: session, renewed: None, steady: None });
                tokio::select! {
                    () = send_heartbeats(store, &registration, session, state) => {}
                    never = keep_presence_current(store, latest.clone(), session) => match never {},
                }
                tracing::warn!("the registration has lapsed; registering again");
                state.send_replace(SessionState::Opening);
            }
            Err(error) if store.is_fatal(&error) => return error,
            Err(error) => {
                let failed = SessionState::Failed(error.clone());
                if state.send_replace(failed.clone()) != failed {
                    tracing::error!("{error}; trying again");
                }
                retry::pause().await;
            }
        }
    }
}

/// Renews the session until the cluster says that it has ended. Losing touch does not end it.
async fn send_heartbeats(
    store: &impl SessionStore,
    registration: &Registration,
    session: SessionId,
    state: &watch::Sender<SessionState>,
) {
    let half_ttl = registration.ttl / 2;
    let mut steady = Instant::now()..Instant::now() + half_ttl;
    for count in (0..HEARTBEATS_PER_TTL).cycle() {
        let kind = if count == 0 { HeartbeatKind::RenewAndVerify } else { HeartbeatKind::Renew };
        let beat = || async {
            let sent = Instant::now();
            let outcome = store.heartbeat(registration, session, kind).await?;
            Ok((outcome == Heartbeat::Renewed).then_some(sent))
        };
        let mut has_failed = false;
        let warn = |error: &LinkError| {
            has_failed = true;
            tracing::warn!("a heartbeat failed: {error}; units keep running");
        };
        let Some(sent) = retry::until_ok(retry::WITH_JITTER, beat, warn).await else { return };
        if has_failed {
            tracing::info!("heartbeats are getting through again");
        }

        // After a break of half a TTL, other machines need as long again to get back in touch.
        if Instant::now() > steady.end {
            steady.start = Instant::now() + half_ttl;
        }
        steady.end = sent + half_ttl;
        state.send_replace(SessionState::Open {
            id: session,
            renewed: Some(sent),
            steady: Some(steady.clone()),
        });
        tokio::time::sleep_until((sent + heartbeat_interval(registration.ttl)).into()).await;
    }
}

async fn keep_presence_current(
    store: &impl SessionStore,
    mut latest: watch::Receiver<Registration>,
    session: SessionId,
) -> Infallible {
    let warn = |error: &LinkError| {
        tracing::warn!("the cluster may list this machine with old details: {error}");
    };
    loop {
        let pauses = retry::every(heartbeat_interval(latest.borrow_and_update().ttl));
        let update = || async {
            let registration = latest.borrow().clone();
            store.update_presence(&registration, session).await
        };
        retry::until_ok(pauses, update, warn).await;
        if latest.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}
