//! Resources, spreading, cordons, headroom, capacity and loss checks, each as a short story.

use fleet_model::{Availability, FailureDomain, Resource, Room, admit};
use fleet_scheduler::{Limit, capacity, check, explain};

use crate::world::{World, id, name, short, spec};

#[test]
fn an_exact_fit_fits_and_the_next_unit_waits_for_room() {
    let mut w = World::of(&["m1 memory=1G cpu=1"]);
    w.start_all("a b c", "Resources=memory=512M cpu=0.3").expect("m1: a b");
    w.expect_reason("c", "on m1: Resources needs memory=512M, but too little is free");
    let told = explain(&w.cluster, &w.cluster.units[&name("c")].spec).remove(&id("m1")).flatten();
    assert!(told.unwrap().ends_with("too little is free (0 of 1G)"));
    w.destroy("a").expect("m1: b c");
}

#[test]
fn a_counter_needs_a_machine_that_declares_it() {
    let mut w = World::of(&["m1", "m2 gpu=1"]);
    w.start_all("a b", "Resources=gpu=1").expect("m1: | m2: a");
    w.expect_reason("b", "on m1: Resources needs gpu=1, but the machine has no gpu; on m2: Resources needs gpu=1, but too little is free");
}

#[test]
fn globals_count_and_neither_kind_takes_the_others_room() {
    let mut w = World::of(&["m1 cpu=4"]);
    w.start("log", "Global=true;Yield=true;Resources=cpu=2")
        .start("a", "Resources=cpu=3")
        .expect("m1: log");
    w.destroy("log").expect("m1: a");
    w.start("log", "Global=true;Resources=cpu=2").expect("m1: a");
    w.destroy("a").expect("m1: log");
}

#[test]
fn a_machine_that_shrinks_stops_nothing_and_takes_nothing_more() {
    let mut w = World::of(&["m1 cpu=4"]);
    w.start("a", "Resources=cpu=2").start("log", "Global=true;Resources=cpu=2").settle();
    w.boot("m1 cpu=1").boot("m2 cpu=3").start("b", "Resources=cpu=1").settle();
    assert_eq!(w.runs(&id("m2")), ["b", "log"]);
    let (machine, assigned) =
        (&w.cluster.machines[&id("m1")], w.cluster.assignments[&name("a")].values());
    let admitted = |room| {
        let fates = admit(machine, assigned.clone(), w.cluster.globals.values(), |_| room);
        fates.into_values().filter(|(_, verdict)| verdict.is_ok()).count()
    };
    assert_eq!((admitted(Room::Held), admitted(Room::Asked)), (2, 0));
}

#[test]
fn placement_evens_out_each_resource_by_its_share() {
    let mut w = World::of(&["m1 cpu=8 memory=8G", "m2 cpu=8 memory=8G"]);
    w.start_all("cpu1 cpu2", "Resources=cpu=4 memory=1G")
        .start_all("ram1 ram2", "Resources=cpu=1 memory=4G");
    w.expect("m1: cpu1 ram1 | m2: cpu2 ram2")
        .expect_reason("ram2", "it best evened out the use of cpu and memory");

    let mut w = World::of(&["m1 cpu=4", "m2 cpu=12"]);
    w.start_all("a b c d e f g h", "Resources=cpu=1").settle();
    assert_eq!(w.runs(&id("m1")).len(), 2);
}

#[test]
fn the_largest_unit_chooses_first() {
    let mut w = World::of(&["m1 cpu=4", "m2 cpu=4"]);
    w.start_all("a b", "Resources=cpu=2").start("z", "Resources=cpu=4").expect("m1: z | m2: a b");
}

#[test]
fn instances_spread_over_machines_before_load_counts() {
    let mut w = World::of(&["m1"]);
    w.start_all("a b c", "").settle().boot("m2");
    w.start_all("web@1 web@2 web@3", "").expect("m1: a b c web@2 | m2: web@1 web@3");
}

#[test]
fn spread_prefers_the_emptiest_zone_and_a_machine_with_none_last() {
    let mut w = World::of(&["m0", "m1 az=a", "m2 az=a", "m3 az=a", "m4 az=b"]);
    w.start_all("web@1 web@2 web@3 web@4", "Spread=az")
        .expect("m0: | m1: web@1 | m2: web@3 | m3: | m4: web@2 web@4");
    let mut w = World::of(&["m0"]);
    w.start("web@1", "Spread=az").expect("m0: web@1");
}

#[test]
fn every_comparison_must_hold_beside_one_value_of_each_key() {
    let mut w = World::of(&[
        "m1 az=a cores=4",
        "m2 az=b cores=16 role=db",
        "m3 az=c cores=16",
        "m4 az=b cores=8",
    ]);
    w.start("a", "MachineMetadata=az=a az=b cores>4 cores<=16 role!=db")
        .expect("m1: | m2: | m3: | m4: a");
    let told = explain(&w.cluster, &w.cluster.units[&name("a")].spec).remove(&id("m1")).flatten();
    assert_eq!(told.unwrap(), "MachineMetadata needs cores>4, but the machine has cores=4");
}

#[test]
fn a_cordon_keeps_out_only_new_regular_units() {
    let mut w = World::of(&["m1"]);
    w.start("a", "").settle().set("m1", Availability::Cordoned);
    w.start("a", "Conflicts=x*").start("b", "").start("log", "Global=true").expect("m1: a log");
    w.expect_reason("b", "on m1: the machine is cordoned");
    w.set("m1", Availability::Open).expect("m1: a b log");
}

#[test]
fn capacity_counts_what_fits_and_names_what_runs_out() {
    let mut w = World::of(&["m1 cpu=4 memory=8G", "m2 cpu=8 memory=8G", "m3 cpu=1 memory=1G"]);
    w.start("log", "Global=true;Resources=memory=1G").settle();
    let fit = |options| {
        let found = capacity(w.cluster.clone(), &spec("web@", options)).unwrap();
        (found.total(), found.limit().cloned())
    };
    assert_eq!(
        fit("Resources=cpu=1 memory=2G"),
        (Some(6), Some(Limit::Resource(Resource::Memory)))
    );
    assert_eq!(fit("Resources=cpu=0.001"), (Some(13_000), Some(Limit::Resource(Resource::Cpu))));
    assert_eq!(fit("Conflicts=%p@*"), (Some(3), Some(Limit::Conflicts)));
    assert_eq!(fit("").0, None);
    assert_eq!(fit("MachineMetadata=az=a").0, Some(0));
}

#[test]
fn check_names_what_each_loss_would_strand() {
    let mut w = World::of(&["m1 az=a cpu=4", "m2 az=a cpu=4", "m3 az=b cpu=4"]);
    w.start_all("a b c", "Resources=cpu=2").settle();
    let stranded = |w: &World, by: &str| {
        let losses = check(&w.cluster, &by.parse().unwrap()).unwrap();
        let names =
            |loss: &fleet_scheduler::Loss| loss.stranded.keys().map(short).collect::<String>();
        losses.iter().map(names).collect::<Vec<_>>()
    };
    assert_eq!(stranded(&w, "machine"), ["", "", ""]);
    assert_eq!(stranded(&w, "az"), ["b", ""]);
    w.start("db", "OnMachineLoss=wait").settle();
    assert_eq!(stranded(&w, "machine"), ["db", "", ""]);
    assert!(check(&w.cluster, &"rack".parse().unwrap()).is_err());
}

#[test]
fn headroom_holds_back_new_units_and_is_there_for_a_failover() {
    let mut w = World::of(&["m1 cpu=2", "m2 cpu=2", "m3 cpu=2"]);
    w.cluster.headroom = Some(FailureDomain::Machine);
    let found = capacity(w.cluster.clone(), &spec("u@", "Resources=cpu=1")).unwrap();
    assert_eq!((found.total(), found.limit()), (Some(4), Some(&Limit::Headroom)));
    w.start_all("a b c d e", "Resources=cpu=1")
        .start("pin", "MachineID=m3")
        .expect("m1: a d | m2: b | m3: c pin");
    w.expect_reason("e", "on 2 machines: it would use the headroom kept for the loss of one machine; on m1: Resources needs cpu=1, but too little is free");
    w.lose("m1").expect("m2: a b | m3: c d pin");
    w.cluster.headroom = None;
    w.boot("m1 cpu=2").expect("m1: e | m2: a b | m3: c d pin");
}

#[test]
fn a_global_that_is_installed_keeps_its_room_and_its_followers_when_the_machine_shrinks() {
    let mut w = World::of(&["m1 cpu=4"]);
    w.start("log", "Global=true;Resources=cpu=2").start("a", "MachineOf=log.service").settle();
    w.cluster.reserving_globals.insert(name("log"), [id("m1")].into());
    w.boot("m1 cpu=1").expect("m1: a log");
}

#[test]
fn an_instance_is_not_refused_headroom_for_its_siblings_sake() {
    let mut w = World::of(&["m1 az=a cpu=1", "m2 az=a cpu=1", "m3 az=b cpu=1", "m4 az=b cpu=1"]);
    w.cluster.headroom = Some(FailureDomain::Machine);
    w.boot("m5 az=a cpu=1").start_all("x y", "MachineMetadata=az=a;Resources=cpu=0.75").settle();
    w.start_all("web@a web@b", "MachineMetadata=az=%i;Resources=cpu=0.5").settle();
    assert_eq!(w.runs(&id("m3")), ["web@b"]);
}
