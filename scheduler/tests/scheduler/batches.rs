//! The planner's shortcuts for many similar units, which must not change any decision.

use fastrand::Rng;
use fleet_model::Availability;

use crate::checker::placements_of;
use crate::history::for_random_seeds;
use crate::world::{World, name};

/// Machines of several sizes, zones and loads, with a global that yields to one template.
fn uneven_cluster(rng: &mut Rng) -> World {
    let mut world = World::default();
    for number in 0..rng.usize(1..12) {
        let zone = rng.choice(["az=a", "az=b", "az=c", ""]).unwrap();
        let cpu = 4 << rng.u8(..3);
        let memory = 8 << rng.u8(..2);
        world.boot(&format!("m{number} {zone} cpu={cpu} memory={memory}G"));
        let options = format!("MachineID=m{number};Resources=cpu={}", rng.u8(..4));
        world.start(&format!("old{number}"), &options);
    }
    world.start("agent", "Global=true;Yield=true;Resources=memory=1G;Conflicts=b@*").pass();
    if rng.bool() {
        world.set_availability("m0", Availability::Cordoned);
    }
    world
}

#[test]
fn a_batch_is_placed_as_its_units_are_one_by_one() {
    const SIZES: [&str; 3] = ["", "Resources=cpu=1", "Resources=cpu=1 memory=2G"];
    const ZONING: [&str; 3] = ["", "Spread=az", "MachineMetadata=az!=a"];
    const CONFLICTS: [&str; 4] = ["", "Conflicts=%p@*", "Conflicts=a@*", "Conflicts=old1*"];

    for_random_seeds(|mut rng| {
        let mut batch = uneven_cluster(&mut rng);
        let mut one_by_one = batch.clone();
        let size = rng.choice(SIZES).unwrap();
        let zoning = rng.choice(ZONING).unwrap();
        for template in ["a", "b"] {
            let options = format!("{size};{zoning};{}", rng.choice(CONFLICTS).unwrap());
            // The numbers all have two digits, so that the names sort in the order of starting.
            for number in 10..rng.u8(10..25) {
                let unit = format!("{template}@{number}");
                batch.start(&unit, &options);
                one_by_one.start(&unit, &options).pass();
            }
        }
        // A unit that had to wait may take the room that a yielding global leaves, sooner or later.
        if one_by_one.cluster.placements.values().any(|placement| placement.machine().is_none()) {
            return;
        }
        batch.pass();
        assert_eq!(placements_of(&batch.cluster), placements_of(&one_by_one.cluster));
    });
}

#[test]
fn an_instance_is_not_equivalent_to_one_that_a_pattern_singles_out() {
    let mut world = World::of(&["m1"]);
    world.start("picky", "Conflicts=web@[1-7].service").pass();
    for number in 1..=9 {
        world.start(&format!("web@{number}"), "Conflicts=web@*");
    }
    world.settle();

    let reason = |unit| &world.cluster.placements[&name(unit)].reason;
    assert_eq!(world.layout(), "m1: picky web@8");
    assert_eq!(reason("web@7"), "on m1: Conflicts with picky.service");
    assert_eq!(reason("web@9"), "on m1: Conflicts with web@8.service");
}
