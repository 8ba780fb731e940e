//! Replacing the certificate authority and every key.

use std::collections::BTreeSet;

use fleet_client::{Pem, Tls};
use fleet_lab::{eventually, finish};
use fleet_pki::{CONTROL_NAME, Identity};
use fleet_proto::workers::workers_client::WorkersClient;
use fleet_proto::workers::{Empty, FetchAuthorityKeyRequest};
use tokio::runtime::Runtime;
use tonic::Code;

use crate::harness::{Cluster, assert_has, becomes};

impl Cluster {
    /// Waits until every host has taken the last step of the rotation that has been asked for.
    #[track_caller]
    pub fn await_rotation(&self) {
        // Each step restarts etcd's members in turn, and together they outlast one wait.
        let has_passed = |step: &str| {
            let status = self.try_ctl("rotate status");
            status.code == Some(0) || status.stdout.contains(step)
        };
        becomes(true, || has_passed("step 3"));
        becomes(Some(0), || self.try_ctl("rotate status").code);
    }
}

/// Hosts up to `controls` are control hosts, and the rest workers. Each runs a fenced unit.
fn running(controls: usize, hosts: usize) -> Cluster {
    let c = Cluster::bare(&vec!["agent_ttl=30"; hosts]);
    let [control, worker] = c.init();
    for host in 2..=hosts {
        c.on(host, if host <= controls { &control } else { &worker });
    }
    c.unit("db@", "MachineID=%i\nOnMachineLoss=fence");
    for host in &c.hosts {
        c.ctl(&format!("start db@{}", host.machine_id));
    }
    c
}

/// The digest of every private key on these hosts.
fn keys_on(c: &Cluster, hosts: impl IntoIterator<Item = usize>) -> BTreeSet<String> {
    let script = "grep -rl 'PRIVATE KEY' /var/lib/fleet | xargs sha256sum | cut -d' ' -f1";
    let digests: String = hosts.into_iter().map(|host| c.on(host, script)).collect();
    digests.lines().map(String::from).collect()
}

/// Signs what a thief of the authority's key would: certificates for host 1 and for its etcd member.
fn forge(c: &Cluster, stolen: &str) -> Identity {
    let thief = Identity(c.shared().join(stolen));
    for key in [thief.key_file(), thief.etcd_key_file()] {
        std::fs::remove_file(key).unwrap();
    }
    let machine = c.host(1).machine_id.parse().unwrap();
    thief
        .certify_control(&machine, "thief", "10.77.0.254".parse().unwrap(), 4_000_000_000)
        .unwrap();
    thief
}

/// Which of a control host's three ports answer to the thief's certificates.
fn ports_open_to(c: &Cluster, thief: &Identity, host: usize) -> Vec<u16> {
    let answers = |(port, path, name): &(u16, &str, &str)| {
        let mut curl = c.on_network("curl");
        curl.args([
            "--silent",
            "--fail",
            "--http1.1",
            "--insecure",
            "--noproxy",
            "*",
            "--max-time",
            "5",
        ]);
        curl.args(["--cert", &format!("{name}.pem"), "--key", &format!("{name}.key")]);
        curl.arg(format!("https://10.77.0.{host}:{port}/{path}")).current_dir(&thief.0);
        finish(&mut curl).unwrap().code == Some(0)
    };
    let ports = [(2379, "version", "host"), (2380, "version", "etcd"), (49153, "healthz", "host")];
    ports.into_iter().filter(answers).map(|(port, ..)| port).collect()
}

fn assert_unharmed(c: &Cluster, before: &[(usize, String, u32)]) {
    c.sync();
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rotation_replaces_every_key_and_restarts_no_unit() {
    let c = running(3, 4);
    c.ctl("credential issue ann ann.json --role admin");
    let old_token = c.ctl("join-token");
    c.on(1, "cp --archive /var/lib/fleet /shared/stolen");
    let thief = forge(&c, "stolen");
    assert_eq!(ports_open_to(&c, &thief, 2), [2379, 2380, 49153]);
    let old_keys = keys_on(&c, 1..=4);
    let before = c.workloads();

    let printed = c.on(4, "fleetctl --credential /shared/ann.json rotate ca --timeout 3m");
    assert_has(&printed, "step 1 of 3");
    assert_has(&printed, "4 of 4 hosts have new keys");
    assert_unharmed(&c, &before);
    let new_keys = keys_on(&c, 1..=4);
    assert_eq!(new_keys.len(), old_keys.len());
    assert!(new_keys.is_disjoint(&old_keys));
    for host in 1..=3 {
        assert_eq!(ports_open_to(&c, &thief, host), [0; 0]);
    }
    let authority = c.on(1, "cat /var/lib/fleet/ca.pem");
    assert_eq!(authority.matches("BEGIN").count(), 1);
    assert!((2..=4).all(|host| c.on(host, "cat /var/lib/fleet/ca.pem") == authority));
    becomes("", || c.problems());

    // What was handed out before still works, with curl too.
    c.on(4, "curl --fail --cacert /shared/stolen/ca.pem https://10.77.0.2:49153/healthz");
    c.on(4, "curl --fail --cacert /var/lib/fleet/ca.pem https://10.77.0.2:49153/healthz");
    c.on(4, &format!("fleetd join {}", old_token.trim()));
    assert_eq!(c.on(4, "cat /var/lib/fleet/ca.pem"), authority);
    assert_has(&c.on(4, "fleetctl credential refresh /shared/ann.json"), "Refreshed");
    let refreshed: serde_json::Value = serde_json::from_str(&c.shared_text("ann.json")).unwrap();
    assert_eq!(refreshed["authority"], authority);
    let unit = format!("db@{}", c.host(4).machine_id);
    assert_has(
        &c.on(4, &format!("fleetctl --credential /shared/ann.json status {unit}")),
        "Active: active",
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_worker_that_misses_two_rotations_is_named_and_catches_up() {
    let c = Cluster::bare(&["agent_ttl=10"; 4]);
    let [_, worker] = c.init();
    for host in [2, 3] {
        c.on(host, &worker);
    }
    c.unit("stays", "MachineID=22222222");
    c.ctl("start stays");
    let before = c.workloads();
    let old_keys = keys_on(&c, [2, 3]);
    c.host(2).cut_off().unwrap();
    c.on(3, "systemctl stop fleet.socket fleet");

    for _ in 0..2 {
        let rotated = c.try_ctl("rotate ca --timeout 2m");
        assert_eq!(rotated.code, Some(1), "{rotated:#?}");
        assert_has(&rotated.stdout, "1 of 3 hosts have new keys");
        assert_has(&rotated.stdout, "22222222 (host2) is away");
    }
    assert_has(&c.try_ctl("doctor").stdout, "yet to catch up with the new authority: 2");

    c.host(2).reconnect().unwrap();
    c.on(3, "systemctl start fleet");
    c.on(4, &worker);
    c.await_rotation();
    becomes(4, || c.machines_via(1));
    assert_unharmed(&c, &before);
    assert!(keys_on(&c, [2, 3]).is_disjoint(&old_keys));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rotation_waits_for_a_control_host_and_outlasts_crashes_at_every_step() {
    let c = running(3, 4);
    c.on(3, "systemctl stop fleet.socket fleet");
    let before = c.workloads();
    let waited = c.try_ctl("rotate ca --timeout 3");
    assert_eq!(waited.code, Some(1), "{waited:#?}");
    assert_has(&waited.stdout, "33333333 (host3) is away, and as a control host is waited for");

    c.on(3, "systemctl start fleet");
    for step in ["trust", "reissue", "retire"] {
        let taken = || c.try_on(1, "cat /var/lib/fleet/rotation").stdout;
        becomes(true, || taken().contains(step) || taken().contains("retire"));
        for host in 1..=4 {
            c.on(host, "systemctl kill --signal KILL --kill-whom main fleet || true");
        }
    }
    c.await_rotation();
    assert_eq!(c.ctl("events").matches("step 1 of 3").count(), 1);
    c.sync();
    assert!(before.iter().all(|workload| c.workloads().contains(workload)));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn removing_a_control_host_makes_its_key_useless_while_another_joins() {
    let c = running(3, 4);
    c.ctl(&format!("destroy db@{}", c.host(3).machine_id));
    let join_as_control =
        format!("fleetd join {} --timeout 120", c.ctl("join-token --control").trim());
    let before = c.workloads();
    c.on(3, "cp --archive /var/lib/fleet /shared/stolen");
    let thief = forge(&c, "stolen");

    let removal = c.try_ctl("remove-machine host3");
    assert_has(&removal.stderr, "is now being replaced");
    c.on(
        3,
        "systemctl stop fleet.socket fleet fleet-etcd && rm -r /var/lib/fleet /var/lib/fleet-etcd",
    );
    c.on(3, &join_as_control);
    c.await_rotation();

    for host in 1..=3 {
        assert_eq!(ports_open_to(&c, &thief, host), [0; 0]);
    }
    becomes(true, || c.try_ctl("doctor").stdout.contains("members that answer: 3"));
    assert_unharmed(&c, &before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn only_an_enrolled_control_host_gets_the_key_and_no_old_connection_outlasts_the_rotation() {
    let c = running(1, 2);
    c.on(1, "cp --archive /var/lib/fleet /shared/stolen");
    c.on(2, "cp --archive /var/lib/fleet /shared/old-worker");
    let authority = c.on(1, "cat /var/lib/fleet/ca.pem");
    let dialer = c.dialer_to("10.77.0.1:49153");
    let client = |identity: &Identity| {
        let authority = Some(Pem::Text(authority.clone().into()));
        let tls = Tls { authority, server_name: Some(CONTROL_NAME.into()), ..Tls::from(identity) };
        WorkersClient::new(tls.channel("https://10.77.0.1:49153", Some(dialer.clone())).unwrap())
    };

    Runtime::new().unwrap().block_on(async {
        let old_worker = Identity(c.shared().join("old-worker"));
        let control = Identity(c.host(1).path("/var/lib/fleet"));
        let request = FetchAuthorityKeyRequest { authority: authority.clone() };
        client(&control).fetch_authority_key(request.clone()).await.unwrap();
        for identity in [&forge(&c, "stolen"), &old_worker] {
            let refusal = client(identity).fetch_authority_key(request.clone()).await.unwrap_err();
            assert_eq!(refusal.code(), Code::PermissionDenied);
        }

        let mut connected = client(&old_worker);
        connected.probe(Empty {}).await.unwrap();
        c.ctl("rotate ca --timeout 2m");
        // A refusal would be an answer, and so would show that the connection is still open.
        let failure = connected.probe(Empty {}).await.unwrap_err();
        assert!(std::error::Error::source(&failure).is_some(), "{failure:?}");
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_backup_from_before_a_rotation_lets_the_new_keys_in_and_keeps_the_removed_out() {
    let c = Cluster::bare(&["agent_ttl=10"; 3]);
    let [_, worker] = c.init();
    for host in [2, 3] {
        c.on(host, &worker);
    }
    c.unit("stays", "MachineID=22222222");
    c.ctl("start stays");
    c.ctl("backup saved");
    c.ctl("rotate ca --timeout 2m");
    c.ctl("remove-machine host3");
    let before = c.workloads();
    let authority = c.on(1, "cat /var/lib/fleet/ca.pem");

    c.on(1, "systemctl stop fleet-etcd && rm -r /var/lib/fleet-etcd");
    c.on(1, "fleetd recover --timeout 60");
    eventually(|| c.try_ctl("restore saved").ok()).unwrap();
    becomes(2, || c.machines_via(1));
    assert_unharmed(&c, &before);
    assert_eq!(c.on(1, "cat /var/lib/fleet/ca.pem"), authority);

    assert_has(&c.ctl("rotate ca --timeout 2m"), "2 of 2 hosts have new keys");
    assert_unharmed(&c, &before);
}
