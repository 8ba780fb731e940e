//! How the agent treats systemd.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const INSTALL: &str = "[Install]\nWantedBy=lab.target\n";
const MAIN_PID: &str = "systemctl show --property MainPID --value web";

fn log(words: &str) -> String {
    format!("/bin/sh -c 'echo {words} >>/shared/log'")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_slow_stop_finishes_under_the_old_definition_on_replace_and_on_destroy() {
    let c = Cluster::boot(&[""]);
    let version = |v: &str| {
        let [start, stop, post] = ["start", "stop", "post"].map(|hook| log(&format!("{v}-{hook}")));
        format!(
            "{SLEEP}ExecStartPre={start}\nExecStop=/bin/sleep 7\nExecStop={stop}\nExecStopPost={post}\n"
        )
    };
    c.file("web", &version("old"));
    c.ctl("start web");
    c.file("web", &version("new"));
    c.ctl("start --replace --no-block web");
    // Another unit's reload, in the middle of the stop, must not lose the remaining hooks.
    c.file("other", &format!("{SLEEP}{INSTALL}"));
    c.ctl("start other");
    c.ctl("start web");
    assert_eq!(c.shared_text("log"), "old-start\nold-stop\nold-post\nnew-start\n");
    c.ctl("destroy web other");
    assert!(c.shared_text("log").ends_with("new-start\nnew-stop\nnew-post\n"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rejected_unit_and_an_endless_stop_delay_no_other() {
    let c = Cluster::boot(&[""]);
    c.file("slow", &format!("{SLEEP}ExecStop=/bin/sleep infinity\nTimeoutStopSec=infinity\n"));
    c.file("bad", "[Service]\nExecStart=/bin/true\nExecStart=/bin/true\n");
    c.file("good@", SLEEP);
    c.ctl("start slow good@1");
    c.ctl("destroy --no-block slow good@1");

    let started = c.try_ctl("start bad good@2");
    assert_eq!(started.code, Some(1));
    assert_has(
        &started.stderr,
        "Unit bad.service failed on 11111111.../10.77.0.1: systemd rejects",
    );
    assert_has(&started.stdout, "Unit good@2.service launched");
    becomes(
        [
            "bad.service bad-setting inactive",
            "good@2.service loaded active",
            "slow.service loaded deactivating",
        ],
        || c.rows("list-units --fields=unit,load,active"),
    );
    c.file("bad", SLEEP);
    c.ctl("start --replace bad");
    c.ctl("destroy good@2");
    assert_eq!(c.layout(), "1: bad slow");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_name_that_the_host_owns_is_refused_and_its_unit_is_untouched() {
    let c = Cluster::boot(&["", ""]);
    c.on(1, &format!("printf '{SLEEP}' >/run/systemd/system/runtime.service"));
    c.host(1).write("/etc/systemd/system/local@.service", SLEEP).unwrap();
    c.on(1, "systemd-run --unit transient sleep infinity && systemctl start runtime local@1");
    let before = c.workloads();
    let bus = c.pid(1, "dbus");

    c.file("dbus", SLEEP);
    let refusal = c.ctl_fails("start dbus");
    assert_has(&refusal, "Unit dbus.service failed: on 2 machines: the host has its own unit");
    assert_has(&c.ctl("explain dbus"), "/systemd/system/dbus.service");
    c.unit("systemd-journald", "Global=true");
    c.ctl("start --no-block systemd-journald");
    becomes(["inactive refused"; 2], || c.rows("list-units --fields=active,sub"));
    assert_has(&c.ctl_fails("start systemd-journald"), "the host has its own unit");
    c.file("alias", &format!("{SLEEP}[Install]\nAlias=dbus.service\n"));
    assert_has(&c.ctl_fails("start alias"), "named in Alias=");

    for name in ["runtime", "local@1", "transient"] {
        c.file(name, SLEEP);
        let started = c.try_ctl(&format!("start {name}"));
        assert_has(&started.stderr, "not on 11111111: the host has its own unit");
        assert_has(&started.ok().unwrap(), "launched on 22222222");
        c.ctl(&format!("destroy {name}"));
    }
    c.ctl("destroy dbus systemd-journald alias");
    assert_eq!(c.workloads(), before);
    assert_eq!(c.pid(1, "dbus"), bus);
    assert_eq!(c.on(1, "cat /run/systemd/system/runtime.service"), SLEEP);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_name_that_the_host_takes_over_later_is_let_go_without_a_stop() {
    let c = Cluster::boot(&[""]);
    c.file("web", SLEEP);
    c.ctl("start web");
    c.host(1).write("/etc/systemd/system/web.service", SLEEP).unwrap();
    c.on(1, "systemctl daemon-reload && systemctl restart web");
    let hosts_own = c.workloads();
    c.ctl("destroy web");
    assert_eq!(c.workloads(), hosts_own);
    assert_eq!(c.on(1, "ls /run/fleet/units"), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_update_reloads_before_the_stop_only_if_the_stop_stays_the_same() {
    let c = Cluster::boot(&[""]);
    // The stop says which definition systemd has at that moment, and then waits to be let through.
    let script = "systemctl show --property Description --value web >>/shared/log
        until [ -e /shared/gate ]; do sleep 0.05; done";
    c.share("stop", script).unwrap();
    c.share("gate", "").unwrap();
    let write_version = |version: u32, options: &str| {
        let service = format!("ExecStart=/bin/sleep {version}000\nExecStop=/bin/sh /shared/stop");
        let unit = format!("[Unit]\nDescription=v{version}");
        c.file("web", &format!("{unit}\n[Service]\n{service}\n{options}\n{INSTALL}"));
    };
    let command = || c.on(1, &format!("tr '\\0' ' ' </proc/$({MAIN_PID})/cmdline"));
    write_version(1, "");
    c.ctl("start web");

    write_version(2, "");
    c.ctl("start --replace web");
    assert_eq!(c.shared_text("log"), "v2\n");
    assert_has(&command(), "sleep 2000");

    write_version(3, "KillSignal=SIGINT");
    c.ctl("start --replace web");
    assert_eq!(c.shared_text("log"), "v2\nv2\n");
    assert_has(&command(), "sleep 3000");

    // A daemon that finds the new text over the old process must not take that for the new version.
    c.on(1, "rm /shared/gate");
    write_version(4, "KillSignal=SIGINT");
    c.ctl("start --replace --no-block web");
    becomes("v2\nv2\nv4\n", || c.shared_text("log"));
    c.on(1, "systemctl kill --signal KILL fleet; systemctl restart fleet; touch /shared/gate");
    becomes(Some(0), || c.try_ctl("start web").code);
    assert_has(&command(), "sleep 4000");
    assert_has(&c.on(1, "systemctl show --property WantedBy web"), "lab.target");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn plain_units_need_no_reload_and_a_batch_needs_one() {
    let c = Cluster::boot(&[""]);
    let reloads = || c.host(1).reloads().unwrap();
    let all = (1..=12).map(|n| format!("web@{n}")).collect::<Vec<_>>().join(" ");
    c.file("web@", SLEEP);
    for verb in ["start", "stop", "start", "restart", "destroy"] {
        c.ctl(&format!("{verb} {all}"));
    }
    assert_eq!(reloads(), 0);

    c.file("web@", &format!("{SLEEP}{INSTALL}"));
    c.ctl(&format!("start {all}"));
    assert_eq!(reloads(), 1);
    c.ctl(&format!("stop {all}"));
    c.ctl(&format!("start {all}"));
    assert_eq!(reloads(), 1);

    c.file("web@", &format!("[Service]\nExecStart=/bin/sleep 999\n{INSTALL}"));
    c.ctl(&format!("start --replace {all}"));
    assert_eq!(reloads(), 2);
    assert_has(&c.on(1, "systemctl show --property ExecStart web@7"), "sleep 999");
    c.ctl(&format!("destroy {all}"));
    assert_eq!(reloads(), 3);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn install_links_take_effect_and_go_with_the_unit() {
    let c = Cluster::boot(&[""]);
    c.file("hello", SLEEP);
    let install = "[Install]\nWantedBy=hello.service lab.target\nAlias=%p-alias.service\n";
    c.file("helper", &format!("{SLEEP}{install}[X-Fleet]\nMachineOf=hello.service\n"));
    c.ctl("load hello helper");
    assert_eq!(c.on(1, "systemctl is-enabled helper"), "enabled-runtime\n");
    assert_has(&c.on(1, "systemctl show --property Wants lab.target"), "helper.service");
    c.ctl("start hello");
    c.await_layout("1: hello helper");
    assert_eq!(c.on(1, "systemctl is-active helper-alias"), "active\n");

    c.ctl("destroy helper");
    assert_eq!(c.on(1, "find /run/systemd/system -name 'helper*'"), "");
    assert!(!c.on(1, "systemctl show --property Wants hello lab.target").contains("helper"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_finished_oneshot_runs_again_only_when_restarted() {
    let c = Cluster::boot(&["resync_interval=0.3\nverbosity=1"]);
    c.file("once", &format!("[Service]\nType=oneshot\nExecStart={}\n", log("ran")));
    c.ctl("start once");
    c.await_resyncs(1, 2);
    c.on(1, "systemctl restart fleet");
    c.sync();
    c.on(1, "systemctl kill --signal KILL fleet && systemctl daemon-reexec");
    c.host(1).await_registration().unwrap();
    c.ctl("start once");
    c.await_resyncs(1, 2);
    assert_eq!(c.shared_text("log"), "ran\n");
    assert_eq!(c.rows("list-units --fields=active,sub"), ["inactive dead"]);
    c.ctl("restart once");
    assert_eq!(c.shared_text("log"), "ran\nran\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_oneshot_that_its_group_pulls_in_runs_once_and_its_removal_stops_nothing() {
    let c = Cluster::boot(&[""]);
    c.file("a-migrate", &format!("[Service]\nType=oneshot\nExecStart={}\n", log("ran")));
    c.file("app", &format!("[Unit]\nRequires=a-migrate.service\nAfter=a-migrate.service\n{SLEEP}"));
    c.ctl("start a-migrate app");
    let before = c.workloads();
    c.ctl("destroy a-migrate");
    assert_eq!(c.shared_text("log"), "ran\n");
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_that_systemd_stops_with_its_dependency_comes_back_with_it() {
    let c = Cluster::boot(&[""]);
    c.file("db", SLEEP);
    c.file(
        "app",
        &format!(
            "[Unit]\nBindsTo=db.service\nAfter=db.service\n{SLEEP}[X-Fleet]\nMachineOf=db.service\n"
        ),
    );
    c.ctl("start db app");
    c.file("db", "[Service]\nExecStart=/bin/sleep 999\n");
    for command in ["start --replace db", "restart db"] {
        c.ctl(command);
        c.await_layout("1: app db");
    }
    c.ctl("stop db");
    c.sync();
    assert_eq!(c.layout(), "1:");
    assert_has(&c.ctl("explain app"), "it depends on db.service, which was stopped");
    c.ctl("start db");
    c.await_layout("1: app db");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_started_before_what_it_requires_starts_when_that_arrives() {
    let c = Cluster::boot(&[""]);
    c.file("app", &format!("[Unit]\nRequires=sidekick.service\n{SLEEP}"));
    c.unit("sidekick", "MachineOf=app.service");
    assert_has(&c.ctl_fails("start app"), "sidekick.service not found");
    c.ctl("start sidekick");
    c.await_layout("1: app sidekick");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_service_that_its_socket_keeps_starting_can_be_replaced() {
    let c = Cluster::boot(&[""]);
    c.file(
        "echo.socket",
        "[Socket]\nListenDatagram=/run/echo\n[X-Fleet]\nMachineOf=echo.service\n",
    );
    let version = |seconds| {
        format!("[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/bin/sleep {seconds}\n")
    };
    c.file("echo", &version(888));
    c.ctl("load echo");
    c.ctl("start echo.socket");
    // The service never reads this, so the socket is always ready.
    c.on(1, "logger --socket /run/echo --udp hello");
    c.await_layout("1: echo");
    c.file("echo", &version(999));
    c.ctl("load --replace echo");
    becomes("active\n", || c.on(1, "systemctl is-active echo.socket || true"));
    c.on(1, "logger --socket /run/echo --udp hello");
    becomes(true, || c.on(1, "systemctl status echo || true").contains("sleep 999"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn replacing_a_dependency_that_is_only_loaded_brings_its_dependent_back() {
    let c = Cluster::boot(&[""]);
    c.file(
        "app",
        &format!("[Unit]\nRequires=side.service\n{SLEEP}[X-Fleet]\nMachineOf=side.service\n"),
    );
    c.file("side", SLEEP);
    c.ctl("load side");
    c.ctl("start app");
    c.file("side", "[Service]\nExecStart=/bin/sleep 999\n");
    c.ctl("load --replace side");
    c.await_layout("1: app side");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_reload_that_systemd_refuses_holds_up_only_the_unit_that_needs_it() {
    let c = Cluster::boot(&[""]);
    c.file("web", &format!("{SLEEP}{INSTALL}"));
    c.file("other", SLEEP);
    c.ctl("start web");
    // systemd wants 16 MiB free in /run before it reloads.
    c.on(1, "mount -o remount,size=32M /run && fallocate --length 20M /run/ballast");
    c.file("web", &format!("[Service]\nExecStart=/bin/sleep 999\n{INSTALL}"));
    assert_has(&c.ctl_fails("start --replace web"), "systemd refuses to reload");
    c.ctl("start other");
    c.on(1, "rm /run/ballast");
    c.ctl("start web");
    assert_has(&c.on(1, "systemctl status web"), "sleep 999");
}
