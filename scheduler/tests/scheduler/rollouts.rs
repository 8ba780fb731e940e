//! The rules of a rollout, a scenario each.

use fleet_model::stack::UpdatePhase;
use fleet_scheduler::rollout::{Control, RolloutRequest};

use crate::stage::{Stage, source};
use crate::world::{id, name};

pub const THREE: [&str; 3] = ["m1 az=a", "m2 az=b", "m3 az=c"];

/// The stack `s`, with one group of `web@`.
pub fn web(count: u32, update: &str) -> String {
    format!(
        "name='s';[vars];v='v1';x='';n={count};[update];{update};[[group]];name='web';unit='web@.service.j2';count='n'"
    )
}

pub fn global(update: &str) -> String {
    format!(
        "name='s';[vars];v='v1';x='Global=true';[update];{update};[[group]];name='log';unit='log.service.j2'"
    )
}

pub fn deployed(machines: &[&str], toml: &str) -> Stage {
    let mut stage = Stage::of(machines);
    stage.deploy(toml);
    stage
}

fn in_flight(stage: &Stage) -> Vec<String> {
    stage
        .head("s")
        .rollout
        .in_flight
        .keys()
        .map(|slot| slot.to_string().replace(".service", ""))
        .collect()
}

#[test]
fn a_canary_goes_first_then_zone_after_zone_and_last_the_surplus() {
    let toml = web(7, "zone_key='az';max_in_flight=3");
    let mut stage = deployed(&["m1 az=b", "m2 az=a"], &toml);
    stage.apply(&toml, "v=v2;n=6").until(|stage| !stage.log.is_empty());
    stage.wait(10).expect_log("+web@2=v2:m2");
    stage.until(|stage| !stage.log.is_empty()).expect_log("+web@4=v2:m2 +web@6=v2:m2");
    stage
        .finish()
        .expect_log("+web@1=v2:m1 +web@3=v2:m1 +web@5=v2:m1 -web@7:m1")
        .expect("s", "done", "");
    assert_eq!(stage.try_order(RolloutRequest::Apply(source(&toml, "v=v2;n=6"))), Ok(false));
}

#[test]
fn canaries_stay_in_the_first_zone_and_within_the_window() {
    let toml = web(4, "zone_key='az';canaries=3;promote='manual'");
    let mut stage = deployed(&["m1 az=a", "m2 az=b"], &toml.replace("manual", "auto"));
    stage.apply(&toml, "v=v2").wait(9).expect_log("+web@1=v2:m1");
    stage.finish().wait(1_000).expect_log("+web@3=v2:m1").expect("s", "awaiting-promotion", "");
    stage
        .control("s", Control::Promote)
        .finish()
        .expect_log("+web@2=v2:m2 +web@4=v2:m2")
        .expect("s", "done", "");
}

#[test]
fn a_freed_place_in_the_window_is_filled_at_once() {
    let toml = web(4, "canaries=0;max_in_flight='50%';min_healthy='1s'");
    let mut stage = deployed(&["m1", "m2", "m3", "m4"], &toml);
    stage.apply(&toml, "v=v2");
    for _ in 0..20 {
        stage.seconds += 1;
        stage.lead(true, true);
        ["m2", "m3", "m4"].iter().for_each(|machine| stage.serve(&id(machine)));
    }
    assert_eq!(in_flight(&stage), ["web@1"]);
    stage.expect_log("+web@2=v2:m2 +web@3=v2:m3 +web@4=v2:m4").finish().expect("s", "done", "");
}

#[test]
fn a_canary_that_fails_in_any_way_is_all_that_is_touched() {
    for (version, problem) in [
        ("bad", "web@1.service on m1 has failed: the agent's word"),
        ("crash", "web@1.service on m1 has failed"),
        ("flap", "web@1.service on m1 has restarted since it got ready"),
        ("hang", "healthy_deadline (300s) has passed, and web@1.service on m1 is starting"),
    ] {
        let mut stage = deployed(&THREE, &web(3, ""));
        stage.apply(&web(3, ""), &format!("v={version}")).finish().expect(
            "s",
            "rolled-back",
            problem,
        );
        stage.expect_log(&format!("+web@1={version}:m1 +web@1=v1:m1"));
        assert_eq!(stage.try_order(RolloutRequest::Apply(source(&web(3, ""), ""))), Ok(false));
    }
}

#[test]
fn a_canary_must_last_until_it_is_promoted() {
    let mut stage = deployed(&THREE, &web(3, ""));
    stage
        .apply(&web(3, "promote='manual';min_healthy=0"), "v=flap")
        .until(|stage| stage.head("s").rollout.awaits_promotion());
    stage.wait(10).finish().expect("s", "rolled-back", "has restarted");
}

#[test]
fn a_late_failure_takes_everything_back_in_reverse() {
    let toml = web(4, "zone_key='az'") + ";[[group]];name='ui';unit='ui.service.j2'";
    let mut stage = deployed(&THREE, &toml);
    stage.hostile.insert(id("m3"));
    stage.apply(&toml, "v=picky;n=3").finish().expect(
        "s",
        "rolled-back",
        "web@3.service on m3 has failed",
    );
    stage.expect_log(
        "+web@1=picky:m1 +web@2=picky:m2 +web@3=picky:m3 +web@3=v1:m3 +web@2=v1:m2 +web@1=v1:m1",
    );
}

#[test]
fn an_instance_that_falls_after_its_turn_stops_the_rollout() {
    let toml = web(6, "canaries=0;on_failure='pause'");
    let mut stage = deployed(&THREE, &toml);
    stage.apply(&toml, "v=crash").finish().expect("s", "paused", "web@1.service on m1 has failed");
    assert!(stage.log.len() < 4, "{:?}", stage.log);
}

#[test]
fn a_paused_failure_is_tried_again_on_resume_and_is_never_taken_for_done() {
    let toml = web(2, "on_failure='pause'");
    let mut stage = deployed(&THREE, &toml);
    stage.hostile.insert(id("m2"));
    stage.apply(&toml, "v=picky").finish().expect("s", "paused", "on m2 has failed").log.clear();
    assert!(
        stage
            .try_order(RolloutRequest::Apply(source(&toml, "v=picky")))
            .unwrap_err()
            .contains("--supersede")
    );
    stage.terms.supersede = true;
    stage
        .apply(&toml, "v=picky")
        .finish()
        .expect("s", "paused", "on m2 has failed")
        .expect_log("+web@2=picky:m2");
    stage.hostile.clear();
    stage
        .control("s", Control::Resume)
        .finish()
        .expect("s", "done", "")
        .expect_log("+web@2=picky:m2");
}

#[test]
fn a_rollback_that_fails_goes_no_further() {
    let toml = web(3, "canaries=0").replace("v1", "picky");
    let mut stage = deployed(&THREE, &toml);
    stage
        .apply(&toml, "v=v2")
        .until(|stage| stage.log.len() == 3)
        .hostile
        .extend(THREE.map(|machine| id(&machine[..2])));
    stage.log.clear();
    stage.control("s", Control::Reverse).finish().expect(
        "s",
        "paused",
        "while rolling back, web@3.service on m3 has failed",
    );
    stage.expect_log("+web@3=picky:m3");
}

#[test]
fn pausing_lets_what_is_in_flight_arrive_and_begins_no_more() {
    let toml = web(3, "canaries=0");
    let mut stage = deployed(&THREE, &toml);
    stage
        .apply(&toml, "v=v2")
        .tick()
        .control("s", Control::Pause)
        .wait(1_000)
        .expect_log("+web@1=v2:m1")
        .expect("s", "paused", "");
    stage.control("s", Control::Resume).finish().expect_log("+web@2=v2:m2 +web@3=v2:m3");
}

#[test]
fn what_is_down_already_fills_the_window_until_it_is_ignored() {
    let mut stage = deployed(&THREE, &web(3, ""));
    stage
        .kill("web@3")
        .tick()
        .order(RolloutRequest::Restart(vec![name("web@1")]))
        .finish()
        .expect_log("+web@1=v1:m1");
    let toml = web(3, "").replace("[update]", "v_ui='v1';[update]")
        + ";[[group]];name='ui';unit='ui.service.j2'";
    stage
        .apply(&toml, "")
        .finish()
        .expect("s", "paused", "web@3.service on m3 has failed")
        .expect_log("");
    stage.ignore("web@3", true).control("s", Control::Resume).finish().expect_log("+ui=v1:m1");
    stage
        .apply(&toml, "v=v2")
        .finish()
        .expect_log("+web@1=v2:m1 +web@2=v2:m2")
        .expect("s", "done", "");
    stage.ignore("web@3", false).apply(&toml, "v=v2").finish().expect_log("+web@3=v2:m3");
}

#[test]
fn what_is_broken_goes_first_when_nothing_else_may() {
    let toml = web(3, "zone_key='az'");
    let mut stage = deployed(&THREE, &toml);
    stage
        .kill("web@3")
        .tick()
        .apply(&toml, "v=v2")
        .finish()
        .expect_log("+web@3=v2:m3 +web@1=v2:m1 +web@2=v2:m2");
}

#[test]
fn an_instance_moves_only_if_it_must_and_never_to_nowhere() {
    let mut stage = deployed(&THREE, &web(2, ""));
    stage
        .apply(&web(2, ""), "x=MachineMetadata=az!=a")
        .finish()
        .expect_log("+web@1=v1:m3 -web@1:m1 +web@2=v1:m2");
    stage.apply(&web(2, ""), "x=Resources=gpu=1").finish().expect_log("");
    stage.expect(
        "s",
        "rolled-back",
        "web@1.service is left as it is, because it would find no machine",
    );
}

#[test]
fn a_lost_machine_neither_hangs_a_rollout_nor_passes_for_success() {
    let mut stage = deployed(&THREE, &web(2, ""));
    stage
        .apply(&web(2, ""), "v=v2")
        .wait(8)
        .lose("m1")
        .wait(10)
        .expect_log("+web@1=v2:m1 +web@1=v2:m3");
    stage.finish().expect("s", "done", "");

    let toml = web(3, "").replace("x=''", "x='Conflicts=web@*'");
    let mut stage = deployed(&THREE, &toml);
    stage.apply(&toml, "v=v2").wait(8).lose("m1").finish().expect(
        "s",
        "rolled-back",
        "web@1.service has no machine",
    );

    let mut stage = deployed(&THREE, &global(""));
    stage.apply(&global(""), "v=v2").until(|stage| stage.log.len() == 2).lose("m2").finish();
    stage
        .expect("s", "rolled-back", "machine m2 was lost")
        .expect_log("+log=v2:m1 +log=v2:m2 +log=v1:m1");
}

#[test]
fn groups_go_in_order_or_side_by_side_and_leave_in_reverse() {
    let group = |name: &str, more: &str| {
        format!(";[[group]];name='{name}';unit='{name}.service.j2';{more}")
    };
    let beside = "update={serial=false}";
    let groups = [
        group("a", ""),
        group("b", beside),
        group("c", beside),
        group("d", "enabled='on'"),
        group("e", "enabled='on'"),
    ];
    let toml = "name='s';[vars];v='v1';on=true".to_owned() + &groups.concat();
    let mut stage = Stage::of(&["m1"]);
    stage.apply(&toml, "");
    for next in ["+a=v1:m1", "+b=v1:m1 +c=v1:m1", "+d=v1:m1", "+e=v1:m1"] {
        stage.until(|stage| !stage.log.is_empty()).wait(10).expect_log(next);
    }
    stage
        .finish()
        .apply(&toml, "on=false;v=v2")
        .finish()
        .expect_log("+a=v2:m1 +b=v2:m1 +c=v2:m1 -e:m1 -d:m1");
}

#[test]
fn companions_come_change_and_go_with_their_instance() {
    let alone = web(2, "canaries=0").replace("[update]", "v_side='s1';[update]");
    let toml = alone.clone() + ";with=['side@.service.j2']";
    let mut stage = deployed(&THREE, &alone);
    stage.apply(&toml, "").finish().expect_log("+side@1=s1:m1 +side@2=s1:m2");
    stage
        .apply(&toml, "v_side=bad")
        .finish()
        .expect("s", "rolled-back", "side@1.service on m1 has failed")
        .log
        .clear();
    stage
        .apply(&alone, "v=v2")
        .finish()
        .expect_log("-side@1:m1 +web@1=v2:m1 -side@2:m2 +web@2=v2:m2");
}

#[test]
fn a_global_comes_rolls_and_goes_back_machine_by_machine() {
    let toml = global("zone_key='az'");
    let mut stage = Stage::of(&["m1 az=b", "m2 az=a", "m3 az=b"]);
    stage.apply(&toml, "").until(|stage| {
        stage.head("s").rollout.in_flight.values().any(|flight| flight.phase == UpdatePhase::Canary)
    });
    stage.wait(9).expect_log("+log=v1:m2").finish().expect_log("+log=v1:m1 +log=v1:m3");
    stage.apply(&toml, "v=v2").wait(8).world.boot("m4 az=b");
    stage.finish().expect_log("+log=v2:m2 +log=v1:m4 +log=v2:m1 +log=v2:m3 +log=v2:m4");
    stage.hostile.insert(id("m1"));
    stage
        .apply(&toml, "v=picky")
        .finish()
        .expect_log("+log=picky:m2 +log=picky:m1 +log=v2:m1 +log=v2:m2");
    stage
        .order(RolloutRequest::Restart(vec![name("log")]))
        .finish()
        .expect_log("+log=v2:m2 +log=v2:m1 +log=v2:m3 +log=v2:m4");
    assert!(stage.world.cluster.staged.values().all(|staged| staged.is_empty()));
    assert_eq!(stage.catalog.tags(&name("log")).rolling, None);
}

#[test]
fn a_global_follows_its_new_metadata_and_is_not_traded_for_a_refusal() {
    let only = |zone: &str| format!("x=Global=true\nMachineMetadata=az{zone}");
    let mut stage = deployed(&THREE, &global(""));
    stage
        .apply(&global(""), &only("!=a"))
        .finish()
        .expect_log("+log=v1:m2 +log=v1:m3 -log:m1")
        .expect("s", "done", "");
    stage.world.start("rival", "MachineID=m2");
    stage.wait(5).log.clear();
    stage.apply(&global(""), &only("!=a\nConflicts=rival.service")).finish().expect(
        "s",
        "rolled-back",
        "log.service on m2 is refused",
    );
    assert!(stage.processes[&(id("m2"), name("log"))].is_serving());
}

#[test]
fn a_first_deployment_that_fails_leaves_nothing() {
    for toml in [web(3, ""), global("")] {
        let mut stage = Stage::of(&THREE);
        stage.apply(&toml, "v=bad").finish().expect("s", "rolled-back", "has failed");
        assert!(stage.processes.is_empty() && stage.catalog.tags.is_empty());
    }
}

#[test]
fn a_new_comment_restarts_nothing_however_many_instances_have_it() {
    let toml = web(100, "max_in_flight='100%'");
    let mut stage = deployed(&THREE, &toml);
    stage.apply(&toml, "x=# a remark").finish().expect_log("").expect("s", "done", "");
    assert!(
        stage.world.cluster.units.values().all(|unit| unit.spec.file.text().contains("a remark"))
    );
}

#[test]
fn a_unit_that_another_command_has_changed_is_not_overwritten() {
    let mut stage = deployed(&THREE, &web(3, ""));
    stage.apply(&web(3, ""), "v=v2;n=4").wait(3).world.start("web@4", "");
    stage.finish().expect("s", "paused", "another command has created web@4.service");
    stage.control("s", Control::Reverse).finish().expect("s", "rolled-back", "another command");
    assert!(stage.world.cluster.units.contains_key(&name("web@4")));
}
