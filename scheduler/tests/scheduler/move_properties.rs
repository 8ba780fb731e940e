//! Random operations and questions on random clusters. A failure names its seed.

use std::collections::BTreeSet;

use fleet_model::{
    Availability, Cluster, FailureDomain, MachineId, Phase, Request, Stage, Step, Verdict,
};
use fleet_scheduler::{capacity, check, propose, settle};

use crate::checker::{Facts, Homes, Wish};
use crate::history::{
    History, MACHINES, UNITS, ZONES, for_random_histories, for_random_seeds, options,
};
use crate::operations::{Running, drain, relocate};
use crate::world::{World, name, short, spec};

/// Settles the history, and gives a request that is valid for it, if chance finds one.
fn request(history: &mut History) -> Option<Request> {
    history.world.settle();
    let [machine, other] = [(); 2].map(|()| history.pick(&MACHINES));
    let (unit, zone) = (history.pick(&UNITS), history.pick(&ZONES));
    let request = match history.rng.u8(..7) {
        0 => drain(&machine, history.rng.bool()),
        1 => drain(&format!("{machine} {other}"), history.rng.bool()),
        2 => relocate(&format!("{unit} {}", history.pick(&UNITS)), ""),
        3 => relocate(&unit, &machine),
        4 => relocate(&unit, &format!("zone={zone}")),
        _ => Request::Rebalance { max_moves: None, fenced: history.rng.bool() },
    };
    propose(history.world.cluster.clone(), &request).ok().map(|_| request)
}

fn homes(cluster: &Cluster) -> Homes {
    let placed = cluster.placements.iter().filter_map(|(unit, p)| Some((unit, p.machine()?)));
    placed.map(|(unit, machine)| (short(unit).into(), machine.to_string())).collect()
}

/// Every copy counts: what each machine has been assigned must be lawful by itself.
fn assert_lawful(facts: &Facts, Running { world, .. }: &Running) {
    let cluster = &world.cluster;
    for machine in cluster.machines.keys() {
        let here = cluster.assignments.iter().filter(|(_, on)| on.contains_key(machine));
        let here: Homes = here.map(|(unit, _)| (short(unit).into(), machine.to_string())).collect();
        assert_eq!(facts.broken_rule(&here), None);
    }
    for (unit, on) in &cluster.assignments {
        let copies = on.keys().filter(|machine| cluster.machines.contains_key(machine)).count();
        assert!(copies <= 1 || !facts.wish(short(unit)).unwrap().fenced, "{unit} is fenced");
    }
}

/// Units that wait, or that replace others, may take room that a step leaves, at a time that
/// depends on how steps overlap.
fn is_at_rest(history: &History) -> bool {
    let is_quiet = |(unit, wish): &(String, Wish)| {
        wish.replaces.is_none() && (wish.global || history.homes().contains_key(unit))
    };
    history.facts.units.iter().all(is_quiet)
}

#[test]
fn the_dry_run_is_what_then_happens() {
    for_random_histories(|history| {
        let Some(request) = request(history).filter(|_| is_at_rest(history)) else { return };
        let mut world = history.world.clone();
        let mut op = world.ask(request.clone(), history.rng.u32(1..4));
        op.run();
        let ends = |step: &Step| (step.units.clone(), step.to.clone(), step.stage);
        assert!(
            op.steps.values().map(ends).eq(op.proposal.steps.iter().map(ends)),
            "{request}: {:?} {:?}",
            op.steps,
            op.proposal.steps
        );
        assert_eq!(homes(&op.world.cluster), homes(&op.proposal.cluster));
        assert_eq!(op.world.cluster.machines, op.proposal.cluster.machines);
    });
}

#[test]
fn at_every_moment_of_a_move_the_rules_hold_and_each_unit_runs_somewhere() {
    for_random_histories(|history| {
        let Some(request) = request(history) else { return };
        let (mut world, limit, facts) =
            (history.world.clone(), history.rng.u32(1..4), &history.facts);
        let may_pause = matches!(request, Request::Drain { force: true, .. })
            || facts
                .units
                .iter()
                .any(|(_, wish)| wish.fenced || wish.is_singleton || wish.replaces.is_some());
        let mut op = world.ask(request.clone(), limit);
        let (before, mut rng) = (homes(&op.world.cluster), history.rng.fork());
        for (unit, machine) in
            UNITS.iter().flat_map(|unit| MACHINES.map(|machine| (*unit, machine)))
        {
            if rng.u8(..6) == 0 && before.get(unit).is_none_or(|home| home != machine) {
                op.trouble(unit, machine, [Phase::Failed, Phase::Unhealthy][rng.usize(..2)]);
            }
        }
        for _ in 0..300 {
            match rng.u8(..40) {
                0 => op.cancel(),
                1..5 => op.time_out(),
                5..20 => op.answer(),
                _ => op.pass(),
            };
            assert_lawful(facts, &op);
            assert!(
                op.steps.values().filter(|step| step.stage.is_in_flight()).count()
                    <= limit as usize
            );
            let cluster = &op.world.cluster;
            for unit in before.keys().filter(|_| !may_pause).map(|unit| name(unit)) {
                assert!(
                    cluster.machines.keys().any(|machine| cluster.is_ready(&unit, machine)),
                    "{request}: {unit} is down"
                );
            }
            if let (Some(outcome), Request::Drain { machines, .. }) = (&op.outcome, &request) {
                let is_empty = |machine| {
                    cluster.reports[machine].is_empty() && op.world.runs(machine).is_empty()
                };
                assert!(outcome.verdict != Verdict::Done || machines.iter().all(is_empty));
            }
            if op.outcome.is_some() {
                return;
            }
        }
    });
}

#[test]
fn an_operation_ends_and_leaves_one_lawful_copy_whatever_happens_meanwhile() {
    for_random_histories(|history| {
        let Some(request) = request(history) else { return };
        let mut fork = History {
            rng: history.rng.fork(),
            world: history.world.clone(),
            facts: history.facts.clone(),
        };
        let mut world = fork.world.clone();
        let mut op = world.ask(request, 2);
        for _ in 0..6 {
            let mut partial = op.world.plan();
            partial.groups.retain(|_| fork.rng.u8(..4) > 0);
            partial.advances.retain(|_| fork.rng.u8(..4) > 0);
            op.store(&partial);
            std::mem::swap(op.world, &mut fork.world);
            fork.happen();
            std::mem::swap(op.world, &mut fork.world);
            op.answer();
        }
        assert!(op.run().outcome.is_some(), "{:?}", op.steps);
        let machines = op.world.cluster.machines.values();
        let drained = machines.filter(|machine| machine.availability == Availability::Drained);
        fork.facts.drained = drained.map(|machine| machine.id.to_string()).collect();
        assert_eq!(fork.facts.broken_rule(&homes(&op.world.cluster)), None);
        let live = |on: &&MachineId| op.world.cluster.machines.contains_key(on);
        assert!(
            op.world.cluster.assignments.values().all(|on| on.keys().filter(live).count() <= 1)
        );
    });
}

#[test]
fn a_second_rebalance_moves_nothing() {
    for_random_histories(|history| {
        let request = Request::Rebalance { max_moves: None, fenced: true };
        let first = propose(history.world.settle().snapshot().cluster, &request).unwrap();
        assert!(first.steps.iter().all(|step| step.stage == Stage::Moved));
        assert_eq!(history.facts.broken_rule(&homes(&first.cluster)), None);
        assert_eq!(propose(first.cluster, &request).unwrap().steps, []);
    });
}

#[test]
fn a_snapshot_is_planned_as_its_cluster_is() {
    for_random_histories(|history| {
        history.world.settle();
        let mut copy = World::default();
        copy.cluster = history.world.snapshot().cluster;
        assert_eq!(copy.snapshot(), history.world.snapshot());
        let machine = history.pick(&MACHINES);
        let mut worlds = [history.world.clone(), copy];
        let [real, offline] =
            worlds.each_mut().map(|world| homes(&settle(world.lose(&machine).cluster.clone())));
        assert_eq!(real, offline);
    });
}

#[test]
fn check_foretells_each_loss() {
    for_random_histories(|history| {
        history.world.settle();
        for loss in check(&history.world.cluster, &FailureDomain::Machine)
            .unwrap()
            .into_iter()
            .filter(|_| is_at_rest(history))
        {
            let after =
                homes(&history.world.clone().lose(loss.machines[0].as_str()).settle().cluster);
            let stranded: BTreeSet<_> =
                history.homes().into_keys().filter(|unit| !after.contains_key(unit)).collect();
            assert_eq!(
                loss.stranded.keys().map(|unit| short(unit).to_owned()).collect::<BTreeSet<_>>(),
                stranded
            );
        }
    });
}

#[test]
fn as_many_start_as_capacity_says_with_headroom_or_without() {
    for_random_histories(|history| {
        history.world.settle();
        let wish = Wish {
            global: false,
            yields: false,
            replaces: None,
            cpu: history.rng.u32(1..4),
            ..history.wish("z@")
        };
        let mut world = history.world.clone();
        world.cluster.headroom = history.rng.bool().then_some(FailureDomain::Machine);
        let fits =
            capacity(world.cluster.clone(), &spec("z@", &options(&wish))).unwrap().total().unwrap();
        if is_at_rest(history) {
            (1..20).for_each(|number| _ = world.start(&format!("z@{number}"), &options(&wish)));
            let started =
                homes(&world.settle().cluster).into_keys().filter(|unit| unit.starts_with('z'));
            assert_eq!(started.count() as u64, fits);
        }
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
        let placed = homes(&world.settle().cluster);
        assert!(placed.len() >= 3);
        let machine = rng.choice(MACHINES).unwrap();
        let after = homes(&world.lose(machine).settle().cluster);
        assert!(
            placed.keys().all(|unit| after.contains_key(unit)),
            "{placed:?} without {}",
            machine
        );
    });
}
