//! Following one scope of the shared cache, for a stream of the API.

use fleet_link::retry;
use tokio::sync::broadcast::error::RecvError;

use super::shared::{Attachment, SharedCache};
use crate::error::Error;
use crate::etcd::watch::Batch;
use crate::records::Records;
use crate::schema::key::Selection;
use crate::scope::Scope;

impl SharedCache {
    /// Follows a scope. Nothing is read until [`Subscription::next`] is called.
    pub fn subscribe(&self, scope: Scope) -> Subscription {
        Subscription {
            cache: self.clone(),
            selections: scope.selections(),
            watched: scope.watched(),
            scope,
            attachment: None,
            records: Records::default(),
            has_started: false,
        }
    }
}

/// One scope of a [`SharedCache`], followed through its changes.
pub struct Subscription {
    cache: SharedCache,
    scope: Scope,
    selections: Vec<Selection>,
    watched: Vec<Selection>,
    attachment: Option<Attachment>,
    records: Records,
    has_started: bool,
}

impl Subscription {
    /// Gives the current records at the first call. Each later call waits until they may have
    /// changed. Changes that come close together are seen as one, and time never goes back.
    pub async fn next(&mut self) -> Result<&mut Records, Error> {
        // These tables would keep alive all that the cache replaces while this call waits.
        self.records.clear_tables();
        let mut records = match self.read_next_change().await? {
            Some(records) => records,
            None => {
                self.cache.read_current(&self.scope, &self.selections, &mut self.attachment).await?
            }
        };
        self.has_started = true;
        // Parsed options are kept from one answer to the next, for the units that still exist.
        let mut specs = std::mem::take(&mut self.records.specs);
        specs.retain(|name, _| records.has_unit(name));
        records.specs = specs;
        self.records = records;
        Ok(&mut self.records)
    }

    /// The records that [`Self::next`] last gave.
    pub fn records(&mut self) -> &mut Records {
        &mut self.records
    }

    /// The answer is `None` if there is no generation to follow, or if it has ended.
    async fn read_next_change(&mut self) -> Result<Option<Records>, Error> {
        // If this call is dropped after it has taken a batch, the next one must not wait for another.
        let Some(mut attached) = self.attachment.take() else {
            if self.has_started {
                retry::pause().await;
            }
            return Ok(None);
        };
        loop {
            let has_changed = match attached.batches.recv().await {
                Ok(batch) => self.is_changed_by(&batch),
                Err(RecvError::Lagged(_)) => attached.generation.revision() > self.records.revision,
                Err(RecvError::Closed) => return Ok(None),
            };
            if has_changed {
                break;
            }
        }
        let records = self.cache.read_cached(&mut attached, &self.scope, &self.selections).await?;
        self.attachment = Some(attached);
        Ok(records)
    }

    fn is_changed_by(&self, batch: &Batch) -> bool {
        let mut unseen = batch.events().filter(|event| event.revision > self.records.revision);
        unseen.any(|event| {
            let is_watched = self.watched.iter().any(|watched| watched.contains(event.path));
            is_watched && self.scope.keeps(event.path)
        })
    }
}
