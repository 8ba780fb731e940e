//! Ownership, parents, history, and rollouts with no stack file.

use std::sync::Arc;

use fleet_model::stack::{RevisionId, State};
use fleet_model::{UnitFile, UnitSpec};
use fleet_scheduler::rollout::{Control, RolloutRequest};

use crate::rollouts::web;
use crate::stage::{Stage, source, stack};
use crate::world::{id, name};

const PARENT: &str = "name='p';[vars];v='v1'";

fn child(name: &str, more: &str) -> String {
    format!("name='{name}';parent='p';{more};[[group]];name='g';unit='{name}.service.j2'")
}

fn template(version: &str) -> Arc<UnitSpec> {
    let file = UnitFile::parse(format!("[Unit]\nDescription={version}\n")).unwrap();
    Arc::new(UnitSpec::new(name("web@"), Arc::new(file)).unwrap())
}

fn scale(count: u32) -> RolloutRequest {
    RolloutRequest::Scale { template: name("web@"), count, local: Some(template("v1")) }
}

#[track_caller]
fn assert_refused(stage: &mut Stage, order: RolloutRequest, why: &str) {
    let refusal = stage.try_order(order).unwrap_err();
    assert!(refusal.contains(why), "{refusal}");
}

#[test]
fn a_stack_takes_no_unit_of_another_and_a_loose_one_only_when_told_to() {
    let other = || RolloutRequest::Apply(source(&web(1, "").replace("name='s'", "name='t'"), ""));
    let mut stage = Stage::of(&["m1"]);
    assert_refused(
        stage.apply(&web(2, ""), ""),
        other(),
        "web@1.service is part of another rollout",
    );
    assert_refused(stage.finish(), other(), "web@1.service belongs to the stack s");
    assert_refused(&mut stage, RolloutRequest::Update(template("v2")), "belongs to the stack s");
    assert_refused(&mut stage, scale(1), "belongs to the stack s");

    let mut stage = Stage::of(&["m1"]);
    assert_refused(stage.order(scale(1)).finish().expect_log("+web@1=v1:m1"), other(), "--adopt");
    stage.terms.adopt = true;
    stage.order(other()).finish().expect_log("").expect("t", "done", "");
    assert_eq!(stage.catalog.tags(&name("web@1")).owner, Some(stack("t")));
}

#[test]
fn a_parents_change_rolls_the_children_that_use_it_one_at_a_time_past_a_failure() {
    let mut stage = Stage::of(&["m1", "m2"]);
    stage.deploy(PARENT);
    for (name, more) in [
        ("a", ""),
        ("b", "[vars];x='MachineID=m2'"),
        ("c", "[vars];v='own'"),
        ("d", "[vars];x='MachineID=m1'"),
    ] {
        stage.deploy(&child(name, more));
    }
    stage.hostile.insert(id("m2"));
    stage
        .apply(PARENT, "v=picky")
        .until(|stage| !stage.log.is_empty())
        .wait(10)
        .expect_log("+a=picky:m1");
    stage.finish().expect_log("+b=picky:m2 +b=v1:m2 +d=picky:m1").expect(
        "b",
        "rolled-back",
        "has failed",
    );
    let behind = |stage: &Stage| {
        ["a", "b", "c", "d"].map(|name| stage.head(name).is_behind(stage.head("p")))
    };
    assert_eq!(
        (behind(&stage), stage.head("c").rollout.revision),
        ([false, true, false, false], RevisionId(1))
    );
    stage.wait(100).expect_log("").hostile.clear();
    stage.order(RolloutRequest::Retry(stack("b"))).finish().expect_log("+b=picky:m2");
    assert_eq!(behind(&stage), [false; 4]);
}

#[test]
fn a_change_reaches_grandchildren_and_a_fix_takes_over_from_a_paused_child() {
    let mut stage = Stage::of(&["m1"]);
    stage
        .deploy(PARENT)
        .deploy(&child("a", "[update];on_failure='pause'"))
        .deploy(&child("b", "").replace("'p'", "'a'"));
    stage.apply(PARENT, "v=bad").finish().expect_log("+a=bad:m1").expect(
        "a",
        "paused",
        "has failed",
    );
    stage.apply(PARENT, "v=v2").finish().expect_log("+a=v2:m1 +b=v2:m1");
    stage.apply("name='p'", "").finish().expect_log("");
    assert!(
        stage.head("a").trouble.as_ref().unwrap().starts_with("a.service.j2:2: undefined value")
    );
    assert_refused(
        &mut stage,
        RolloutRequest::Apply(source("name='p';parent='b'", "")),
        "s.toml:2: with the parent b, p would be its own ancestor",
    );
}

#[test]
fn children_are_deleted_first_and_only_when_asked() {
    let delete = |cascade| RolloutRequest::Delete { stack: stack("p"), cascade };
    let groups =
        ";[[group]];name='x';unit='x.service.j2';[[group]];name='y';unit='y@.service.j2';count=2";
    let mut stage = Stage::of(&["m1"]);
    stage
        .deploy(&(PARENT.to_owned() + groups))
        .deploy(&child("a", ""))
        .deploy(&child("b", "").replace("'p'", "'a'"));
    assert_refused(&mut stage, delete(false), "p is the parent of a");
    assert_refused(stage.ignore("b", true), delete(true), "b.service is ignored");
    stage
        .ignore("b", false)
        .order(delete(true))
        .finish()
        .expect_log("-b:m1 -a:m1 -y@2:m1 -y@1:m1 -x:m1");
    assert_eq!(stage.catalog, Default::default());
}

#[test]
fn undo_finds_the_last_good_revision_behind_any_number_of_failures() {
    let (mut stage, toml) = (Stage::of(&["m1"]), web(1, ""));
    assert_refused(
        stage.deploy(&toml),
        RolloutRequest::Undo(stack("s"), None),
        "no earlier revision",
    );
    stage.apply(&toml, "v=v2;n=2").finish();
    (0..15).for_each(|_| stage.apply(&toml, "v=bad").finish().log.clear());
    assert_eq!((stage.head("s").rollouts().count(), stage.catalog.revisions.len()), (10, 12));
    assert_refused(
        &mut stage,
        RolloutRequest::Undo(stack("s"), Some(RevisionId(3))),
        "no revision 3",
    );
    stage
        .order(RolloutRequest::Undo(stack("s"), None))
        .finish()
        .expect_log("+web@1=v1:m1 -web@2:m1");
}

#[test]
fn a_superseding_rollout_finishes_what_the_first_left_halfway() {
    let (mut stage, toml) = (Stage::of(&["m1"]), web(3, "canaries=0"));
    stage.deploy(&toml).apply(&toml, "v=v2").until(|stage| stage.log.len() == 2).terms.supersede =
        true;
    stage.apply(&toml, "v=v2").finish().expect_log("+web@1=v2:m1 +web@2=v2:m1 +web@3=v2:m1");
    assert_eq!(stage.head("s").history[1].state, State::Superseded);
}

#[test]
fn a_template_is_scaled_rolled_restarted_and_taken_back() {
    let (mut stage, subject) = (Stage::of(&["m1"]), "web@.service");
    let stored = |stage: &Stage| {
        stage.catalog.inactive[&name("web@")].spec.file.description().unwrap().to_owned()
    };
    stage.order(scale(10)).finish().log.clear();
    stage.order(scale(2)).finish();
    assert_eq!(
        stage.world.cluster.units.keys().collect::<Vec<_>>(),
        [&name("web@1"), &name("web@2")]
    );
    assert_eq!(stage.try_order(scale(2)), Ok(false));
    stage
        .order(RolloutRequest::Update(template("bad")))
        .finish()
        .expect(subject, "rolled-back", "has failed")
        .log
        .clear();
    assert_eq!(stored(&stage), "v1");
    stage
        .order(RolloutRequest::Update(template("v2")))
        .finish()
        .expect_log("+web@1=v2:m1 +web@2=v2:m1");
    stage
        .order(RolloutRequest::Restart(vec![name("web@")]))
        .wait(5)
        .control(subject, Control::Pause)
        .wait(20);
    stage.control(subject, Control::Resume).finish().expect_log("+web@1=v2:m1 +web@2=v2:m1");
    stage
        .order(RolloutRequest::Undo(stack(subject), None))
        .finish()
        .expect_log("+web@1=v1:m1 +web@2=v1:m1");
    assert_eq!(stored(&stage), "v1");
}

#[test]
fn an_instance_that_is_destroyed_mid_rollout_does_not_come_back() {
    let mut stage = Stage::of(&["m1"]);
    stage
        .order(scale(3))
        .finish()
        .order(RolloutRequest::Update(template("v2")))
        .wait(3)
        .world
        .destroy("web@3");
    stage.finish().expect("web@.service", "paused", "another command has changed web@3.service");
    stage.control("web@.service", Control::Reverse).finish();
    assert!(!stage.world.cluster.units.contains_key(&name("web@3")));
}
