//! The upgrade that the docs describe: a new package on one host at a time, control hosts first.
//!
//! Two rollouts are under way throughout. Their new versions get ready only when the test opens a
//! gate, so nothing has a reason to restart while a host is upgraded.

use std::ops::RangeInclusive;
use std::path::Path;

use crate::bare::build_package;
use crate::harness::{Cluster, SLEEP, assert_has, becomes};
use crate::invocations::assert_not_restarted;

const CONTROL_HOSTS: RangeInclusive<usize> = 1..=3;
const WORKERS: RangeInclusive<usize> = 4..=5;
const ALL_HOSTS: RangeInclusive<usize> = 1..=5;

/// The fence stops units after half of `agent_ttl`. That must not happen on a busy test machine.
const SETTINGS: &str = "agent_ttl=120\nresync_interval=10";

/// Templates of which every host gets one instance.
const TEMPLATES: [Template; 8] = [
    Template { name: "plain@.service", text: SLEEP },
    Template {
        name: "fenced@.service",
        text: "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\nOnMachineLoss=fence\n",
    },
    Template {
        name: "data@.service",
        text: "[Service]\nExecStart=/bin/sleep infinity\nStateDirectory=data\n",
    },
    Template {
        name: "setup@.service",
        text: "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n",
    },
    Template {
        name: "job@.service",
        text: "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo %N >>/shared/jobs'\n",
    },
    Template { name: "idle@.socket", text: "[Socket]\nListenStream=8080\n" },
    Template { name: "idle@.timer", text: "[Timer]\nOnActiveSec=1d\n" },
    Template { name: "idle@.path", text: "[Path]\nPathExists=/none\n" },
];
/// Of those, all but the finished job are active.
const ACTIVE_INSTANCES_PER_HOST: usize = TEMPLATES.len() - 1;
/// `monitor.service` and `mnt-scratch.mount`.
const GLOBALS: usize = 2;

/// A service that logs its starts. Version 2 is ready once `/shared/gate-NAME` exists.
const GATED: &str = "[Service]\n\
    ExecStartPre=/bin/sh -c 'echo %N={{ version }} >>/shared/starts'\n\
    ExecStart=/bin/sleep infinity\n\
    [X-Fleet]\n\
    HealthCheck=exec:test {{ version }} = 1 -o -e /shared/gate-%N\n";

struct Template {
    name: &'static str,
    text: &'static str,
}

/// Which release's fleetctl to run.
#[derive(Clone, Copy)]
enum Client {
    Old,
    New,
}

impl Client {
    #[track_caller]
    fn run(self, c: &Cluster, host: usize, arguments: &str) -> String {
        match self {
            Self::Old => c.old_ctl(host, arguments),
            Self::New => c.try_via(host, arguments).ok().expect(arguments),
        }
    }
}

#[test]
#[ignore = "needs the lab and release 1: run scripts/upgrade"]
fn a_cluster_is_upgraded_host_by_host_in_mid_rollout_and_no_unit_restarts() {
    let package = build_package("99.0.0");
    let c = init_and_join();
    start_units_of_every_type(&c);
    let bystanders = c.invocations();
    begin_rollouts(&c);
    check_client(&c, Client::New, 1);

    for host in ALL_HOSTS {
        // The instance is now running version 2, and the rollout waits for its gate.
        await_starts(&c, &format!("web@{host}=2"), 1);
        await_rolling_units_active(&c);
        let before = c.invocations();
        upgrade_host(&c, host, &package);
        assert_not_restarted(&before, &c.invocations());

        check_mixed_cluster(&c, host);
        c.share(&format!("gate-web@{host}"), "").unwrap();
    }

    becomes(Vec::from_iter(CONTROL_HOSTS), || c.hosts_with_etcd_accounts());
    finish_rollouts(&c);
    for member in CONTROL_HOSTS {
        c.await_etcd_closed_to_workers(member);
        c.assert_etcd_is_closed_to(*WORKERS.end(), member);
    }
    // The authority and the certificates that are replaced here are release 1's.
    c.ctl("rotate ca --timeout 3m");
    check_client(&c, Client::Old, 1);
    assert_not_restarted(&bystanders, &c.invocations());
    assert_eq!(c.shared_text("jobs").lines().count(), ALL_HOSTS.count(), "a job ran again");
    becomes("", || c.problems());
}

#[test]
#[ignore = "needs the lab and release 1: run scripts/upgrade"]
fn a_worker_that_is_upgraded_first_keeps_to_etcd_until_the_control_host_can_serve_it() {
    let package = build_package("99.0.0");
    let c = Cluster::bare_with_release_1(&[SETTINGS; 2]);
    let [_, join_as_worker] = c.init();
    c.on(2, &join_as_worker);
    c.unit("db", "MachineID=22222222\nOnMachineLoss=fence");
    c.old_ctl(1, "start db");
    let before = c.invocations();

    upgrade_host(&c, 2, &package);
    c.await_log(2, "uses etcd until every control host is upgraded");
    assert_eq!(c.hosts_with_etcd_accounts(), [1, 2]);

    upgrade_host(&c, 1, &package);
    becomes([1], || c.hosts_with_etcd_accounts());
    c.sync();
    assert_not_restarted(&before, &c.invocations());
}

/// Makes a cluster with release 1's `fleetd init` and `fleetd join`.
fn init_and_join() -> Cluster {
    let c = Cluster::bare_with_release_1(&vec![SETTINGS; ALL_HOSTS.count()]);
    let [join_as_control, join_as_worker] = c.init();
    for host in CONTROL_HOSTS.skip(1) {
        c.on(host, &join_as_control);
    }
    for host in WORKERS {
        c.on(host, &join_as_worker);
    }
    c
}

fn start_units_of_every_type(c: &Cluster) {
    // An instance is named after the machine that it is pinned to.
    let pinned = "[X-Fleet]\nMachineID=%i\n";
    let instances = |template: &str| {
        let instance = |host| template.replace('@', &format!("@{}", c.host(host).machine_id));
        ALL_HOSTS.map(instance).collect::<Vec<_>>().join(" ")
    };

    // The socket, the timer and the path need a service to activate, though they never do.
    c.file("idle@", &format!("{SLEEP}{pinned}"));
    c.old_ctl(1, &format!("load {}", instances("idle@")));
    for Template { name, text } in TEMPLATES {
        c.file(name, &format!("{text}{pinned}"));
        c.old_ctl(1, &format!("start {}", instances(name)));
    }

    c.unit("monitor", "Global=true");
    let mount = "[Mount]\nWhat=tmpfs\nType=tmpfs\nWhere=/mnt/scratch\n[X-Fleet]\nGlobal=true\n";
    c.file("mnt-scratch.mount", mount);
    c.old_ctl(1, "start monitor mnt-scratch.mount");
    // Release 1 does not wait for globals.
    becomes(ALL_HOSTS.count() * (ACTIVE_INSTANCES_PER_HOST + GLOBALS), || c.invocations().len());
}

/// Deploys version 1 of the stacks `web` and `logs`, and begins to roll out version 2. `web` has an
/// instance for each host, and `logs` is a global.
fn begin_rollouts(c: &Cluster) {
    c.share("web@.service.j2", format!("{GATED}Conflicts=web@*\n")).unwrap();
    c.share("logs.service.j2", format!("{GATED}Global=true\n")).unwrap();
    let web = format!("unit = 'web@.service.j2'\ncount = {}", ALL_HOSTS.count());
    for (name, group) in [("web", web.as_str()), ("logs", "unit = 'logs.service.j2'")] {
        let stack = format!(
            "name = '{name}'\n\
             [vars]\nversion = 1\n\
             [update]\nmin_healthy = '0.2s'\nhealthy_deadline = '1h'\n\
             [[group]]\nname = '{name}'\n{group}\n"
        );
        c.share(&format!("{name}.toml"), stack).unwrap();
        c.old_ctl(1, &format!("apply {name}.toml"));
        c.old_ctl(1, &format!("apply {name}.toml --set version=2 --no-block"));
    }
    await_starts(c, "logs=2", 1);
}

/// How often a version of a unit, such as `web@1=2`, has been started on any host.
fn count_starts(c: &Cluster, version: &str) -> usize {
    c.shared_text("starts").lines().filter(|line| *line == version).count()
}

#[track_caller]
fn await_starts(c: &Cluster, version: &str, count: usize) {
    becomes(count, || count_starts(c, version));
}

/// Waits until `web` and `logs` are active on every host.
fn await_rolling_units_active(c: &Cluster) {
    let is_rolling = |unit: &str| unit.starts_with("web@") || unit == "logs.service";
    let count = || c.invocations().keys().filter(|(_, unit)| is_rolling(unit)).count();
    becomes(2 * ALL_HOSTS.count(), count);
}

/// Installs the new package, and waits until the new daemon has acted on all that it found.
fn upgrade_host(c: &Cluster, host: usize, package: &Path) {
    let old_daemon = c.pid(host, "fleet");
    let etcd = c.pid(host, "fleet-etcd");
    c.install_on(host, package);
    assert_ne!(c.pid(host, "fleet"), old_daemon);
    // This fails unless the daemon that runs is the program that was just installed.
    c.on(host, "test /proc/$(systemctl show --value -p MainPID fleet)/exe -ef /usr/bin/fleetd");
    let is_control_host = etcd.is_some();
    if is_control_host {
        c.host(host).await_registration().unwrap();
    }
    c.sync();
    // A member is restarted only to close it to workers, which takes every host's upgrade.
    if !c.host(host).path("/var/lib/fleet/etcd-closed").exists() {
        assert_eq!(c.pid(host, "fleet-etcd"), etcd);
    }
}

/// Checks what must hold when the hosts up to `upgraded` run the new release, and the rest the old.
fn check_mixed_cluster(c: &Cluster, upgraded: usize) {
    let last_control_host = *CONTROL_HOSTS.end();
    let first_worker = *WORKERS.start();

    if upgraded < last_control_host {
        check_client(c, Client::Old, upgraded);
        check_client(c, Client::New, last_control_host);
        check_new_option_is_refused(c, upgraded);
    } else if upgraded == last_control_host {
        check_new_option_avoids_old_worker(c, first_worker);
        assert_has(&c.ctl_fails("rotate ca"), "upgrade or remove 44444444 (host4), 55555555");
    } else if upgraded == first_worker {
        becomes([first_worker], || c.hosts_of("stateful-worker"));
    }
}

/// Reads and changes the cluster with one release's fleetctl, through the daemon on `host`.
fn check_client(c: &Cluster, client: Client, host: usize) {
    let run = |arguments: &str| client.run(c, host, arguments);
    let worker = *WORKERS.end();

    for listing in ["list-machines", "list-unit-files", "stack list --fields=name,current,latest"] {
        becomes(true, || Client::Old.run(c, host, listing) == Client::New.run(c, host, listing));
    }
    assert_has(&run("list-units"), "monitor.service");
    assert_has(&run("rollout status web"), "web");
    // An old daemon refuses to back up what a new leader has written, and host 1 is upgraded first.
    assert_has(&client.run(c, 1, "backup -"), "unit/monitor.service");

    let text = format!(
        "[Service]\nExecStart=/bin/sh -c 'echo hello; exec sleep infinity'\n\
         [X-Fleet]\nMachineID={}\n",
        c.host(worker).machine_id
    );
    c.file("probe", &text);
    run("start probe");
    assert_eq!(c.hosts_of("probe"), [worker]);
    assert_eq!(run("cat probe"), text);
    assert_has(&run("explain probe"), "running");
    assert_has(&run("status probe"), "Active: active");
    becomes(true, || run("journal probe").contains("hello"));
    assert_has(&run("events probe"), "probe.service started");

    let first_process = c.pid(worker, "probe");
    c.file("probe", &text.replace("hello", "again"));
    run("apply probe.service --min-healthy 0.2");
    assert_ne!(c.pid(worker, "probe"), first_process);
    run("destroy probe");
    assert_eq!(c.pid(worker, "probe"), None);
}

/// An old control host could not read a unit with a new option, so none may be stored.
fn check_new_option_is_refused(c: &Cluster, upgraded: usize) {
    c.unit("stateful", "Stateful=true");
    let refused = c.try_via(upgraded, "start stateful");
    assert_eq!(refused.code, Some(1), "{refused:#?}");
    assert_has(&refused.stderr, "Stateful=");
    for host in CONTROL_HOSTS {
        let is_named = refused.stderr.contains(&c.host(host).name);
        assert_eq!(is_named, host > upgraded, "host{host}: {}", refused.stderr);
    }
    assert!(!c.ctl("list-unit-files").contains("stateful.service"));
}

/// Once all control hosts are new, the option is accepted, but no old worker is given the unit.
fn check_new_option_avoids_old_worker(c: &Cluster, worker: usize) {
    c.unit("stateful", "Stateful=true");
    c.ctl("start stateful");
    assert!(CONTROL_HOSTS.contains(&c.hosts_of("stateful")[0]));

    let pinned = format!("Stateful=true\nMachineID={}", c.host(worker).machine_id);
    c.unit("stateful-worker", &pinned);
    c.ctl("start --no-block stateful-worker");
    c.sync();
    assert_has(&c.ctl("explain stateful-worker"), "too old for Stateful=");
    assert!(!c.on(worker, "ls /run/fleet/units").contains("stateful"));
}

/// Lets both rollouts end, and checks that each instance was started once for each version.
fn finish_rollouts(c: &Cluster) {
    assert_eq!(count_starts(c, "logs=2"), 1, "the global's rollout passed its closed gate");
    c.share("gate-logs", "").unwrap();
    for stack in ["web", "logs"] {
        c.old_ctl(1, &format!("rollout status {stack} --follow --timeout 2m"));
    }
    assert_eq!(c.rows("stack list --fields=name,current,state"), ["logs 2 done", "web 2 done"]);

    for version in 1..=2 {
        assert_eq!(count_starts(c, &format!("logs={version}")), ALL_HOSTS.count());
        for instance in ALL_HOSTS {
            assert_eq!(count_starts(c, &format!("web@{instance}={version}")), 1);
        }
    }
}
