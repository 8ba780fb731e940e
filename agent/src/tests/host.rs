//! A machine's desired and actual state, with short ways to set them up.

use std::sync::Arc;
use std::time::Instant;

use fleet_model::{DesiredState, Intent, Nonce, Phase, SystemdState, Unit, UnitName, UnitSpec};
use fleet_model::{FileContents, Manifest};

use crate::diff::{Action, diff};
use crate::manager::{Job, JobKind, ObservedState};
use crate::report::report;
use crate::state::{
    DesiredUnits, HostState, InstalledUnit, PreparationState, StartState, StepFailure,
    UnitCheckpoint,
};

pub const V1: &str = "[Service]\nExecStart=/bin/one\n";
pub const V2: &str = "[Service]\nExecStart=/bin/two\n";
pub const ONESHOT: &str = "[Service]\nType=oneshot\nExecStart=/bin/one\n";

pub struct Host {
    pub desired: DesiredUnits,
    pub state: HostState,
    pub now: Instant,
}

pub fn name(short: &str) -> UnitName {
    UnitName::complete(short).parse().unwrap()
}

/// A unit that is launched under run 1 and request 1.
pub fn unit(short: &str, text: &str) -> Unit {
    let spec = Arc::new(UnitSpec::best_effort(name(short), text));
    let intent = Intent::new(spec.file.id(), DesiredState::Launched, Nonce(1));
    Unit { spec, intent }
}

impl Host {
    pub fn new() -> Self {
        Self { desired: DesiredUnits::default(), state: HostState::default(), now: Instant::now() }
    }

    pub fn want(&mut self, short: &str, text: &str) -> &mut Intent {
        let entry = self.desired.wanted.entry(name(short)).insert_entry(unit(short, text));
        &mut entry.into_mut().intent
    }

    /// The unit is installed, and was started under run 1 and request 1.
    pub fn has(&mut self, short: &str, text: &str, active: &str) -> &mut InstalledUnit {
        let checkpoint = UnitCheckpoint {
            run: Some(Nonce(1)),
            request: Nonce(1),
            start: StartState::Started,
            ..UnitCheckpoint::default()
        };
        let state = SystemdState { load: "loaded".into(), active: active.into(), sub: "".into() };
        let observed = ObservedState { state, ..ObservedState::default() };
        let installed = InstalledUnit::new(unit(short, text).spec, checkpoint, observed);
        self.state.installed.insert(installed);
        self.state.installed.get_mut(&name(short)).unwrap()
    }

    pub fn has_unstarted(&mut self, short: &str, text: &str) {
        self.want(short, text);
        self.has(short, text, "inactive").checkpoint.start = StartState::NotYet;
    }

    pub fn is_stopping(&mut self, short: &str, text: &str) {
        let now = self.now;
        let unit = self.has(short, text, "deactivating");
        unit.observed.job = Some(Job { id: 1, kind: JobKind::Stop });
        unit.stopped_at = Some(now);
    }

    pub fn is_being_prepared(&mut self, short: &str) {
        self.state.preparations.insert(name(short), PreparationState::Running(String::new()));
    }

    pub fn is_prepared(&mut self, short: &str) {
        self.state.preparations.insert(name(short), PreparationState::Ready);
    }

    /// The unit's last step for request 1 has failed.
    pub fn step_has_failed(&mut self, short: &str) {
        let failure = StepFailure {
            request: Some(Nonce(1)),
            phase: Phase::Failed,
            detail: String::new(),
            may_retry: false,
            is_final: false,
        };
        self.state.step_failures.insert(name(short), failure);
    }

    pub fn next(&self, short: &str) -> Option<Action> {
        diff(&self.desired, &self.state, self.now).remove(&name(short))
    }

    pub fn phase(&self, short: &str) -> Phase {
        let actions = diff(&self.desired, &self.state, self.now);
        report(&self.desired, &self.state, &actions, self.now).units[&name(short)].phase
    }
}

/// The same unit, with one stored file that has these contents.
pub(crate) fn with_file(spec: &UnitSpec, contents: &str) -> UnitSpec {
    let file = FileContents::default().add(contents.as_bytes());
    spec.with_manifest(Manifest {
        files: [("a.conf".parse().unwrap(), file)].into(),
        ..Manifest::default()
    })
}
