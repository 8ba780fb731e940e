//! Following endpoints, through whichever control host is the current one.

use std::convert::Infallible;
use std::net::IpAddr;

use fleet_link::{EndpointListing, EndpointQuery, retry};
use fleet_model::Endpoints;
use fleet_proto::workers::WatchEndpointsRequest;
use tokio::sync::watch;

use super::error::WorkerError;
use super::hosts::{ControlHosts, Stub};

/// Does what [`fleet_link::ClusterLink::watch_endpoints`] promises.
pub(super) async fn watch_endpoints(
    hosts: &ControlHosts,
    query: &EndpointQuery,
    listings: &watch::Sender<Option<EndpointListing>>,
) -> Infallible {
    loop {
        let outcome = match hosts.current().await {
            Ok(address) => {
                hosts.while_current(address, follow(hosts, address, query, listings)).await
            }
            Err(error) => Err(error),
        };
        match outcome {
            // Another host has just answered, so there is no reason to wait.
            Err(WorkerError::ChangedHosts) => continue,
            // The stream of assignments shares the connection, and warns of any outage.
            Err(error) => tracing::debug!("cannot follow endpoints: {error}"),
            Ok(()) => {}
        }
        retry::pause().await;
    }
}

/// Reads one stream to its end. Like that of assignments, it ends when its host falls silent.
async fn follow(
    hosts: &ControlHosts,
    address: IpAddr,
    query: &EndpointQuery,
    listings: &watch::Sender<Option<EndpointListing>>,
) -> Result<(), WorkerError> {
    let request = WatchEndpointsRequest::from(query);
    let open = |mut stub: Stub| async move { stub.watch_endpoints(request).await };
    let mut stream = hosts.attempt(address, open).await?;
    let failed = |status| WorkerError::of_call(address, status);
    let mut held = Endpoints::new();
    while let Some(update) = stream.message().await.map_err(failed)? {
        let listing = update.apply(held)?;
        held = listing.endpoints.clone();
        listings.send_replace(Some(listing));
    }
    Ok(())
}
