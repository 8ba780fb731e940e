//! Following some endpoints, for an agent.

use std::convert::Infallible;

use fleet_link::{EndpointListing, EndpointQuery};
use tokio::sync::watch;

use crate::cache::watch_cache::{WatchCache, WatchSource};
use crate::error::{Error, Unreadable};
use crate::scope::Scope;

/// The answer to one query, as it changes.
pub struct EndpointWatch(WatchCache);

impl EndpointWatch {
    pub fn new(source: &WatchSource, query: EndpointQuery) -> Self {
        Self(source.watch_cache(Scope::Endpoints(query)))
    }

    /// Gives the endpoints at the first call. Each later call waits until they may have changed.
    pub async fn next(&mut self) -> Result<EndpointListing, Error> {
        self.0.advance().await?;
        let records = self.0.records();
        let header = records.header().ok_or(Unreadable::ClusterRecordLost)?;
        Ok(EndpointListing {
            cluster: header.id.clone(),
            epoch: header.epoch,
            revision: records.revision,
            endpoints: records.endpoints().map(|(id, it)| (id.clone(), it.clone())).collect(),
        })
    }

    pub(super) async fn keep_sending(
        mut self,
        listings: &watch::Sender<Option<EndpointListing>>,
    ) -> Infallible {
        // After an error, the cache pauses by itself.
        loop {
            match self.next().await {
                Ok(listing) => drop(listings.send_replace(Some(listing))),
                // The watch of assignments warns of any outage.
                Err(error) => tracing::debug!("cannot follow endpoints: {error}"),
            }
        }
    }
}
