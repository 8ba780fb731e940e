//! Drains, moves and rebalances, each as a short story.

use fleet_model::{Availability, Destination, Phase, RefusalKind, Request, Stage};
use fleet_scheduler::propose;

use crate::operations::{REBALANCE, drain, relocate};
use crate::world::{World, id, name};

const FENCE: &str = "OnMachineLoss=fence";
const WAIT: &str = "OnMachineLoss=wait";

/// The units start on m1, and the other machines join afterwards.
fn all_on_m1(units: &[(&str, &str)], others: &[&str]) -> World {
    let mut w = World::of(&["m1 cpu=8"]);
    units.iter().for_each(|(units, options)| _ = w.start_all(units, options));
    w.settle();
    others.iter().for_each(|machine| _ = w.boot(machine));
    w
}

#[test]
fn a_drain_starts_each_copy_before_it_stops_the_old_and_stops_globals_last() {
    let mut w = all_on_m1(&[("a b c", ""), ("log", "Global=true")], &["m2"]);
    let mut op = w.ask(drain("m1", false), 2);
    op.pass().pass().expect("m1: a b c log | m2: a b log");
    op.answer().tick().expect("m1: c log | m2: a b log");
    op.tick().expect("m1: c log | m2: a b log");
    op.tick().expect("m1: c log | m2: a b c log");
    op.tick().tick().tick().expect("m1: log | m2: a b c log");
    op.pass().pass().pass().expect("m1: | m2: a b c log");
    assert_eq!(op.outcome, None, "the machine has not confirmed");
    assert!(op.run().outcome.is_some());
    w.set("m1", Availability::Open).expect("m1: log | m2: a b c log");
}

#[test]
fn a_drain_never_uses_another_machine_that_is_being_drained() {
    let mut w = World::of(&["m1", "m2", "m3"]);
    w.start_all("a b c", "").settle();
    w.ask(drain("m1 m2", false), 3).run().expect("m1: | m2: | m3: a b c");

    let mut w = all_on_m1(&[("a", "")], &["m2", "m3"]);
    w.ask(drain("m1", false), 3).pass().expect("m1: a | m2: a | m3:");
    w.ask(drain("m2", false), 3).run().expect("m1: | m2: | m3: a");
    assert!(w.cluster.operations.is_empty());
}

#[test]
fn a_group_moves_whole_and_only_when_all_of_it_is_ready() {
    let mut w = all_on_m1(&[("app", ""), ("side", "MachineOf=app.service")], &["m2"]);
    let mut op = w.ask(relocate("side", ""), 1);
    op.trouble("app", "m2", Phase::Unhealthy).run().expect("m1: app side | m2: app side");
    op.trouble("app", "m2", Phase::Running)
        .ends(&["Moved app.service side.service from m1 to m2", "done"]);
}

#[test]
fn a_copy_that_fails_or_never_gets_ready_leaves_the_old_one_running() {
    let mut w = all_on_m1(&[("a b c", ""), ("log", "Global=true")], &["m2"]);
    let mut op = w.ask(drain("m1", false), 3);
    op.trouble("a", "m2", Phase::Failed)
        .trouble("b", "m2", Phase::Unhealthy)
        .run()
        .time_out()
        .ends(&[
            "Cannot move a.service from m1: on m2, a.service failed: the agent's word",
            "Cannot move b.service from m1: on m2, b.service was not ready within 300s (unhealthy: the agent's word)",
            "Moved c.service from m1 to m2",
            "failed; machine m1 still has units, so its globals keep running too",
        ]);
    op.expect("m1: a b log | m2: c log");
}

#[test]
fn a_unit_that_had_already_failed_need_not_do_better_elsewhere() {
    let mut w = all_on_m1(&[("a", "")], &["m2"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.trouble("a", "m1", Phase::Failed).trouble("a", "m2", Phase::Failed);
    op.ends(&["Moved a.service from m1 to m2", "done"]);
}

#[test]
fn what_cannot_move_stays_unless_forced_and_then_returns_with_its_machine() {
    let mut w = all_on_m1(
        &[("big", "Resources=cpu=4"), ("db", WAIT), ("pin", "MachineID=m1")],
        &["m2 cpu=2"],
    );
    w.ask(drain("m1", false), 3).ends(&[
        "Cannot move pin.service from m1: on m2: MachineID=m1 does not name the machine",
        "Cannot move big.service from m1: on m2: Resources needs cpu=4, but the machine has 2 in all",
        "Cannot move db.service from m1: db.service has OnMachineLoss=wait, so it goes only when named in a move",
        "failed; machine m1 still has units, so its globals keep running too",
    ]);
    w.expect("m1: big db pin | m2:");
    let mut op = w.ask(drain("m1", true), 3);
    assert!(op.run().expect("m1: | m2:").steps.values().all(|step| step.stage == Stage::Stopped));
    w.set("m1", Availability::Open).expect("m1: big db pin | m2:");
}

#[test]
fn a_fenced_unit_stops_first_and_goes_back_if_it_fails() {
    let mut w = all_on_m1(&[("db", FENCE)], &["m2"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.trouble("db", "m2", Phase::Failed).pass().expect("m1: | m2: db");
    op.run().expect("m1: db | m2:");
    assert_eq!(op.steps[&0].stage, Stage::Failed);
}

#[test]
fn two_fenced_instances_of_one_template_are_never_down_together() {
    let mut w = all_on_m1(&[("db@1 db@2", FENCE)], &["m2"]);
    let mut op = w.ask(drain("m1", false), 3);
    op.trouble("db@1", "m2", Phase::Starting).run().expect("m1: db@2 | m2: db@1");
    op.trouble("db@1", "m2", Phase::Running).run().expect("m1: | m2: db@1 db@2");
}

#[test]
fn cancelling_takes_back_second_copies_and_keeps_what_has_moved() {
    let mut w = all_on_m1(&[("a b c", "")], &["m2"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.trouble("b", "m2", Phase::Starting).run().cancel().ends(&[
        "Moved a.service from m1 to m2",
        "Skipped b.service: the operation was cancelled",
        "Skipped c.service: the operation was cancelled",
        "cancelled",
    ]);
    op.expect("m1: b c | m2: a");
}

#[test]
fn a_drain_does_not_succeed_if_its_machine_is_lost_or_uncordoned() {
    let mut w = all_on_m1(&[("a", "")], &["m2"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.pass().world.lose("m1");
    op.ends(&[
        "Moved a.service from m1 to m2",
        "failed; machine m1 was lost before it had confirmed that it is empty",
    ]);

    let mut w = all_on_m1(&[("a", "")], &["m2"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.pass().world.set("m1", Availability::Open);
    op.ends(&[
        "Skipped a.service: the machine was uncordoned",
        "failed; machine m1 was uncordoned",
    ]);
}

#[test]
fn a_move_finds_another_machine_if_its_own_is_lost_and_takes_along_a_late_follower() {
    let mut w = all_on_m1(&[("a", "")], &["m2", "m3"]);
    let mut op = w.ask(relocate("a", ""), 1);
    op.pass().world.lose("m2");
    op.pass().pass().expect("m1: a | m3: a").world.start("side", "MachineOf=a.service");
    op.ends(&["Moved a.service side.service from m1 to m3", "done"]);
}

#[test]
fn a_drain_also_moves_a_unit_that_came_just_before_its_cordon() {
    let mut w = all_on_m1(&[("a late", "")], &["m2"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.steps.remove(&1);
    let (operation, steps) = op.world.cluster.operations.get_mut(&op.id).unwrap();
    (operation.planned, *steps) = (1, op.steps.clone());
    op.ends(&["Moved a.service from m1 to m2", "Moved late.service from m1 to m2", "done"]);
}

#[test]
fn a_move_goes_where_it_is_told_or_says_why_not() {
    let mut w =
        all_on_m1(&[("a", "Resources=cpu=2")], &["m2 az=b cpu=1", "m3 az=b cpu=2", "m4 cpu=8"]);
    w.ask(relocate("a", "az=b"), 1).ends(&["Moved a.service from m1 to m3", "done"]);
    w.ask(relocate("a", "az=b"), 1).ends(&["Skipped a.service: it is there already", "done"]);
    w.ask(relocate("a", "m2"), 1).ends(&[
        "Cannot move a.service from m3: on m2: Resources needs cpu=2, but the machine has 1 in all",
        "failed",
    ]);
    let request = Request::Move {
        leave_data: false,
        units: [name("a")].into(),
        to: Destination::Elsewhere,
        exclude: [id("m1")].into(),
    };
    w.ask(request, 1).ends(&["Moved a.service from m3 to m4", "done"]);
    for (request, why) in [
        (relocate("b", ""), "neither loaded"),
        (relocate("a", "az=c"), "no machine has az=c"),
        (drain("m9", false), "not alive"),
    ] {
        assert!(propose(w.cluster.clone(), &request).unwrap_err().to_string().contains(why));
    }
}

#[test]
fn a_waiting_unit_moves_when_named_even_off_a_lost_machine() {
    let mut w = all_on_m1(&[("db", WAIT)], &["m2", "m3"]);
    w.ask(relocate("db", "m2"), 1).run().expect("m1: | m2: db | m3:");
    w.lose("m2").expect("m1: | m3:");
    w.ask(relocate("db", "m1"), 1).trouble("db", "m1", Phase::Failed).run().expect("m1: | m3:");
    assert_eq!(w.cluster.placements[&name("db")].tied_to, Some(id("m2")));
    w.ask(relocate("db", "m3"), 1).ends(&["Moved db.service from m2 to m3", "done"]);
    w.boot("m2").expect("m1: | m2: | m3: db");
}

#[test]
fn a_moving_unit_holds_its_room_on_both_machines() {
    let mut w = all_on_m1(&[("a", "Resources=cpu=8")], &["m2 cpu=8"]);
    let mut op = w.ask(relocate("a", ""), 1);
    op.trouble("a", "m2", Phase::Starting).run().world.start("b", "Resources=cpu=1");
    op.run().expect("m1: a | m2: a");
    op.trouble("a", "m2", Phase::Running).run().expect("m1: b | m2: a");
}

#[test]
fn a_rebalance_evens_out_counts_resources_and_zones_and_then_rests() {
    let mut w = all_on_m1(&[("a b c d e", "")], &["m2", "m3"]);
    w.ask(REBALANCE, 3).run().expect("m1: b c | m2: a d | m3: e");
    w.ask(REBALANCE, 3).ends(&["done"]);

    let mut w =
        all_on_m1(&[("big", "Resources=cpu=3"), ("a b c", "Resources=cpu=1")], &["m2 cpu=8"]);
    w.ask(REBALANCE, 3).ends(&["Moved big.service from m1 to m2", "done"]);

    let mut w = World::of(&["m1 az=a", "m2 az=a"]);
    w.start_all("web@1 web@2", "Spread=az").settle().boot("m3 az=b");
    w.ask(REBALANCE, 3).run().expect("m1: | m2: web@2 | m3: web@1");
}

#[test]
fn a_rebalance_keeps_to_its_budget_and_spares_what_a_move_would_harm() {
    let mut w = all_on_m1(&[("a b c d", "")], &["m2", "m3"]);
    w.ask(Request::Rebalance { max_moves: Some(1), fenced: false }, 3)
        .run()
        .expect("m1: b c d | m2: a | m3:");

    let mut w =
        all_on_m1(&[("disk", WAIT), ("job", "[Service];Type=oneshot"), ("one", FENCE)], &["m2"]);
    w.ask(REBALANCE, 3).ends(&["done"]);
    w.ask(Request::Rebalance { max_moves: None, fenced: true }, 3)
        .run()
        .expect("m1: disk job | m2: one");
}

#[test]
fn a_service_that_exits_on_its_new_machine_has_not_moved() {
    let mut w = all_on_m1(&[("a", ""), ("job", "[Service];Type=oneshot")], &["m2"]);
    let mut op = w.ask(relocate("a job", ""), 2);
    op.trouble("a", "m2", Phase::Finished)
        .trouble("job", "m2", Phase::Finished)
        .run()
        .expect("m1: a | m2: job");
}

#[test]
fn a_fenced_unit_goes_back_if_its_new_machine_is_lost_and_its_place_is_kept() {
    let mut w = all_on_m1(&[("db", "OnMachineLoss=fence;Resources=cpu=8")], &["m2 cpu=8"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.pass().world.lose("m2");
    assert_eq!(op.run().expect("m1: db").steps[&0].stage, Stage::Failed);

    w.set("m1", Availability::Open).boot("m2 cpu=8");
    w.start("next", "MachineID=m1;Resources=cpu=1").settle();
    w.ask(relocate("db", ""), 1).trouble("db", "m2", Phase::Failed).run().expect("m1: db | m2:");
}

#[test]
fn after_one_fenced_instance_fails_to_move_its_siblings_are_not_stopped() {
    let mut w = all_on_m1(&[("db@1 db@2", FENCE)], &["m2"]);
    let mut op = w.ask(drain("m1", false), 3);
    op.trouble("db@1", "m2", Phase::Failed).run().expect("m1: db@1 db@2 | m2:");
    assert!(op.steps[&1].detail.contains("its sibling db@1.service"), "{}", op.steps[&1]);
}

#[test]
fn a_move_tries_another_machine_if_one_owns_the_name() {
    let mut w = all_on_m1(&[("a", "")], &["m2", "m3"]);
    let mut op = w.ask(drain("m1", false), 1);
    op.pass()
        .world
        .refuse("a", RefusalKind::NameTaken)
        .cluster
        .refusals
        .remove(&(name("a"), id("m1")));
    op.ends(&["Moved a.service from m1 to m3", "done"]);
}

#[test]
fn cancelling_does_not_wait_for_an_old_copy_that_never_stops() {
    let mut w = all_on_m1(&[("a", "")], &["m2"]);
    let mut op = w.ask(relocate("a", ""), 1);
    op.tick().pass().cancel().pass().pass();
    assert!(op.outcome.is_some() && op.steps[&0].detail.contains("before m1 had confirmed"));
}

#[test]
fn a_unit_that_grows_does_not_take_the_room_of_a_copy_on_its_way_in() {
    let mut world = World::of(&["m1 cpu=3", "m2 cpu=4", "m3 cpu=2"]);
    world.start("big", "Resources=cpu=3;MachineID=m1").start("small", "MachineID=m2").settle();
    world.start("big", "Resources=cpu=3").settle();
    let mut op = world.ask(relocate("big", "m2"), 1);
    op.pass().world.start("small", "Resources=cpu=2");
    op.run().expect("m1: | m2: big | m3: small");
}
