//! A stack's groups with `run = "once"`.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const STACK: &str = r#"
name = "app"
[vars]
schema = 1
[update]
min_healthy = "0s"
healthy_deadline = "8s"
[[group]]
name = "migrate"
unit = "migrate.service.j2"
run = "once"
[[group]]
name = "web"
unit = "web.service.j2"
"#;

/// It fails if there is a file `bad-N`, and waits while there is a file `slow`.
const MIGRATE: &str = "[Service]\nExecStart=/bin/sh -c 'echo {{ schema }} >>/shared/starts; \
    while [ -e /shared/slow ]; do sleep 0.1; done; \
    if [ -e /shared/bad-{{ schema }} ]; then echo no such column; exit 4; fi'\n";

fn write_stack(c: &Cluster) {
    c.share("app.toml", STACK).unwrap();
    c.share("migrate.service.j2", MIGRATE).unwrap();
    let web = "Environment=SCHEMA={{ schema }}\n[X-Fleet]\nWaitFor=migrate.service\n";
    c.share("web.service.j2", format!("{SLEEP}{web}")).unwrap();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_version_succeeds_once_whatever_happens_afterwards() {
    let c = Cluster::boot(&["", "", ""]);
    write_stack(&c);
    c.ctl("apply app.toml");
    c.ctl("apply app.toml --set schema=2");

    c.ctl("rollout undo app");
    c.ctl("apply app.toml --set schema=2");
    c.ctl("apply app.toml --set schema=1");
    c.ctl("restart migrate");
    let home = || c.rows("list-unit-files --fields=target")[0][..1].parse::<usize>().unwrap();
    let drained = home();
    c.ctl(&format!("drain host{drained}"));
    c.ctl(&format!("uncordon host{drained}"));
    let rebooted = home();
    c.host(rebooted).power_off().unwrap();
    c.host(rebooted).power_on().unwrap();
    c.host(rebooted).await_registration().unwrap();
    c.on(c.leader(), "systemctl kill --signal KILL fleet; systemctl restart fleet");
    becomes(["migrate.service true", "web.service true"], || {
        c.rows("list-units --fields=unit,ready")
    });
    c.sync();
    assert_eq!(c.shared_text("starts"), "1\n2\n");

    c.ctl("run migrate");
    assert_eq!(c.shared_text("starts"), "1\n2\n1\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_failure_shows_its_output_and_changes_no_later_group_and_a_slow_run_is_waited_for() {
    let c = Cluster::boot(&[""]);
    write_stack(&c);
    c.ctl("apply app.toml");
    let web = c.pid(1, "web");

    c.share("bad-2", "").unwrap();
    let complaint = c.ctl_fails("apply app.toml --set schema=2");
    assert_has(&complaint, "its process exited with status 4");
    assert_has(&complaint, "The output of migrate.service, run 2:\n  no such column\n");
    assert_eq!((c.pid(1, "web"), c.problems()), (web, String::new()));

    c.in_shared("rm bad-2; touch slow");
    c.ctl("apply app.toml --set schema=2 --no-block");
    c.await_running("migrate");
    c.on(1, "systemctl restart fleet");
    c.outlast(10);
    assert_eq!(c.pid(1, "web"), web);
    c.in_shared("rm slow");
    c.ctl("rollout status app --follow");
    assert_ne!(c.pid(1, "web"), web);
    assert_eq!(c.shared_text("starts"), "1\n2\n2\n");
    assert_eq!(c.run_states("migrate"), ["succeeded", "failed", "succeeded"]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_undo_lets_a_running_migration_finish() {
    let c = Cluster::boot(&[""]);
    write_stack(&c);
    c.ctl("apply app.toml");
    c.share("slow", "").unwrap();
    c.ctl("apply app.toml --set schema=2 --no-block");
    c.await_running("migrate");
    c.ctl("rollout undo app --no-block");
    c.outlast(10);
    c.in_shared("rm slow");
    becomes(true, || c.ctl("rollout status app").contains("rolled-back"));
    assert_eq!(c.run_states("migrate"), ["succeeded"; 2]);
    assert_eq!(c.shared_text("starts"), "1\n2\n");
}
