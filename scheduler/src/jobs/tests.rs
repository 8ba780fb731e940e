//! One job on one machine, under a clock that the tests set.

use std::sync::Arc;

use fleet_model::{
    DesiredState, Intent, JobProblem, JobReport, MachineId, Nonce, Phase, Run, RunEnd, RunOutcome,
    RunReport, SiteState, SystemdState, Unit, UnitFile, UnitSpec, UnitStatus,
};
use proptest::prelude::*;

use super::*;

const YEAR: u64 = 365 * 24 * 3600;

struct World {
    unit: Unit,
    machine: MachineId,
    status: UnitStatus,
    job: Option<Job>,
    ended: Vec<Run>,
    is_machine_gone: bool,
}

impl World {
    /// A job with these options, which is started at second 0 and is ready on its machine.
    fn new(options: &str) -> Self {
        let file = Arc::new(UnitFile::parse(format!("[X-Fleet]\n{options}\n")).unwrap());
        let spec = UnitSpec::new("job.service".parse().unwrap(), file).unwrap();
        let intent = Intent::new(spec.file.id(), DesiredState::Launched, Nonce(7));
        let installed = Some((spec.version(), SystemdState::default()));
        let mut world = Self {
            status: UnitStatus { installed, ..UnitStatus::new(intent.request, Phase::Loaded, "") },
            unit: Unit { spec: Arc::new(spec), intent },
            machine: "m1".parse().unwrap(),
            job: None,
            ended: Vec::new(),
            is_machine_gone: false,
        };
        world.decide(0);
        world
    }

    /// Decides until nothing changes. The leader keeps nothing in between, so each could be a new one.
    fn decide(&mut self, second: u64) {
        for _ in 0..10 {
            let is_there = !self.is_machine_gone;
            let facts = JobFacts {
                unit: Some(self.unit.clone()),
                stored: self.job.as_ref(),
                may_run_again: true,
                home: Some(&self.machine).filter(|_| is_there),
                is_settled: true,
                statuses: is_there.then_some((&self.machine, &self.status)).into_iter().collect(),
                site: if is_there { SiteState::Expected } else { SiteState::Gone },
                ..JobFacts::default()
            };
            let now = WallTime::from_seconds(second);
            let Some(write) = advance(&self.unit.spec.name, &facts, now).write else { return };
            self.job = write.job;
            self.ended.extend(write.ended);
        }
        panic!("the decisions do not settle");
    }

    fn job(&self) -> &Job {
        self.job.as_ref().unwrap()
    }

    /// Has the machine report on the run that it has been given, if it has one.
    fn report(&mut self, second: u64, outcome: Option<RunOutcome>) {
        if self.job().intent_on(&self.machine, &self.unit).state == DesiredState::Launched {
            let now = WallTime::from_seconds(second);
            let end = outcome.map(|outcome| RunEnd::new(outcome, now, ""));
            let latest = Some(RunReport { nonce: self.job().nonce, started: now, end });
            self.status.job = Some(JobReport { acknowledged: None, latest }.into());
        }
        self.decide(second);
    }

    /// At each of these times, whatever is due runs and succeeds at once.
    fn run_at(&mut self, seconds: &[u64]) {
        for &second in seconds {
            self.decide(second);
            self.report(second, Some(RunOutcome::Succeeded));
        }
    }

    /// Each run that has ended, as its slot or its attempt, and its outcome.
    fn history(&self) -> Vec<String> {
        let label = |run: &Run| run.slot().map_or(run.attempt.into(), WallTime::seconds);
        self.ended.iter().map(|run| format!("{} {}", label(run), run.state())).collect()
    }

    fn problem(&self, second: u64) -> Option<&'static str> {
        self.job().problem(&self.unit, WallTime::from_seconds(second)).map(JobProblem::word)
    }
}

#[test]
fn an_outage_has_one_catch_up_and_one_record_of_the_rest() {
    let mut world = World::new("Schedule=minutely");
    world.run_at(&[59, 60, 61, 630, 631, 660]);
    assert_eq!(world.history(), ["60 succeeded", "120 skipped", "600 succeeded", "660 succeeded"]);
    assert!(world.ended[1].to_string().contains("8 slots up to 1970-01-01T00:09:00Z"));
}

#[test]
fn a_clock_that_was_years_ahead_does_not_silence_the_job() {
    let mut world = World::new("Schedule=minutely");
    world.run_at(&[60, 9 * YEAR, 30, 60, 120]);
    let far = format!("{} succeeded", 9 * YEAR);
    assert_eq!(world.history(), ["60 succeeded", "120 skipped", &far, "120 succeeded"]);
}

#[test]
fn a_suspended_job_is_owed_nothing() {
    let mut world = World::new("Schedule=minutely");
    world.unit.intent.state = DesiredState::Loaded;
    world.run_at(&[10, 300]);
    world.unit.intent.state = DesiredState::Launched;
    world.run_at(&[310, 360]);
    assert_eq!(world.history(), ["360 succeeded"]);
}

#[test]
fn a_job_is_overdue_while_it_has_no_machine_or_its_run_outlasts_the_next_slot() {
    let mut world = World::new("Schedule=minutely");
    world.is_machine_gone = true;
    world.decide(60);
    assert_eq!([world.problem(119), world.problem(120)], [None, Some("overdue")]);

    let mut world = World::new("Schedule=minutely");
    world.decide(60);
    world.report(60, None);
    assert_eq!([world.problem(179), world.problem(180)], [None, Some("overdue")]);
    world.report(200, Some(RunOutcome::Succeeded));
    assert_eq!(world.history(), ["60 succeeded", "120 skipped"]);
    assert_eq!(world.problem(200), None);
}

#[test]
fn retries_wait_longer_each_time_and_then_end() {
    let mut world = World::new("Retries=2");
    for (second, attempts) in [(0, 1), (1, 1), (2, 2), (5, 2), (6, 3), (999, 3)] {
        assert_eq!(world.problem(second).is_some(), second == 999);
        world.decide(second);
        world.report(second, Some(RunOutcome::Failed));
        assert_eq!(world.ended.len(), attempts, "at {second}");
    }
}

#[test]
fn a_lost_run_is_told_to_stop_and_what_its_machine_says_later_changes_nothing() {
    let mut world = World::new("Retries=0");
    let nonce = world.job().nonce;
    world.is_machine_gone = true;
    world.decide(5);
    assert_ne!(world.job().nonce, nonce);

    world.is_machine_gone = false;
    let end = Some(RunEnd::new(RunOutcome::Succeeded, WallTime(0), ""));
    let latest = Some(RunReport { nonce, started: WallTime(0), end });
    world.status.job = Some(JobReport { acknowledged: Some(nonce), latest }.into());
    world.decide(6);
    assert_eq!((world.history(), world.problem(6)), (vec!["1 lost".into()], Some("lost")));
}

#[test]
fn a_cancelled_run_ends_only_when_its_machine_has_heard() {
    let mut world = World::new("Retries=5");
    world.unit.intent = Intent { state: DesiredState::Loaded, run: Nonce(8), ..world.unit.intent };
    world.decide(1);
    assert_eq!(world.history(), [""; 0]);

    world.status.job =
        Some(JobReport { acknowledged: Some(world.job().nonce), latest: None }.into());
    world.decide(2);
    assert_eq!((world.history(), &world.job().active), (vec!["1 cancelled".into()], &None));
}

proptest! {
    #[test]
    fn no_slot_runs_twice_however_the_clock_steps(
        seconds in prop::collection::vec(prop_oneof![0..900_u64, YEAR..YEAR + 300], 1..16),
    ) {
        let mut world = World::new("Schedule=minutely");
        for second in seconds {
            let before = world.ended.len();
            world.run_at(&[second]);
            prop_assert!(world.ended.len() - before <= 2, "more than one catch-up");
        }
        let ran = world.ended.iter().filter(|run| run.started.is_some());
        let mut slots: Vec<_> = ran.map(Run::slot).collect();
        slots.sort();
        prop_assert!(slots.is_sorted_by(|one, next| one < next), "{:?}", world.history());
    }
}

#[test]
fn a_run_that_has_waited_for_its_machine_gives_way_to_the_latest_slot() {
    let mut world = World::new("Schedule=minutely");
    world.is_machine_gone = true;
    world.run_at(&[60, 200]);
    world.is_machine_gone = false;
    world.run_at(&[250]);
    assert_eq!(world.history(), ["60 skipped", "120 skipped", "240 succeeded"]);
}
