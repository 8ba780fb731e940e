//! Cases that need to reach into the records, and so cannot be written as scenario files.

use std::sync::Arc;

use fleet_model::{FeatureLevel, Room, admit};
use fleet_scheduler::incremental::count_new_or_displaced;

use crate::operations::parse_request;
use crate::simulation::Simulation;
use crate::world::{World, id, name};

#[test]
fn a_machine_that_shrinks_stops_nothing_and_takes_nothing_more() {
    let mut world = World::of(&["m1 cpu=4"]);
    world.start("a", "Resources=cpu=2").start("log", "Global=true;Resources=cpu=2").settle();
    world.boot("m1 cpu=1").boot("m2 cpu=3").start("b", "Resources=cpu=1").settle();
    assert_eq!(world.runs(&id("m2")), ["b", "log"]);

    // It is up to the agent to know that both units are there already.
    let cluster = &world.cluster;
    let admitted_with = |room| {
        let machine = &cluster.machines[&id("m1")];
        let assigned = cluster.assignments[&name("a")].values();
        let admission =
            admit(machine, assigned.map(Box::as_ref), cluster.globals.values(), |_| room);
        admission.into_values().filter(|(_, verdict)| verdict.is_ok()).count()
    };
    assert_eq!(admitted_with(Room::Held), 2);
    assert_eq!(admitted_with(Room::Asked), 0);
}

#[test]
fn a_global_that_is_installed_keeps_its_room_and_its_followers_when_the_machine_shrinks() {
    let mut world = World::of(&["m1 cpu=4"]);
    world.start("log", "Global=true;Resources=cpu=2").start("a", "MachineOf=log.service").settle();
    world.cluster.reserving_globals.insert(name("log"), [id("m1")].into());
    world.boot("m1 cpu=1").settle();
    assert_eq!(world.layout(), "m1: a log");
}

#[test]
fn a_drain_also_moves_a_unit_that_came_just_before_its_cordon() {
    let mut world = World::of(&["m1"]);
    world.start_all("a late", "").settle().boot("m2");
    let mut simulation = Simulation::new(world);
    simulation.submit(parse_request("drain m1"), 1).unwrap();

    // Take out the step for `late`, as if the proposal had been made before that was placed.
    simulation.steps.remove(&1);
    let (operation, steps) = simulation.world.cluster.operations.values_mut().next().unwrap();
    operation.planned = 1;
    steps.remove(&1);
    simulation.run();

    assert_eq!(
        simulation.describe_operation(),
        ["Moved a.service from m1 to m2", "Moved late.service from m1 to m2", "done"]
    );
}

#[test]
fn the_units_that_a_standby_leaves_to_the_leader_are_the_new_and_the_displaced() {
    let mut world = World::of(&["m1"]);
    world.start_all("a b", "").start("unfit", "MachineMetadata=az=none");
    assert_eq!(count_new_or_displaced(&world.cluster), 3);
    assert_eq!(count_new_or_displaced(&world.settle().cluster), 0);
    assert_eq!(count_new_or_displaced(&world.lose("m1").cluster), 2);
    assert_eq!(count_new_or_displaced(&world.pass().cluster), 2);
    assert_eq!(count_new_or_displaced(&world.boot("m2").settle().cluster), 0);
}

/// Makes the unit one that a machine of any feature level can run.
fn drop_feature(world: &mut World, unit: &str) {
    let spec = &mut world.cluster.units.get_mut(&name(unit)).unwrap().spec;
    Arc::make_mut(&mut Arc::make_mut(spec).placement).newest_feature = None;
}

#[test]
fn a_unit_that_needs_an_upgraded_machine_draws_no_other_units_there() {
    let mut world = World::of(&["m1", "m2"]);
    world.cluster.machines.get_mut(&id("m2")).unwrap().feature_level = FeatureLevel::FIRST;
    world.start("a", "");
    for unit in ["b", "c", "d", "e", "f", "g", "h"] {
        drop_feature(world.start(unit, ""), unit);
    }
    world.settle();
    assert!(world.runs(&id("m1")).contains(&"a"));
    assert!(world.runs(&id("m2")).len() >= 3, "{}", world.layout());
}

#[test]
fn an_edit_that_needs_a_newer_feature_moves_a_unit_only_if_its_machine_lacks_that() {
    for (level, layout) in
        [(FeatureLevel::CURRENT, "m1: a | m2:"), (FeatureLevel::FIRST, "m1: | m2: a")]
    {
        let mut world = World::of(&["m1 cpu=4"]);
        drop_feature(world.start("a", "Resources=cpu=2"), "a");
        world.settle();
        // A newcomer would no longer fit on m1.
        world.boot("m1 cpu=1").boot("m2 cpu=4");
        world.cluster.machines.get_mut(&id("m1")).unwrap().feature_level = level;
        assert_eq!(world.start("a", "Resources=cpu=2").settle().layout(), layout);
    }
}
