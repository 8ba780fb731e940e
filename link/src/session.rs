//! A machine's session: the time for which it is registered in the cluster.
//!
//! Everything that a machine claims or reports belongs to its session, and ends with it.

use std::convert::Infallible;
use std::ops::Range;
use std::time::{Duration, Instant};

use fleet_model::{MachineId, Presence};
use tokio::sync::watch;

use crate::error::LinkError;

/// What a machine registers with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub id: MachineId,
    pub presence: Presence,
    /// How long the session outlasts its latest heartbeat.
    pub ttl: Duration,
}

/// Tells one session from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub i64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SessionState {
    /// The first attempt to register has not ended yet.
    #[default]
    Opening,
    /// The machine is registered, as far as is known. Losing touch does not change that.
    Open {
        id: SessionId,
        /// When the last heartbeat that succeeded was sent.
        renewed: Option<Instant>,
        /// The time that is at least half a TTL clear of any break in heartbeats of that length.
        steady: Option<Range<Instant>>,
    },
    /// The machine is not registered, for this reason.
    Failed(LinkError),
}

impl SessionState {
    /// The session that is open, if one is.
    pub fn id(&self) -> Option<SessionId> {
        let Self::Open { id, .. } = self else { return None };
        Some(*id)
    }

    /// When the last heartbeat of that session that succeeded was sent.
    pub fn heartbeat(&self, session: SessionId) -> Option<Instant> {
        let Self::Open { id, renewed, .. } = *self else { return None };
        renewed.filter(|_| id == session)
    }

    /// Whether no heartbeat has got through for half a TTL.
    pub fn is_out_of_touch(&self) -> bool {
        matches!(self, Self::Open { steady: Some(steady), .. } if steady.end < Instant::now())
    }

    /// Whether the cluster gives this machine no answer. A refusal is an answer.
    pub fn is_cut_off(&self) -> bool {
        match self {
            Self::Opening => false,
            Self::Open { .. } => self.is_out_of_touch(),
            Self::Failed(error) => error.is_outage(),
        }
    }

    /// Whether this machine is out of touch, or has just been. Other machines may then be too, so
    /// their silence says little about them.
    pub fn is_unsteady(&self) -> bool {
        matches!(self, Self::Open { steady: Some(steady), .. } if !steady.contains(&Instant::now()))
    }

    /// Runs `work` in each session in turn, and drops it when that session ends.
    ///
    /// It goes on waiting even after registration has stopped for good. If it returned, the caller
    /// could take its end for the cause, and hide the real error.
    pub async fn in_each_session<F>(
        mut state: watch::Receiver<Self>,
        work: impl Fn(SessionId) -> F,
    ) -> Infallible
    where
        F: Future<Output = Infallible>,
    {
        loop {
            let session = state.borrow_and_update().id();
            let work = async {
                match session {
                    Some(session) => work(session).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                change = state.wait_for(|now| now.id() != session) => if change.is_err() {
                    break;
                },
                never = work => match never {},
            }
        }
        std::future::pending().await
    }
}
