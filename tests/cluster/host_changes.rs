//! Hosts as they really are: behind proxies and firewalls, renumbered, renamed and misconfigured.

use crate::harness::{Cluster, assert_has, becomes};

const LOGGING_GLOBAL: &str =
    "[Service]\nExecStart=/bin/sh -c 'echo hello; exec sleep infinity'\n[X-Fleet]\nGlobal=true\n";

/// Gives the host `10.77.0.<to>` in place of `10.77.0.<from>`.
fn renumber(c: &Cluster, host: usize, from: u8, to: u8) {
    let change = format!("ip address del 10.77.0.{from}/24 dev eth0");
    c.on(host, &format!("{change} && ip address add 10.77.0.{to}/24 dev eth0"));
}

/// Each machine's hostname and address.
fn listed(c: &Cluster) -> Vec<String> {
    let listing = c.try_ctl("list-machines --no-legend --fields=hostname,ip").stdout;
    listing.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// The peer URLs of etcd's members, asked of host 1 at `10.77.0.<at>`.
fn peer_urls(c: &Cluster, at: usize) -> Vec<String> {
    let listing = c.etcd_as(1, at, "member list").stdout;
    let mut urls: Vec<_> =
        listing.lines().filter_map(|line| Some(line.split(", ").nth(3)?.to_owned())).collect();
    urls.sort();
    urls
}

/// Starts a unit on every host, and returns the processes.
fn start_logging_global(c: &Cluster, hosts: usize) -> Vec<(usize, String, u32)> {
    c.file("all", LOGGING_GLOBAL);
    c.ctl("start all");
    becomes(hosts, || c.ctl("list-units --fields=ready").matches("true").count());
    c.workloads()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn control_hosts_join_past_a_proxy_and_none_is_removed_at_the_cost_of_the_quorum() {
    let c = Cluster::bare(&["agent_ttl=10"; 3]);
    let variables = ["http_proxy", "https_proxy", "all_proxy"].map(|name| {
        format!("{name}=http://127.0.0.1:3128 {}=http://127.0.0.1:3128", name.to_uppercase())
    });
    for host in 1..=3 {
        let settings = format!("[Manager]\nDefaultEnvironment={}\n", variables.join(" "));
        c.host(host).write("/etc/systemd/system.conf.d/proxy.conf", &settings).unwrap();
        c.on(host, "systemctl daemon-reexec");
        assert_has(&c.on(host, "systemctl show-environment"), "HTTPS_PROXY");
    }
    let [control, _] = c.init();
    c.on(2, &format!("{} {control}", variables.join(" ")));
    c.on(3, &control);
    let before = start_logging_global(&c, 3);
    becomes(3, || c.ctl("journal all --output cat").matches("hello").count());

    c.on(3, "systemctl stop fleet-etcd");
    let refusal = eventually_refused(&c, "remove-machine host2", "would lose its quorum");
    assert_has(&refusal, "Down: machine 33333333 at https://10.77.0.3:2380");
    assert_has(&c.ctl_fails("remove-machine host2 --force"), "would lose its quorum");
    assert!(!c.ctl("events").contains("drain"));
    assert_eq!(c.workloads(), before);

    c.ctl("remove-machine host3");
    // The rotation that this begins restarts etcd, which would undo the stop.
    c.await_rotation();
    c.on(2, "systemctl stop fleet-etcd");
    eventually_refused(&c, "remove-machine host2", "has lost its quorum");
}

/// Repeats a command that must fail, until etcd has settled and it gives this reason.
fn eventually_refused(c: &Cluster, command: &str, reason: &str) -> String {
    let refusal = fleet_lab::eventually(|| {
        let refusal = c.ctl_fails(command);
        anyhow::ensure!(refusal.contains(reason), "{refusal}");
        Ok(refusal)
    });
    refusal.unwrap()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_join_that_cannot_finish_says_why_and_finishes_once_that_is_mended() {
    let c = Cluster::bare(&["agent_ttl=10"; 2]);
    let [control, _] = c.init();
    let rule = "to 10.77.0.1 ipproto 6 dport 2380 prohibit";
    c.on(2, &format!("ip rule add {rule}"));
    c.on(1, "ip rule add to 10.77.0.2 ipproto 6 dport 2380 prohibit");
    let failure = c.fails_on(2, &control.replace("--timeout 60", "--timeout 12"));
    assert_has(&failure, "cannot connect to the member at https://10.77.0.1:2380");

    c.on(2, &format!("ip rule del {rule}"));
    c.on(1, "ip rule del to 10.77.0.2 ipproto 6 dport 2380 prohibit");
    assert_has(&c.on(2, &control), "as a control host");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn control_hosts_move_to_new_addresses_and_no_process_changes() {
    let c = Cluster::bare(&["agent_ttl=30\npublic_ip=10.77.0.1", "agent_ttl=30", "agent_ttl=30"]);
    let [_, worker] = c.init();
    c.on(3, &worker);
    let before = start_logging_global(&c, 2);

    renumber(&c, 1, 1, 11);
    assert_has(&c.fails_on(1, "fleetd recover"), "10.77.0.1 is not an address of this host");
    assert_has(&c.fails_on(1, "fleetd init --address 10.77.0.11"), "recover --address 10.77.0.11");
    let report = c.on(1, "fleetd recover --address 10.77.0.11 --timeout 60");
    assert!(report.contains("with the data") && !report.contains("could not be told"), "{report}");
    becomes(["host1 10.77.0.11", "host3 10.77.0.3"], || listed(&c));
    assert_eq!(peer_urls(&c, 11), ["https://10.77.0.11:2380"]);
    c.sync();
    becomes("10.77.0.11\n", || c.on(3, "cat /var/lib/fleet/controls"));
    assert_eq!(c.workloads(), before);

    // With others that keep the quorum, a control host moves by joining again.
    let control = format!("fleetd join {} --timeout 60", c.ctl("join-token --control").trim());
    c.on(2, &control);
    c.on(3, &control);
    becomes(3, || c.workloads().len());
    let before = c.workloads();
    renumber(&c, 2, 2, 12);
    let as_worker = format!("fleetd join {} --address 10.77.0.12", c.ctl("join-token").trim());
    assert_has(&c.fails_on(2, &as_worker), "join-token --control");
    c.on(2, &format!("{control} --address 10.77.0.12"));
    becomes(["host1 10.77.0.11", "host2 10.77.0.12", "host3 10.77.0.3"], || listed(&c));
    let expected = [11, 12, 3].map(|last| format!("https://10.77.0.{last}:2380"));
    assert_eq!(peer_urls(&c, 11), expected);
    c.sync();
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_control_host_recovers_at_a_new_address_with_no_data() {
    let c = Cluster::bare(&["agent_ttl=30"; 2]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    let before = start_logging_global(&c, 2);
    c.ctl("backup saved");

    c.on(1, "systemctl stop fleet-etcd && rm -r /var/lib/fleet-etcd");
    renumber(&c, 1, 1, 11);
    let report = c.on(1, "fleetd recover --address 10.77.0.11 --timeout 60");
    assert_has(&report, "on each worker before you restore");
    c.on(2, &format!("fleetd join {} --timeout 60", c.ctl("join-token").trim()));
    c.ctl("restore saved");
    becomes(["host1 10.77.0.11", "host2 10.77.0.2"], || listed(&c));
    c.sync();
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_worker_is_listed_under_its_present_address_and_hostname() {
    let c = Cluster::bare(&["agent_ttl=30\nresync_interval=2", "agent_ttl=30", "agent_ttl=30"]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.on(3, &worker);
    // This is how the first release's join left the file.
    let joined = "agent_ttl=30\n\nidentity_directory=/var/lib/fleet\npublic_ip=10.77.0.3\n";
    c.host(3).write("/etc/fleet/fleet.conf", joined).unwrap();
    c.on(3, "systemctl restart fleet");
    let before = start_logging_global(&c, 3);
    let daemons = || [2, 3].map(|host| c.pid(host, "fleet"));
    let first_daemons = daemons();

    renumber(&c, 2, 2, 12);
    renumber(&c, 3, 3, 13);
    c.on(2, "hostname renamed");
    becomes(["host1 10.77.0.1", "renamed 10.77.0.12", "host3 10.77.0.13"], || listed(&c));
    assert_eq!(c.ctl("journal all --output cat").matches("hello").count(), 3);
    assert_eq!(daemons(), first_daemons);
    assert_eq!(c.workloads(), before);

    let enrolments = || c.etcd_as(1, 1, "get --prefix /_coreos.com/fleet/enrolled/").stdout;
    becomes(true, || ["renamed", "10.77.0.13"].iter().all(|new| enrolments().contains(new)));
    let revision = || {
        let fields = c.etcd_as(1, 1, "get none --write-out fields").ok().unwrap();
        fields.lines().find(|line| line.contains("Revision")).unwrap().to_owned()
    };
    let idle = revision();
    // Each daemon looks at its host at least once in this time.
    c.on(1, "sleep 6");
    assert_eq!(revision(), idle);

    c.on(2, &format!("{worker} --address 10.77.0.99"));
    becomes(true, || listed(&c).contains(&"renamed 10.77.0.99".to_owned()));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_key_that_is_given_twice_is_never_dropped_in_silence_and_costs_no_unit() {
    let c = Cluster::boot(&["metadata=\"role=a,role=b\""]);
    c.await_log(1, "role is given twice, as role=a and role=b");
    c.unit("web", "MachineMetadata=role=b");
    c.ctl("start web");
    let before = c.workloads();

    c.host(1).configure("metadata=role=b,role=c").unwrap();
    c.on(1, "systemctl reload fleet");
    c.await_log(1, "keeping the configuration in use");
    assert_has(&c.ctl_fails("metadata set host1 role=b role=c"), "role is given twice");
    assert_has(&c.ctl_fails("diff s.toml --set x=1 --set x=2"), "x is given twice");
    c.sync();
    assert_eq!(c.workloads(), before);
}
