//! Following a worker's assignments, through whichever control host is the current one.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;

use fleet_link::{Delivery, Progress, SessionState, retry};
use fleet_model::UnitName;
use fleet_proto::assignment_sync::{AssignmentReceiver, encode_position};
use fleet_proto::workers::WatchAssignmentsRequest;
use fleet_proto::workers::watch_assignments_response::{Controls, News};
use tokio::sync::watch;

use super::error::WorkerError;
use super::hosts::{ControlHosts, Stub};

/// The arguments of [`fleet_link::ClusterLink::watch_assignments`], and what has come so far.
pub(super) struct Follower<'a> {
    pub hosts: &'a ControlHosts,
    pub session: watch::Receiver<SessionState>,
    pub adopted: BTreeSet<UnitName>,
    pub progress: watch::Receiver<Progress>,
    pub deliveries: &'a watch::Sender<Option<Delivery>>,
    pub receiver: AssignmentReceiver,
    /// Whether the present outage has been logged.
    pub has_warned: bool,
    /// The control host that has sent the last update.
    pub source: Option<IpAddr>,
}

impl Follower<'_> {
    pub async fn run(mut self) -> Infallible {
        loop {
            match self.follow_current_host().await {
                // Another host has just answered, so there is no reason to wait.
                Err(WorkerError::ChangedHosts) => continue,
                Err(error) => {
                    self.hosts.note_failure(&error);
                    self.warn(&error.to_string());
                    // A machine that is not registered gets no stream, and each try costs etcd a read.
                    // The channel closes only as the daemon ends.
                    self.session.wait_for(|state| state.id().is_some()).await.ok();
                }
                Ok(()) => {}
            }
            retry::pause().await;
        }
    }

    async fn follow_current_host(&mut self) -> Result<(), WorkerError> {
        let hosts = self.hosts;
        let address = hosts.current().await?;
        hosts.while_current(address, self.follow(address)).await
    }

    /// Reads one stream to its end. It needs no deadline: if the host falls silent, so do its answers
    /// to heartbeats, and another host becomes the current one.
    async fn follow(&mut self, address: IpAddr) -> Result<(), WorkerError> {
        let request = WatchAssignmentsRequest {
            adopted: self.adopted.iter().map(UnitName::to_string).collect(),
            position: Some(encode_position(&self.progress.borrow().position)),
            held: self.receiver.held(),
        };
        let open = |mut stub: Stub| async move { stub.watch_assignments(request).await };
        let mut stream = self.hosts.attempt(address, open).await?;
        let failed = |status| WorkerError::of_call(address, status);
        while let Some(response) = stream.message().await.map_err(failed)? {
            match response.news {
                Some(News::Update(update)) => {
                    self.deliveries.send_replace(Some(self.receiver.apply(update)?));
                    self.has_warned = false;
                    if let Some(earlier) = self.source.replace(address).filter(|it| *it != address)
                    {
                        tracing::debug!("orders now come from {address}, and not from {earlier}");
                    }
                }
                Some(News::Unusable(why)) => {
                    self.warn(&why);
                    self.deliveries.send_if_modified(|last| last.take().is_some());
                    return Ok(());
                }
                Some(News::Controls(controls)) => self.learn(&controls),
                Some(News::Rotation(rotation)) => self.hosts.learn_rotation(rotation.try_into()?),
                // A later release may send news that this one has no use for.
                None => {}
            }
        }
        Ok(())
    }

    fn learn(&self, controls: &Controls) {
        let addresses = controls.addresses.iter().filter_map(|address| address.parse().ok());
        if let Err(error) = self.hosts.learn(addresses.collect()) {
            tracing::warn!("cannot keep up with the control hosts: {error}");
        }
    }

    fn warn(&mut self, cause: &str) {
        if !self.has_warned {
            tracing::warn!("cannot read this machine's orders: {cause}; units keep running");
        }
        self.has_warned = true;
    }
}
