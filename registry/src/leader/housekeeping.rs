//! Keeping etcd's size level: compacting its history, and deleting records that are no longer needed.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use etcd_client::Client;
use fleet_model::TextId;

use crate::error::{Error, RefusalKind, allowing};
use crate::etcd::transaction::WriteOutcome;
use crate::kinds::file::FileRecord;
use crate::kinds::input_writes::InputWritesRecord;
use crate::kinds::pin::PinRecord;
use crate::kinds::secret_value::SecretValueRecord;
use crate::kinds::text::TextRecord;
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::leader::election::Leadership;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::key::Key;
use crate::schema::kind::Kind;
use crate::writes::secrets::if_users_unchanged;

/// Records, each with the revision that wrote it.
type Written<Id> = BTreeMap<Id, i64>;
type Texts = Written<TextId>;

/// How many files and values one transaction deletes.
const INPUTS_AT_ONCE: usize = 500;

pub struct Housekeeper {
    /// How much history to keep. `None` leaves compaction to whoever runs etcd.
    compact_after: Option<Duration>,
    revisions: RevisionLog,
    /// The texts that were unused at the last resync. They are kept until the next one, because a
    /// command stores its texts before its units.
    unused: Texts,
    /// The texts that were unused at two resyncs in a row.
    to_delete: Texts,
    /// The same two, for files and secret values.
    unused_inputs: Written<Key>,
    inputs_to_delete: Written<Key>,
    /// How many records could keep a pin after the latest change.
    pin_holders: usize,
    may_have_unused_pins: bool,
}

/// When etcd was at which revision.
#[derive(Default)]
struct RevisionLog {
    /// Oldest first.
    samples: VecDeque<(Instant, i64)>,
    compacted_to: i64,
}

impl RevisionLog {
    /// Notes the present revision, and gives the one to compact to, if that is due.
    fn advance(&mut self, now: Instant, revision: i64, kept: Duration) -> Option<i64> {
        self.samples.push_back((now, revision));
        let old = self.samples.iter().take_while(|(at, _)| now.duration_since(*at) >= kept).count();
        let (_, due) = self.samples.drain(..old).next_back()?;
        if due == self.compacted_to {
            return None;
        }
        self.compacted_to = due;
        Some(due)
    }
}

/// The records that are in both, and have not been written again in between.
fn in_both<Id: Ord + Clone>(earlier: &Written<Id>, later: &Written<Id>) -> Written<Id> {
    let unchanged = later.iter().filter(|(id, written_at)| earlier.get(id) == Some(written_at));
    unchanged.map(|(id, written_at)| (id.clone(), *written_at)).collect()
}

/// Those of the files and values that no record refers to.
fn unused_among(mut inputs: Written<Key>, seen: &Records) -> Written<Key> {
    // A record that cannot be read may refer to any of them.
    if inputs.is_empty() || seen.has_damage() {
        return Written::new();
    }
    let files = seen.files_in_use().into_iter().map(|digest| FileRecord::key(&digest));
    let values = seen.values_in_use().into_iter().map(|id| SecretValueRecord::key(&id));
    for key in files.chain(values) {
        inputs.remove(&key);
    }
    inputs
}

impl Housekeeper {
    pub fn new(compact_after: Option<Duration>) -> Self {
        Self {
            compact_after,
            revisions: RevisionLog::default(),
            unused: Texts::new(),
            to_delete: Texts::new(),
            unused_inputs: Written::new(),
            inputs_to_delete: Written::new(),
            pin_holders: 0,
            may_have_unused_pins: false,
        }
    }

    /// The work of each resync. It also confirms that this daemon still leads.
    pub async fn after_resync(
        &mut self,
        leadership: &Leadership,
        seen: &Records,
    ) -> Result<(), Error> {
        leadership.confirm().await?;
        self.may_have_unused_pins = true;
        let unused = seen.unused_texts();
        self.to_delete = in_both(&self.unused, &unused);
        self.unused = unused;

        let registry = &leadership.registry;
        let unused = unused_among(registry.list_input_keys(None).await?, seen);
        self.inputs_to_delete = in_both(&self.unused_inputs, &unused);
        self.unused_inputs = unused;

        if let Some(kept) = self.compact_after
            && let Some(revision) = self.revisions.advance(Instant::now(), seen.revision, kept)
        {
            compact(registry, revision).await?;
        }
        registry.trim_events().await?;
        let mut writes = registry.deletions_of_old_operations(seen);
        writes.extend(registry.deletions_of_old_rollouts(seen));
        writes.extend(registry.deletions_of_old_runs(seen));
        writes.extend(registry.updates_of_enrolments(seen));
        registry.commit_guarded(&leadership.while_leading(), writes).await.map(drop)
    }

    /// Deletes the texts, files, values and pins that are due. This is tried after every change, because a
    /// deletion loses to a write to any unit, and so a busy cluster may need many tries.
    pub async fn delete_unused(
        &mut self,
        leadership: &Leadership,
        seen: &Records,
    ) -> Result<(), Error> {
        self.delete_unused_texts(leadership, seen).await?;
        self.delete_unused_pins(leadership, seen).await?;
        self.delete_unused_inputs(leadership, seen).await
    }

    /// A pin does not wait for a resync, since whoever destroys a unit and starts it again expects
    /// its tag to be looked up anew. It is stored after its unit, so it needs no time of grace.
    async fn delete_unused_pins(
        &mut self,
        leadership: &Leadership,
        seen: &Records,
    ) -> Result<(), Error> {
        let holders = seen.count_pin_holders();
        self.may_have_unused_pins |= holders < std::mem::replace(&mut self.pin_holders, holders);
        if !self.may_have_unused_pins {
            return Ok(());
        }
        let unused = seen.unused_pins();
        self.may_have_unused_pins = !unused.is_empty();
        if unused.is_empty() {
            return Ok(());
        }
        let mut txn = leadership.while_leading();
        if_users_unchanged(&mut txn, seen);
        for id in unused.iter().take(INPUTS_AT_ONCE) {
            txn.delete(&PinRecord::key(id));
        }
        leadership.registry.commit(txn).await.map(drop)
    }

    async fn delete_unused_inputs(
        &mut self,
        leadership: &Leadership,
        seen: &Records,
    ) -> Result<(), Error> {
        self.inputs_to_delete = unused_among(std::mem::take(&mut self.inputs_to_delete), seen);
        let due: Vec<_> = self.inputs_to_delete.keys().take(INPUTS_AT_ONCE).cloned().collect();
        if due.is_empty() {
            return Ok(());
        }
        let mut txn = leadership.while_leading();
        if_users_unchanged(&mut txn, seen);
        // A command that has just found one of these stored loses to this mark, and stores it again.
        txn.put::<InputWritesRecord>(&Singleton, &());
        for key in &due {
            txn.delete(key);
        }
        if leadership.registry.commit(txn).await?.outcome().is_stored() {
            self.inputs_to_delete.retain(|key, _| due.binary_search(key).is_err());
        }
        Ok(())
    }

    async fn delete_unused_texts(
        &mut self,
        leadership: &Leadership,
        seen: &Records,
    ) -> Result<(), Error> {
        if self.to_delete.is_empty() {
            return Ok(());
        }
        self.to_delete = in_both(&self.to_delete, &seen.unused_texts());
        let mut deletions = Vec::new();
        for (id, &written_at) in &self.to_delete {
            let key = TextRecord::key(id);
            let mut txn = leadership.registry.transaction();
            txn.if_not_written_after(&UnitWritesRecord::key(&Singleton), seen.revision);
            txn.if_written_at(&key, written_at).delete(&key);
            deletions.push(txn);
        }
        let committed =
            leadership.registry.commit_guarded(&leadership.while_leading(), deletions).await?;
        let mut outcomes = committed.outcomes.into_iter();
        self.to_delete.retain(|_, _| outcomes.next() != Some(WriteOutcome::Stored));
        Ok(())
    }
}

async fn compact(registry: &Registry, revision: i64) -> Result<(), Error> {
    let request = |mut client: Client| async move { client.compact(revision, None).await };
    // Someone else may have compacted already, or an attempt that seemed to time out.
    match allowing(RefusalKind::Compacted, registry.etcd.call(request).await) {
        Err(Error::Refused(why)) => {
            tracing::warn!("cannot compact etcd's history: {why}");
            Ok(())
        }
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_compacted_to_the_latest_revision_that_is_old_enough_and_only_once() {
        let start = Instant::now();
        let mut history = RevisionLog::default();
        let mut at = |second, revision| {
            history.advance(start + Duration::from_secs(second), revision, Duration::from_secs(60))
        };
        let due = [at(0, 10), at(30, 20), at(59, 30), at(95, 30), at(120, 30), at(600, 30)];
        assert_eq!(due, [None, None, None, Some(20), Some(30), None]);
    }
}
