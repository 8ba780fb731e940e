//! Many like units at once, which the planner takes shortcuts for.

use fleet_model::Availability;

use crate::history::for_random_seeds;
use crate::world::{World, name};

#[test]
fn a_batch_is_placed_as_its_units_are_one_by_one() {
    for_random_seeds(|mut rng| {
        let mut world = World::default();
        for n in 0..rng.usize(1..12) {
            let zone = rng.choice(["az=a", "az=b", "az=c", ""]).unwrap();
            world.boot(&format!(
                "m{n} {zone} cpu={} memory={}G",
                4 << rng.u8(..3),
                8 << rng.u8(..2)
            ));
            world.start(
                &format!("old{n}"),
                &format!("MachineID=m{n};Resources=cpu={}", rng.u8(..4)),
            );
        }
        world.start("agent", "Global=true;Yield=true;Resources=memory=1G;Conflicts=b@*").pass();
        if rng.bool() {
            world.set("m0", Availability::Cordoned);
        }
        let size = rng.choice(["", "Resources=cpu=1", "Resources=cpu=1 memory=2G"]).unwrap();
        let shared =
            format!("{size};{}", rng.choice(["", "Spread=az", "MachineMetadata=az!=a"]).unwrap());
        let mut one_by_one = world.clone();
        for template in ["a", "b"] {
            let options = format!(
                "{shared};{}",
                rng.choice(["", "Conflicts=%p@*", "Conflicts=a@*", "Conflicts=old1*"]).unwrap()
            );
            for unit in (10..rng.u8(10..25)).map(|n| format!("{template}@{n}")) {
                world.start(&unit, &options);
                one_by_one.start(&unit, &options).pass();
            }
        }
        // One that had to wait may take room that a yielding global leaves, sooner or later.
        if one_by_one.cluster.placements.values().all(|placement| placement.machine().is_some()) {
            let homes = |world: &World| {
                Vec::from_iter(
                    world
                        .cluster
                        .placements
                        .iter()
                        .map(|(unit, p)| format!("{unit} {:?}", p.machine())),
                )
            };
            assert_eq!(homes(world.pass()), homes(&one_by_one));
        }
    });
}

#[test]
fn an_instance_is_not_taken_for_one_that_a_pattern_singles_out() {
    let mut world = World::of(&["m1"]);
    world.start("picky", "Conflicts=web@[1-7].service").pass();
    (1..=9).for_each(|n| _ = world.start(&format!("web@{n}"), "Conflicts=web@*"));
    world.expect("m1: picky web@8").expect_reason("web@7", "on m1: Conflicts with picky.service");
    assert_eq!(
        world.cluster.placements[&name("web@9")].reason,
        "on m1: Conflicts with web@8.service"
    );
}
