//! Who made each change, as the event history records it.

use serde_json::Value;

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has};

/// The revision that last wrote the key.
fn written_at(c: &Cluster, key: &str) -> u64 {
    fleet_lab::number_after(&c.etcd(&format!("get {PREFIX}{key} -w fields")), "\"ModRevision\" :")
        .unwrap()
}

/// The records of events that were written in that revision, run together.
fn events_written_at(c: &Cluster, revision: u64) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let listing: Value =
        serde_json::from_str(&c.etcd(&format!("get --prefix {PREFIX}~event/ -w json"))).unwrap();
    let records =
        listing["kvs"].as_array().unwrap().iter().filter(|kv| kv["mod_revision"] == revision);
    let bytes =
        records.flat_map(|kv| BASE64_STANDARD.decode(kv["value"].as_str().unwrap()).unwrap());
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_change_and_its_event_are_one_transaction() {
    // With no engine, nothing writes these records again.
    let c = Cluster::boot(&["disable_engine=true"]);
    c.file("web", SLEEP);
    c.file("many@", SLEEP);
    c.share("shop.toml", "name = 'shop'\n[[group]]\nname = 'a'\nunit = 'db.service'\n").unwrap();
    c.file("db", SLEEP);
    let machine = format!("machine/{}", c.host(1).machine_id);
    let many: Vec<_> = (1..=1100).map(|number| format!("many@{number}")).collect();
    let submit_many = format!("submit {}", many.join(" "));

    for (command, key, event) in [
        ("submit web", "unit/web.service", "submitted"),
        ("start --no-block web", "unit/web.service", "started"),
        ("ignore web", "unit/web.service", "ignored by rollouts"),
        (&submit_many, "unit/many@1.service", "many@1.service"),
        ("", "unit/many@500.service", "and 860 more"),
        ("", "unit/many@1100.service", "and 140 more"),
        ("metadata set host1 a=b", &machine, "metadata a=b"),
        ("cordon host1", &machine, "cordoned"),
        ("headroom machine", "policy", "set the headroom"),
        ("apply shop.toml --no-block", "stack/shop", "began revision 1 of shop"),
        ("rollout pause shop", "stack/shop", "paused the rollout"),
        (
            "credential issue ann ann.json --role admin",
            "credential/ann",
            "issued the credential ann",
        ),
    ] {
        if !command.is_empty() {
            c.ctl(command);
        }
        let events = events_written_at(&c, written_at(&c, key));
        assert_has(&events, event);
        assert_has(&events, "root on host1");
    }
    assert_has(&c.ctl("events --user root web"), "[root on host1] web.service started");
    assert_eq!(c.ctl("events --user roo"), "");
}
