//! Whatever release 1 stored opens, whole, in this release.
//!
//! These tests need none of release 1's programs. They use what those saved in
//! `tests/fixtures/release-1`, whose README describes the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use fleet_lab::{Finished, Transcript, assert_transcript, eventually};
use serde_json::Value;

use crate::harness::{Cluster, PREFIX, assert_has, becomes};
use crate::invocations::assert_not_restarted;

/// The first part of every kind of key that release 1 has, in sorted order. An operation has two
/// kinds of record, which [`record_kinds`] tells apart.
pub const RECORD_KINDS: [&str; 27] = [
    "alive",
    "assignment",
    "cluster",
    "control",
    "credential",
    "enrolled",
    "fence",
    "global",
    "imported",
    "leader",
    "machine",
    "operation head",
    "operation step",
    "placement",
    "policy",
    "revision",
    "roster",
    "stack",
    "stack-writes",
    "staged",
    "status",
    "text",
    "trouble",
    "unit",
    "unit-writes",
    "vacant",
    "~event",
];

/// How many hosts the saved cluster has. Host 1 is its control host.
const SAVED_HOSTS: usize = 4;
/// What doctor says of a damaged record.
const UNREADABLE: &str = "cannot be read";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/release-1").join(name)
}

fn share_fixture(c: &Cluster, name: &str) {
    fs::copy(fixture(name), c.shared().join(name)).unwrap();
}

/// Copies the stack files, from which the saved stacks were applied, into `/shared`.
pub fn share_stack_files(c: &Cluster) {
    for file in fs::read_dir(fixture("stacks")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), c.shared().join(file.file_name())).unwrap();
    }
}

/// The kinds of record that are in the etcd on host 1, in sorted order.
pub fn record_kinds(c: &Cluster) -> Vec<String> {
    let keys = c.etcd_as(1, 1, &format!("get --prefix --keys-only {PREFIX}")).ok().unwrap();
    let mut kinds = BTreeSet::new();
    for key in keys.split_whitespace() {
        let parts: Vec<_> = key[PREFIX.len()..].split('/').collect();
        let kind = match parts[..] {
            ["operation", _, "head"] => "operation head",
            ["operation", _, _] => "operation step",
            _ => parts[0],
        };
        kinds.insert(kind.to_owned());
    }
    kinds.into_iter().collect()
}

/// Puts a host's saved files back: its settings, its keys, its unit files and its agent's state.
fn restore_files(c: &Cluster, host: usize) {
    let archive = format!("host{host}.tar.gz");
    share_fixture(c, &archive);
    c.on(host, &format!("tar -C / -xzf /shared/{archive} && systemctl daemon-reload"));
}

/// Starts host 1's etcd member from the saved snapshot. That host's files must be back.
fn restore_etcd(c: &Cluster) {
    share_fixture(c, "etcd.db.gz");
    // etcd 3.6 has moved the command from etcdctl to etcdutl.
    let script = r#"set -e
        . /var/lib/fleet/etcd.env
        gunzip /shared/etcd.db.gz
        $(command -v etcdutl || echo etcdctl) snapshot restore /shared/etcd.db \
            --name "$ETCD_NAME" --data-dir "$ETCD_DATA_DIR" \
            --initial-cluster "$ETCD_INITIAL_CLUSTER" \
            --initial-advertise-peer-urls "$ETCD_INITIAL_ADVERTISE_PEER_URLS"
        chown --recursive etcd: "$ETCD_DATA_DIR"
        systemctl start fleet-etcd"#;
    c.on(1, script);
    eventually(|| c.etcd_as(1, 1, &format!("get {PREFIX}cluster")).ok()).unwrap();
}

/// Makes a host look as it did when it was saved, except that no fleetd is running.
fn restore_running_units(c: &Cluster, host: usize) {
    // A daemon takes a registration for its own only if it was made during the same boot.
    // systemd-nspawn has mounted a boot ID of its own making, which this one replaces.
    let boot_id = "/proc/sys/kernel/random/boot_id";
    c.on(host, &format!("umount {boot_id} && mount --bind /root/boot-id {boot_id}"));

    // A fence permit holds two times since boot, so the saved one means nothing on this kernel.
    let renew_permit = r#"permit=/run/fleet/state/fence/permit
        now=$(cut -d. -f1 /proc/uptime)
        [ ! -e $permit ] || printf '%s000 %s000' $((now + 900)) $((now + 1200)) >$permit"#;
    c.on(host, renew_permit);
    c.on(host, "xargs --no-run-if-empty systemctl start -- </root/active-units");
}

/// Runs fleetctl straight against host 1's etcd, so that no daemon changes what is stored.
fn ctl_on_etcd(c: &Cluster, arguments: &str) -> Finished {
    let connection = "--driver etcd --endpoint https://10.77.0.1:2379 \
        --ca-file /var/lib/fleet/ca.pem \
        --cert-file /var/lib/fleet/host.pem --key-file /var/lib/fleet/host.key";
    c.try_on(1, &format!("cd /shared && fleetctl {connection} {arguments}"))
}

/// The records of a backup, by key.
fn records_of(backup: &str) -> BTreeMap<String, Value> {
    let mut records = BTreeMap::new();
    for line in backup.lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        if let Some(key) = line["key"].as_str() {
            records.insert(key.to_owned(), line["value"].clone());
        }
    }
    records
}

/// The records of release 1's backup.
fn saved_records() -> BTreeMap<String, Value> {
    records_of(&fs::read_to_string(fixture("backup.jsonl")).unwrap())
}

/// Fails unless a new backup has each of these records, with each of its fields.
#[track_caller]
fn assert_backup_includes(c: &Cluster, saved: &BTreeMap<String, Value>) {
    let found = records_of(&ctl_on_etcd(c, "backup -").ok().unwrap());
    assert!(!saved.is_empty());
    for (key, value) in saved {
        let found = found.get(key).unwrap_or(&Value::Null);
        assert!(includes(found, value), "{key} was saved as {value}, and is now {found}");
    }
}

/// Whether the values are equal, apart from fields that only `newer` has.
fn includes(newer: &Value, older: &Value) -> bool {
    match (newer, older) {
        (Value::Object(newer), Value::Object(older)) => older
            .iter()
            .all(|(name, older)| newer.get(name).is_some_and(|newer| includes(newer, older))),
        (Value::Array(newer), Value::Array(older)) => {
            newer.len() == older.len()
                && newer.iter().zip(older).all(|(newer, older)| includes(newer, older))
        }
        _ => newer == older,
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn every_kind_of_record_in_the_etcd_snapshot_is_read() {
    let c = Cluster::bare(&[""]);
    restore_files(&c, 1);
    restore_etcd(&c);
    assert_eq!(record_kinds(&c), RECORD_KINDS);

    share_stack_files(&c);
    let fleetctl = Transcript::new(|arguments| ctl_on_etcd(&c, arguments));
    for command in [
        "list-machines --fields=machine,ip,hostname,metadata,state,resources,reserved",
        "list-unit-files --fields=unit,hash,dstate,state,target,global,stack,ignored",
        "list-units --fields=unit,machine,hash,active,sub,ready,detail",
        "cat plain",
        "explain unplaced",
        "headroom",
        "list-operations --fields=id,state,progress,request",
        "operation 2",
        "stack list",
        "rollout status logs",
        "rollout history shop --json",
        "diff shop.toml --set version=2",
        "credential list --json",
        "events",
    ] {
        fleetctl.succeeds(command);
    }
    assert_transcript!(fleetctl);
    assert_backup_includes(&c, &saved_records());

    let report = ctl_on_etcd(&c, "doctor").stdout;
    assert_has(&report, "(host4): it cannot reach systemd");
    assert!(!report.contains(UNREADABLE), "{report}");
    // This shows that doctor would have said so.
    c.etcd_as(1, 1, &format!("put {PREFIX}unit/plain.service garbage")).ok().unwrap();
    assert_has(&ctl_on_etcd(&c, "doctor").stdout, UNREADABLE);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn agents_adopt_their_saved_state_and_the_work_in_progress_finishes() {
    let c = Cluster::bare(&[""; SAVED_HOSTS]);
    for host in 1..=SAVED_HOSTS {
        restore_files(&c, host);
        restore_running_units(&c, host);
    }
    restore_etcd(&c);
    let mut before = c.invocations();
    assert!(before.contains_key(&(2, "db.service".into())), "{before:#?}");

    for host in 1..=SAVED_HOSTS {
        c.on(host, "systemctl start fleet");
    }
    c.host(1).await_registration().unwrap();
    // Once the workers are off etcd, its only member is restarted, and commands fail meanwhile.
    c.await_etcd_closed_to_workers(1);
    // A sync needs every machine to take units, and host 3 was saved as drained.
    c.ctl("uncordon host3");
    c.sync();
    assert_eq!(c.invocations(), before);

    c.share("gate", "").unwrap();
    c.ctl("operation 2 --follow --timeout 1m");
    c.ctl("rollout status logs --follow --timeout 1m");
    becomes([2], || c.hosts_of("mover@1"));

    // The move has ended the old copy, and the rollout had yet to reach host 2.
    before.remove(&(1, "mover@1.service".into())).unwrap();
    before.remove(&(2, "logs.service".into())).unwrap();
    assert_not_restarted(&before, &c.invocations());
    assert_eq!(c.shared_text("jobs"), "", "a job that had finished ran again");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_saved_credentials_authenticate_with_their_roles() {
    let c = Cluster::bare(&["", ""]);
    for host in [1, 2] {
        restore_files(&c, host);
    }
    restore_running_units(&c, 1);
    restore_etcd(&c);
    c.on(1, "systemctl start fleet");
    c.host(1).await_registration().unwrap();

    share_fixture(&c, "admin.json");
    share_fixture(&c, "read-only.json");
    let with = |credential: &str, arguments: &str| {
        c.try_on(2, &format!("fleetctl --credential /shared/{credential} {arguments}"))
    };
    assert_has(&with("read-only.json", "list-unit-files").ok().unwrap(), "plain.service");
    assert_has(&with("read-only.json", "metadata set host1 rack=1").stderr, "read-only");
    with("admin.json", "metadata set host1 rack=1").ok().unwrap();

    // A worker's certificate opens its own assignments, and no other machine's.
    let assignments_of = |host: usize| {
        let folder = format!("{PREFIX}assignment/{}/", c.host(host).machine_id);
        c.etcd_as(2, 1, &format!("get --prefix --keys-only {folder}"))
    };
    assert_has(&assignments_of(2).ok().unwrap(), "db.service");
    assert_has(&assignments_of(1).stderr, "permission denied");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_backup_restores_whole() {
    let c = Cluster::bare(&[""]);
    restore_files(&c, 1);
    c.on(1, "rm -r /run/fleet && fleetd recover --timeout 60");
    // A leader would act on the restored records before they could be compared.
    c.on(1, "systemctl stop fleet.socket fleet");

    share_fixture(&c, "backup.jsonl");
    let fleetctl = Transcript::new(|arguments| ctl_on_etcd(&c, arguments));
    fleetctl.succeeds("restore --force backup.jsonl");
    fleetctl.succeeds("list-unit-files --fields=unit,hash,dstate,global,stack,ignored");
    assert_transcript!(fleetctl);

    // `fleetd recover` has signed a new certificate for this host, and a restore keeps its date.
    let mut saved = saved_records();
    let enrolment = saved.get_mut(&format!("enrolled/{}", c.host(1).machine_id)).unwrap();
    enrolment.as_object_mut().unwrap().remove("expires");
    assert_backup_includes(&c, &saved);
}
