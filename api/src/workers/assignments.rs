//! Streams a worker its own assignments, the control hosts' addresses and the steps of rotations,
//! until it is removed.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fleet_link::{Position, Progress};
use fleet_model::{Machine, MachineId, Presence, Rotation};
use fleet_pki::CertifiedHost;
use fleet_proto::assignment_sync::{AssignmentSender, decode_position};
use fleet_proto::workers::watch_assignments_response::{Controls, News};
use fleet_proto::{format_set, parse_set, workers as pb};
use fleet_registry::AssignmentWatch;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::watch;

use crate::directory::Directory;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    /// The stream ends with its first error, and the worker then opens another.
    pub(super) async fn watch_worker_assignments(
        &self,
        host: CertifiedHost,
        request: pb::WatchAssignmentsRequest,
    ) -> Result<impl Stream<Item = Result<News, ApiError>> + use<>, ApiError> {
        let machine = host.machine.clone();
        let presence = self.registered_presence(&machine).await?;
        let position = decode_position(request.position.unwrap_or_default());
        let progress = watch::Sender::new(Progress { position: position.clone(), rewound: false });
        let adopted = parse_set(&request.adopted)?;
        let updates = Updates {
            watch: AssignmentWatch::new(
                self.watch_source(),
                machine.clone(),
                adopted,
                progress.subscribe(),
            ),
            sender: AssignmentSender::new(request.held),
            machine,
            presence,
            progress,
            first_position: position,
        };
        let updates = stream::try_unfold(updates, |mut updates| async move {
            Ok(Some((updates.next().await?, updates)))
        });
        let membership = self.follow_membership(host);
        let rotations = stream::unfold(self.follow_rotation(), |rotation| async move {
            let mut rotation = rotation?;
            rotation.changed().await.ok()?;
            let news = rotation.borrow_and_update().clone().map(|it| Ok(News::Rotation(it.into())));
            Some((stream::iter(news), Some(rotation)))
        });
        Ok(stream::select(stream::select(updates, membership), rotations.flatten()))
    }

    /// Tells of the control hosts, and fails as soon as the worker has been removed.
    pub(super) fn follow_membership(
        &self,
        host: CertifiedHost,
    ) -> impl Stream<Item = Result<News, ApiError>> + use<> {
        let mut directory = self.directory.subscribe();
        directory.mark_changed();
        let membership =
            Membership { service: self.clone(), host, directory, sent: BTreeSet::new() };
        stream::try_unfold(membership, |mut membership| async move {
            Ok(Some((membership.next().await?, membership)))
        })
    }

    /// Its first change is the step that this host has taken already.
    fn follow_rotation(&self) -> Option<watch::Receiver<Option<Rotation>>> {
        let mut rotation = self.daemon.as_ref()?.rotation.clone();
        rotation.mark_changed();
        Some(rotation)
    }
}

/// The changes to one worker's assignments.
struct Updates {
    machine: MachineId,
    presence: Presence,
    watch: AssignmentWatch,
    sender: AssignmentSender,
    /// The position that the next listing is checked against. It stands in for the agent's.
    progress: watch::Sender<Progress>,
    /// The agent's true position when the stream began.
    first_position: Position,
}

impl Updates {
    async fn next(&mut self) -> Result<News, ApiError> {
        let mut delivery = match self.watch.next().await {
            Err(error) if error.makes_records_unusable() => {
                return Ok(News::Unusable(error.to_string()));
            }
            outcome => outcome?,
        };
        let assignments = &mut delivery.assignments;
        match &delivery.lost {
            None => self.progress.send_modify(|it| it.position = assignments.position.clone()),
            Some(lost) if *lost == self.first_position => {}
            // etcd has lost a position that only this stream has recorded. The agent accepts a
            // rewind only of its own position, so the worker must open a new stream with that.
            Some(_) => return Err(ApiError::FailedPrecondition("etcd has been rewound".into())),
        }
        let machine =
            Machine::new(self.machine.clone(), &self.presence, assignments.settings.as_ref());
        assignments.confine_to(&machine);
        self.watch.narrow_to(machine);
        Ok(News::Update(self.sender.update_to(&delivery)))
    }
}

/// The changes to who is in the cluster, as far as they concern one worker.
struct Membership {
    service: Service,
    host: CertifiedHost,
    directory: watch::Receiver<Directory>,
    /// The control hosts that the worker has been told of.
    sent: BTreeSet<IpAddr>,
}

impl Membership {
    /// Waits for other control hosts. It fails as soon as the worker has been removed.
    async fn next(&mut self) -> Result<News, ApiError> {
        loop {
            // A directory that nothing keeps up to date would never tell of a removal.
            if self.directory.changed().await.is_err() || self.directory.borrow().is_abandoned {
                return Err(ApiError::FailedPrecondition("fleetd is reloading or stopping".into()));
            }
            self.service.check_enrolled(&self.host).await?;
            let controls = self.directory.borrow().controls.clone();
            if controls != self.sent {
                self.sent = controls;
                return Ok(News::Controls(Controls { addresses: format_set(&self.sent) }));
            }
        }
    }
}
