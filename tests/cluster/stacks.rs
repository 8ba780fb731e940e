//! Stacks on a real cluster: what is declared, who owns it, and how parents reach children.

use fleet_lab::assert_transcript;

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes};

/// Lines for [`Cluster::stack`] with which a rollout does not wait for its instances to stay
/// healthy.
const QUICK: &str = "[update];min_healthy=0";

/// A group for [`Cluster::stack`], whose unit is named after it.
fn group(name: &str, more: &str) -> String {
    format!(";[[group]];name='{name}';unit='{name}.service.j2';{more}")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_example_is_diffed_applied_changed_and_deleted() {
    let c = Cluster::boot(&["metadata=az=a", "metadata=az=b", "metadata=az=c"]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples/stack");
    for file in std::fs::read_dir(example).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), c.shared().join(file.file_name())).unwrap();
    }

    // The progress of a real rollout depends on timing, so only the other commands are recorded.
    let fleetctl = c.transcript();
    fleetctl.fails("apply db.toml");
    c.ctl("apply platform.toml");
    fleetctl.succeeds("diff db.toml");
    c.ctl("apply db.toml");
    let mut before = c.workloads();
    let revision = c.revision();
    assert_eq!(before.len(), 11);
    assert_eq!(c.hosts_of("db-master-announce@2"), c.hosts_of("db-master@2"));

    fleetctl.succeeds("apply db.toml");
    let diff = fleetctl.succeeds("diff db.toml --set ui_port=7001 --set servers=3").stdout;
    assert_eq!(diff, c.ctl("apply --dry-run db.toml --set ui_port=7001 --set servers=3"));
    assert_eq!(c.revision(), revision);

    c.ctl("apply db.toml --set ui_port=0");
    before.retain(|(_, name, _)| name != "db-ui.service");
    assert_eq!(c.workloads(), before);

    fleetctl.succeeds("diff platform.toml --set version=2.2");
    c.ctl("apply platform.toml --set version=2.2");
    fleetctl.succeeds("cat db-server@4");
    assert_eq!(c.workloads().len(), 10);
    assert!(c.hosts_of("db-ui").is_empty());

    fleetctl.fails("stack delete platform");
    fleetctl.succeeds("stack delete platform --cascade --dry-run");
    c.ctl("stack delete platform --cascade");
    assert_eq!(c.layout(), "1: | 2: | 3:");
    for folder in ["stack/", "revision/", "unit/"] {
        assert!(c.keys(folder).is_empty(), "{folder}");
    }
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stack_with_any_fault_writes_nothing() {
    let c = Cluster::boot(&[""]);
    let good = format!("[vars];v='1';x='';{QUICK}{}", group("a", ""));
    c.stack("key", &format!("{good}colour='red'"));
    c.stack("file", &format!("{good}[[group]];name='b';unit='gone.service'"));
    c.stack("good", &format!("{good}{}", group("b", "")));
    c.share("b.service.j2", format!("{SLEEP}\n[X-Fleet]\nGlobal={{{{ v }}}}x\n")).unwrap();
    c.sync();
    let revision = c.revision();

    let fleetctl = c.transcript();
    for arguments in [
        "apply key.toml",
        "apply file.toml",
        "apply good.toml",
        "apply good.toml --set vv=1",
        "apply none.toml",
        "apply a.service.j2",
        "scale a.service 2",
        "scale a@ 2",
        "restart --rolling a",
        "ignore a",
        "rollout resume good",
        "stack delete good",
    ] {
        fleetctl.fails(arguments);
    }
    assert_eq!(c.revision(), revision);
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn groups_wait_for_each_other_unless_told_not_to_and_leave_in_reverse() {
    let c = Cluster::boot(&[""]);
    let beside = "update.serial=false";
    c.stack(
        "s",
        &format!(
            "[vars];v='1';x='';{QUICK}{}{}{}",
            group("a", beside),
            group("b", beside),
            group("c", "")
        ),
    );
    c.hold("1", 1);
    c.ctl("apply s.toml --no-block");
    c.await_layout("1: a b");
    c.sync();
    assert_eq!(c.layout(), "1: a b");
    c.release("1", 1);
    c.ctl("rollout status s --follow");
    c.story();
    c.ctl("stack delete s");
    assert_eq!(c.story(), "-c -b -a");
    assert_eq!(c.layout(), "1:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_owned_unit_is_not_taken_destroyed_or_replaced_but_can_be_stopped() {
    let c = Cluster::boot(&[""]);
    let lines = format!("{QUICK};[[group]];name='g';unit='web.service'");
    for name in ["s", "t"] {
        c.stack(name, &lines);
    }
    c.file("web", SLEEP);
    c.file("free", SLEEP);
    c.ctl("start web free");
    let before = c.workloads();
    let fleetctl = c.transcript();
    fleetctl.fails("apply s.toml");
    c.ctl("apply s.toml --adopt");

    c.file("web", &format!("{SLEEP}Nice=1\n"));
    fleetctl.fails("apply t.toml --adopt");
    fleetctl.fails("destroy free web");
    fleetctl.fails("start --replace web");
    fleetctl.fails("apply web.service");
    fleetctl.succeeds("list-unit-files --fields=unit,stack");
    assert_eq!(c.workloads(), before);

    c.file("web", SLEEP);
    fleetctl.succeeds("stop web");
    fleetctl.succeeds("diff s.toml");
    c.ctl("apply s.toml");
    assert_eq!(c.layout(), "1: free web");
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_child_that_fails_to_follow_is_reported_stops_no_other_and_is_retried() {
    let c = Cluster::boot(&["", ""]);
    c.stack("p", "[vars];v='1'");
    c.ctl("apply p.toml");
    for (name, vars) in
        [("a", "x='MachineID=22222222'"), ("b", "x='MachineID=11111111'"), ("c", "x='';v='own'")]
    {
        c.stack(
            name,
            &format!("parent='p';[vars];{vars};{QUICK};healthy_deadline=3{}", group(name, "")),
        );
        c.ctl(&format!("apply {name}.toml"));
    }
    c.story();
    c.hold("2", 2);
    assert_has(
        &c.ctl_fails("apply p.toml --set v=2"),
        "the child a is behind its parent; healthy_deadline (3s) has passed",
    );
    assert_eq!(c.starts(), "+a=2:2 +a=1:2 +b=2:1");
    assert_has(&c.ctl("rollout status p"), "Child a is rolled-back: behind its parent");
    assert_has(&c.ctl_fails("apply p.toml --set v=2"), "the child a is behind its parent");
    c.release("2", 2);
    c.ctl("rollout retry a");
    assert_eq!(c.starts(), "+a=2:2");
    assert_eq!(c.rows("stack list --fields=detail"), ["-"; 4]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn history_is_bounded_and_a_damaged_record_harms_no_unit() {
    let c = Cluster::boot(&[""]);
    c.stack("s", &format!("[vars];v='1';x='';unused=0;{QUICK}{}", group("a", "")));
    for n in 0..14 {
        c.ctl(&format!("apply s.toml --set unused={n}"));
    }
    assert_eq!(c.rows("rollout history s").len(), 10);
    assert_eq!(c.keys("revision/").len(), 10);
    c.etcd(&format!("put {PREFIX}stack/s garbage"));
    assert_has(&c.ctl_fails("stack list"), "the record stack/s cannot be read");
    c.sync();
    c.ctl("apply s.toml");
    becomes(1, || c.keys("revision/").len());
    assert_eq!(c.story(), "+a=1:1");
    assert_eq!(c.rows("stack list --fields=state"), ["done"]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_socket_is_changed_and_restarted_while_its_service_runs() {
    let c = Cluster::boot(&[""]);
    c.stack("s", &format!("[vars];v='1';x='';p=1;{QUICK}{}", group("a", "with=['a.socket.j2']")));
    c.share("a.socket.j2", "[Socket]\nListenStream=/run/a{{ p }}.sock\n").unwrap();
    for command in ["apply s.toml", "apply s.toml --set p=2", "restart --rolling a.socket"] {
        c.ctl(command);
        becomes(vec!["true", "true"], || c.rows("list-units --fields=ready"));
    }
    assert_has(&c.on(1, "systemctl show --property Listen a.socket"), "/run/a2.sock");
    assert_eq!(c.starts(), "+a=1:1 +a=1:1 +a=1:1");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_instance_that_finds_no_machine_is_foreseen_and_explained_while_it_waits() {
    let c = Cluster::boot(&[""]);
    c.unit("web@", "Conflicts=web@*");
    let told = c.ctl_fails("scale web@ 2 --healthy-deadline 8");
    assert_has(&told, "WARNING: web@2.service would find no machine");
    assert_has(
        &told,
        "Waiting, as web@2.service has no machine: on 11111111: Conflicts with web@1.service",
    );
    assert_eq!(c.layout(), "1:");
}
