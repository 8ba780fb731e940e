//! With fleet v1.0.0's own binaries, from the folder that `PEER_BIN` names.

use fleet_lab::finish;

use crate::harness::{Cluster, SLEEP, assert_has, becomes, optional_folder};
use crate::import::{IMPORT, boot_without_starting_fleetd, start_fleetd};

/// Puts the binaries in `/shared/old`, or says that there are none.
fn with_peer(boot: impl FnOnce() -> Cluster) -> Option<Cluster> {
    let folder = optional_folder("PEER_BIN", "fleet v1.0.0's fleetd and fleetctl")?;
    let c = boot();
    finish(c.on_network("cp").arg("-rL").arg(folder).arg(c.shared().join("old")))
        .unwrap()
        .ok()
        .unwrap();
    Some(c)
}

fn old(c: &Cluster, arguments: &str) -> String {
    c.on(1, &format!("cd /shared && old/fleetctl {arguments}"))
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn fleets_client_drives_this_daemon_and_both_clients_print_the_same() {
    let Some(c) = with_peer(|| Cluster::boot(&["metadata=az=a,role=web", ""])) else { return };
    let continued =
        "[Unit]\nDescription=Wéb %i\n\n[Service]\nExecStart=/bin/sleep \\\n  infinity\n";
    c.file("web@", continued);
    c.unit("all", "Global=true");
    c.unit("pinned", "MachineID=22222222");
    let many: Vec<_> = (1..=120).map(|n| format!("web@{n}")).collect();
    old(&c, &format!("load {}", many.join(" ")));
    old(&c, "submit web@.service");
    old(&c, "start web@7 all");
    becomes(3, || c.workloads().len());
    assert_eq!(old(&c, "cat web@7"), continued);

    for listing in [
        "list-machines",
        "list-machines --full --no-legend",
        "list-units",
        "list-units --full --fields=unit,machine,load,active,sub,hash",
        "list-unit-files",
        "list-unit-files --full --fields=unit,desc,global,hash,dstate,state,target",
    ] {
        becomes(true, || old(&c, listing) == c.ctl(listing));
    }
    assert_eq!(old(&c, "list-unit-files --no-legend").lines().count(), 122);

    let before = c.workloads();
    old(&c, "restart --block-attempts=3 web@7");
    becomes(true, || c.workloads().len() == before.len() && c.workloads() != before);

    let commands = ["submit", "load", "start", "start", "stop", "unload", "start", "destroy"];
    for unit in ["pinned", "other"] {
        c.unit("other", "Global=true");
        let theirs = commands.map(|command| old(&c, &format!("{command} {unit}")));
        c.sync();
        let ours = commands.map(|command| c.ctl(&format!("{command} {unit}")));
        for ((theirs, ours), command) in theirs.iter().zip(&ours).zip(commands) {
            assert_eq!(sorted(ours), sorted(theirs), "{command} {unit}");
        }
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_cluster_that_fleet_itself_runs_is_taken_over_with_no_restart() {
    let Some(c) = with_peer(|| boot_without_starting_fleetd(&["agent_ttl=30s"; 3])) else { return };
    for host in 1..=3 {
        let socket = "--socket-property ListenStream=/run/old.sock --property KillSignal=SIGKILL";
        c.on(host, &format!("systemd-run --unit fleet.old.service {socket} /shared/old/fleetd && systemctl start fleet.old.service"));
    }
    let old = |arguments: &str| old(&c, &format!("--endpoint unix:///run/old.sock {arguments}"));
    becomes(3, || {
        let listed = c
            .host(1)
            .run("/shared/old/fleetctl --endpoint unix:///run/old.sock list-machines --no-legend");
        listed.unwrap_or_default().lines().count()
    });
    c.file("web@", &format!("{SLEEP}[Install]\nWantedBy=lab.target\n[X-Fleet]\nConflicts=web@*\n"));
    c.unit("announce@", "MachineOf=web@%i.service");
    c.unit("all", "Global=true");
    old("start --no-block web@1 web@2 web@3 announce@2 all");
    becomes(7, || old("list-units").matches("running").count());
    let before = c.workloads();
    let listing = old("list-units --fields=unit,machine,hash,sub");

    for host in 1..=3 {
        c.on(host, "systemctl stop fleet.old.socket fleet.old.service");
    }
    assert_has(&c.ctl(IMPORT), "web@3.service");
    for host in 1..=3 {
        start_fleetd(&c, host);
    }
    c.sync();
    assert_eq!(c.ctl("list-units --fields=unit,machine,hash,sub"), listing);
    assert_eq!(c.workloads(), before);
    c.ctl("destroy web@1 web@2 web@3");
    assert_eq!(c.on(1, "find /run/systemd/system -name 'web@*'"), "");
}
