//! What the agent knows of its units' ports, waits, live files and withdrawals.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fleet_model::{
    CONSUMER_DEADLINE, EndpointState, LiveFilesReport, Nonce, Ports, UnitName, UnitSpec,
};

/// The leader answers at its own deadline, so this one passes only if the cluster is out of reach.
const LEADER_DEADLINE: Duration = CONSUMER_DEADLINE.saturating_add(Duration::from_secs(5));

#[derive(Debug, Default)]
pub(crate) struct DiscoveryState {
    /// The ports that this machine has chosen for each unit.
    pub allocated: BTreeMap<UnitName, Ports>,
    /// The units that are to be started and may not be yet, each with the reason.
    pub closed_gates: BTreeMap<UnitName, String>,
    pub live_files: BTreeMap<UnitName, LiveFilesState>,
    pub withdrawals: BTreeMap<UnitName, Withdrawal>,
}

/// How far the installed version's live files have come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LiveFilesState {
    pub report: LiveFilesReport,
    /// Whether they have been brought up to date since the version was prepared, or that has failed.
    pub is_settled: bool,
}

/// An instance that is to be stopped once its consumers have let go of it.
#[derive(Debug)]
pub(crate) struct Withdrawal {
    pub token: Nonce,
    delay: Duration,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    AwaitingLeader {
        until: Instant,
    },
    /// The instance serves the requests that are under way. `unconfirmed` names the consumers that may
    /// still send more.
    Draining {
        until: Instant,
        unconfirmed: Option<String>,
    },
}

impl DiscoveryState {
    /// The numbers of that version's ports.
    pub fn ports(&self, spec: &UnitSpec) -> Ports {
        spec.discovery().port_numbers(self.allocated.get(&spec.name).unwrap_or(&Ports::new()))
    }

    /// Says which of the unit's fixed ports this machine has already chosen for another unit.
    pub fn port_clash(&self, spec: &UnitSpec) -> Option<String> {
        let fixed = spec.discovery().port_numbers(&Ports::new());
        fixed.values().find_map(|port| {
            let mut others = self.allocated.iter().filter(|(other, _)| **other != spec.name);
            let (other, _) = others.find(|(_, ports)| ports.values().any(|it| it == port))?;
            Some(format!("port {port} is taken by {other}"))
        })
    }

    /// Whether the version's live files may still be as old as its preparation.
    pub fn awaits_live_files(&self, spec: &UnitSpec) -> bool {
        !spec.discovery().live_files.is_empty()
            && !self.live_files.get(&spec.name).is_some_and(|state| state.is_settled)
    }
}

impl Withdrawal {
    pub fn begin(token: Nonce, delay: Duration, now: Instant) -> Self {
        Self { token, delay, stage: Stage::AwaitingLeader { until: now + LEADER_DEADLINE } }
    }

    /// Takes in the state of the instance's own endpoint. `None` says that it has none.
    pub fn observe(&mut self, published: Option<&EndpointState>, now: Instant) {
        match published {
            None => self.drain(None, now),
            Some(EndpointState::Withdrawn { token, unconfirmed }) if *token == self.token => {
                self.drain(unconfirmed.clone(), now);
            }
            Some(_) => {}
        }
    }

    /// A stop must not wait for ever for a cluster that does not answer.
    pub fn give_up_if_overdue(&mut self, now: Instant) {
        if now >= self.deadline() {
            self.drain(Some("the cluster's leader".into()), now);
        }
    }

    fn drain(&mut self, unconfirmed: Option<String>, now: Instant) {
        if matches!(self.stage, Stage::AwaitingLeader { .. }) {
            self.stage = Stage::Draining { until: now + self.delay, unconfirmed };
        }
    }

    /// When the present stage ends, if nothing else happens.
    pub fn deadline(&self) -> Instant {
        let (Stage::AwaitingLeader { until } | Stage::Draining { until, .. }) = self.stage;
        until
    }

    /// Whether the instance may be stopped.
    pub fn is_over(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Draining { until, .. } if now >= until)
    }

    pub fn unconfirmed(&self) -> Option<&String> {
        let Stage::Draining { unconfirmed, .. } = &self.stage else { return None };
        unconfirmed.as_ref()
    }
}
