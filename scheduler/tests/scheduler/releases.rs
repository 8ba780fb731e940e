//! What a release removes and when, the values that it keeps, and how far each undo goes back.

use fleet_model::stack::RevisionId;
use fleet_scheduler::rollout::{EarlierValues, RolloutRequest};

use crate::rollouts::{deployed, web};
use crate::stage::{Stage, source, stack};

const WITH_CACHE: &str = "[[group]];name='cache';unit='cache.service.j2'";

fn undo(stage: &mut Stage, name: &str) {
    stage.log.clear();
    stage.order(RolloutRequest::Undo(stack(name), None)).finish();
}

fn refusal_to_undo(stage: &mut Stage, name: &str) -> String {
    stage.try_order(RolloutRequest::Undo(stack(name), None)).unwrap_err()
}

#[test]
fn what_a_release_drops_goes_last_and_so_survives_a_rollback() {
    let mut stage = deployed(&["m1"], &format!("{};{WITH_CACHE}", web(2, "")));
    stage.apply(&web(1, ""), "v=bad").finish().expect("s", "rolled-back", "has failed");
    stage.expect_log("+web@1=bad:m1 +web@1=v1:m1");
    stage.apply(&web(1, ""), "v=v2").finish().expect_log("+web@1=v2:m1 -cache:m1 -web@2:m1");
}

#[test]
fn an_apply_takes_back_an_earlier_override_only_when_told_to() {
    let mut stage = deployed(&["m1"], &web(1, ""));
    stage.terms.earlier_values = EarlierValues::Refuse;
    stage.apply(&web(1, ""), "v=v2").finish().log.clear();
    let refusal = stage.try_order(RolloutRequest::Apply(source(&web(2, ""), ""))).unwrap_err();
    assert!(refusal.contains("--set v=v2") && refusal.contains("--reset-values"), "{refusal}");

    stage.terms.earlier_values = EarlierValues::Keep;
    stage.apply(&web(2, ""), "").finish().expect_log("+web@2=v2:m1");
    // Nothing is lost once the file has the value.
    stage.terms.earlier_values = EarlierValues::Refuse;
    stage.apply(&web(2, "").replace("v1", "v2"), "").finish().expect_log("");
}

#[test]
fn each_undo_goes_further_back_and_passes_over_what_was_undone_or_rolled_back() {
    let toml = web(1, "");
    let mut stage = deployed(&["m1"], &toml);
    for version in ["v2", "bad", "v3", "v4"] {
        stage.apply(&toml, &format!("v={version}")).finish();
    }
    undo(&mut stage, "s");
    stage.expect_log("+web@1=v3:m1").apply(&toml, "v=v5").finish();
    for version in ["v3", "v2", "v1"] {
        undo(&mut stage, "s");
        stage.expect_log(&format!("+web@1={version}:m1"));
    }
    assert_eq!(refusal_to_undo(&mut stage, "s"), "s has no earlier revision to go back to");

    stage
        .order(RolloutRequest::Undo(stack("s"), Some(RevisionId(5))))
        .finish()
        .expect_log("+web@1=v4:m1");
    undo(&mut stage, "s");
    stage.expect_log("+web@1=v1:m1");
}

#[test]
fn a_child_is_not_undone_to_what_it_ran_under_its_parents_undone_release() {
    let parent = "name='p';[vars];v='v1'";
    let mut stage = deployed(&["m1"], parent);
    stage.deploy("name='s';parent='p';[[group]];name='web';unit='web.service.j2'");
    stage.apply(parent, "v=v2").finish();
    undo(&mut stage, "p");
    stage.expect_log("+web=v1:m1");
    assert_eq!(refusal_to_undo(&mut stage, "s"), "s has no earlier revision to go back to");
}

#[test]
fn a_stateful_instance_that_is_declared_again_returns_to_its_data() {
    let toml = web(2, "").replace("x=''", "x='Stateful=true'");
    let mut stage = deployed(&["m1", "m2"], &toml);
    stage.apply(&toml, "n=1").finish().expect_log("-web@2:m2");
    assert_eq!(
        stage.head("s").rollout.warnings,
        ["the data of web@2.service is left on machine m2"]
    );
    stage.world.boot("m0");
    undo(&mut stage, "s");
    stage.expect_log("+web@2=v1:m2");

    stage.apply(&toml, "n=1").finish();
    stage.order(RolloutRequest::Delete { stack: stack("s"), cascade: false }).finish();
    assert!(stage.world.cluster.placements.is_empty());
}
