//! Properties of placement, judged by the checker over random histories.

use fastrand::Rng;
use fleet_model::{Cluster, Location, RefusalKind, Room, UnitName, admit};

use crate::checker::{Facts, UnitFacts};
use crate::history::{History, UNITS, describe_machine, for_random_histories, options_for};
use crate::world::{World, id, name};

#[test]
fn no_constraint_is_broken_and_no_unit_waits_without_need() {
    for_random_histories(|history| {
        history.world.settle();
        assert_eq!(history.facts.broken_rule(&history.placements()), None);
        assert_eq!(history.facts.missed_placement(&history.placements()), None, "{history}");
    });
}

#[test]
fn the_planner_and_the_agents_agree() {
    for_random_histories(|history| {
        history.world.settle();
        for machine in history.facts.machines.keys() {
            let expected = history.facts.running(machine, &history.placements());
            assert_eq!(history.world.runs(&id(machine)), Vec::from_iter(&expected));
        }
    });
}

#[test]
fn a_placement_that_still_holds_is_kept() {
    for_random_histories(|history| {
        let mut before = history.placements();
        before.retain(|unit, _| history.facts.unit(unit).is_some_and(|unit| !unit.global));
        let cluster = &history.world.cluster;
        let was_edited = |unit: &String| {
            let assignment = cluster.assignments[&name(unit)].values().next().unwrap();
            assignment.unit.intent.text != cluster.units[&name(unit)].intent.text
        };
        let all_hold =
            history.facts.broken_rule(&before).is_none() && !before.keys().any(was_edited);

        history.world.settle();

        if all_hold && !history.facts.has_replacers() {
            let after = history.placements();
            for (unit, machine) in &before {
                assert_eq!(after.get(unit), Some(machine), "{unit} was moved");
            }
        }
    });
}

#[test]
fn a_unit_that_waits_for_its_machine_never_gets_another() {
    for_random_histories(|history| {
        let before = history.placements();
        history.world.settle();
        for (unit, machine) in history.placements() {
            if history.facts.unit(&unit).unwrap().waits {
                assert!(before.get(&unit).is_none_or(|earlier| *earlier == machine), "{unit}");
            }
        }
    });
}

#[test]
fn a_new_unit_stops_nothing_but_a_global_that_yields() {
    for_random_histories(|history| {
        history.world.settle();
        let unit = history.pick(&UNITS);
        if history.facts.unit(&unit).is_some() || history.facts.has_replacers() {
            return;
        }
        let facts = UnitFacts { replaces: None, ..history.random_unit(&unit) };
        let before = &history.world;
        let mut after = before.clone();
        after.start(&unit, &options_for(&facts)).settle();

        for machine in before.cluster.machines.keys() {
            for running in before.runs(machine) {
                let yields = history.facts.unit(running).unwrap().yields;
                assert!(yields || after.runs(machine).contains(&running), "{running} was stopped");
            }
        }
    });
}

#[test]
fn a_second_pass_changes_nothing_even_after_refusals_and_partly_stored_plans() {
    for_random_histories(|history| {
        store_part_of_a_plan(history);
        for kind in [RefusalKind::NameTaken, RefusalKind::NotAdmitted] {
            for unit in history.pick_some(&UNITS, 40) {
                history.world.refuse(&unit, kind);
            }
        }
        // This asserts that a second pass changes nothing.
        history.world.settle();
        assert_eq!(history.facts.broken_rule(&history.placements()), None);
    });
}

#[test]
fn the_order_of_input_is_irrelevant() {
    for_random_histories(|history| {
        let mut rng = history.rng.fork();
        let one_outcome = place_in_random_order(&history.facts, &mut rng);
        let another_outcome = place_in_random_order(&history.facts, &mut rng);
        assert_eq!(one_outcome, another_outcome);

        // The history is never settled, so some assignments are refused and their order could matter.
        let Cluster { machines, assignments, globals, .. } = &history.world.cluster;
        for machine in machines.values() {
            let assigned =
                || assignments.values().filter_map(|on| on.get(&machine.id)).map(Box::as_ref);
            let forwards = admit(machine, assigned(), globals.values(), |_| Room::Asked);
            let backwards =
                admit(machine, assigned().rev(), globals.values().rev(), |_| Room::Asked);
            assert_eq!(forwards, backwards);
        }
        store_part_of_a_plan(history);
    });
}

/// Does what a leader does that fails while it stores a plan.
fn store_part_of_a_plan(history: &mut History) {
    let mut plan = history.world.plan();
    plan.groups.retain(|_| history.rng.bool());
    history.world.store(&plan);
}

/// Builds the cluster anew, and returns each unit's location and reason. The globals keep their
/// order, because that is part of the input.
fn place_in_random_order(facts: &Facts, rng: &mut Rng) -> Vec<(UnitName, Location, String)> {
    let (globals, mut regular): (Vec<_>, Vec<_>) =
        facts.units.iter().partition(|(_, unit)| unit.global);
    let mut machines = Vec::from_iter(&facts.machines);
    rng.shuffle(&mut regular);
    rng.shuffle(&mut machines);

    let mut world = World::default();
    for (name, unit) in regular.iter().chain(&globals) {
        world.start(name, &options_for(unit));
    }
    for (id, machine) in machines {
        world.boot(&describe_machine(id, machine));
    }
    world.settle();
    let placements = world.cluster.placements.into_iter();
    placements.map(|(unit, placement)| (unit, placement.location, placement.reason)).collect()
}
