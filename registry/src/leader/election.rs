//! Electing a leader: whoever creates the `leader` record leads, for as long as its session lasts.

use fleet_link::{SessionId, retry};
use fleet_model::MachineId;

use crate::error::Error;
use crate::etcd::transaction::Transaction;
use crate::kinds::leader::LeaderRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::kind::Kind;

/// The proof that this daemon has been elected.
pub struct Leadership {
    pub(super) registry: Registry,
    /// The revision that created the `leader` record.
    term: i64,
}

/// How far a cache must have come in order to show some of the leader's writes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored(pub(super) Option<i64>);

impl Stored {
    pub fn is_reflected_in(self, records: &Records) -> bool {
        self.0.is_none_or(|revision| records.revision >= revision)
    }
}

impl Registry {
    /// Waits until this daemon leads. Meanwhile it watches one key.
    pub async fn campaign(&self, machine: &MachineId, session: SessionId) -> Leadership {
        let held_up = |error: &Error| tracing::debug!("the election is held up: {error}");
        loop {
            let stand = || self.stand_once(machine, session);
            if let Some(term) = retry::until_ok(retry::WITH_JITTER, stand, held_up).await {
                return Leadership { registry: self.clone(), term };
            }
        }
    }

    /// The machine that leads, if one does.
    pub async fn leader(&self) -> Result<Option<MachineId>, Error> {
        self.get::<LeaderRecord>(&Singleton).await
    }

    /// Gives the term if this daemon leads. If another does, it first waits for that to change.
    async fn stand_once(
        &self,
        machine: &MachineId,
        session: SessionId,
    ) -> Result<Option<i64>, Error> {
        let key = LeaderRecord::key(&Singleton);
        let lookup = self.look_up(key.clone()).await?;
        match lookup.found {
            None => {
                let mut claim = self.transaction();
                claim.if_absent(&key).put_in_session::<LeaderRecord>(&Singleton, machine, session);
                Ok(self.commit(claim).await?.revision)
            }
            // A claim that seemed to time out has been stored after all.
            Some(leader) if leader.lease() == session.0 => Ok(Some(leader.create_revision())),
            Some(_) => {
                let mut watch = self.watch(&[LeaderRecord::all()], lookup.revision).await?;
                watch.await_event(self.resync_interval).await?;
                Ok(None)
            }
        }
    }
}

impl Leadership {
    /// A transaction that holds only while this term lasts.
    pub(super) fn while_leading(&self) -> Transaction<'_> {
        let mut guard = self.registry.transaction();
        guard.if_written_at(&LeaderRecord::key(&Singleton), self.term);
        guard
    }

    /// Fails as `Superseded` if the term has ended. A leader with nothing to write would not notice.
    pub(super) async fn confirm(&self) -> Result<(), Error> {
        let leader = self.registry.get_raw::<LeaderRecord>(&Singleton).await?;
        let is_ours = leader.is_some_and(|leader| leader.mod_revision() == self.term);
        if is_ours { Ok(()) } else { Err(Error::Superseded) }
    }
}
