//! Units that keep data on their machine, and units that must not run twice in a move.

use fleet_model::{Availability, DesiredState, Phase, Request};

use crate::operations::{REBALANCE, drain, relocate};
use crate::world::{World, id, name, status};

const STATEFUL: &str = "Stateful=true";
const SINGLETON: &str = "Overlap=false";

/// The unit has run on m2, and m1 is the better machine for it by now.
fn on_m2(unit: &str, options: &str) -> World {
    let mut w = World::of(&["m2"]);
    w.start(unit, options).settle().boot("m1");
    w
}

fn leaving_data(units: &str) -> Request {
    let mut request = relocate(units, "");
    let Request::Move { leave_data, .. } = &mut request else { unreachable!() };
    *leave_data = true;
    request
}

#[test]
fn a_state_directory_keeps_a_unit_with_its_lost_machine_unless_it_says_otherwise() {
    for (options, layout) in [
        ("[Service];StateDirectory=db", "m1:"),
        (STATEFUL, "m1:"),
        ("[Service];StateDirectory=db;StateDirectory=", "m1: db"),
        ("Stateful=false;[Service];StateDirectory=db", "m1: db"),
        ("OnMachineLoss=reschedule;[Service];StateDirectory=db", "m1: db"),
        ("OnMachineLoss=fence;Stateful=true", "m1: db"),
    ] {
        on_m2("db", options).lose("m2").expect(layout);
    }
}

#[test]
fn its_group_waits_with_it_and_each_member_says_for_what() {
    let mut w = on_m2("db", STATEFUL);
    w.start("side", "MachineOf=db.service").settle().lose("m2").expect("m1:");
    let rest = "is on machine m2, which is gone, so it waits for that to return; to start it elsewhere without the data, run `fleetctl move db.service --leave-data`";
    w.expect_reason("db", &format!("its data {rest}"));
    w.expect_reason("side", &format!("the data of db.service {rest}"));
    w.clone().boot("m2").expect("m1: | m2: db side");
    w.ask(leaving_data("db"), 1).run().expect("m1: db side");
    w.boot("m2").expect("m1: db side | m2:");
}

#[test]
fn it_returns_to_its_data_after_an_unload_and_not_after_a_destroy() {
    let mut w = on_m2("db", STATEFUL);
    w.destroy("db").cluster.unloaded.insert(name("db"));
    w.expect("m1: | m2:").expect_reason("db", "it is not loaded, and its data is on machine m2");
    w.cluster.unloaded.clear();
    w.clone().start("db", STATEFUL).expect("m1: | m2: db");
    w.settle().start("db", STATEFUL).expect("m1: db | m2:");
}

#[test]
fn one_that_has_only_been_loaded_is_free_until_something_may_start_it() {
    let mut w = World::of(&["m2"]);
    w.start("job", STATEFUL);
    w.cluster.units.get_mut(&name("job")).unwrap().intent.state = DesiredState::Loaded;
    w.settle().boot("m1").clone().lose("m2").expect("m1: job");
    w.start("job.timer", "MachineOf=job.service").settle().lose("m2").expect("m1:");
}

#[test]
fn a_drain_stops_it_in_place_and_neither_a_move_nor_a_rebalance_takes_it() {
    let mut w = World::of(&["m2"]);
    w.start_all("a b c", STATEFUL).settle().boot("m1");
    assert_eq!(w.ask(REBALANCE, 1).proposal.steps, []);

    let mut w = on_m2("db", STATEFUL);
    w.ask(relocate("db", ""), 1).ends(&[
        "Cannot move db.service from m2: db.service has its data there, and would start without it; to move it all the same, add --leave-data",
        "failed",
    ]);
    w.ask(drain("m2", false), 1).ends(&[
        "Stopped db.service on m2: db.service has its data there, and comes back when the machine is uncordoned",
        "done",
    ]);
    w.expect("m1: | m2:").set("m2", Availability::Open).expect("m1: | m2: db");
}

#[test]
fn a_group_with_a_singleton_starts_only_once_the_old_copy_has_gone() {
    let mut w = on_m2("one", SINGLETON);
    w.start("side", "MachineOf=one.service").settle();
    let mut op = w.ask(relocate("one", ""), 1);
    let held_back =
        |w: &World| ["one", "side"].map(|it| w.cluster.is_held_back(&name(it), &id("m1")));
    op.tick().expect("m1: one side | m2:");
    assert_eq!(op.world.cluster.report(&name("one"), &id("m2")).unwrap().phase, Phase::Stopping);
    assert_eq!(held_back(op.tick().world), [true; 2]);
    assert_eq!(held_back(op.tick().world), [false; 2]);
    op.ends(&["Moved one.service side.service from m2 to m1", "done"]);
}

#[test]
fn a_singleton_that_fails_on_its_new_machine_goes_back_once_that_copy_has_gone() {
    let mut w = on_m2("one", SINGLETON);
    let mut op = w.ask(relocate("one", ""), 1);
    op.tick().tick().tick().trouble("one", "m1", Phase::Failed).pass();
    assert!(op.world.cluster.is_held_back(&name("one"), &id("m2")));
    op.ends(&[
        "Cannot move one.service from m2: on m1, one.service failed: the agent's word",
        "failed",
    ]);
    assert!(w.cluster.is_ready(&name("one"), &id("m2")));
}

#[test]
fn an_old_copy_that_has_failed_is_not_kept_for_a_new_one_that_has_too() {
    let mut w = on_m2("web", "");
    w.lose("m2").pass().boot("m2").pass().expect_now("m1: web | m2: web");
    let failed = status(&w.cluster.units[&name("web")], Phase::Failed);
    for machine in ["m1", "m2"] {
        w.cluster.reports.insert(id(machine), [(name("web"), failed.clone())].into());
    }
    let plan = w.plan();
    w.store(&plan);
    w.expect_now("m1: web | m2:");
}
