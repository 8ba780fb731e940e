//! Running the agent: the loop, and the tasks that must go on while the loop is held up.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fleet_link::{ClusterLink, Delivery, Progress, Registration, Reports, SessionState};
use fleet_model::{MachineCondition, UnitName};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::agent::Agent;
use super::event_loop::Departure;
use super::inputs::{Exit, Inputs};
use crate::fence::Keeper;
use crate::inputs::gather::Gatherer;
use crate::manager::{Manager, Reply, Signals};
use crate::prepare::{FileStager, InputPreparer, Preparations};
use crate::report::report_unobserved;
use crate::storage::{boot_units, last_assignments};

/// How long a daemon that starts waits for the cluster before it goes on alone. The network and the
/// control hosts may be coming up too, and what they say is better than what was saved.
const BOOT_PATIENCE: Duration = Duration::from_secs(10);

impl Agent {
    /// Runs until `exit` asks it to end. `connect` opens a connection to systemd.
    pub async fn run<M: Manager, F: Reply<(M, Signals)>>(
        mut self,
        connect: impl Fn() -> F + Send,
        link: impl ClusterLink,
        registration: Registration,
        exit: watch::Receiver<Option<Exit>>,
    ) -> Departure {
        self.presence = registration.presence;
        self.preparations = Preparations::new(InputPreparer {
            stager: FileStager(self.files.staging_area()),
            gatherer: Arc::new(Gatherer::new(
                link.clone(),
                &self.settings,
                self.discovery.live_context(),
            )),
        });
        let deliveries = watch::Sender::new(None);
        let is_alone = watch::Sender::new(false);
        let mut inputs = Inputs {
            deliveries: deliveries.subscribe(),
            exit,
            fences: self.fences.subscribe(),
            is_alone: is_alone.subscribe(),
        };
        let mut tasks = JoinSet::<Infallible>::new();

        // Nothing that holds up the loop may trip the fence.
        let keeper = Keeper {
            link: link.clone(),
            ttl: registration.ttl,
            fences: self.fences.clone(),
            folder: self.settings.fence_directory(),
        };
        tasks.spawn(keeper.run());
        tasks.spawn(self.discovery.connect(link.clone(), &self.host));

        let adopted =
            report_unobserved(MachineCondition::Stalled, self.host.versions(), std::iter::empty());
        let watchdog = self.watchdog.clone();
        tasks.spawn(watchdog.run(deliveries.subscribe(), self.reports.clone(), adopted));

        let folder = self.settings.lasting_directory.clone();
        tasks.spawn(last_assignments::keep_saving(
            folder.clone(),
            self.last_assignments.subscribe(),
        ));
        tasks.spawn(boot_units::keep_saving(folder, registration.id, self.boot_units.subscribe()));
        tasks.spawn(notice_being_alone(link.session(), is_alone));

        let exchange = Exchange {
            link,
            unclaimed: self.host.unclaimed(),
            progress: self.progress.subscribe(),
            reports: self.reports.subscribe(),
            deliveries,
        };
        tasks.spawn(exchange.run());

        tokio::select! {
            departure = self.stay_connected(connect, &mut inputs) => departure,
            // These tasks end only by a panic, and the daemon must not go on without them.
            Some(Err(crash)) = tasks.join_next() => std::panic::resume_unwind(crash.into_panic()),
        }
    }
}

/// Sets `is_alone` once, if the cluster has not answered in time. A machine that the cluster refuses,
/// as after its removal, is not alone.
async fn notice_being_alone(
    mut session: watch::Receiver<SessionState>,
    is_alone: watch::Sender<bool>,
) -> Infallible {
    tokio::time::sleep(BOOT_PATIENCE).await;
    // An attempt that waits for one silent host may have been refused by another already.
    if let Ok(state) = session.wait_for(|state| *state != SessionState::Opening).await {
        is_alone.send_replace(state.is_cut_off());
    }
    std::future::pending().await
}

/// The traffic with the cluster: assignments come in, and reports go out.
struct Exchange<L> {
    link: L,
    unclaimed: BTreeSet<UnitName>,
    progress: watch::Receiver<Progress>,
    reports: watch::Receiver<Option<Reports>>,
    deliveries: watch::Sender<Option<Delivery>>,
}

impl<L: ClusterLink> Exchange<L> {
    /// It runs only while the machine is registered, because a host with a duplicate machine ID
    /// must not act on the other's assignments.
    async fn run(self) -> Infallible {
        SessionState::in_each_session(self.link.session(), |session| {
            let reporting = self.link.publish_reports(session, self.reports.clone());
            let unclaimed = self.unclaimed.clone();
            let reading =
                self.link.watch_assignments(unclaimed, self.progress.clone(), &self.deliveries);
            async {
                tokio::select! {
                    never = reporting => never,
                    never = reading => never,
                }
            }
        })
        .await
    }
}
