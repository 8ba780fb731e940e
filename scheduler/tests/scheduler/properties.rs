//! Random histories, judged by the checker after every pass. A failure names its seed.

use fleet_model::{Cluster, RefusalKind, Room, admit};

use crate::checker::Wish;
use crate::history::{UNITS, describe, for_random_histories, options};
use crate::world::{World, id, name};

#[test]
fn no_constraint_is_broken_and_no_unit_waits_without_need() {
    for_random_histories(|history| {
        history.world.settle();
        assert_eq!(history.facts.broken_rule(&history.homes()), None);
        assert_eq!(history.facts.missed_chance(&history.homes()), None, "{history}");
    });
}

#[test]
fn the_engine_and_the_agents_agree() {
    for_random_histories(|history| {
        history.world.settle();
        for machine in history.facts.machines.keys() {
            let expected = history.facts.running(machine, &history.homes());
            assert_eq!(history.world.runs(&id(machine)), Vec::from_iter(&expected));
        }
    });
}

#[test]
fn a_placement_that_still_holds_is_kept() {
    for_random_histories(|history| {
        let mut before = history.homes();
        before.retain(|unit, _| history.facts.wish(unit).is_some_and(|wish| !wish.global));
        let cluster = &history.world.cluster;
        let edited = |unit: &String| {
            let stored = cluster.assignments[&name(unit)].values().next().unwrap();
            stored.unit.intent.text != cluster.units[&name(unit)].intent.text
        };
        let replaceable = history.facts.units.iter().any(|(_, wish)| wish.replaces.is_some());
        let holds = history.facts.broken_rule(&before).is_none() && !before.keys().any(edited);
        history.world.settle();
        let after = history.homes();
        if holds && !replaceable {
            assert!(before.iter().all(|(unit, machine)| after.get(unit) == Some(machine)));
        }
    });
}

#[test]
fn a_waiting_unit_never_changes_machine() {
    for_random_histories(|history| {
        let before = history.homes();
        history.world.settle();
        for (unit, machine) in history.homes() {
            if history.facts.wish(&unit).unwrap().waits {
                assert!(before.get(&unit).is_none_or(|earlier| *earlier == machine), "{unit}");
            }
        }
    });
}

#[test]
fn a_newcomer_stops_nothing_but_a_global_that_yields() {
    for_random_histories(|history| {
        history.world.settle();
        let (unit, before) = (history.pick(&UNITS), history.world.clone());
        let replaceable = history.facts.units.iter().any(|(_, wish)| wish.replaces.is_some());
        if history.facts.wish(&unit).is_some() || replaceable {
            return;
        }
        let wish = Wish { replaces: None, ..history.wish(&unit) };
        let mut after = before.clone();
        after.start(&unit, &options(&wish)).settle();
        for machine in before.cluster.machines.keys() {
            for running in before.runs(machine) {
                let yields = history.facts.wish(running).unwrap().yields;
                assert!(yields || after.runs(machine).contains(&running), "{running} was stopped");
            }
        }
    });
}

#[test]
fn a_second_pass_changes_nothing_even_after_refusals_and_partly_stored_plans() {
    for_random_histories(|history| {
        let mut partial = history.world.plan();
        partial.groups.retain(|_| history.rng.bool());
        history.world.store(&partial);
        for kind in [RefusalKind::NameTaken, RefusalKind::NotAdmitted] {
            for unit in history.some(&UNITS, 40) {
                history.world.refuse(&unit, kind);
            }
        }
        history.world.settle();
        assert_eq!(history.facts.broken_rule(&history.homes()), None);
    });
}

#[test]
fn the_order_of_input_is_irrelevant() {
    for_random_histories(|history| {
        let (globals, mut regular): (Vec<_>, Vec<_>) =
            history.facts.units.iter().partition(|(_, wish)| wish.global);
        let mut machines = Vec::from_iter(&history.facts.machines);
        let mut rng = history.rng.fork();
        let mut outcome = || {
            rng.shuffle(&mut regular);
            rng.shuffle(&mut machines);
            let mut world = World::default();
            for (unit, wish) in regular.iter().chain(&globals) {
                world.start(unit, &options(wish));
            }
            machines.iter().for_each(|(m, zone)| _ = world.boot(&describe(m, zone)));
            let placements = world.settle().cluster.placements.clone().into_iter();
            placements.map(|(unit, p)| (unit, p.site, p.reason)).collect::<Vec<_>>()
        };
        assert_eq!(outcome(), outcome());

        // Unsettled, so that some assignments are refused and their order could matter.
        let Cluster { machines, assignments, globals, .. } = &history.world.cluster;
        for machine in machines.values() {
            let assigned = || assignments.values().filter_map(|on| on.get(&machine.id));
            let reversed =
                admit(machine, assigned().rev(), globals.values().rev(), |_| Room::Asked);
            assert_eq!(admit(machine, assigned(), globals.values(), |_| Room::Asked), reversed);
        }
        let mut partial = history.world.plan();
        partial.groups.retain(|_| history.rng.bool());
        history.world.store(&partial);
    });
}
