//! The diff and the report, for units that need no preparation or have had it.

use fleet_link::{ClusterId, MachineAssignments};
use fleet_model::{
    Assignment, DesiredState, Global, Machine, Nonce, OperationId, Phase, Presence, Rank,
    RefusalKind,
};

use super::host::{Host, ONESHOT, V1, V2, name, unit};
use crate::diff::Action::{Take, WaitForConflict, WaitForDependency, WaitForStop};
use crate::diff::Step;
use crate::manager::{Job, JobKind};
use crate::report::report;
use crate::state::{DesiredUnits, MIN_ACTIVE_TIME, REMOVAL_DELAY, StartState, UnitCheckpoint};

#[test]
fn a_changed_unit_stops_before_its_file_is_touched() {
    let mut host = Host::new();
    host.want("a", V2);
    host.has("a", V1, "active");
    host.is_prepared("a");
    assert_eq!(host.next("a"), Some(Take(Step::Stop)));
    host.is_stopping("a", V1);
    assert_eq!(host.next("a"), Some(WaitForStop));
    host.has("a", V1, "inactive");
    assert_eq!(host.next("a"), Some(Take(Step::Remove)));
}

#[test]
fn only_a_new_version_or_a_new_run_stops_a_unit() {
    let mut host = Host::new();
    host.has("a", V1, "active");
    host.want("a", &format!("# note\n{V1}")).request = Nonce(2);
    assert_eq!(host.next("a"), Some(Take(Step::Acknowledge)));
    host.want("a", V1).run = Nonce(2);
    assert_eq!(host.next("a"), Some(Take(Step::Stop)));
    host.has("a", V1, "active").checkpoint = UnitCheckpoint::default();
    assert_eq!(host.next("a"), Some(Take(Step::Acknowledge)), "a unit found running is adopted");
}

#[test]
fn a_loaded_unit_that_something_else_started_is_left_running() {
    let mut host = Host::new();
    host.want("a", V1).state = DesiredState::Loaded;
    host.has("a", V1, "active").checkpoint.start = StartState::NotYet;
    assert_eq!((host.next("a"), host.phase("a")), (None, Phase::Loaded));
}

#[test]
fn a_new_request_starts_what_is_down_except_a_finished_oneshot() {
    for (text, active, step) in [
        (ONESHOT, "inactive", Step::Acknowledge),
        (ONESHOT, "failed", Step::Start),
        (V1, "inactive", Step::Start),
    ] {
        let mut host = Host::new();
        host.has("a", text, active);
        host.want("a", text);
        assert_eq!(host.next("a"), None);
        host.want("a", text).request = Nonce(2);
        assert_eq!(host.next("a"), Some(Take(step)));
    }
}

#[test]
fn a_slow_stop_holds_back_its_conflicts_its_group_and_its_dependents_and_no_other() {
    let mut host = Host::new();
    host.is_stopping("slow", &format!("{V1}[X-Fleet]\nConflicts=rival.service\n"));
    host.want("slow", &format!("{V2}[X-Fleet]\nMachineOf=leader.service\n"));
    host.want("rival", V1);
    host.has_unstarted("leader", V1);
    host.has_unstarted("slow.timer", "[Timer]\nOnActiveSec=1\n");
    host.has_unstarted("app", "[Unit]\nRequires=slow.timer\n");
    host.has_unstarted("other", V1);
    assert_eq!(host.next("rival"), Some(WaitForConflict(name("slow"))));
    for held in ["leader", "slow.timer", "app"] {
        assert_eq!(host.next(held), Some(WaitForDependency(name("slow"))), "{held}");
    }
    assert_eq!(host.next("other"), Some(Take(Step::Start)));
}

#[test]
fn units_stopped_together_are_removed_together_unless_one_is_slow() {
    let mut host = Host::new();
    host.is_stopping("slow", V1);
    host.has("quick", V1, "inactive").stopped_at = Some(host.now);
    assert_eq!(host.next("quick"), Some(WaitForStop));
    host.now += REMOVAL_DELAY;
    assert_eq!(host.next("quick"), Some(Take(Step::Remove)));
}

#[test]
fn a_unit_stopped_with_its_dependency_returns_with_it() {
    let mut host = Host::new();
    host.want("app", V1);
    host.has("app", V1, "inactive").checkpoint.start = StartState::StoppedWith(name("db"), None);
    assert_eq!((host.next("app"), host.phase("app")), (None, Phase::Failed));
    host.want("db", V1);
    host.has("db", V1, "active");
    assert_eq!(host.next("app"), Some(Take(Step::Start)));
}

#[test]
fn a_failed_step_waits_for_a_retry_or_a_new_request() {
    let mut host = Host::new();
    host.want("a", V1);
    host.step_has_failed("a");
    assert_eq!(host.next("a"), None);
    host.state.allow_retries();
    assert_eq!((host.next("a"), host.phase("a")), (Some(Take(Step::Install)), Phase::Failed));
    host.want("a", V1).request = Nonce(2);
    assert_eq!(host.phase("a"), Phase::Loading);
}

#[test]
fn an_unreadable_assignment_neither_stops_a_unit_nor_lets_in_one_that_conflicts() {
    let mut host = Host::new();
    host.has("a", "[X-Fleet]\nConflicts=b.service\n", "active");
    host.desired.unreadable.insert(name("a"));
    host.want("b", V1);
    assert_eq!((host.next("a"), host.next("b")), (None, Some(WaitForConflict(name("a")))));
}

#[test]
fn success_is_reported_only_once_it_is_certain() {
    let mut host = Host::new();
    host.want("a", V1);
    host.has("a", V1, "inactive").awaited_job = Some(Job { id: 1, kind: JobKind::Start });
    assert_eq!(host.phase("a"), Phase::Starting);
    host.has("a", V1, "active").changed_at = Some(host.now);
    assert_eq!(host.phase("a"), Phase::Starting);
    host.now += MIN_ACTIVE_TIME;
    assert_eq!(host.phase("a"), Phase::Running);
}

#[test]
fn the_agent_itself_refuses_what_the_machine_does_not_admit() {
    let assigned = |since, short, options| Assignment {
        unit: unit(short, &format!("[X-Fleet]\n{options}\n")),
        since,
        history: Default::default(),
    };
    let elsewhere = unit("g", "[X-Fleet]\nGlobal=true\nMachineMetadata=az=b\n");
    let assignments = MachineAssignments {
        cluster: ClusterId("c".into()),
        position: Default::default(),
        settings: None,
        assigned: vec![
            assigned(2, "a", "Conflicts=z.service"),
            assigned(1, "z", "MachineMetadata=az=a"),
            assigned(0, "b", "MachineMetadata=az=b"),
        ],
        globals: vec![Global { unit: elsewhere, rank: Rank { never_started: false, turn: 0 } }],
        templates: Vec::new(),
        known: [].into(),
        unreadable: [].into(),
    };
    let presence = Presence { metadata: [("az".into(), "a".into())].into(), ..Presence::default() };
    let machine = Machine::new("m".parse().unwrap(), &presence, None);
    let host = Host { desired: DesiredUnits::new(&machine, &assignments, []), ..Host::new() };
    assert_eq!(Vec::from_iter(host.desired.wanted.keys()), [&name("z")]);
    assert_eq!(Vec::from_iter(host.desired.refused.keys()), [&name("a"), &name("b")]);
    assert_eq!(host.phase("a"), Phase::Refused(RefusalKind::NotAdmitted));
}

#[test]
fn a_unit_waits_for_room_that_a_stopping_unit_still_holds() {
    let text = format!("{V1}[X-Fleet]\nResources=gpu=1\n");
    let mut host = Host::new();
    host.is_stopping("old", &text);
    host.want("new", &text);
    host.desired.resources = "gpu=1".parse().unwrap();
    assert_eq!(host.next("new"), Some(WaitForConflict(name("old"))));
    host.desired.resources = "gpu=2".parse().unwrap();
    assert_eq!(host.next("new"), Some(Take(Step::Install)));
}

#[test]
fn a_drained_machine_says_so_only_once_its_last_unit_is_gone() {
    let mut host = Host::new();
    host.desired.drained_by = Some(OperationId(7));
    let vacated =
        |host: &Host| report(&host.desired, &host.state, &[].into(), host.now).vacated_for;
    host.is_stopping("a", V1);
    assert_eq!(vacated(&host), None);
    host.state.installed.remove(&name("a"));
    assert_eq!(vacated(&host), Some(OperationId(7)));
}

#[test]
fn a_crash_loop_shows_in_every_state_that_systemd_passes_through() {
    let restart = Some(Job { id: 1, kind: JobKind::Start });
    let stop = Some(Job { id: 1, kind: JobKind::Stop });
    let cause = Some("its process exited with status 1");
    for (active, job, cause, phase) in [
        ("active", None, None, Phase::Unhealthy),
        ("deactivating", None, None, Phase::Unhealthy),
        ("activating", None, cause, Phase::Failed),
        ("activating", restart, cause, Phase::Failed),
        ("inactive", restart, None, Phase::Unhealthy),
        ("activating", restart, None, Phase::Unhealthy),
        // Someone has asked for this one.
        ("deactivating", stop, None, Phase::Stopping),
    ] {
        let mut host = Host::new();
        let now = host.now;
        host.want("a", V1);
        let unit = host.has("a", V1, active);
        unit.observed.job = job;
        unit.observed.failure_cause = cause.map(String::from);
        unit.runs.crashes.record(1, now);
        unit.runs.crashes.record(2, now);
        assert_eq!(host.phase("a"), phase, "{active}, {job:?}, {cause:?}");
    }
}
