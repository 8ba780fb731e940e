//! Clusters that init and join have made, from their first minute to their worst.

use fleet_lab::eventually;

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes};

const STACK: &str = "name = 'shop'\n[update]\nmin_healthy = '0.2s'\n[[group]]\nname = 'web'\nunit = 'web@.service'\ncount = 4\n";
const LOGGING_GLOBAL: &str = "[Service]\nExecStart=/bin/sh -c 'echo hello from %H; exec sleep infinity'\n[X-Fleet]\nGlobal=true\n";

/// etcd's members, each as the start of its name and whether it is a learner.
fn members(c: &Cluster, host: usize) -> Vec<String> {
    let listing = c.etcd_as(host, host, "member list").stdout;
    let member = |line: &str| {
        line.split(", ")
            .skip(2)
            .step_by(3)
            .map(|cell| cell[..5].to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut members: Vec<_> = listing.lines().map(member).collect();
    members.sort();
    members
}

/// Host 1 has founded the cluster, and host 2 has joined it as a worker.
fn with_a_worker(hosts: &[&str]) -> Cluster {
    let c = Cluster::bare(hosts);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c
}

/// Waits until that many copies of units are ready.
fn await_running(c: &Cluster, count: usize) {
    becomes(count, || c.try_ctl("list-units --fields=ready").stdout.matches("true").count());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn three_control_hosts_and_a_worker_carry_on_without_the_first() {
    let c = Cluster::bare(&["agent_ttl=10"; 4]);
    c.init();
    let etcd = c.pid(1, "fleet-etcd");
    let [control, worker] = c.init();
    assert_has(
        &c.on(4, &format!("echo {} | fleetd join -", worker.split(' ').nth(2).unwrap())),
        "as a worker",
    );
    std::thread::scope(|together| {
        [2, 3]
            .map(|host| {
                together.spawn({
                    let c = &c;
                    let control = &control;
                    move || assert_has(&c.on(host, control), "as a control host")
                })
            })
            .map(|joining| joining.join().unwrap())
    });
    // A follower that is asked to promote a member floods the leader's log.
    assert!(!c.on(1, "journalctl --unit fleet-etcd").contains("user name is empty"));
    let daemons = [2, 4].map(|host| c.pid(host, "fleet"));
    c.on(2, &control);
    c.on(4, &worker);
    assert_eq!([2, 4].map(|host| c.pid(host, "fleet")), daemons);
    assert_eq!(c.pid(1, "fleet-etcd"), etcd);
    becomes(["11111 false", "22222 false", "33333 false"], || members(&c, 1));

    assert_has(&c.fails_on(4, "fleetd init"), "has joined a cluster already");
    assert_has(&c.fails_on(2, "fleetd recover"), "etcd has its quorum");

    c.file("web@", SLEEP);
    c.file("all", LOGGING_GLOBAL);
    c.share("shop.toml", STACK).unwrap();
    c.ctl("apply shop.toml");
    c.ctl("start all");
    await_running(&c, 8);
    becomes(true, || {
        c.try_ctl("doctor").ok().is_ok_and(|report| report.contains("members that answer: 3"))
    });

    // No host has an sshd.
    assert_eq!(c.ctl("status all").matches("Active: active").count(), 4);
    becomes(4, || c.ctl("journal all --output cat").matches("hello from host").count());
    let mut following = c.spawn_ctl("journal all --follow --machine host4 --lines 0 --output cat");
    let journalctls = || c.host(4).processes()["fleet.service"].len() - 1;
    becomes(1, journalctls);
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(following.stdout.take().unwrap()));
    c.on(4, "systemctl restart all");
    assert!(lines.any(|line| line.unwrap() == "hello from host4"));
    following.kill().and_then(|()| following.wait()).unwrap();
    becomes(0, journalctls);

    c.ctl("credential issue ann ann.json --role admin");
    let mut survivors = c.workloads();
    survivors.retain(|(host, ..)| *host != 1);
    c.host(1).power_off().unwrap();
    becomes(4 + 3, || c.workloads().len());
    assert!(survivors.iter().all(|workload| c.workloads().contains(workload)));
    // The worker joined before the other members did.
    c.on(4, "systemctl restart fleet");
    c.unit("late", "MachineID=44444444");
    c.on(4, "cd /shared && fleetctl --credential ann.json start late");
    assert_has(&c.try_ctl("doctor").stdout, "11111111 (host1) has joined, but is not alive");

    assert_has(&c.ctl_fails("remove-machine host2"), "cannot remove itself");
    c.ctl("remove-machine host1");
    becomes(["22222 false", "33333 false"], || members(&c, 2));
    c.await_rotation();
    assert_has(&c.ctl_fails("remove-machine host4"), "its drain is not done");
    c.ctl("destroy late");
    c.ctl("remove-machine host4");
    await_running(&c, 4 + 2);
    assert_eq!(c.hosts_of("all"), [2, 3]);
    assert_eq!(c.machines_via(2), 2);
    c.assert_etcd_is_closed_to(4, 2);
    becomes(true, || {
        c.on(4, "systemctl show fleet --property StatusText").contains("permission denied")
    });

    let secret = worker.split('/').nth(2).unwrap().rsplit('.').next().unwrap();
    for host in 2..=4 {
        assert!(!c.on(host, "journalctl --output verbose").contains(secret));
        assert_eq!(c.on(host, "stat --format %a /var/lib/fleet/*.key | uniq"), "600\n");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_worker_has_its_own_keys_alone_and_a_token_is_good_only_for_what_it_says() {
    let c = with_a_worker(&["agent_ttl=10", "agent_ttl=10", ""]);
    c.unit("db", "MachineID=22222222\nOnMachineLoss=fence");
    c.ctl("start db");
    let own = &c.host(2).machine_id;
    c.assert_etcd_is_closed_to(2, 1);
    let as_a_peer = "cd /var/lib/fleet && curl --silent --http1.1 --cacert ca.pem --cert host.pem --key host.key https://10.77.0.1:2380/members";
    assert_ne!(c.try_on(2, as_a_peer).code, Some(0));
    assert_has(&c.on(1, &as_a_peer.replace("host.", "etcd.")), "peerURLs");
    assert_has(&c.fails_on(2, "fleetctl start /shared/db"), "A worker cannot answer");
    becomes(true, || {
        c.try_on(2, "fleetctl doctor").ok().is_ok_and(|report| report.contains("this is a worker"))
    });

    let join = |token: &str| c.fails_on(3, &format!("fleetd join {} --timeout 1", token.trim()));
    let token = c.ctl("join-token");
    assert_has(&join(&token[..token.len() / 2]), "not a whole join token");
    assert_has(&join(&token.replacen(".1/join-", ".1/join-x", 1)), "the token is wrong");
    let brief = c.ctl("join-token --expires 1");
    becomes(false, || {
        c.ctl("credential list")
            .contains(&brief.split('/').nth(2).unwrap()[.."join-12345678".len()])
    });
    assert_has(&join(&brief), "has expired");
    c.on(3, &format!("echo {own} >/etc/machine-id"));
    assert_has(&join(&token), "host2 at 10.77.0.2 has joined with the machine ID");

    // Host 3 founds a cluster of its own, whose authority the first cluster's tokens do not pin.
    c.on(3, "fleetd init --address 10.77.0.3 --no-tokens");
    assert_has(&join(&token), "belongs to another cluster");
    c.on(2, "mv /var/lib/fleet/ca.pem /root");
    let misled = c.fails_on(
        2,
        &format!(
            "mv /var/lib/fleet/controls /root; fleetd join {} --timeout 1",
            token.trim().replace("10.77.0.1", "10.77.0.3")
        ),
    );
    assert!(misled.contains("BadSignature") || misled.contains("UnknownIssuer"), "{misled}");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn certificates_renew_with_no_restart_and_after_they_have_expired() {
    let c = with_a_worker(&["agent_ttl=30\ncertificate_lifetime=16", "agent_ttl=30"]);
    c.unit("all", "Global=true");
    c.ctl("start all");
    await_running(&c, 2);
    let processes = || {
        (
            c.workloads(),
            [(1, "fleet"), (1, "fleet-etcd"), (2, "fleet")].map(|(host, unit)| c.pid(host, unit)),
        )
    };
    let before = processes();
    let await_expiry = |file: &str| {
        becomes(Some(1), || c.try_on(2, &format!("openssl x509 -checkend 0 -in {file}")).code)
    };
    c.on(2, "cp /var/lib/fleet/host.pem /root/first.pem");
    await_expiry("/root/first.pem");

    // Each of these is a new connection, which shows both sides' certificates.
    c.etcd_as(1, 1, &format!("get {PREFIX}cluster")).ok().unwrap();
    assert_has(&c.ctl("status all --machine host2"), "Active: active");
    assert_eq!(processes(), before);

    c.on(2, "cp /root/first.pem /var/lib/fleet/host.pem && systemctl restart fleet");
    c.sync();
    assert_eq!(c.workloads(), before.0);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_lost_quorum_and_then_a_lost_disk_change_no_process() {
    let c = Cluster::bare(&["agent_ttl=10"; 3]);
    let [control, worker] = c.init();
    c.on(2, &control);
    c.on(3, &worker);
    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2 web@3");
    c.ctl("credential issue ann ann.json --role read-only");
    c.ctl("backup saved");
    let before = c.workloads();
    let assert_unharmed = || {
        becomes(3, || c.machines_via(1));
        c.sync();
        await_running(&c, 3);
        assert_eq!(c.workloads(), before);
    };
    let wipe = |host| {
        c.on(
            host,
            "systemctl stop fleet-etcd && rm -r /var/lib/fleet-etcd && systemctl start fleet-etcd",
        )
    };

    wipe(2);
    becomes(true, || c.try_ctl("doctor").stdout.contains("has no quorum"));
    assert_has(&c.on(1, "fleetd recover --timeout 60"), "with the data that this host had");
    assert_unharmed();
    c.on(2, &control);
    becomes(["11111 false", "22222 false"], || members(&c, 2));

    for host in [1, 2] {
        wipe(host);
    }
    assert_has(&c.on(1, "fleetd recover --timeout 60"), "is empty");
    c.assert_etcd_is_closed_to(3, 1);
    c.await_log(1, "so they are left running");
    assert_has(&c.fails_on(2, "fleetd recover"), "etcd has its quorum at 10.77.0.1");
    assert_has(&c.try_ctl("restore --dry-run saved").stderr, "gives access to the credential ann");
    c.ctl("restore saved");
    assert_unharmed();
    c.on(2, &control);
    becomes(["11111 false", "22222 false"], || members(&c, 2));
    c.on(3, "fleetctl --credential /shared/ann.json list-units");
    assert_unharmed();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_new_host_with_a_copy_of_the_keys_stands_in_for_the_last_control_host() {
    let c = with_a_worker(&["agent_ttl=10"; 2]);
    c.unit("stays", "MachineID=22222222");
    c.unit("returns", "MachineID=11111111");
    c.ctl("start stays returns");
    c.ctl("backup saved");
    c.on(1, "cp --archive /var/lib/fleet /shared/keys");
    let pid = c.pid(2, "stays");

    c.on(1, "rm /etc/systemd/system/multi-user.target.wants/fleet*");
    c.host(1).power_off().unwrap();
    for folder in ["/var/lib/fleet", "/var/lib/fleet-etcd", "/etc/fleet"] {
        std::fs::remove_dir_all(c.host(1).path(folder)).unwrap();
    }
    c.host(1).power_on().unwrap();
    eventually(|| c.host(1).run("systemctl is-active dbus")).unwrap();

    c.on(1, "cp --archive /shared/keys /var/lib/fleet");
    assert_has(&c.on(1, "fleetd recover --timeout 60"), "is empty");
    let registrations = c.on(2, "journalctl --unit fleet").matches("registered as").count();
    assert_eq!(registrations, 1, "the worker got into etcd before that had accounts");
    // No machine that knows of the loss can get in to say so.
    assert_has(&c.ctl_fails("backup empty"), "empty since `fleetd recover`");
    assert_has(&c.try_ctl("doctor").stdout, "empty since `fleetd recover`");
    assert_has(&c.try_ctl("restore --dry-run saved").stderr, "first lets machines back in");
    c.ctl("restore saved");
    c.ctl("backup saved");
    c.await_layout("1: returns | 2: stays");
    await_running(&c, 2);
    assert_eq!(c.pid(2, "stays"), pid);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_that_has_just_died_is_removed_and_a_cluster_goes_on_without_a_backup() {
    let c = with_a_worker(&["agent_ttl=10"; 2]);
    let never_stops = "ExecStop=/bin/sleep infinity\nTimeoutStopSec=infinity";
    c.file(
        "all",
        &format!("{SLEEP}\n{never_stops}\n[X-Fleet]\nGlobal=true\nMachineMetadata=az=b\n"),
    );
    c.ctl("metadata set host2 az=b");
    c.ctl("start all");
    await_running(&c, 1);
    c.ctl_fails("remove-machine host2 --timeout 1");
    assert_eq!(c.machines_via(1), 2);
    c.host(2).power_off().unwrap();
    assert_has(&c.ctl("remove-machine host2 --timeout 2m"), "is removed");

    c.on(1, "systemctl stop fleet-etcd && rm -r /var/lib/fleet-etcd");
    c.on(1, "fleetd recover --timeout 60");
    assert_has(&c.ctl_fails("backup saved"), "submit your units again");
    c.ctl("submit all");
    c.ctl("destroy all");
    c.ctl("backup saved");
}
