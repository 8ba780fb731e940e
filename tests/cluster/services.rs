//! Ports, names and waits.

use std::io::{BufRead, BufReader};

use fleet_lab::assert_transcript;
use serde_json::{Value, json};

use crate::harness::{Cluster, SLEEP, TTL_SECONDS, assert_has, becomes};

/// It is ready while the file `/shared/down-INSTANCE` is absent.
const SWITCHED_BY_FILE: &str = "HealthCheck=exec:test ! -e /shared/down-%i";

impl Cluster {
    /// Each instance of the service, with its state.
    pub fn instances(&self, service: &str) -> Vec<String> {
        let listing =
            self.try_ctl(&format!("services {service} --no-legend --fields unit,state")).stdout;
        let row =
            |line: &str| Vec::from_iter(line.split_whitespace()).join(" ").replace(".service", "");
        listing.lines().map(row).collect()
    }

    fn port_of(&self, service: &str) -> u64 {
        let listing: Value =
            serde_json::from_str(&self.ctl(&format!("services {service} --json"))).unwrap();
        listing[0]["ports"]["http"].as_u64().unwrap()
    }

    /// Starts a sandboxed unit that keeps writing to `/shared/names/NAME` what each name resolves to.
    fn start_resolver(&self, host: usize, options: &str) {
        let script = "for name in db.fleet.internal 2.db.fleet.internal printer; do \
            getent ahostsv4 $name | grep STREAM | cut -d' ' -f1 | sort | xargs >/shared/names/new; \
            mv /shared/names/new /shared/names/$name; done";
        self.share("resolve", format!("while sleep 0.1; do {script}; done")).unwrap();
        self.in_shared("mkdir -m 777 names");
        let sandbox =
            "DynamicUser=yes\nProtectHome=yes\nPrivateUsers=yes\nReadWritePaths=/shared/names";
        let pin = format!("MachineID={}", self.host(host).machine_id);
        self.file(
            "app",
            &format!(
                "[Service]\nExecStart=sh /shared/resolve\n{sandbox}\n[X-Fleet]\n{pin}\n{options}\n"
            ),
        );
        self.ctl("start app");
    }

    /// What the resolver finds from now on.
    fn resolved(&self, name: &str) -> String {
        let file = format!("names/{name}");
        // The first answer may stem from a lookup that had already begun.
        for _ in 0..2 {
            self.in_shared(&format!("rm -f {file}"));
            becomes(true, || self.shared().join(&file).exists());
        }
        self.shared_text(&file).trim().to_owned()
    }

    /// Starts `db@1` on host 1, and `db@2` on host 2.
    fn start_two_databases(&self) {
        self.unit("db@", &format!("Port=sql=5432\nStopDelay=0\n{SWITCHED_BY_FILE}"));
        self.start_on(1, "db@1");
        self.start_on(2, "db@2");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_fixed_port_is_scheduled_and_an_allocated_one_is_free_and_lasts() {
    let c = Cluster::boot(&[""]);
    let server = "[Service]\nExecStart=socat TCP-LISTEN:${PORT_HTTP},fork,reuseaddr EXEC:true\n";
    let checks =
        "HealthCheck=tcp://127.0.0.1:${PORT_HTTP}\nHealthCheck=exec:test -n \"$PORT_HTTP\"";
    c.file("web", &format!("{server}[X-Fleet]\nPort=http\nStopDelay=0\n{checks}\n"));
    // The host has all of the range but one port.
    let hog = "import socket, time\nall = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(12000)]\n\
        [it.bind(('127.0.0.1', 20000 + n)) for n, it in enumerate(all) if n != 4321]\n\
        open('/shared/hogged', 'w').write('yes'); time.sleep(1e6)";
    c.share("hog.py", hog).unwrap();
    c.on(1, "systemd-run --unit lab-hog --property LimitNOFILE=15000 python3 /shared/hog.py");
    becomes("yes", || c.shared_text("hogged"));
    c.ctl("start web");
    assert_eq!(c.port_of("web"), 24321);
    c.on(1, "systemctl stop lab-hog");

    c.ctl("restart web");
    c.on(1, "systemctl restart fleet");
    c.host(1).await_registration().unwrap();
    c.on(1, "rm -r /run/fleet/ports; systemctl restart fleet");
    c.host(1).await_registration().unwrap();
    c.ctl("restart web");
    assert_eq!(c.port_of("web"), 24321);

    c.unit("a", "Port=sql=5432\nStopDelay=0");
    c.unit("b", "Port=other=5432");
    c.unit("c", "Port=taken=24321");
    let t = c.transcript();
    t.succeeds("start a");
    t.fails("start --timeout 2s b");
    t.succeeds("explain b");
    c.ctl("start --no-block c");
    becomes(true, || c.ctl("explain c").contains("port 24321 is taken by web.service"));
    t.succeeds("services");
    t.fails("services nothing");
    c.ctl("destroy a");
    c.await_layout("1: b web");
    assert_transcript!(t);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn names_follow_readiness_and_outlast_fleetd_etcd_and_edits_of_the_hosts_file() {
    let c = Cluster::boot(&["", "agent_ttl=60"]);
    c.on(2, "echo '10.9.9.9 printer' >/etc/hosts");
    c.start_two_databases();
    c.start_resolver(2, "Uses=db");
    let app = c.pid(2, "app");
    assert_eq!(c.resolved("db.fleet.internal"), "10.77.0.1 10.77.0.2");
    assert_eq!(c.resolved("printer"), "10.9.9.9");

    c.in_shared("touch down-2");
    becomes("10.77.0.1", || c.resolved("db.fleet.internal"));
    assert_eq!(c.resolved("2.db.fleet.internal"), "10.77.0.2");
    c.in_shared("rm down-2");
    becomes("10.77.0.1 10.77.0.2", || c.resolved("db.fleet.internal"));

    // sed renames a new file over the old one.
    c.on(2, "sed -i s/10.9.9.9/10.8.8.8/ /etc/hosts");
    becomes(["10.8.8.8", "10.77.0.1 10.77.0.2"], || {
        ["printer", "db.fleet.internal"].map(|it| c.resolved(it))
    });
    assert_eq!(c.on(2, "cat /etc/hosts"), "10.8.8.8 printer\n");
    c.on(2, "rm /etc/hosts");
    becomes(["", "10.77.0.1 10.77.0.2"], || {
        ["printer", "db.fleet.internal"].map(|it| c.resolved(it))
    });
    assert_eq!(c.on(2, "stat --format %a /etc/hosts"), "644\n");
    c.on(2, "rm -r /run/fleet/hosts");
    c.ctl("stop db@1");
    assert_eq!(c.resolved("db.fleet.internal"), "10.77.0.2");
    c.ctl("start db@1");
    becomes("10.77.0.1 10.77.0.2", || c.resolved("db.fleet.internal"));
    becomes(2, || c.on(2, "cat /var/lib/fleetd/services/db").matches("\"ready\"").count());
    assert_eq!(c.pid(2, "app"), app);

    c.on(2, "systemctl kill --signal STOP fleet; systemctl restart app");
    assert_eq!(c.resolved("db.fleet.internal"), "10.77.0.1 10.77.0.2");
    c.on(2, "systemctl kill --signal CONT fleet");

    c.etcd[0].power_off().unwrap();
    c.on(2, "systemctl restart fleet app");
    assert_eq!(c.resolved("db.fleet.internal"), "10.77.0.1 10.77.0.2");
    c.host(2).power_off().unwrap();
    c.host(2).power_on().unwrap();
    assert_eq!(c.resolved("db.fleet.internal"), "10.77.0.1 10.77.0.2");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn neither_a_restart_of_fleetd_nor_a_mass_loss_withdraws_an_instance_and_a_lost_machine_does() {
    let c = Cluster::boot(&[
        "mass_loss_grace=60",
        "disable_engine=true",
        "disable_engine=true",
        "disable_engine=true",
    ]);
    c.unit("db@", &format!("Port=sql=5432\n{SWITCHED_BY_FILE}"));
    c.ctl("cordon host1");
    c.ctl("start db@1 db@2 db@3");
    becomes(["db@1 ready", "db@2 ready", "db@3 ready"], || c.instances("db"));
    let versions = || c.etcd("get --prefix /_coreos.com/fleet/endpoint/ --write-out fields");
    let writes = || {
        Vec::from_iter(
            versions().lines().filter(|line| line.contains("ModRevision")).map(String::from),
        )
    };
    let before = writes();
    assert_eq!(before.len(), 3);

    for host in 1..=4 {
        c.on(host, "systemctl restart fleet");
        c.host(host).await_registration().unwrap();
    }
    for host in 2..=4 {
        c.on(host, "systemctl kill --signal STOP fleet");
    }
    c.await_machines(1);
    c.outlast(TTL_SECONDS);
    for host in 2..=4 {
        c.on(host, "systemctl kill --signal CONT fleet");
    }
    c.await_machines(4);
    becomes(3, || c.ctl("list-units").matches("running").count());
    assert_eq!(writes(), before);

    c.host(c.hosts_of("db@2")[0]).power_off().unwrap();
    becomes(false, || c.instances("db").contains(&"db@2 ready".into()));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_start_waits_for_a_service_or_a_unit_and_nothing_is_stopped_for_either() {
    let c = Cluster::boot(&["", ""]);
    c.unit("db", "Provides=db\nStopDelay=0");
    c.file("migrate", "[Service]\nType=oneshot\nExecStart=true\n[X-Fleet]\nWaitFor=db\n");
    c.unit("app", "WaitFor=db migrate.service\nMachineID=22222222");
    let reason = || c.ctl("explain app");
    c.ctl("start --no-block app");
    becomes(true, || reason().contains("it waits for db to have a ready instance"));
    c.start_on(1, "db");
    becomes(true, || reason().contains("it waits for migrate.service to be ready or to finish"));
    assert_eq!(c.layout(), "1: db | 2:");
    c.ctl("start migrate");
    c.await_layout("1: db | 2: app");

    let running = c.pid(2, "app");
    c.ctl("stop db");
    c.ctl("restart --no-block app");
    becomes(true, || reason().contains("it waits for db"));
    assert_eq!(c.pid(2, "app"), running);
    c.ctl("start db");
    becomes(true, || c.pid(2, "app").is_some_and(|pid| Some(pid) != running));

    c.unit("egg", "Provides=egg\nWaitFor=hen.service");
    c.unit("hen", "WaitFor=egg");
    c.ctl("submit egg");
    assert_has(
        &c.ctl_fails("submit hen"),
        "egg.service waits for hen.service waits for egg.service",
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_instance_that_another_units_stop_takes_down_is_withdrawn_first() {
    let c = Cluster::boot(&[""]);
    c.unit("sidecar", "");
    let web = "[Unit]\nRequires=sidecar.service\n[X-Fleet]\nMachineOf=sidecar.service\nProvides=web\nStopDelay=8s";
    c.file("web", &format!("{SLEEP}{web}\n"));
    c.ctl("start sidecar web");
    let running = c.workloads();

    c.ctl("restart --no-block sidecar");
    becomes(["web withdrawn"], || c.instances("web"));
    assert_eq!(c.workloads(), running);
    becomes(["web ready"], || c.instances("web"));
    assert!(c.workloads().iter().all(|workload| !running.contains(workload)));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn instances_are_listed_for_a_watcher_for_prometheus_and_for_traefik() {
    let c = Cluster::boot(&["metadata=rack=a", ""]);
    let mut watcher = c.spawn_ctl("services db --watch --json");
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "[]");
    c.start_two_databases();
    assert!(lines.any(|line| line.matches("\"ready\":true").count() == 2));
    drop(lines);
    c.ctl("stop db@2");
    assert!(watcher.wait().unwrap().success());

    let get = |path: &str| -> Value {
        let curl = format!(
            "curl --silent --fail --unix-socket /run/fleet.sock 'http://fleet/fleet/v1/services/{path}'"
        );
        serde_json::from_str(&c.on(1, &curl)).unwrap()
    };
    let labels = json!({
        "__meta_fleet_service": "db", "__meta_fleet_port": "sql", "__meta_fleet_unit": "db@1.service",
        "__meta_fleet_machine": c.host(1).machine_id, "__meta_fleet_ready": "true", "__meta_fleet_metadata_rack": "a",
    });
    assert_eq!(get("prometheus"), json!([{"targets": ["10.77.0.1:5432"], "labels": labels}]));
    assert_eq!(get("prometheus?all=true").as_array().unwrap().len(), 2);
    assert_eq!(get("prometheus?port=metrics"), json!([]));
    let servers = &get("traefik")["http"]["services"]["db-sql"]["loadBalancer"]["servers"];
    assert_eq!(*servers, json!([{"url": "http://10.77.0.1:5432"}]));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_moves_a_unit_that_is_waiting_and_does_not_stop_one_that_would_have_to() {
    let c = Cluster::boot(&["", ""]);
    c.unit("db", "Provides=db\nStopDelay=0");
    c.unit("app", "WaitFor=db");
    c.unit("typo", "WaitFor=dbb");
    c.start_on(1, "db app");
    c.ctl("cordon host2");
    c.ctl("start --no-block typo");
    becomes(true, || c.ctl("explain typo").contains("it waits for dbb"));
    c.ctl("uncordon host2");
    c.ctl("destroy db");
    becomes(0, || c.instances("db").len());
    let running = c.workloads();

    let drained = c.try_ctl("drain host1 --ready-timeout 20s");
    let output = drained.stdout + &drained.stderr;
    assert_has(&output, "it could not start again, as it waits for db");
    assert_has(&c.ctl("explain typo"), "is on 22222222");
    assert_eq!((drained.code, c.workloads()), (Some(1), running));
}
