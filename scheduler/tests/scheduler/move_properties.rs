//! Properties of operations and of questions about the cluster, over random histories.

use std::collections::BTreeSet;

use fastrand::Rng;
use fleet_model::{Availability, FailureDomain, Phase, Request, Stage, Step, Verdict};
use fleet_scheduler::{capacity, check, propose, settle};

use crate::checker::{Amounts, Placements, UnitFacts, placements_of};
use crate::history::{
    History, MACHINES, UNITS, ZONES, for_random_histories, for_random_seeds, options_for,
};
use crate::operations::parse_request;
use crate::simulation::Simulation;
use crate::world::{World, name, short, spec};

/// Settles the history and draws a request. Returns `None` if that is not valid for the cluster.
fn random_request(history: &mut History) -> Option<Request> {
    history.world.settle();
    let machine = history.pick(&MACHINES);
    let other_machine = history.pick(&MACHINES);
    let unit = history.pick(&UNITS);
    let zone = history.pick(&ZONES);
    let command = match history.rng.u8(..7) {
        0 => format!("drain {machine} {}", maybe(history, "--force")),
        1 => format!("drain {machine} {other_machine} {}", maybe(history, "--force")),
        2 => format!("move {unit} {}", history.pick(&UNITS)),
        3 => format!("move {unit} --to {machine}"),
        4 => format!("move {unit} --to zone={zone}"),
        _ => format!("rebalance {}", maybe(history, "--fenced")),
    };
    let request = parse_request(&command);
    let is_valid = propose(history.world.cluster.clone(), &request).is_ok();
    is_valid.then_some(request)
}

fn maybe(history: &mut History, flag: &'static str) -> &'static str {
    if history.rng.bool() { flag } else { "" }
}

/// Whether no unit waits, and none replaces another. Such units may take room that a step leaves, at
/// a moment that depends on how the steps overlap, so no prediction can be exact.
fn is_predictable(history: &History) -> bool {
    let placements = history.placements();
    let mut units = history.facts.units.iter();
    !history.facts.has_replacers()
        && units.all(|(name, unit)| unit.global || placements.contains_key(name))
}

#[test]
fn the_dry_run_is_what_then_happens() {
    for_random_histories(|history| {
        let Some(request) = random_request(history) else { return };
        if !is_predictable(history) {
            return;
        }
        let mut simulation = Simulation::new(history.world.clone());
        let proposal = simulation.submit(request.clone(), history.rng.u32(1..4)).unwrap();
        simulation.run();

        let result = |step: &Step| (step.units.clone(), step.to.clone(), step.stage);
        let actual: Vec<_> = simulation.steps.values().map(result).collect();
        let proposed: Vec<_> = proposal.steps.iter().map(result).collect();
        assert_eq!(actual, proposed, "{request}: {:?}", simulation.steps);
        let cluster = &simulation.world.cluster;
        assert_eq!(placements_of(cluster), placements_of(&proposal.cluster));
        assert_eq!(cluster.machines, proposal.cluster.machines);
    });
}

#[test]
fn at_every_moment_of_a_move_the_rules_hold_and_each_unit_runs_somewhere() {
    for_random_histories(|history| {
        let Some(request) = random_request(history) else { return };
        let max_in_flight = history.rng.u32(1..4);
        let mut rng = history.rng.fork();
        let facts = &history.facts;
        let allows_downtime = matches!(request, Request::Drain { force: true, .. })
            || facts.has_replacers()
            || facts.units.iter().any(|(_, unit)| unit.fenced || unit.is_singleton);
        let before = history.placements();

        let mut simulation = Simulation::new(history.world.clone());
        simulation.submit(request.clone(), max_in_flight).unwrap();
        break_some_new_copies(&mut simulation, &before, &mut rng);
        for _ in 0..300 {
            match rng.u8(..40) {
                0 => simulation.cancel(),
                1..5 => simulation.time_out(),
                5..20 => simulation.report(),
                _ => simulation.pass(),
            }
            facts.assert_assignments_are_valid(&simulation.world.cluster);
            let in_flight = simulation.steps.values().filter(|step| step.stage.is_in_flight());
            assert!(in_flight.count() <= max_in_flight as usize);
            if !allows_downtime {
                assert_each_is_ready_somewhere(&simulation.world, &before, &request);
            }
            if let Some(outcome) = &simulation.outcome {
                if outcome.verdict == Verdict::Done {
                    assert_drained_machines_are_empty(&simulation.world, &request);
                }
                return;
            }
        }
    });
}

/// Makes some units fail, or never get ready, on some of the machines that they are not on yet.
fn break_some_new_copies(simulation: &mut Simulation, placements: &Placements, rng: &mut Rng) {
    for unit in UNITS {
        for machine in MACHINES {
            let is_elsewhere = placements.get(unit).is_none_or(|placed_on| placed_on != machine);
            if rng.u8(..6) == 0 && is_elsewhere {
                let phase = rng.choice([Phase::Failed, Phase::Unhealthy]).unwrap();
                simulation.set_phase(unit, machine, phase);
            }
        }
    }
}

fn assert_each_is_ready_somewhere(world: &World, units: &Placements, request: &Request) {
    let cluster = &world.cluster;
    for unit in units.keys() {
        let is_ready =
            cluster.machines.keys().any(|machine| cluster.is_ready(&name(unit), machine));
        assert!(is_ready, "{request}: {unit} is down");
    }
}

fn assert_drained_machines_are_empty(world: &World, request: &Request) {
    let Request::Drain { machines, .. } = request else { return };
    for machine in machines {
        assert!(world.cluster.reports[machine].is_empty(), "{machine} still reports units");
        assert!(world.runs(machine).is_empty(), "{machine} still runs units");
    }
}

#[test]
fn an_operation_ends_and_leaves_one_valid_copy_whatever_happens_meanwhile() {
    for_random_histories(|history| {
        let Some(request) = random_request(history) else { return };
        let mut simulation = Simulation::new(history.world.clone());
        simulation.submit(request, 2).unwrap();
        // The events go to a fork, so that the history itself is left as it is.
        let mut fork = History {
            rng: history.rng.fork(),
            world: World::default(),
            facts: history.facts.clone(),
        };
        for _ in 0..6 {
            let mut partial = simulation.world.plan();
            partial.groups.retain(|_| fork.rng.u8(..4) > 0);
            partial.operations.retain(|_| fork.rng.u8(..4) > 0);
            simulation.store(&partial);

            fork.world = std::mem::take(&mut simulation.world);
            fork.random_event();
            simulation.world = std::mem::take(&mut fork.world);
            simulation.report();
        }
        simulation.run();

        assert!(simulation.outcome.is_some(), "{:?}", simulation.steps);
        let cluster = &simulation.world.cluster;
        for machine in cluster.machines.values() {
            let facts = fork.facts.machines.get_mut(machine.id.as_str()).unwrap();
            facts.drained = machine.availability == Availability::Drained;
        }
        assert_eq!(fork.facts.broken_rule(&placements_of(cluster)), None);
        for (unit, on) in &cluster.assignments {
            let copies = on.keys().filter(|machine| cluster.machines.contains_key(machine));
            assert!(copies.count() <= 1, "{unit} has several copies");
        }
    });
}

#[test]
fn a_second_rebalance_moves_nothing() {
    for_random_histories(|history| {
        history.world.settle();
        let request = parse_request("rebalance --fenced");
        let first = propose(history.world.snapshot().cluster, &request).unwrap();
        assert!(first.steps.iter().all(|step| step.stage == Stage::Moved));
        assert_eq!(history.facts.broken_rule(&placements_of(&first.cluster)), None);
        let second = propose(first.cluster, &request).unwrap();
        assert_eq!(second.steps, []);
    });
}

#[test]
fn a_rebalance_of_machines_with_room_to_spare_moves_no_unit_twice() {
    // A second round seldom picks the same unit again. With seed 96 it does.
    for seed in 80..100 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::default();
        for machine in 0..16 {
            world.boot(&format!("m{machine} memory=256G cpu=128"));
            for unit in 0..rng.u8(2..12) {
                let resources = format!("Resources=memory={}G cpu={}", rng.u8(1..9), rng.u8(1..5));
                world.start(&format!("u{machine}x{unit}"), &resources);
            }
            world.settle();
        }
        let steps = propose(world.snapshot().cluster, &parse_request("rebalance")).unwrap().steps;
        let moved: BTreeSet<_> = steps.iter().map(|step| &step.units).collect();
        assert!(!steps.is_empty(), "seed {seed}");
        assert_eq!(moved.len(), steps.len(), "seed {seed}");
    }
}

#[test]
fn a_snapshot_is_planned_as_its_cluster_is() {
    for_random_histories(|history| {
        history.world.settle();
        let mut copy = World::default();
        copy.cluster = history.world.snapshot().cluster;
        assert_eq!(copy.snapshot(), history.world.snapshot());

        let machine = history.pick(&MACHINES);
        let after_the_loss = |mut world: World| {
            world.lose(&machine);
            placements_of(&settle(world.cluster))
        };
        assert_eq!(after_the_loss(history.world.clone()), after_the_loss(copy));
    });
}

#[test]
fn check_predicts_what_each_loss_strands() {
    for_random_histories(|history| {
        history.world.settle();
        let losses = check(&history.world.cluster, &FailureDomain::Machine).unwrap();
        if !is_predictable(history) {
            return;
        }
        for loss in losses {
            let mut world = history.world.clone();
            world.lose(loss.machines[0].as_str()).settle();
            let after = placements_of(&world.cluster);
            let stranded: BTreeSet<_> =
                history.placements().into_keys().filter(|unit| !after.contains_key(unit)).collect();
            let predicted: BTreeSet<_> =
                loss.stranded.keys().map(|unit| short(unit).to_owned()).collect();
            assert_eq!(predicted, stranded);
        }
    });
}

#[test]
fn as_many_start_as_capacity_says_with_headroom_or_without() {
    for_random_histories(|history| {
        history.world.settle();
        let resources = Amounts::from([("cpu".into(), history.rng.u32(1..4).into())]);
        let options = options_for(&UnitFacts {
            global: false,
            yields: false,
            replaces: None,
            resources,
            ..history.random_unit("z@")
        });
        let mut world = history.world.clone();
        world.cluster.headroom = history.rng.bool().then_some(FailureDomain::Machine);
        let capacity = capacity(world.cluster.clone(), &spec("z@", &options)).unwrap();
        let predicted = capacity.total().unwrap();
        if !is_predictable(history) {
            return;
        }

        for number in 1..20 {
            world.start(&format!("z@{number}"), &options);
        }
        world.settle();
        let placed = placements_of(&world.cluster).into_keys();
        let started = placed.filter(|unit| unit.starts_with("z@")).count();
        assert_eq!(started as u64, predicted);
    });
}

#[test]
fn with_headroom_any_one_loss_leaves_room_for_all() {
    for_random_seeds(|mut rng| {
        let mut world = World::of(&["m1 cpu=6", "m2 cpu=6", "m3 cpu=8", "m4 cpu=5"]);
        world.cluster.headroom = Some(FailureDomain::Machine);
        for unit in UNITS {
            world.start(unit, &format!("Resources=cpu={}", rng.u8(1..6)));
            if rng.bool() {
                world.settle();
            }
        }
        world.settle();
        let before = placements_of(&world.cluster);
        assert!(before.len() >= 3);

        let machine = rng.choice(MACHINES).unwrap();
        world.lose(machine).settle();
        let after = placements_of(&world.cluster);
        assert!(before.keys().all(|unit| after.contains_key(unit)), "{before:?} without {machine}");
    });
}
