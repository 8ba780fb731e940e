//! A failure of fleetd, etcd or D-Bus changes no workload's process.

use fleet_lab::{Lab, eventually, finish};

use crate::harness::{Cluster, PREFIX, SLEEP, TTL_SECONDS, assert_has, becomes, blueprint, signal};

/// A cluster with workloads on every host, and their processes.
struct Busy {
    c: Cluster,
    before: Vec<(usize, String, u32)>,
}

impl Busy {
    fn boot(hosts: &[&str], etcd_members: u8, etcd_flags: &[&str]) -> Self {
        let mut plan = blueprint(hosts);
        (plan.etcd_members, plan.etcd_flags) =
            (etcd_members, etcd_flags.iter().map(|&f| f.into()).collect());
        Self::on(Cluster(Lab::boot(&plan).unwrap()))
    }

    fn on(c: Cluster) -> Self {
        c.file("web@", SLEEP);
        c.unit("all", "Global=true");
        c.ctl("start all web@1 web@2 web@3");
        becomes(3 + c.hosts.len(), || c.workloads().len());
        Self { before: c.workloads(), c }
    }

    /// The cluster works again, and nothing has been restarted.
    #[track_caller]
    fn assert_unharmed(&self) {
        for host in 1..=self.c.hosts.len() {
            becomes(self.c.hosts.len(), || self.c.machines_via(host));
        }
        self.c.sync();
        becomes(vec!["active"; self.before.len()], || self.c.rows("list-units --fields=active"));
        assert_eq!(self.c.workloads(), self.before);
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn fleetd_is_restarted_killed_reloaded_and_upgraded() {
    let mut plan = blueprint(&["agent_ttl=1h"; 2]);
    let installed = tempfile::tempdir_in(&plan.binaries).unwrap();
    let install = |program: &str| {
        let source = installed.path().join("..").join(program);
        let draft = installed.path().join("new");
        std::fs::copy(source, &draft).unwrap();
        std::fs::rename(draft, installed.path().join(program)).unwrap();
    };
    ["fleetd", "fleetctl"].into_iter().for_each(install);
    plan.binaries = installed.path().into();
    let busy = Busy::on(Cluster(Lab::boot(&plan).unwrap()));
    let c = &busy.c;
    let lease = || c.etcd(&format!("get --prefix {PREFIX}alive/ --write-out fields"));
    let leases = || lease().lines().filter(|line| line.contains("Lease")).collect::<String>();
    let first_leases = leases();
    for action in ["restart", "kill --signal KILL", "kill --signal TERM", "reload", "restart"] {
        install("fleetd");
        let daemon = c.pid(1, "fleet");
        for host in 1..=2 {
            c.on(host, &format!("systemctl {action} fleet"));
        }
        becomes(true, || action == "reload" || c.pid(1, "fleet") != daemon);
        busy.assert_unharmed();
    }
    assert_eq!(leases(), first_leases);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_engines_leader_is_frozen() {
    let c = Cluster::boot(&["", "", ""]);
    let frozen = c.leader();
    c.unit("web@", "MachineID=%i");
    for host in (1..=3).filter(|&host| host != frozen) {
        c.ctl(&format!("start web@{}", c.host(host).machine_id));
    }
    let before = c.workloads();
    let daemon = c.pid(frozen, "fleet").unwrap();
    signal(daemon, "STOP");
    becomes(true, || c.leader() != frozen);
    c.file("late", SLEEP);
    c.try_via(c.leader(), "start late").ok().unwrap();
    let late = c.workloads();
    signal(daemon, "CONT");
    c.await_machines(3);
    c.sync();
    assert_eq!(c.workloads(), late);
    assert!(before.iter().all(|workload| late.contains(workload)));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn one_etcd_member_of_three_is_black_holed_frozen_or_dead() {
    let busy = Busy::boot(&["agent_ttl=10"; 3], 3, &[]);
    let c = &busy.c;
    let leader = || {
        let status = eventually(|| finish(c.etcdctl().args(["endpoint", "status"]))?.ok()).unwrap();
        &c.etcd[status.lines().position(|line| line.split(", ").nth(4) == Some("true")).unwrap()]
    };
    c.etcd[0].cut_off().unwrap();
    busy.assert_unharmed();
    c.etcd[0].reconnect().unwrap();

    let frozen = leader();
    frozen.set_frozen(true).unwrap();
    busy.assert_unharmed();
    frozen.set_frozen(false).unwrap();

    leader().power_off().unwrap();
    busy.assert_unharmed();
    c.outlast(10);
    busy.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn etcd_is_down_for_longer_than_the_ttl_while_a_daemon_restarts() {
    let busy = Busy::boot(&["", "", ""], 1, &[]);
    let c = &busy.c;
    c.etcd[0].power_off().unwrap();
    c.on(2, &format!("systemctl restart fleet && sleep {}", TTL_SECONDS + 1));
    assert_eq!(c.workloads(), busy.before);
    c.etcd[0].start().unwrap();
    busy.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn etcd_is_out_of_quota_while_a_daemon_restarts() {
    let busy = Busy::boot(&["", ""], 1, &["--quota-backend-bytes=1048576"]);
    let c = &busy.c;
    let filler = "x".repeat(100_000);
    becomes(true, || finish(c.etcdctl().args(["put", "filler", &filler])).unwrap().code != Some(0));
    assert_has(&c.ctl_fails("start web@4"), "space exceeded");
    c.on(1, "systemctl restart fleet");
    c.on(2, &format!("systemctl restart fleet && sleep {}", TTL_SECONDS + 1));
    assert_eq!(c.rows("list-units --fields=active"), ["active"; 5]);

    c.etcd("del filler");
    c.etcd(&format!("compact --physical {}", c.revision()));
    c.etcd("defrag");
    c.etcd("alarm disarm");
    busy.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn etcd_compacts_past_what_a_frozen_daemon_has_seen() {
    let busy = Busy::boot(&["", "agent_ttl=1h\ndisable_engine=true"], 1, &[]);
    let c = &busy.c;
    let daemon = c.pid(2, "fleet").unwrap();
    signal(daemon, "STOP");
    c.etcd[0].power_off().unwrap();
    c.etcd[0].start().unwrap();
    c.host(1).await_registration().unwrap();
    c.unit("late", "MachineID=22222222");
    c.ctl("start --no-block late");
    becomes(true, || c.keys("assignment/").iter().any(|key| key.contains("late")));
    c.etcd("put later than-that");
    c.etcd(&format!("compact --physical {}", c.revision()));
    signal(daemon, "CONT");
    becomes([2], || c.hosts_of("late"));
    c.ctl("destroy late");
    busy.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn records_that_cannot_be_read_are_reported_and_can_be_destroyed() {
    let busy = Busy::boot(&["resync_interval=0.5\nverbosity=1"], 1, &[]);
    let c = &busy.c;
    let id = &c.host(1).machine_id;
    let records = [
        "unit/web@1.service".into(),
        format!("assignment/{id}/web@2.service"),
        "global/all.service".into(),
    ];
    for key in records.into_iter().chain(c.keys("text/")) {
        c.etcd(&format!("put {PREFIX}{key} garbage"));
        c.await_resyncs(1, 2);
        assert_has(&c.ctl_fails("list-unit-files"), &format!("the record {key} cannot be read"));
        assert_eq!(c.workloads(), busy.before);
    }
    c.on(1, "systemctl restart fleet");
    c.await_resyncs(1, 2);
    assert_eq!(c.workloads(), busy.before);
    c.ctl("destroy all web@1 web@2 web@3");
    assert_eq!(c.layout(), "1:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_emptied_etcd_does_not_mean_that_nothing_is_desired() {
    let busy = Busy::boot(&[""], 1, &[]);
    busy.c.etcd(&format!("del --prefix {PREFIX}"));
    busy.c.await_log(1, "so they are left running");
    assert_eq!(busy.c.workloads(), busy.before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn all_machines_lose_etcd_and_return_one_by_one() {
    let busy = Busy::boot(&["", "", ""], 1, &[]);
    let c = &busy.c;
    for host in &c.hosts {
        host.cut_off().unwrap();
    }
    c.await_machines(0);
    c.host(1).reconnect().unwrap();
    becomes(true, || c.try_ctl("list-machines").stderr.matches("held for it").count() == 2);
    becomes(true, || c.ctl("explain web@3").contains("33333333 is gone, and is awaited"));
    c.host(2).reconnect().unwrap();
    c.await_machines(2);
    c.sync();
    assert_eq!(c.workloads(), busy.before);
    c.host(3).reconnect().unwrap();
    busy.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_lost_machine_returns_to_a_unit_that_had_nowhere_else_to_go() {
    let c = Cluster::boot(&["", ""]);
    c.unit("web@", "Conflicts=web@*");
    c.ctl("start web@1 web@2");
    let before = c.workloads();
    c.host(2).cut_off().unwrap();
    becomes(true, || c.ctl("explain web@2").contains("not placed: on 11111111: Conflicts"));
    c.host(2).reconnect().unwrap();
    Busy { c, before }.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn dbus_goes_away_for_longer_than_the_ttl_and_systemd_executes_again() {
    let busy = Busy::boot(&["", ""], 1, &[]);
    let c = &busy.c;
    for action in ["restart dbus", "daemon-reexec"] {
        c.on(1, &format!("systemctl {action}"));
        busy.assert_unharmed();
    }
    c.on(1, "systemctl stop dbus.socket dbus");
    becomes(true, || c.ctl("list-units").contains("unknown"));
    c.outlast(TTL_SECONDS + 1);
    c.file("new@", SLEEP);
    c.ctl("start new@1 new@2");
    assert_eq!([c.hosts_of("new@1"), c.hosts_of("new@2")], [[2], [2]]);
    c.ctl("destroy new@1 new@2");
    c.on(1, "systemctl start dbus");
    busy.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn all_machines_lose_etcd_until_the_first_lease_ends() {
    let settings =
        ["agent_ttl=30", "agent_ttl=30\ndisable_engine=true", "agent_ttl=17\ndisable_engine=true"];
    let busy = Busy::boot(&settings, 1, &[]);
    let c = &busy.c;
    for host in &c.hosts {
        host.cut_off().unwrap();
    }
    c.await_machines(2);
    c.outlast(3);
    for host in &c.hosts[..2] {
        host.reconnect().unwrap();
    }
    becomes(true, || c.try_ctl("explain web@3").stdout.contains("is awaited"));
    c.host(3).reconnect().unwrap();
    busy.assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_that_its_workload_keeps_busy_stays_registered() {
    let busy = Busy::boot(&[""], 1, &[]);
    let c = &busy.c;
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", c.pid(1, "fleet").unwrap()));
    assert_eq!(stat.unwrap().split(' ').nth(18), Some("-5"), "the daemon's niceness");
    let registration = || c.etcd(&format!("get --prefix {PREFIX}alive/ --write-out fields"));
    let lease = || registration().lines().find(|line| line.contains("Lease")).map(String::from);
    let before = lease();
    c.file("hog@", "[Service]\nExecStart=/bin/sh -c 'while :; do :; done'\n");
    c.ctl("start hog@1 hog@2 hog@3 hog@4");
    c.outlast(TTL_SECONDS + 1);
    c.ctl("destroy hog@1 hog@2 hog@3 hog@4");
    assert_eq!(lease(), before);
    busy.assert_unharmed();
}
