//! Rollouts where two features meet.

use std::sync::Arc;

use fleet_model::stack::State;
use fleet_model::{DesiredState, Nonce, UnitFile, UnitSpec};
use fleet_scheduler::rollout::{Control, RolloutRequest};

use crate::rollouts::{THREE, deployed, global, web};
use crate::stage::{Stage, stack};
use crate::world::{id, name};

fn file(unit: &str, version: &str, options: &str) -> Arc<UnitSpec> {
    let file =
        UnitFile::parse(format!("[Unit]\nDescription={version}\n[X-Fleet]\n{options}\n")).unwrap();
    Arc::new(UnitSpec::new(name(unit), Arc::new(file)).unwrap())
}

fn loose(count: u32) -> Stage {
    let mut stage = Stage::of(&THREE);
    stage
        .order(RolloutRequest::Scale {
            template: name("web@"),
            count,
            local: Some(file("web@", "v1", "")),
        })
        .finish()
        .log
        .clear();
    stage
}

fn serving(stage: &Stage) -> usize {
    stage.processes.values().filter(|process| process.is_serving()).count()
}

/// Runs to the end, and says how few were serving at the worst.
fn fewest_serving(stage: &mut Stage) -> usize {
    std::iter::from_fn(|| (!stage.is_at_rest()).then(|| serving(stage.tick()))).min().unwrap()
}

#[test]
fn a_pace_given_for_one_rollout_is_not_that_of_the_next() {
    let (mut stage, toml) = (Stage::of(&THREE), web(4, ""));
    stage.terms.policy = [("max_in_flight", "100%"), ("canaries", "0")]
        .map(|(key, value)| (key.into(), value.into()))
        .into();
    stage.deploy(&toml).terms.policy.clear();
    assert_eq!(fewest_serving(stage.order(RolloutRequest::Restart(vec![name("web@")]))), 3);
    assert_eq!(
        fewest_serving(
            stage.apply(&toml, "v=v2").finish().order(RolloutRequest::Undo(stack("s"), None))
        ),
        3
    );
}

#[test]
fn a_percentage_is_not_of_instances_that_have_yet_to_be_created() {
    let toml = web(2, "canaries=0;max_in_flight='25%'");
    assert_eq!(fewest_serving(deployed(&THREE, &toml).apply(&toml, "v=v2;n=8")), 1);
}

#[test]
fn a_global_that_would_suit_no_machine_is_left_running() {
    let mut stage = deployed(&THREE, &global(""));
    stage.apply(&global(""), "x=Global=true\nMachineMetadata=az=typo").finish().expect_log("");
    stage.expect("s", "rolled-back", "no machine matches its new MachineMetadata");
}

#[test]
fn a_global_that_is_half_created_is_started_by_what_supersedes_it() {
    let mut stage = Stage::of(&THREE);
    stage
        .order(RolloutRequest::Update(file("log", "v1", "Global=true")))
        .until(|stage| serving(stage) == 2)
        .terms
        .supersede = true;
    assert_eq!(
        serving(stage.order(RolloutRequest::Update(file("log", "v2", "Global=true"))).finish()),
        3
    );
}

#[test]
fn resuming_does_not_accept_a_refusal_that_the_rollout_has_caused() {
    let toml = global("on_failure='pause'");
    let mut stage = deployed(&THREE, &toml);
    stage.world.start_all("rival@m1 rival@m2 rival@m3", "MachineID=%i");
    stage.wait(5).log.clear();
    stage
        .apply(&toml, "x=Global=true\nConflicts=rival@*")
        .finish()
        .control("s", Control::Resume)
        .finish();
    stage.expect("s", "paused", "log.service on m1 is refused").expect_log("-log:m1");
}

#[test]
fn a_global_that_is_partly_rolled_out_cannot_be_passed_by() {
    let mut stage = deployed(&THREE, &global(""));
    stage.apply(&global(""), "v=v2").wait(5).ignore("log", true).finish().expect(
        "s",
        "paused",
        "unignore it",
    );
}

#[test]
fn a_stopped_instance_is_no_canary() {
    let mut stage = loose(4);
    let intent = &mut stage.world.cluster.units.get_mut(&name("web@1")).unwrap().intent;
    (intent.state, intent.run, intent.request) = (DesiredState::Loaded, Nonce(9), Nonce(9));
    stage
        .wait(5)
        .order(RolloutRequest::Update(file("web@", "crash", "")))
        .finish()
        .expect_log("+web@2=crash:m2 +web@2=v1:m2");
}

#[test]
fn an_instance_that_warms_up_on_a_new_machine_has_not_failed() {
    let toml = web(6, "canaries=0");
    let mut stage = deployed(&THREE, &toml);
    stage
        .apply(&toml, "v=slow")
        .until(|stage| stage.log.len() == 2)
        .lose("m1")
        .finish()
        .expect("s", "done", "");
}

#[test]
fn a_plain_command_does_not_hide_the_failure_of_an_updated_instance() {
    let toml = web(6, "canaries=0;max_in_flight=2");
    let mut stage = deployed(&THREE, &toml);
    stage.apply(&toml, "v=v2").until(|stage| stage.log.len() == 4);
    stage.world.cluster.units.get_mut(&name("web@1")).unwrap().intent.request = Nonce(9);
    stage.tick().kill("web@1").finish().expect(
        "s",
        "rolled-back",
        "web@1.service on m1 has failed",
    );
}

#[test]
fn instances_that_hang_are_taken_back_even_if_they_overfill_the_window() {
    let toml = global("canaries=2;max_in_flight='50%'");
    let mut stage = deployed(&["m1", "m2", "m3", "m4"], &toml);
    stage.apply(&toml, "v=hang").wait(10).terms.supersede = true;
    stage.apply(&global(""), "v=v2").finish().expect("s", "done", "");
    assert_eq!(
        serving(stage.apply(&toml, "v=hang").finish().expect(
            "s",
            "rolled-back",
            "healthy_deadline"
        )),
        4
    );
}

#[test]
fn a_removal_that_was_never_confirmed_is_not_taken_for_done() {
    let delete = || RolloutRequest::Delete { stack: stack("s"), cascade: false };
    let stall = |stage: &mut Stage| {
        while stage.head("s").rollout.state != State::Stalled {
            stage.seconds += 1;
            stage.lead(true, true);
        }
    };
    let mut stage = deployed(&THREE, &web(1, ""));
    stall(stage.order(delete()));
    stall(stage.control("s", Control::Resume));
    stall(stage.order(delete()));
    stage
        .expect("s", "paused", "web@1.service is still on m1")
        .control("s", Control::Resume)
        .finish();
    assert!(stage.catalog.stacks.is_empty() && stage.processes.is_empty());
}

#[test]
fn an_adoption_that_fails_owns_nothing() {
    let mut stage = loose(3);
    stage.terms.adopt = true;
    stage.hostile.insert(id("m2"));
    stage.apply(&web(3, ""), "v=picky").finish().expect("s", "rolled-back", "has failed");
    assert_eq!(
        serving(stage.order(RolloutRequest::Delete { stack: stack("s"), cascade: false }).finish()),
        3
    );
}

#[test]
fn a_stack_that_fails_to_leave_its_parent_is_not_deleted_with_it() {
    let child = web(1, "").replace("name='s'", "name='a';parent='s'").replace("web", "app");
    let mut stage = deployed(&THREE, &web(10, ""));
    stage.deploy(&child).apply(&child.replace(";parent='s'", ""), "v=bad");
    stage.order(RolloutRequest::Delete { stack: stack("s"), cascade: false }).wait(200);
    assert_eq!((serving(&stage), &stage.head("a").parent), (1, &None));
}

#[test]
fn undoing_a_middle_stack_keeps_what_it_has_inherited() {
    let (top, middle) = ("name='p';[vars];v='v1'", "name='a';parent='p';[vars];other=1");
    let mut stage = deployed(&THREE, top);
    stage.deploy(middle).deploy("name='b';parent='a';[[group]];name='g';unit='b.service.j2'");
    stage.apply(top, "v=v2").finish().expect_log("+b=v2:m1").apply(middle, "other=2").finish();
    stage.order(RolloutRequest::Undo(stack("a"), None)).finish().expect_log("");
}
