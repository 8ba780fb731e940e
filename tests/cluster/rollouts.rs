//! Rollouts of real processes: canaries, the window, zones, failures and rollbacks.

use crate::harness::{Cluster, assert_has, becomes};

/// Notes its starts and stops in /shared/log. It is ready unless /shared/hold-VERSION-HOST exists.
/// Version `bad` cannot start, and `crash` dies once it is ready.
pub const LOGGING: &str = "[Service]\n\
    ExecStartPre=/bin/sh -c 'echo +%N={{ v }}:%H >>/shared/log; test {{ v }} != bad'\n\
    ExecStart=/bin/sh -c 'test {{ v }} != crash && exec sleep infinity; sleep 1; exit 3'\n\
    ExecStop=/bin/sh -c 'echo -%N >>/shared/log'\n\
    [X-Fleet]\nHealthCheck=exec:! test -e /shared/hold-{{ v }}-$(cat /proc/sys/kernel/hostname)\n{{ x }}\n";

const ZONES: [&str; 3] = ["metadata=az=b", "metadata=az=a", "metadata=az=c"];

impl Cluster {
    /// Writes NAME.toml from lines that are separated by `;`. Each `.j2` file that it names gets
    /// [`LOGGING`].
    pub fn stack(&self, name: &str, lines: &str) {
        self.share(
            &format!("{name}.toml"),
            format!("name = '{name}'\n{}\n", lines.replace(';', "\n")),
        )
        .unwrap();
        lines
            .split('\'')
            .filter(|word| word.ends_with(".j2"))
            .for_each(|file| _ = self.share(file, LOGGING).unwrap());
    }

    /// The starts and stops since the last call.
    pub fn story(&self) -> String {
        let log = self.shared_text("log");
        self.share("log", "").unwrap();
        log.replace("host", "").split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The starts alone, since the last call of this or of [`Self::story`].
    pub fn starts(&self) -> String {
        self.story().split(' ').filter(|line| line.starts_with('+')).collect::<Vec<_>>().join(" ")
    }

    /// Keeps the version from getting ready on the host.
    pub fn hold(&self, version: &str, host: usize) {
        self.share(&format!("hold-{version}-host{host}"), "").unwrap();
    }

    /// Lets the version get ready on the host, after a [`Self::hold`].
    pub fn release(&self, version: &str, host: usize) {
        std::fs::remove_file(self.shared().join(format!("hold-{version}-host{host}"))).unwrap();
    }

    /// Waits until `rollout status` prints `part`.
    #[track_caller]
    pub fn await_status(&self, stack: &str, part: &str) {
        becomes(true, || self.try_ctl(&format!("rollout status {stack}")).stdout.contains(part));
    }
}

/// The stack `s` with that many of `web@`, on version 1.
fn with_web(hosts: &[&str], count: u32, options: &str, update: &str) -> Cluster {
    let c = Cluster::boot(hosts);
    let group = "[[group]];name='web';unit='web@.service.j2';count='n'";
    c.stack("s", &format!("[vars];v='1';n={count};x='{options}';[update];zone_key='az';min_healthy=0.2;{update};{group}"));
    c.ctl("apply s.toml --promote auto --max-in-flight 1");
    c.story();
    c
}

/// Boots three zones, and applies version 1 of the stack `s`, which has the global `log`.
fn with_global(update: &str) -> Cluster {
    let c = Cluster::boot(&ZONES);
    let group = "[[group]];name='log';unit='log.service.j2'";
    c.stack(
        "s",
        &format!(
            "[vars];v='1';x='Global=true';[update];zone_key='az';min_healthy=0.2;{update};{group}"
        ),
    );
    c.ctl("apply s.toml");
    assert_eq!(c.story(), "+log=1:2 +log=1:1 +log=1:3");
    c
}

fn exit_and_errors(child: std::process::Child) -> (Option<i32>, String) {
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into())
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn instances_go_in_place_zone_by_zone_and_the_surplus_last_but_not_the_ignored() {
    let c = with_web(&ZONES, 5, "", "");
    c.ctl("ignore web@3");
    assert_eq!(c.layout(), "1: web@1 web@4 | 2: web@2 web@5 | 3: web@3");
    let told = c.ctl("apply s.toml --set v=2 --set n=4");
    assert_eq!(c.story(), "-web@2 +web@2=2:2 -web@1 +web@1=2:1 -web@4 +web@4=2:1 -web@5");
    assert_has(&told, "Revision 2 of s: 3 to change, 1 to remove, 1 ignored\n");
    assert_has(&told, "web in az=b: 2 of 2 done\n");
    c.ctl("unignore web@3");
    let screen = c.on(
        1,
        "cd /shared; TERM=xterm script -qec 'fleetctl apply s.toml --set v=2 --set n=4' /dev/null",
    );
    assert_has(&screen, "web in az=c [>>>>>>>>>>>>>>>>>>>>] 0/1");
    assert_eq!(c.story(), "-web@3 +web@3=2:3");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_window_slides_past_an_instance_that_is_not_ready_but_not_into_the_next_zone() {
    let c = with_web(
        &["metadata=az=a", "metadata=az=a", "metadata=az=a", "metadata=az=b"],
        4,
        "Conflicts=web@*",
        "canaries=0;max_in_flight=2",
    );
    c.hold("2", 1);
    c.ctl("apply s.toml --set v=2 --no-block");
    c.await_status("s", "az=a\t2/3");
    c.sync();
    let starts = c.starts();
    assert!(starts.len() == "+web@1=2:1 ".len() * 3 - 1 && !starts.contains(":4"), "{starts}");
    assert_has(&c.ctl("rollout status s"), "web@1.service on 11111111 is unhealthy: HealthCheck=");
    c.release("2", 1);
    c.ctl("rollout status s --follow");
    assert_eq!(c.starts(), "+web@2=2:4");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_canary_that_fails_crashes_restarts_or_stays_unready_is_rolled_back() {
    let c = with_web(&ZONES, 3, "", "");
    let others = || [c.pid(1, "web@1"), c.pid(3, "web@3")];
    let before = others();
    c.hold("slow", 2);
    for (flags, version, cause) in [
        (
            "",
            "bad",
            "web@2.service on 22222222 has failed: a command such as ExecStartPre= failed (exit-code) (systemd: failed/failed)",
        ),
        ("--min-healthy 40", "crash", "its process exited with status 3"),
        (
            "--healthy-deadline 3",
            "slow",
            "healthy_deadline (3s) has passed, and web@2.service on 22222222 is unhealthy",
        ),
    ] {
        assert_has(&c.ctl_fails(&format!("apply s.toml --set v={version} {flags}")), cause);
        assert_eq!(c.starts(), format!("+web@2={version}:2 +web@2=1:2"));
    }
    c.ctl("apply s.toml --set v=2 --promote manual");
    // With its daemon frozen, no report shows the unit down.
    let daemon = c.pid(2, "fleet").unwrap();
    crate::harness::signal(daemon, "STOP");
    c.on(2, "systemctl restart web@2");
    crate::harness::signal(daemon, "CONT");
    c.await_status("s", "is rolled-back");
    assert_has(
        &c.ctl("rollout history s"),
        "web@2.service on 22222222 has restarted since it got ready",
    );
    assert_eq!(others(), before);
    assert_eq!(c.starts(), "+web@2=2:2 +web@2=2:2 +web@2=1:2");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_late_failure_pauses_and_is_resumed_or_undone() {
    let c = with_web(&ZONES, 3, "", "on_failure='pause';healthy_deadline=4");
    c.hold("2", 1);
    c.ctl_fails("apply s.toml --set v=2");
    assert_eq!(c.starts(), "+web@2=2:2 +web@1=2:1");
    assert_eq!(c.rows("stack list --fields=current,state"), ["1 paused"]);
    c.ctl("rollout undo s");
    assert_eq!(c.starts(), "+web@1=1:1 +web@2=1:2");
    c.ctl_fails("rollout retry s");
    c.release("2", 1);
    c.ctl("rollout resume s");
    assert_eq!(c.starts(), "+web@2=2:2 +web@1=2:1 +web@3=2:3");
    c.ctl("rollout undo s");
    assert_eq!(c.starts(), "+web@2=1:2 +web@1=1:1 +web@3=1:3");
    assert_eq!(
        c.rows("rollout history s --fields=purpose,state"),
        ["apply done", "apply rolled-back", "apply done", "undo done"]
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rollout_waits_for_promotion_and_while_paused_and_gives_way_only_to_supersede() {
    let c = with_web(&ZONES, 3, "", "promote='manual'");
    assert_has(
        &c.ctl("apply s.toml --set v=2"),
        "is awaiting promotion. Go on with `fleetctl rollout promote s`",
    );
    assert_has(
        &c.try_via(2, "apply s.toml --set v=3").stderr,
        "revision 2 of s is awaiting-promotion",
    );
    c.stack(
        "t",
        "[vars];v='1';x='';[update];min_healthy=0;[[group]];name='g';unit='beside.service.j2'",
    );
    c.ctl("apply t.toml");
    c.ctl("rollout pause s");
    c.ctl("rollout promote s");
    c.sync();
    assert_eq!(c.starts(), "+web@2=2:2 +beside=1:1");
    c.hold("2", 1);
    let first = c.spawn_ctl("rollout resume s");
    c.await_status("s", "is unhealthy");
    c.ctl("apply s.toml --set v=3 --supersede --promote auto");
    assert_eq!(exit_and_errors(first).0, Some(1));
    assert_eq!(c.starts(), "+web@1=2:1 +web@1=3:1 +web@2=3:2 +web@3=3:3");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_instance_leaves_its_machine_only_for_new_constraints_that_another_meets() {
    let c = with_web(&ZONES, 2, "", "");
    assert_has(
        &c.ctl_fails("apply s.toml --set x=Resources=gpu=1"),
        "would find no machine: on 3 machines: Resources needs gpu=1",
    );
    assert_eq!(c.story(), "");
    c.ctl("apply s.toml --set x=MachineMetadata=az!=a");
    c.await_layout("1: web@1 | 2: | 3: web@2");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn killing_the_cli_and_the_leader_repeats_and_skips_nothing() {
    let c = with_web(&ZONES, 3, "", "");
    for host in 1..=3 {
        c.hold("2", host);
    }
    let mut cli = c.spawn_ctl("apply s.toml --set v=2");
    c.await_status("s", "web@2.service on 22222222 is unhealthy");
    cli.kill().unwrap();
    cli.wait().unwrap();
    for (host, next) in [
        (2, "web@1.service on 11111111 is unhealthy"),
        (1, "web@3.service on 33333333 is unhealthy"),
        (3, "is done"),
    ] {
        let leader = c.leader();
        c.on(leader, "systemctl kill --signal KILL --kill-who main fleet");
        // The daemon that comes back has its lease still, so the key goes too.
        c.etcd(&format!("del {}leader", crate::harness::PREFIX));
        c.release("2", host);
        c.await_status("s", next);
    }
    assert_eq!(c.story(), "-web@2 +web@2=2:2 -web@1 +web@1=2:1 -web@3 +web@3=2:3");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_loss_of_the_leaders_machine_with_an_instance_in_flight_is_repaired() {
    let c = with_web(&ZONES, 3, "", "");
    let leader = c.leader();
    c.hold("2", leader);
    c.ctl("apply s.toml --set v=2 --no-block");
    c.await_status("s", "is unhealthy");
    c.host(leader).power_off().unwrap();
    assert_has(&c.ctl("rollout status s --follow"), "Revision 2 of s is done");
    let starts = c.starts();
    let hashes = c.rows("list-units --fields=hash,ready");
    assert_eq!(starts.matches("=2:").count(), 4, "{starts}");
    assert_eq!(hashes.len(), 3, "{starts}");
    assert!(
        hashes
            .iter()
            .all(|row| *row == format!("{} true", c.rows("list-unit-files --fields=hash")[0])),
        "{hashes:?}"
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_stops_no_fenced_instance_while_the_window_is_full() {
    let c = with_web(&ZONES, 3, "OnMachineLoss=fence", "");
    c.hold("2", 2);
    c.ctl("apply s.toml --set v=2 --no-block");
    c.await_status("s", "is unhealthy");
    c.ctl("drain 3 --no-block");
    c.ctl("uncordon 1");
    c.outlast(2);
    assert_eq!(c.story(), "-web@2 +web@2=2:2");
    c.release("2", 2);
    c.ctl("rollout status s --follow");
    c.ctl("drain 3");
    let story = c.story();
    let mut events = story.split(' ').enumerate();
    assert!(events.all(|(at, event)| event.starts_with(['-', '+'][at % 2])), "{story}");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_global_rolls_and_rolls_back_machine_by_machine() {
    let c = with_global("healthy_deadline=6");
    c.ctl("apply s.toml --set v=2");
    assert_eq!(c.story(), "-log +log=2:2 -log +log=2:1 -log +log=2:3");
    c.hold("3", 1);
    let apply = c.spawn_ctl("apply s.toml --set v=3");
    c.await_status("s", "is unhealthy");
    assert_has(&c.ctl_fails("stop log"), "the global log.service is partly rolled out");
    assert_eq!(exit_and_errors(apply).0, Some(1));
    assert_eq!(c.starts(), "+log=3:2 +log=3:1 +log=2:1 +log=2:2");
    c.ctl("restart --rolling log");
    becomes(0, || c.keys("staged/").len());
    c.sync();
    assert_eq!(c.starts(), "+log=2:2 +log=2:1 +log=2:3");
    c.ctl("stack delete s");
    assert_eq!(c.layout(), "1: | 2: | 3:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_machine_that_is_lost_with_a_global_in_flight_fails_the_rollout() {
    let c = with_global("");
    c.hold("2", 3);
    let apply = c.spawn_ctl("apply s.toml --set v=2");
    c.await_status("s", "is unhealthy");
    c.host(3).power_off().unwrap();
    let (code, errors) = exit_and_errors(apply);
    assert_has(&errors, "machine 33333333 was lost while log.service was being updated there");
    c.host(3).power_on().unwrap();
    becomes(true, || c.shared_text("log").contains("+log=1:host3"));
    c.await_layout("1: log | 2: log | 3: log");
    assert_eq!(code, Some(1));
    assert_eq!(c.starts(), "+log=2:2 +log=2:1 +log=2:3 +log=1:1 +log=1:2 +log=1:3");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_template_is_scaled_rolled_and_restarted_without_a_stack() {
    let c = Cluster::boot(&["", ""]);
    let write =
        |version| c.file("web@", &LOGGING.replace("{{ v }}", version).replace("{{ x }}", ""));
    write("1");
    c.ctl("scale web@.service 3");
    assert_eq!(c.layout(), "1: web@1 web@3 | 2: web@2");
    c.ctl("stop web@3");
    c.story();
    write("bad");
    c.ctl_fails("apply web@.service");
    assert_has(&c.ctl("cat web@"), "+%N=1:");
    write("2");
    c.ctl("apply web@.service --min-healthy 0.2");
    assert_eq!(c.starts(), "+web@1=bad:1 +web@1=1:1 +web@1=2:1 +web@2=2:2");
    c.ctl("restart --rolling --canaries 0 web@");
    assert_eq!(c.story(), "-web@1 +web@1=2:1 -web@2 +web@2=2:2");
    c.ctl("scale web@ 1");
    assert_eq!(c.rows("list-unit-files --fields=unit"), ["web@.service", "web@1.service"]);
    assert_eq!(c.rows("rollout status --fields=name,state"), ["web@.service done"]);
    assert_eq!(c.rows("stack list").len(), 0);
}
