//! Storing the console's sessions. They have no events, or any reader could flood the history.

use std::cmp::Reverse;

use fleet_model::{ConsoleSession, ContentDigest};

use crate::clock::now;
use crate::error::Error;
use crate::etcd::transaction::WriteOutcome;
use crate::kinds::console_session::ConsoleSessionRecord;
use crate::registry::Registry;
use crate::schema::kind::Kind;
use crate::scope::Scope;

impl Registry {
    pub async fn console_session(
        &self,
        id: &ContentDigest,
    ) -> Result<Option<ConsoleSession>, Error> {
        self.get::<ConsoleSessionRecord>(id).await
    }

    /// Stores a session. If it comes of a link, that is used up, and it is a conflict if it is gone.
    pub async fn add_console_session(
        &self,
        id: &ContentDigest,
        session: &ConsoleSession,
        link: Option<&ContentDigest>,
    ) -> Result<WriteOutcome, Error> {
        let mut txn = self.transaction();
        txn.put::<ConsoleSessionRecord>(id, session);
        if let Some(key) = link.map(ConsoleSessionRecord::key) {
            txn.if_exists(&key).delete(&key);
        }
        let outcome = self.commit(txn).await?.outcome();
        self.delete_old_console_sessions(&session.user).await?;
        Ok(outcome)
    }

    pub async fn delete_console_session(&self, id: &ContentDigest) -> Result<(), Error> {
        self.delete_unconditionally(&[ConsoleSessionRecord::key(id)]).await
    }

    /// Deletes those that have expired or cannot be read, and the oldest of a user with too many.
    async fn delete_old_console_sessions(&self, user: &str) -> Result<(), Error> {
        let records = self.read_unchecked(&Scope::ConsoleSessions).await?;
        let table = records.table::<ConsoleSessionRecord>();
        let (expired, mut live): (Vec<_>, Vec<_>) =
            table.entries.iter().partition(|(_, entry)| entry.value.has_expired(now()));
        live.retain(|(_, entry)| entry.value.user == user);
        live.sort_by_key(|(_, entry)| Reverse(entry.created));

        let surplus = live.into_iter().skip(ConsoleSession::MAX_PER_USER);
        let ids = surplus.chain(expired).map(|(id, _)| id).chain(table.damaged.keys());
        let keys: Vec<_> = ids.map(ConsoleSessionRecord::key).collect();
        self.delete_unconditionally(&keys).await
    }
}
