//! `top`, and the filters of `list-units`.

use fleet_lab::assert_transcript;
use serde_json::{Value, json};

use super::PATIENT;
use crate::harness::{Cluster, assert_has, becomes};

const MEBIBYTE: f64 = 1024.0 * 1024.0;

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn top_measures_each_unit_beside_what_it_reserves_and_writes_nothing() {
    let c = Cluster::joined(&["agent_ttl=1h\nresources=cpu=4,memory=8G"; 2]);
    c.share("hog.py", "held = b'x' * (100 << 20)\nwhile True: pass\n").unwrap();
    c.file("hog", "[Service]\nExecStart=python3 /shared/hog.py\nSlice=deep-down.slice\n[X-Fleet]\nResources=cpu=1.5 memory=1G\n");
    c.unit("idle", "");
    c.start_on(2, "hog idle");
    let top = |arguments: &str| {
        serde_json::from_str::<Value>(&c.ctl(&format!("top --json {arguments}"))).unwrap()
    };
    becomes(true, || top("hog")["units"][0]["used"]["memory"].as_f64().unwrap() > 100.0 * MEBIBYTE);

    let revision = c.revision_via_control();
    let usage = top("");
    let [hog, idle] = [&usage["units"][0], &usage["units"][1]];
    assert_eq!([&hog["name"], &idle["name"]], ["hog.service", "idle.service"]);
    assert!((0.02..1.2).contains(&hog["used"]["cpu"].as_f64().unwrap()), "{hog}");
    assert!(hog["used"]["memory"].as_f64().unwrap() < 130.0 * MEBIBYTE, "{hog}");
    assert_eq!(idle["used"]["cpu"], 0.0);
    assert_eq!(hog["reserved"], json!({"cpu": 1.5, "memory": 1 << 30}));
    let worker = &top("--machine host2")["machines"][0];
    assert_eq!((&worker["reserved"], &worker["offered"]["cpu"]), (&hog["reserved"], &json!(4.0)));
    assert!(worker["used"]["cpu"].as_f64().unwrap() > 0.02, "{worker}");
    assert_eq!(c.revision_via_control(), revision);
    assert_has(
        &c.ctl("top").split_whitespace().collect::<Vec<_>>().join(" "),
        "idle.service host2 0.00 - ",
    );

    let on_terminal = "script --quiet --command 'stty rows 30 cols 100; exec fleetctl top' --flush /shared/screen";
    c.on(1, &format!("systemd-run --unit lab-top --setenv TERM=xterm sh -c \"sleep infinity | {on_terminal}\""));
    becomes(true, || c.shared_text("screen").matches("hog.service").count() >= 2);

    c.host(2).power_off().unwrap();
    let partial = c.try_ctl("top");
    assert_eq!(partial.code, Some(1));
    assert_has(&partial.stderr, "host2 and its units are not measured");
}

impl Cluster {
    fn revision_via_control(&self) -> Value {
        let answer = self.etcd_as(1, 1, "get none --write-out json").ok().unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()["header"]["revision"].take()
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn list_units_filters_by_name_machine_stack_and_failure() {
    let c = Cluster::boot(&[PATIENT; 2]);
    c.unit("api@", "MachineID=11111111111111111111111111111111");
    c.simple_stack("shop.toml", "name = 'shop'", "api@.service", 2);
    c.ctl("apply shop.toml");
    c.unit("apix", "");
    c.start_on(2, "apix");
    c.file("broken", "[Service]\nType=oneshot\nExecStart=/bin/false\n[X-Fleet]\nGlobal=true\n");
    c.ctl_fails("start broken");
    becomes(2, || c.rows("list-units --failed").len());

    let transcript = c.transcript();
    for filter in [
        "api@",
        "api*",
        "apix api@2",
        "--stack shop",
        "--machine host2",
        "--failed --machine 22",
        "none",
    ] {
        transcript.succeeds(&format!("list-units {filter}"));
    }
    for filter in ["--stack shoq", "--machine host9", "api[", "a,b*"] {
        transcript.fails(&format!("list-units {filter}"));
    }
    assert_transcript!(transcript);
}
