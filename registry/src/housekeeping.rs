//! What the leader does to keep etcd's size level.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use fleet_model::TextId;

use crate::key::Key;
use crate::{Error, Leadership, Records};

/// Texts, each with when it was written.
type Texts = BTreeSet<(TextId, i64)>;

pub struct Housekeeper {
    /// How much history to keep. `None` leaves compaction to whoever runs etcd.
    compact_after: Option<Duration>,
    history: History,
    /// At the last round. They get another, as a command stores its text before its units.
    unused: Texts,
    doomed: Texts,
}

/// When etcd was at which revision, oldest first.
#[derive(Default)]
struct History {
    marks: VecDeque<(Instant, i64)>,
    compacted: i64,
}

impl History {
    /// Notes the present revision, and gives the one to compact to, if that is due.
    fn advance(&mut self, now: Instant, revision: i64, kept: Duration) -> Option<i64> {
        self.marks.push_back((now, revision));
        let old = self.marks.iter().take_while(|(at, _)| now.duration_since(*at) >= kept).count();
        let (_, due) = self.marks.drain(..old).next_back()?;
        (std::mem::replace(&mut self.compacted, due) != due).then_some(due)
    }
}

/// A record that cannot be read may refer to any text.
pub(crate) fn unused_texts(seen: &Records) -> Texts {
    if seen.damaged.keys().any(|key| key.unit().is_some()) {
        return Texts::new();
    }
    let used: BTreeSet<_> = seen.texts_in_use().collect();
    seen.texts
        .iter()
        .filter(|(id, _)| !used.contains(id))
        .map(|(id, entry)| (*id, entry.modified))
        .collect()
}

impl Housekeeper {
    pub fn new(compact_after: Option<Duration>) -> Self {
        Self {
            compact_after,
            history: History::default(),
            unused: Texts::new(),
            doomed: Texts::new(),
        }
    }

    /// For each resync. It also confirms that this daemon still leads.
    pub async fn round(&mut self, leadership: &Leadership, seen: &Records) -> Result<(), Error> {
        let registry = &leadership.registry;
        let (_, leader) = registry.get(Key::Leader).await?;
        if leader.is_none_or(|leader| leader.mod_revision() != leadership.term) {
            return Err(Error::Superseded);
        }
        let unused = unused_texts(seen);
        (self.doomed, self.unused) = (&unused & &self.unused, unused);
        if let Some(kept) = self.compact_after
            && let Some(revision) = self.history.advance(Instant::now(), seen.revision, kept)
        {
            let compact = |mut client: etcd_client::Client| async move {
                client.compact(revision, None).await
            };
            match registry.etcd.call(compact).await {
                // Someone else has, or an attempt that seemed to time out.
                Err(error) if error.is_refusal_for("has been compacted") => {}
                Err(Error::Refused(why)) => tracing::warn!("cannot compact etcd's history: {why}"),
                outcome => _ = outcome?,
            }
        }
        registry.trim_events().await?;
        let mut writes = registry.deletions_of_old_operations(seen);
        writes.extend(registry.deletions_of_old_rollouts(seen));
        writes.extend(registry.updates_of_enrolments(seen));
        registry.commit(&leadership.while_leading(), writes).await.map(drop)
    }

    /// For each change. A deletion loses to a write to any unit, so a busy cluster may need many tries.
    pub async fn sweep(&mut self, leadership: &Leadership, seen: &Records) -> Result<(), Error> {
        if self.doomed.is_empty() {
            return Ok(());
        }
        self.doomed = &self.doomed & &unused_texts(seen);
        let deletions = self.doomed.iter().map(|&(id, written)| {
            let mut txn = leadership.registry.conditional();
            txn.if_not_written_after(&Key::UnitWrites, seen.revision);
            txn.if_written_at(&Key::Text(id), written).delete(&Key::Text(id));
            txn
        });
        let committed = leadership
            .registry
            .commit(&leadership.while_leading(), deletions.collect::<Vec<_>>())
            .await?;
        let mut applied = committed.applied.into_iter();
        self.doomed.retain(|_| applied.next() != Some(true));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_compacted_to_the_latest_revision_that_is_old_enough_and_only_once() {
        let (start, mut history) = (Instant::now(), History::default());
        let mut at = |second, revision| {
            history.advance(start + Duration::from_secs(second), revision, Duration::from_secs(60))
        };
        let due = [at(0, 10), at(30, 20), at(59, 30), at(95, 30), at(120, 30), at(600, 30)];
        assert_eq!(due, [None, None, None, Some(20), Some(30), None]);
    }
}
