//! The generator of `tests/fixtures/release-1`, which `scripts/make-fixtures` runs.
//!
//! Release 1 alone builds a cluster that has every kind of record, and all that it has stored is
//! saved. No program of the current release takes part.

use std::fs;
use std::path::{Path, PathBuf};

use fleet_model::UnitFile;
use serde_json::json;

use crate::harness::{Cluster, SLEEP, becomes};
use crate::release_1_fixtures::{RECORD_KINDS, record_kinds, share_stack_files};

/// The leases must outlast the tests that restore them.
const COMMON_SETTINGS: &str = "agent_ttl=1h\nresources=memory=1G,cpu=2";
/// Host 1 is the control host, and the others are workers. Hosts 1 and 2 run the units, host 3 is
/// drained, and host 4 has lost D-Bus.
const METADATA: [&str; 4] = ["az=a,role=app", "az=b,role=app", "az=a", "az=b"];

#[test]
#[ignore = "needs the lab and release 1: run scripts/make-fixtures"]
fn save_what_release_1_stores() {
    let output = std::env::var_os("FIXTURES_OUT").expect("scripts/make-fixtures sets FIXTURES_OUT");
    let output = PathBuf::from(output);
    assert_eq!(fs::read_dir(&output).unwrap().count(), 0, "{} is not empty", output.display());

    let c = init_and_join();
    fs::create_dir(c.shared().join("saved")).unwrap();
    start_units(&c);
    import_a_unit(&c);
    apply_stacks(&c);
    configure_cluster(&c);
    leave_work_in_progress(&c);
    c.on(4, "systemctl stop dbus.socket dbus");
    becomes(RECORD_KINDS.to_vec(), || record_kinds(&c));
    save(&c, &output);
}

fn init_and_join() -> Cluster {
    let settings = METADATA.map(|metadata| format!("{COMMON_SETTINGS}\nmetadata={metadata}"));
    let c = Cluster::bare_with_release_1(&settings.each_ref().map(String::as_str));
    c.on(1, "fleetd init --address 10.77.0.1 --timeout 60 --no-tokens");
    let token = c.old_ctl(1, "join-token");
    for host in 2..=c.hosts.len() {
        c.on(host, &format!("fleetd join {} --timeout 60", token.trim()));
    }

    // A join token must expire, and a fixture must read the same on any date.
    let credentials = c.old_ctl(1, "credential list");
    let token_name = credentials.split_whitespace().find(|word| word.starts_with("join-"));
    c.old_ctl(1, &format!("credential revoke {}", token_name.unwrap()));
    c
}

/// Stores units of every type, and in every state, for hosts 1 and 2.
fn start_units(c: &Cluster) {
    let on_host_1 = "[X-Fleet]\nMachineMetadata=role=app\nMachineMetadata=az=a\n";
    let on_host_2 = "[X-Fleet]\nMachineMetadata=role=app\nMachineMetadata=az=b\n";
    let job = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo %n >>/shared/jobs'\n";
    let mount = "[Mount]\nWhat=tmpfs\nType=tmpfs\nWhere=/mnt/scratch\n";
    let wanted = "[Install]\nWantedBy=multi-user.target\n";
    let with_report = "[X-Fleet]\nMachineOf=report.service\n";

    c.file("plain", &format!("# Caf\u{e9}.\n{SLEEP}{wanted}{on_host_1}"));
    c.file("db", &format!("{SLEEP}{on_host_2}OnMachineLoss=fence\n"));
    c.file("archive", &format!("{SLEEP}{on_host_1}OnMachineLoss=wait\n"));
    c.file("migrate", &format!("{job}{on_host_2}"));
    c.file("report", &format!("{job}{on_host_2}"));
    c.file("report.timer", &format!("[Timer]\nOnActiveSec=1d\n{with_report}"));
    c.file("report.path", &format!("[Path]\nPathExists=/none\n{with_report}"));
    c.file("mnt-scratch.mount", &format!("{mount}{on_host_1}"));
    c.unit("monitor", "Global=true\nMachineMetadata=role=app");
    c.unit("unplaced", "MachineMetadata=disk=ssd");
    c.file("template@", SLEEP);

    c.old_ctl(1, "submit template@");
    c.old_ctl(1, "load report");
    c.old_ctl(1, "start plain db archive migrate report.timer report.path");
    c.old_ctl(1, "start mnt-scratch.mount monitor");
    c.old_ctl(1, "start --no-block unplaced");
}

/// Imports one inactive unit from a dump of fleet v1's keys.
fn import_a_unit(c: &Cluster) {
    let file = UnitFile::parse(SLEEP).unwrap();
    let text = json!({
        "key": format!("/unit/{}", file.hash()),
        "value": json!({"Raw": file.canonical()}).to_string(),
    });
    let object = json!({
        "key": "/job/legacy.service/object",
        "value": json!({"Name": "legacy.service", "UnitHash": file.hash().0}).to_string(),
    });
    let dump = json!({"node": {"nodes": [
        {"key": "/unit", "nodes": [text]},
        {"key": "/job", "nodes": [{"key": "/job/legacy.service", "nodes": [object]}]},
    ]}});
    c.share("dump", dump.to_string()).unwrap();
    c.old_ctl(1, "import --from dump");
}

fn apply_stacks(c: &Cluster) {
    share_stack_files(c);
    c.old_ctl(1, "apply platform.toml");
    c.old_ctl(1, "apply shop.toml");
    c.old_ctl(1, "apply shop.toml --set version=2");
    c.old_ctl(1, "ignore web@2");
    c.old_ctl(1, "apply logs.toml");
}

fn configure_cluster(c: &Cluster) {
    c.old_ctl(1, "metadata set host2 rack=7");
    c.old_ctl(1, "drain host3");
    c.old_ctl(1, "credential issue ann saved/admin.json --role admin");
    c.old_ctl(1, "credential issue bob saved/read-only.json --role read-only");
}

/// Begins a move and a rollout, which both wait until `/shared/gate` exists.
fn leave_work_in_progress(c: &Cluster) {
    let is_ready = "grep -q host1 /proc/sys/kernel/hostname || test -e /shared/gate";
    c.unit("mover@", &format!("MachineMetadata=role=app\nHealthCheck=exec:{is_ready}"));
    c.old_ctl(1, "cordon host2");
    c.old_ctl(1, "start mover@1");
    c.old_ctl(1, "uncordon host2");
    c.old_ctl(1, "headroom machine");
    c.old_ctl(1, "move mover@1 --to host2 --ready-timeout 1h --no-block");
    becomes([1, 2], || c.hosts_of("mover@1"));

    c.old_ctl(1, "apply logs.toml --set version=2 --no-block");
    // The new copy of the one and the canary of the other have both failed a health check.
    becomes(2, || c.old_ctl(1, "list-units --fields=detail").matches("/shared/gate").count());
}

/// Release 1 signs for a year at most. So the cluster's own authority signs each certificate again,
/// for nearly all of the authority's 20 years. Its names, its key and its extensions stay.
fn extend_certificates(c: &Cluster) {
    c.on(1, "cp /var/lib/fleet/ca.pem /var/lib/fleet/ca.key /shared");
    let script = r#"set -e
        cd /var/lib/fleet
        for name in host etcd; do
            [ -e $name.pem ] || continue
            openssl x509 -in $name.pem -x509toreq -key $name.key -copy_extensions copyall >/root/csr
            openssl x509 -req -in /root/csr -CA /shared/ca.pem -CAkey /shared/ca.key \
                -copy_extensions copyall -days 7000 >$name.pem
        done"#;
    for host in 1..=c.hosts.len() {
        c.on(host, script);
    }
}

fn save(c: &Cluster, output: &Path) {
    c.old_ctl(1, "backup saved/backup.jsonl");
    c.old_ctl(1, "snapshot >saved/snapshot.json");
    extend_certificates(c);

    // The hosts come before etcd. An agent that is ahead of etcd would find it rewound.
    for host in 1..=c.hosts.len() {
        let active: String = c.invocations_on(host).into_keys().map(|unit| unit + "\n").collect();
        c.on(host, "cp /proc/sys/kernel/random/boot_id /root/boot-id");
        c.host(host).write("/root/active-units", &active).unwrap();
        let paths = "etc/fleet var/lib/fleet run/fleet run/systemd/system \
            root/boot-id root/active-units";
        c.on(host, &format!("tar -C / -czf /shared/saved/host{host}.tar.gz {paths}"));
    }
    c.etcd_as(1, 1, "snapshot save /shared/saved/etcd.db").ok().unwrap();
    c.on(1, "gzip --best --no-name /shared/saved/etcd.db");

    for file in fs::read_dir(c.shared().join("saved")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), output.join(file.file_name())).unwrap();
    }
}
