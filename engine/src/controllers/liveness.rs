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
use tokio::sync::watch;

use crate::settings::EngineSettings;

/// How long a verdict is put off while this machine's own contact with etcd is unsteady.
const POSTPONEMENT: Duration = Duration::from_secs(2);

pub(crate) struct LivenessController {
    registry: Registry,
    session_state: watch::Receiver<SessionState>,
    judge: LivenessJudge,
    missed_heartbeats: MissedHeartbeats,
    sample_order: RandomState,
    first_verdict_at: Option<Instant>,
    postponed_until: Option<Instant>,
    /// Whether a machine may have come or gone since the roster was last found to be in order.
    is_outdated: bool,
}

pub(crate) enum RosterOutcome {
    Unchanged,
    Amended(Stored),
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
            first_verdict_at: settings.first_verdict_at,
            missed_heartbeats: MissedHeartbeats::default(),
            sample_order: RandomState::new(),
            postponed_until: None,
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
        self.postponed_until.or(self.judge.next_deadline())
    }

    pub async fn reconcile(
        &mut self,
        leadership: &Leadership,
        records: &Records,
    ) -> Result<RosterOutcome, Error> {
        if !self.is_outdated {
            return Ok(RosterOutcome::Unchanged);
        }
        let roster = roster_in(records);
        self.postponed_until = None;
        let mut missing_heartbeats = BTreeSet::new();
        if roster.has_new_loss() {
            // A machine that lost touch when this one did may be about to return.
            let has_just_started = self.first_verdict_at.is_some_and(|at| Instant::now() < at);
            if has_just_started || self.session_state.borrow().is_unsteady() {
                self.postponed_until = Some(Instant::now() + POSTPONEMENT);
                return Ok(RosterOutcome::Unchanged);
            }
            missing_heartbeats = self.find_missing_heartbeats(&roster, records).await?;
        }
        let verdicts = self.judge.judge(&roster, &missing_heartbeats, Instant::now());

        let mut entries = Vec::new();
        let mut given_up = Vec::new();
        for (machine, verdict) in &verdicts {
            entries.push((machine.clone(), verdict.liveness()));
            if *verdict == Verdict::GiveUp {
                given_up.push(machine);
            }
        }
        let stored = leadership.amend_roster(records, &entries).await?;
        leadership.track_lost(records, &given_up).await?;
        let events = verdicts.iter().filter_map(|(machine, verdict)| announce(machine, *verdict));
        let events: Vec<_> = events.collect();
        self.registry.record(ENGINE, events).await;
        self.is_outdated = !verdicts.is_empty();
        Ok(if verdicts.is_empty() {
            RosterOutcome::Unchanged
        } else {
            RosterOutcome::Amended(stored)
        })
    }

    /// Finds enough of the machines that have missed heartbeats to tell whether it is a mass loss.
    async fn find_missing_heartbeats(
        &mut self,
        roster: &Roster,
        records: &Records,
    ) -> Result<BTreeSet<MachineId>, Error> {
        let Self { missed_heartbeats, registry, sample_order, .. } = self;
        if let Some(sample) = roster.sample(sample_order) {
            let missed = missed_heartbeats.among(&sample, sample.len(), registry, records).await?;
            if Roster::is_sample_healthy(&missed) {
                return Ok(missed);
            }
        }
        let alive: Vec<_> = roster.alive().collect();
        missed_heartbeats.among(&alive, roster.enough_to_hear_from(), registry, records).await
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
