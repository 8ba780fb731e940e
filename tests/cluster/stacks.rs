//! Stacks on a real cluster: what is declared, who owns it, and how parents reach children.

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes};

const QUICK: &str = "[update];min_healthy=0";

fn group(name: &str, more: &str) -> String {
    format!(";[[group]];name='{name}';unit='{name}.service.j2';{more}")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_example_is_diffed_applied_changed_and_deleted() {
    let c = Cluster::boot(&["metadata=az=a", "metadata=az=b", "metadata=az=c"]);
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples/stack")).unwrap()
    {
        let file = file.unwrap();
        c.share(file.file_name().to_str().unwrap(), std::fs::read(file.path()).unwrap()).unwrap();
    }
    assert_has(&c.ctl_fails("apply db.toml"), "db.toml:3: the parent platform does not exist");
    c.ctl("apply platform.toml");
    assert_has(&c.ctl("diff db.toml"), "db: 11 to create\n");
    c.ctl("apply db.toml");
    let (before, revision) = (c.workloads(), c.revision());
    assert_eq!((before.len(), c.hosts_of("db-master-announce@2")), (11, c.hosts_of("db-master@2")));
    assert_eq!(c.ctl("apply db.toml"), "Nothing to do for db: 11 unchanged\n");
    let diff = c.ctl("diff db.toml --set ui_port=7001 --set servers=3");
    assert_eq!(diff, c.ctl("apply --dry-run db.toml --set ui_port=7001 --set servers=3"));
    for part in [
        "  unchanged db-master@1.service\n",
        "  remove    db-server@4.service\n",
        "\n+Description=Database UI on port 7001\n",
    ] {
        assert_has(&diff, part);
    }
    assert_eq!(c.revision(), revision);

    c.ctl("apply db.toml --set ui_port=0");
    assert_eq!(
        c.workloads(),
        before.into_iter().filter(|(_, name, _)| name != "db-ui.service").collect::<Vec<_>>()
    );
    let diff = c.ctl("diff platform.toml --set version=2.2");
    ["Variable version from \"2.1\" to \"2.2\"\n", "db: 7 to change, 3 unchanged\n"]
        .iter()
        .for_each(|part| assert_has(&diff, part));
    c.ctl("apply platform.toml --set version=2.2");
    assert_has(&c.ctl("cat db-server@4"), "version 2.2");
    assert_eq!((c.workloads().len(), c.hosts_of("db-ui").len()), (10, 0));
    assert_has(&c.ctl_fails("stack delete platform"), "platform is the parent of db");
    assert_has(&c.ctl("stack delete platform --cascade --dry-run"), "db: 10 to remove\n");
    c.ctl("stack delete platform --cascade");
    assert_eq!(
        (c.layout(), c.keys("stack/"), c.keys("revision/"), c.keys("unit/")),
        ("1: | 2: | 3:".into(), vec![], vec![], vec![])
    );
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
    for (arguments, cause) in [
        ("apply key.toml", "key.toml:10: unknown field `colour`"),
        ("apply file.toml", "file.toml:12: there is no file gone.service"),
        ("apply good.toml", "b.service.j2:5: `1x` is not a boolean"),
        ("apply good.toml --set vv=1", "there is no variable vv; did you mean v?"),
        ("apply none.toml", "there is no file none.toml"),
        ("apply a.service.j2", "use the stack file that names it"),
        ("scale a.service 2", "a.service is no template"),
        ("scale a@ 2", "a@.service is neither stored nor a file here"),
        ("restart --rolling a", "a.service is not launched"),
        ("ignore a", "unit a.service does not exist"),
        ("rollout resume good", "there is no stack or rollout good"),
        ("stack delete good", "there is no stack or rollout good"),
    ] {
        assert_has(&c.ctl_fails(arguments), cause);
    }
    assert_eq!(c.revision(), revision);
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
    assert_eq!((c.story(), c.layout()), ("-c -b -a".into(), "1:".into()));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_owned_unit_is_not_taken_destroyed_or_replaced_but_can_be_stopped() {
    let c = Cluster::boot(&[""]);
    let lines = format!("{QUICK};[[group]];name='g';unit='web.service'");
    ["s", "t"].iter().for_each(|name| c.stack(name, &lines));
    c.file("web", SLEEP);
    c.file("free", SLEEP);
    c.ctl("start web free");
    let before = c.workloads();
    assert_has(&c.ctl_fails("apply s.toml"), "apply with --adopt");
    c.ctl("apply s.toml --adopt");
    c.file("web", &format!("{SLEEP}Nice=1\n"));
    for command in
        ["apply t.toml --adopt", "destroy free web", "start --replace web", "apply web.service"]
    {
        assert_has(&c.ctl_fails(command), "unit web.service belongs to the stack s");
    }
    assert_eq!(
        (c.workloads(), c.rows("list-unit-files --fields=unit,stack")),
        (before, vec!["free.service -".into(), "web.service s".into()])
    );
    c.file("web", SLEEP);
    c.ctl("stop web");
    assert_has(&c.ctl("diff s.toml"), "change    web.service (loaded to launched)");
    c.ctl("apply s.toml");
    assert_eq!(c.layout(), "1: free web");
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
    assert_eq!(
        (c.starts(), c.rows("stack list --fields=detail")),
        ("+a=2:2".into(), vec!["-".to_owned(); 4])
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn history_is_bounded_and_a_damaged_record_harms_no_unit() {
    let c = Cluster::boot(&[""]);
    c.stack("s", &format!("[vars];v='1';x='';unused=0;{QUICK}{}", group("a", "")));
    (0..14).for_each(|n| _ = c.ctl(&format!("apply s.toml --set unused={n}")));
    assert_eq!((c.rows("rollout history s").len(), c.keys("revision/").len()), (10, 10));
    c.etcd(&format!("put {PREFIX}stack/s garbage"));
    assert_has(&c.ctl_fails("stack list"), "the record stack/s cannot be read");
    c.sync();
    c.ctl("apply s.toml");
    becomes(1, || c.keys("revision/").len());
    assert_eq!(
        (c.story(), c.rows("stack list --fields=state")),
        ("+a=1:1".into(), vec!["done".into()])
    );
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
