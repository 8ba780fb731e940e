//! Each scheduling rule, as a short story.

use fleet_model::{Location, Phase, RefusalKind, WaitReason};
use fleet_scheduler::{explain, plan};

use crate::world::{World, id, name, status};

#[test]
fn the_least_loaded_machine_is_chosen_and_globals_count() {
    let mut w = World::of(&["m1 logs=yes", "m2", "m3"]);
    w.start("logger", "Global=true;MachineMetadata=logs=yes");
    w.start("a", "").start("b", "").start("c", "").expect("m1: c logger | m2: a | m3: b");
    w.expect_reason("c", "it was the least loaded machine that fit (units: 1)");
}

#[test]
fn nothing_moves_to_a_new_machine_unasked() {
    let mut w = World::of(&["m1"]);
    w.start("a", "").start("b", "").expect("m1: a b");
    w.boot("m2").expect("m1: a b | m2:");
}

#[test]
fn only_a_lost_machines_units_move() {
    let mut w = World::of(&["m1", "m2", "m3"]);
    w.start("a", "").start("b", "").start("c", "").expect("m1: a | m2: b | m3: c");
    w.lose("m2").expect("m1: a b | m3: c");
    w.boot("m2").expect("m1: a b | m2: | m3: c");
}

#[test]
fn a_unit_with_nowhere_else_to_go_stays_assigned_to_its_lost_machine() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("db", "MachineID=m2").expect("m1: | m2: db");
    w.lose("m2").expect("m1:").expect_reason("db", "on m1: MachineID=m2 does not name the machine");
    assert_eq!(w.boot("m2").runs(&id("m2")), ["db"]);
}

#[test]
fn metadata_needs_one_value_of_every_key() {
    let mut w = World::of(&["m1 az=a", "m2 az=c disk=ssd", "m3 az=b disk=ssd"]);
    w.start("db", "MachineMetadata=az=a az=b disk=ssd").expect("m1: | m2: | m3: db");
    w.boot("m3 az=b").expect("m1: | m2: | m3:").expect_reason(
        "db",
        "on 2 machines: MachineMetadata needs disk=ssd, but the machine has no disk; \
         on m2: MachineMetadata needs az=a or az=b, but the machine has az=c",
    );
}

#[test]
fn the_unit_with_least_choice_chooses_first() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("a", "Conflicts=z*").start("z", "MachineID=m1").expect("m1: z | m2: a");
}

#[test]
fn rivals_wait_until_a_place_is_free() {
    let mut w = World::of(&["m1", "m2"]);
    for instance in ["web@1", "web@2", "web@3"] {
        w.start(instance, "Conflicts=%p@*");
    }
    w.expect("m1: web@1 | m2: web@2");
    w.destroy("web@2").expect("m1: web@1 | m2: web@3");
}

#[test]
fn a_one_sided_conflict_binds_both() {
    let mut w = World::of(&["m1"]);
    w.start("z", "Conflicts=a.service").settle().start("a", "").expect("m1: z");
    w.expect_reason("a", "on m1: Conflicts with z.service");
}

#[test]
fn new_constraints_move_the_changed_unit_and_not_its_neighbour() {
    let mut w = World::of(&["m1"]);
    w.start("a", "").settle().start("b", "").settle().boot("m2");
    w.start("a", "Conflicts=b.service").expect("m1: b | m2: a");
}

#[test]
fn of_conflicting_globals_the_first_started_runs_and_the_second_takes_over() {
    for (first, second) in [("a", "z"), ("z", "a")] {
        let mut w = World::of(&["m1"]);
        w.start(first, "Global=true").start(second, "Global=true;Conflicts=*");
        w.expect(&format!("m1: {first}")).destroy(first).expect(&format!("m1: {second}"));
    }
}

#[test]
fn a_global_does_not_push_out_a_regular_unit_nor_the_reverse() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("server@1", "").settle().start("client", "Global=true;Conflicts=server@*");
    w.start("server@2", "MachineID=m2").expect("m1: server@1 | m2: client");
    w.destroy("server@1").expect("m1: client | m2: client");
}

#[test]
fn a_yielding_global_runs_wherever_no_rival_does() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("client", "Global=true;Yield=true;Conflicts=server.service").settle();
    w.start("server", "").expect("m1: server | m2: client");
    w.destroy("server").expect("m1: client | m2: client");
}

#[test]
fn yielding_never_costs_a_third_unit_its_place() {
    let mut w = World::of(&["m1"]);
    w.start("client", "Global=true;Yield=true;Conflicts=server.service");
    w.start("standby", "Global=true;Conflicts=client.service logger.service");
    w.start("logger", "Global=true").expect("m1: client logger");
    w.start("server", "").expect("m1: client logger");

    w.destroy("standby").destroy("server").start("app", "MachineOf=client.service").settle();
    w.start("server", "").expect("m1: app client logger");
}

#[test]
fn a_group_goes_where_all_its_members_fit_and_moves_whole() {
    let mut w = World::of(&["m1", "m2 disk=ssd", "m3 disk=ssd"]);
    w.start("app", "").start("cache", "MachineOf=app.service;MachineMetadata=disk=ssd");
    assert_eq!(plan(&w.cluster).groups.iter().map(Vec::len).collect::<Vec<_>>(), [2]);
    w.expect("m1: | m2: app cache | m3:").lose("m2").expect("m1: | m3: app cache");
}

#[test]
fn a_cycle_is_one_group() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("a", "MachineOf=b.service").expect("m1: | m2:");
    w.expect_reason("a", "MachineOf=b.service is not loaded; load or start it");
    w.start("b", "MachineOf=a.service").expect("m1: a b | m2:");
    w.destroy("a").expect("m1: | m2:");
}

#[test]
fn a_late_follower_waits_and_never_moves_its_leader() {
    let mut w = World::of(&["m1", "m2 disk=ssd"]);
    w.start("app", "").settle().start("cache", "MachineOf=app.service;MachineMetadata=disk=ssd");
    w.expect("m1: app | m2:").lose("m1").expect("m2: app cache");
}

#[test]
fn a_follower_that_fits_nowhere_does_not_stop_its_leaders_failover() {
    let mut w = World::of(&["m1"]);
    w.start("app", "").settle().start("cache", "MachineOf=app.service;MachineID=gone").settle();
    w.lose("m1").settle().boot("m2").expect("m2: app");
}

#[test]
fn following_a_global_means_any_machine_that_admits_it() {
    let mut w = World::of(&["m1", "m2 vpn=yes", "m3 vpn=yes"]);
    w.start("vpn", "Global=true;MachineMetadata=vpn=yes");
    w.start("a", "MachineOf=vpn.service").start("b", "MachineOf=vpn.service");
    w.expect("m1: | m2: a vpn | m3: b vpn").destroy("vpn").expect("m1: | m2: | m3:");
}

#[test]
fn a_replaced_unit_moves_with_its_followers_once_it_has_somewhere_to_go() {
    let mut w = World::of(&["m1 az=a"]);
    w.start("old", "MachineMetadata=az=a").start("tail", "MachineOf=old.service").settle();
    w.start("new", "Replaces=old.service").expect("m1: new old tail");
    w.boot("m2 az=b").expect("m1: new old tail | m2:");
    w.boot("m3 az=a").expect("m1: new | m2: | m3: old tail");
}

#[test]
fn replaces_does_not_attract_and_mutual_replacement_is_ignored() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("old", "").settle().start("new", "Replaces=old.service").expect("m1: old | m2: new");

    let mut w = World::of(&["m1"]);
    w.start("a", "Replaces=b.service").start("b", "Replaces=a.service").settle();
    w.boot("m2").expect("m1: a b | m2:");
}

#[test]
fn a_refused_unit_goes_elsewhere_and_does_not_bounce_back() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("a", "").settle().refuse("a", RefusalKind::NotAdmitted).expect("m1: | m2: a");
    w.expect_reason("a", "m1 refused it: the agent says no");
    w.refuse("a", RefusalKind::NotAdmitted).expect("m1: | m2: a");
    w.lose("m2").expect("m1: a");
}

#[test]
fn a_name_that_every_host_owns_is_given_up_until_the_next_request() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("dbus", "").settle().refuse("dbus", RefusalKind::NameTaken).expect("m1: | m2: dbus");
    w.refuse("dbus", RefusalKind::NameTaken).expect("m1: | m2:");
    assert_eq!(w.cluster.placements[&name("dbus")].site, Location::Nowhere(WaitReason::NameTaken));
    w.start("dbus", "").expect("m1: dbus | m2:");
}

#[test]
fn an_unreadable_unit_and_its_followers_are_left_alone() {
    let mut w = World::of(&["m1"]);
    w.start("a", "Conflicts=c.service").start("b", "MachineOf=a.service").settle();
    w.destroy("a").cluster.unreadable.insert(name("a"));
    w.start("c", "").expect("m1: a b");
}

#[test]
fn explain_names_what_rules_out_each_machine() {
    let mut w = World::of(&["m1", "m2 az=a", "m3 az=a"]);
    w.start("db", "MachineID=m2").start("proxy", "Global=true;Conflicts=db.service log.service");
    w.start("app", "MachineMetadata=az=a;Conflicts=db.service");
    w.start("log", "MachineOf=app.service").settle();
    let verdicts = explain(&w.cluster, &w.cluster.units[&name("app")].spec);
    assert_eq!(
        verdicts.into_values().flatten().collect::<Vec<_>>(),
        [
            "MachineMetadata needs az=a, but the machine has no az",
            "for log.service in its group, \
             Conflicts would stop the global proxy.service, which does not yield",
            "for log.service in its group, \
             Conflicts would stop the global proxy.service, which does not yield",
        ]
    );
}

#[test]
fn a_large_cluster_is_not_asked_host_by_host_for_a_taken_name() {
    let mut w = World::default();
    (0..40).for_each(|n| _ = w.boot(&format!("m{n}")));
    w.start("dbus", "").settle();
    while w.cluster.assignments.contains_key(&name("dbus")) {
        w.refuse("dbus", RefusalKind::NameTaken).settle();
    }
    let placement = &w.cluster.placements[&name("dbus")];
    assert_eq!(
        (&placement.site, placement.refused_by.len()),
        (&Location::Nowhere(WaitReason::NameTaken), 16)
    );
}

#[test]
fn a_returning_machine_keeps_its_copies_until_the_whole_new_group_is_ready() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("app", "").start("log", "MachineOf=app.service").settle();
    w.lose("m1").pass().boot("m1").pass();
    let ready = status(&w.cluster.units[&name("app")], Phase::Running);
    w.cluster.reports.insert(id("m2"), [(name("app"), ready)].into());
    w.store(&plan(&w.cluster));
    assert_eq!([w.runs(&id("m1")), w.runs(&id("m2"))], [["app", "log"]; 2]);
    w.expect("m1: | m2: app log");
}

#[test]
fn the_old_copy_stays_for_good_if_the_new_ones_machine_is_lost_too() {
    let mut w = World::of(&["m1", "m2", "m3"]);
    w.start("app", "").settle().lose("m1").pass().boot("m1").lose("m2").expect("m1: app | m3:");
}

#[test]
fn a_fenced_unit_keeps_no_old_copy() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("db", "OnMachineLoss=fence").settle().lose("m1").pass().boot("m1");
    assert_eq!(w.runs(&id("m1")), [""; 0]);
}

#[test]
fn a_waiting_unit_and_its_group_stay_with_their_machine() {
    let mut w = World::of(&["m1 disk=ssd", "m2 disk=ssd"]);
    w.start("db", "OnMachineLoss=wait;MachineMetadata=disk=ssd")
        .start("log", "MachineOf=db.service");
    w.settle().lose("m1").expect("m2:");
    w.expect_reason(
        "db",
        "on m2: OnMachineLoss=wait keeps it with machine m1 until it is moved or unloaded",
    );
    w.boot("m1").expect("m1: | m2:");
    w.boot("m1 disk=ssd").start("new", "MachineID=m1;Replaces=db*").expect("m1: db log new | m2:");
}

#[test]
fn units_wait_for_an_awaited_machine_but_new_ones_are_placed() {
    let mut w = World::of(&["m1", "m2"]);
    w.start("a", "").settle().lose("m1").cluster.awaited.insert(id("m1"));
    w.start("b", "").expect("m2: b").cluster.awaited.clear();
    w.expect("m2: a b");
}
