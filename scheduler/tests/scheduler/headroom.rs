//! Headroom in clusters that are large enough for margins to stand in for simulations.
//!
//! Every pass also checks that the leader's incremental view, which keeps the margins, gives the same
//! plan as the whole cluster.

use std::sync::Arc;

use fastrand::Rng;
use fleet_model::{Cluster, FailureDomain, MachineId};
use fleet_scheduler::incremental::settle_machines;
use fleet_scheduler::{Plan, check};

use crate::world::{World, name};

const MACHINES: usize = 14;

fn cluster_with_headroom(rng: &mut Rng, domain: &FailureDomain) -> World {
    let mut world = World::default();
    for number in 0..MACHINES {
        world.boot(&format!("m{number} rack=r{} cpu={}", number / 2, rng.u8(4..7)));
    }
    world.cluster.headroom = Some(domain.clone());
    world
}

#[test]
fn a_cluster_that_fills_up_unit_by_unit_always_has_room_for_any_loss() {
    const OPTIONS: [&str; 4] = [
        "Resources=cpu=1",
        "Resources=cpu=2;Spread=rack",
        "Resources=cpu=3",
        "Resources=cpu=2;MachineMetadata=rack=r0 rack=r1 rack=r2 rack=r3",
    ];
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let domain = ["machine", "rack"][seed as usize % 2].parse().unwrap();
        let mut world = cluster_with_headroom(&mut rng, &domain);
        for number in 0..45 {
            let template = rng.usize(..OPTIONS.len());
            world.start(&format!("t{template}@{number}"), OPTIONS[template]).settle();
            let mut running = world.cluster.clone();
            running.units.retain(|name, _| running.placements[name].machine().is_some());
            for loss in check(&running, &domain).unwrap() {
                assert_eq!(loss.stranded.len(), 0, "seed {seed}, unit {number}: {loss:?}");
            }
        }
        let waiting = world.cluster.placements.values().filter(|it| it.is_waiting());
        assert!(waiting.count() > 0, "seed {seed}: the cluster has not filled up");
    }
}

#[test]
fn headroom_and_a_change_to_a_global_leave_the_other_machines_settled() {
    let mut world = cluster_with_headroom(&mut Rng::with_seed(0), &FailureDomain::Machine);
    for number in 0..MACHINES {
        world.start(&format!("web@{number}"), "Resources=cpu=1");
    }
    world.settle();

    world.start("agent", "Global=true;Resources=cpu=1").start("more", "Resources=cpu=1");
    world.shadow.refresh(&world.cluster);
    let view = &world.shadow.view;
    assert_eq!(view.units.len(), 1);
    for (id, machine) in view.settled.machines() {
        assert_eq!(machine.globals.len(), 1);
        assert!(view.settled.loss_margins[id].spare_machines > Some(0));
    }
    assert_eq!(view.settled.ids().count(), MACHINES);
}

/// How many more machines may change before the machine's margin is used up.
fn margin_left(view: &Cluster, id: &MachineId) -> Option<usize> {
    let margin = view.settled.loss_margins.get(id).filter(|margin| margin.is_current)?;
    margin.spare_machines?.checked_sub(margin.changed_machines)
}

#[test]
fn a_margin_that_outlasts_changes_to_its_machine_is_no_larger_than_a_new_one() {
    const OPTIONS: [&str; 4] = [
        "Resources=cpu=1",
        "Resources=cpu=3",
        "Resources=cpu=1;MachineMetadata=disk=ssd",
        "Resources=cpu=1;Conflicts=t3@*",
    ];
    let mut rng = Rng::with_seed(0);
    let mut world = World::default();
    for number in 0..40 {
        world.boot(&format!("m{number} disk={} cpu=8", ["ssd", "hdd"][number % 2]));
    }
    world.cluster.headroom = Some(FailureDomain::Machine);

    let mut carried_over = 0;
    for _ in 0..150 {
        let template = rng.usize(..OPTIONS.len());
        let unit = format!("t{template}@{}", rng.usize(..25));
        if rng.u8(..4) == 0 {
            world.destroy(&unit).settle();
        } else {
            world.start(&unit, OPTIONS[template]).settle();
        }

        let view = &world.shadow.view;
        for (id, machine) in view.settled.machines() {
            let mut anew = view.clone();
            Arc::make_mut(&mut anew.settled).loss_margins.remove(id);
            settle_machines(&mut anew, &Plan::default());
            assert!(margin_left(view, id) <= margin_left(&anew, id), "{id} after {unit}");

            let is_changed = machine.unit_names().any(|it| *it == name(&unit));
            let is_old = view.settled.loss_margins[id].changed_machines > 0;
            carried_over += usize::from(is_changed && is_old);
        }
    }
    assert!(carried_over > 20, "{carried_over}");
}
