//! The metrics of units, rollouts and jobs, as a real Prometheus gets them from the shipped files.

use std::process::Command;

use fleet_lab::finish;
use serde_json::Value;

use super::PATIENT;
use crate::browser::Process;
use crate::harness::{Cluster, becomes};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus");

fn shipped(name: &str) -> String {
    std::fs::read_to_string(format!("{SHIPPED}/{name}")).unwrap()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn promtool_accepts_the_alerts_and_each_fires_in_its_test() {
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts_test.yml"]] {
        finish(Command::new("promtool").args(arguments).current_dir(SHIPPED))
            .unwrap()
            .ok()
            .unwrap();
    }
    let (alerts, tests) = (shipped("alerts.yml"), shipped("alerts_test.yml"));
    for name in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
    }
}

/// The value of each series that the expression gives.
fn query(c: &Cluster, expression: &str) -> Vec<String> {
    let mut curl = c.on_network("curl");
    curl.args(["--silent", "--noproxy", "*", "--data-urlencode", &format!("query={expression}")]);
    let answer = finish(curl.arg("http://127.0.0.1:9090/api/v1/query")).unwrap().stdout;
    let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
    let series = answer["data"]["result"].as_array().cloned().unwrap_or_default();
    series.iter().map(|it| it["value"][1].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn prometheus_scrapes_workers_through_a_control_host() {
    let c = Cluster::joined(&[PATIENT; 2]);
    c.ctl("cordon host1");
    c.file("api@", "[Service]\nExecStart=/bin/sleep infinity\nRestart=always\n");
    c.simple_stack("shop.toml", "name = 'shop'", "api@.service", 2);
    c.ctl("apply shop.toml");
    c.file(r"odd\x2dname", "[Service]\nType=oneshot\nExecStart=/bin/false\n");
    c.ctl_fails(r"start odd\x2dname");
    c.file("backup", "[Service]\nExecStart=/bin/false\n[X-Fleet]\nRetries=0\n");
    c.ctl_fails("start backup");

    c.ctl("credential issue prometheus p.json --role read-only");
    c.share("fleet.token", c.token_in("p.json")).unwrap();
    c.share("fleet-ca.pem", c.on(1, "cat /var/lib/fleet/ca.pem")).unwrap();
    c.share("alerts.yml", shipped("alerts.yml")).unwrap();
    let config = shipped("prometheus.yml").replace("10.0.0.1", "10.77.0.1").replace("30s", "2s");
    c.share("prometheus.yml", config).unwrap();
    let mut prometheus = c.on_network("prometheus");
    prometheus.args([
        "--config.file=prometheus.yml",
        "--log.level=warn",
        "--storage.tsdb.path=tsdb",
        "--web.listen-address=127.0.0.1:9090",
    ]);
    let _prometheus = Process(prometheus.current_dir(c.shared()).spawn().unwrap());

    becomes(["1", "1"], || query(&c, r#"up{job="fleet"}"#));
    c.on(2, "systemctl kill --signal=KILL api@2");
    for (expression, value) in [
        (r#"fleet_unit_restarts_total{unit="api@2.service", instance="host2"}"#, "1"),
        (r#"fleet_unit_restarts_total{unit="api@1.service"}"#, "0"),
        (r#"fleet_unit_ready{unit="api@2.service"}"#, "1"),
        (r#"fleet_unit_ready{unit="odd\\x2dname.service"}"#, "0"),
        (r#"count(fleet_unit_memory_bytes > 0 and fleet_unit_cpu_seconds_total > 0)"#, "2"),
        (r#"fleet_rollout_state{stack="shop", state="done"}"#, "1"),
        (r#"fleet_rollout_instances{stack="shop", progress="done"}"#, "2"),
        (r#"fleet_job_running{unit="backup.service"}"#, "0"),
        (r#"count(fleet_job_last_duration_seconds)"#, "1"),
    ] {
        becomes([value], || query(&c, expression));
    }
    // An alert on a name that no daemon has could never fire.
    let alerts = shipped("alerts.yml");
    let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for metric in words.filter(|word| word.starts_with("fleet_")) {
        assert!(!query(&c, metric).is_empty(), "{metric}");
    }

    c.ctl("stack delete shop");
    becomes(0, || query(&c, r#"fleet_unit_memory_bytes or fleet_rollout_revision"#).len());
    c.host(2).power_off().unwrap();
    becomes(["0"], || query(&c, r#"up{instance="host2"}"#));
}
