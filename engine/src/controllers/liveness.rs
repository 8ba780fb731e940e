//! The liveness controller gives up the machines that have vanished, so that their units can move.

use std::collections::BTreeSet;
use std::hash::RandomState;
use std::time::{Duration, Instant};

use fleet_link::SessionState;
use fleet_model::{Event, MachineId, RecordChange};
use fleet_registry::metrics::METRICS;
use fleet_registry::{
    ClusterUpdate, ENGINE, Error, Leadership, MissedHeartbeats, Records, Registry, Stored,
};
use fleet_scheduler::liveness::{LivenessJudge, Roster, RosterEntry, Verdict};
use fleet_scheduler::postponement::{LatenessWait, ReturnWindow};
use tokio::sync::watch;

use crate::settings::EngineSettings;

/// How long a verdict is put off while heartbeats are unsteady, this machine's or many others'.
const POSTPONEMENT: Duration = Duration::from_secs(2);
/// A plan marks each unit of a vanished machine as waiting, and again as placed when that returns. For
/// more machines than this, those writes would hold up the heartbeats that the leader is waiting for.
const MOST_UNJUDGED_IN_PLAN: usize = 100;

pub(crate) struct LivenessController {
    registry: Registry,
    session_state: watch::Receiver<SessionState>,
    judge: LivenessJudge,
    return_window: ReturnWindow,
    lateness_wait: LatenessWait,
    missed_heartbeats: MissedHeartbeats,
    sample_order: RandomState,
    postponed: Option<Postponed>,
    /// Whether a machine may have come or gone since the roster was last looked at.
    is_outdated: bool,
}

#[derive(Clone, Copy)]
struct Postponed {
    until: Instant,
    unjudged_machines: usize,
}

pub(crate) enum RosterOutcome {
    Unchanged,
    Amended(Stored),
    /// So many machines wait for a verdict that the plan should wait too.
    ManyUnjudged,
}

/// What is known of the machines that are still alive, when a verdict on others is due.
enum Evidence {
    /// These have missed heartbeats. They are enough to tell whether it is a mass loss.
    MissingHeartbeats(BTreeSet<MachineId>),
    /// The fault may be the control plane's, so the roster is looked at again then.
    InconclusiveUntil(Instant),
}

impl LivenessController {
    pub fn new(
        registry: Registry,
        session_state: watch::Receiver<SessionState>,
        settings: EngineSettings,
    ) -> Self {
        Self {
            registry,
            session_state,
            judge: LivenessJudge::new(settings.mass_loss_grace),
            return_window: ReturnWindow::new(settings.serves_workers_since),
            lateness_wait: LatenessWait::new(settings.mass_loss_grace),
            missed_heartbeats: MissedHeartbeats::default(),
            sample_order: RandomState::new(),
            postponed: None,
            is_outdated: true,
        }
    }

    pub fn observe(&mut self, update: &ClusterUpdate) {
        self.is_outdated |= match update {
            ClusterUpdate::Changed(changes) => changes.iter().any(RecordChange::is_about_a_machine),
            _ => update.is_resync(),
        };
    }

    /// When the roster must be judged again, even if no record changes.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.postponed.map(|postponed| postponed.until).or(self.judge.next_deadline())
    }

    pub async fn reconcile(
        &mut self,
        leadership: &Leadership,
        records: &Records,
    ) -> Result<RosterOutcome, Error> {
        if self.is_outdated {
            let verdicts = self.reach_verdicts(records).await?;
            // Even with no verdict, a lost machine that is back must be taken off that list.
            let stored = self.store(&verdicts, leadership, records).await?;
            if !verdicts.is_empty() {
                return Ok(RosterOutcome::Amended(stored));
            }
            self.is_outdated = false;
        }
        let unjudged = self.postponed.map_or(0, |postponed| postponed.unjudged_machines);
        Ok(if unjudged > MOST_UNJUDGED_IN_PLAN {
            RosterOutcome::ManyUnjudged
        } else {
            RosterOutcome::Unchanged
        })
    }

    async fn reach_verdicts(
        &mut self,
        records: &Records,
    ) -> Result<Vec<(MachineId, Verdict)>, Error> {
        let roster = roster_in(records);
        let now = Instant::now();
        self.return_window.observe(&roster, now);
        let evidence = if self.judge.is_verdict_due(&roster, now) {
            self.gather_evidence(&roster, records).await?
        } else {
            Evidence::MissingHeartbeats(BTreeSet::new())
        };
        match evidence {
            Evidence::MissingHeartbeats(missing) => {
                self.postponed = None;
                self.lateness_wait.end();
                Ok(self.judge.judge(&roster, &missing, now))
            }
            Evidence::InconclusiveUntil(until) => {
                let unjudged_machines = roster.count_new_losses();
                if self.postponed.replace(Postponed { until, unjudged_machines }).is_none() {
                    tracing::info!("machines have vanished, and are given time to return");
                }
                Ok(Vec::new())
            }
        }
    }

    async fn gather_evidence(
        &mut self,
        roster: &Roster,
        records: &Records,
    ) -> Result<Evidence, Error> {
        if let Some(end) = self.return_window.open_until(roster, Instant::now()) {
            return Ok(Evidence::InconclusiveUntil(end));
        }
        // A machine that lost touch when this one did may be about to return.
        if self.session_state.borrow().is_unsteady() {
            return Ok(Evidence::InconclusiveUntil(Instant::now() + POSTPONEMENT));
        }
        let Self { missed_heartbeats, registry, sample_order, .. } = self;
        if let Some(sample) = roster.sample(sample_order) {
            let missed = missed_heartbeats.among(&sample, sample.len(), registry, records).await?;
            let is_healthy = Roster::is_sample_healthy(&missed);
            if !is_healthy && self.lateness_wait.goes_on(Instant::now()) {
                return Ok(Evidence::InconclusiveUntil(Instant::now() + POSTPONEMENT));
            }
            if is_healthy && roster.is_mostly_steady() {
                return Ok(Evidence::MissingHeartbeats(missed));
            }
        }
        // With most machines gone already, the rest need not be asked about.
        let none = BTreeSet::new();
        if roster.is_mass_loss(&none) {
            return Ok(Evidence::MissingHeartbeats(none));
        }
        let alive: Vec<_> = roster.alive().collect();
        let enough = roster.enough_to_hear_from();
        let missed = missed_heartbeats.among(&alive, enough, registry, records).await?;
        Ok(Evidence::MissingHeartbeats(missed))
    }

    async fn store(
        &self,
        verdicts: &[(MachineId, Verdict)],
        leadership: &Leadership,
        records: &Records,
    ) -> Result<Stored, Error> {
        let entries = verdicts.iter().map(|(id, verdict)| (id.clone(), verdict.liveness()));
        let amendment = leadership.amend_roster(records, &Vec::from_iter(entries)).await?;
        let in_force = verdicts.iter().filter(|(id, _)| !amendment.overtaken.contains(id));

        let events = in_force.clone().filter_map(|(machine, verdict)| announce(machine, *verdict));
        let events: Vec<_> = events.collect();
        self.registry.record(ENGINE, events).await;
        let given_up = in_force.filter(|(_, verdict)| *verdict == Verdict::GiveUp);
        let given_up: Vec<_> = given_up.map(|(machine, _)| machine).collect();
        leadership.track_lost(records, &given_up).await?;
        Ok(amendment.stored)
    }
}

fn roster_in(records: &Records) -> Roster {
    let entries = records.roster().map(|(machine, liveness)| {
        (machine.clone(), RosterEntry { liveness, is_alive: records.is_alive(machine) })
    });
    Roster(entries.collect())
}

/// Logs and counts a verdict, and gives its event. A machine's return needs none.
fn announce(machine: &MachineId, verdict: Verdict) -> Option<Event> {
    let text = match verdict {
        Verdict::Present => return None,
        Verdict::Hold => {
            "has vanished along with most others, so its units are held for mass_loss_grace"
        }
        Verdict::GiveUp => {
            METRICS.reconcile_failures.of("machine_away").inc();
            "is lost"
        }
    };
    tracing::warn!(%machine, "machine {machine} {text}");
    Some(Event::new(text).on(machine))
}
