//! `journal`, for several units and for those that have moved or gone.

use serde_json::Value;

use super::PATIENT;
use crate::harness::{Cluster, assert_has, becomes};

/// It prints each line that is written to its instance's pipe.
const ECHO: &str = "[Service]\nExecStartPre=sh -c 'rm -f /run/say-%i; mkfifo /run/say-%i'\n\
    ExecStart=sh -c 'echo up on %H; exec cat 0<>/run/say-%i'\n[X-Fleet]\nOverlap=false\n";

/// Has an instance print the line, and waits until that is in the journal.
fn say(c: &Cluster, instance: usize, line: &str) {
    let host = c.hosts_of(&format!("api@{instance}"))[0];
    c.on(host, &format!("echo '{line}' >/run/say-{instance}"));
    becomes(true, || c.on(host, "journalctl --output cat --unit 'api@*'").contains(line));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_lines_of_all_instances_are_merged_by_time_and_outlast_their_units() {
    let c = Cluster::joined(&[PATIENT; 3]);
    c.file("api@", ECHO);
    c.simple_stack("shop.toml", "name = 'shop'", "api@.service", 3);
    c.ctl("apply shop.toml");
    for (instance, line) in [(2, "said one"), (1, "said two"), (3, "said Three"), (2, "said four")]
    {
        say(&c, instance, line);
    }

    let all = "said one\nsaid two\nsaid Three\nsaid four\n";
    for units in ["api@", "--stack shop", "api*", "api@1 api@2 api@3"] {
        assert_eq!(c.ctl(&format!("journal {units} --grep said --output cat")), all, "{units}");
    }
    let prefixed = c.ctl("journal api@ --lines 2");
    let prefixes: Vec<_> = prefixed.lines().map(|line| line.split(" | ").next().unwrap()).collect();
    assert_eq!(prefixes, ["api@3", "api@2"]);
    let host = c.hosts_of("api@2")[0];
    assert_eq!(
        c.ctl("journal api@2 --lines 1"),
        c.on(host, "journalctl --quiet --unit api@2 --lines 1")
    );
    assert_eq!(c.ctl("journal api@ --grep t(wo|hree) --output cat"), "said two\nsaid Three\n");
    assert_eq!(c.ctl("journal api@ --grep Two --output cat"), "");
    assert_eq!(c.ctl("journal api@ --since 1h --grep said --lines 1 --output cat"), "said four\n");
    assert_eq!(c.ctl("journal api@ --since 2999-01-01"), "");
    let entry: Value =
        serde_json::from_str(&c.ctl("journal --stack shop --json --lines 1")).unwrap();
    assert_eq!([&entry["FLEET_UNIT"], &entry["MESSAGE"]], ["api@2.service", "said four"]);

    c.ctl("move api@2");
    say(&c, 2, "ÜBEL");
    assert_eq!(c.ctl("journal api@ --grep übel --output cat"), "ÜBEL\n");
    say(&c, 2, "said five");
    assert_eq!(c.ctl("journal api@2 --grep said --output cat"), "said one\nsaid four\nsaid five\n");
    c.ctl("stack delete shop");
    becomes(true, || c.on(2, "cat /var/lib/fleetd/unit-history.json").contains(r#""present":[]"#));
    c.on(2, "systemctl restart fleet");
    let all = format!("{all}said five\n");
    becomes(all, || c.try_ctl("journal api@ --grep said --output cat").stdout);

    // A name that the cluster has merely asked for is still the host's own.
    c.unit("dbus", "Global=true");
    c.ctl_fails("start dbus");
    assert_has(&c.ctl_fails("journal dbus --since 1h"), "no machine has or has had dbus.service");
    assert_has(&c.ctl_fails("journal fleet*"), "no machine has or has had fleet*");
    assert_has(&c.ctl_fails("journal api@ apx"), "is found for apx.service");
    assert_has(&c.ctl_fails("journal api@ --grep ("), "the search cannot be used");
    assert_has(&c.ctl_fails("journal --stack shoq"), "shoq");

    c.host(3).power_off().unwrap();
    let partial = c.try_ctl("journal api@");
    assert_eq!(partial.code, Some(1));
    assert_has(&partial.stderr, "the lines of host3 are missing");
    assert_has(&partial.stdout, "api@");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn following_goes_on_across_moves_new_instances_and_restarts_of_fleetd() {
    let c = Cluster::joined(&[PATIENT; 3]);
    c.file("api@", ECHO);
    c.start_on(2, "api@1");
    say(&c, 1, "said before");
    let follow = "fleetctl journal api@ --follow --grep said --output cat";
    c.on(
        1,
        &format!(
            "systemd-run --unit lab-follow -p StandardOutput=file:/shared/followed -p StandardError=journal {follow}"
        ),
    );
    let mut expected = "said before\n".to_owned();
    let mut hear = |instance, line: &str| {
        becomes(&*expected, || c.shared_text("followed"));
        say(&c, instance, line);
        expected += &format!("{line}\n");
        becomes(&*expected, || c.shared_text("followed"));
    };
    hear(1, "said at home");
    c.ctl("move api@1 --to host3");
    hear(1, "said after a move");
    c.start_on(3, "api@2");
    hear(2, "said by a new instance");
    c.ctl("move api@1 --to host2");
    hear(1, "said back at home");
    for host in [2, 1] {
        c.on(host, "systemctl kill --kill-who=main --signal=KILL fleet");
        hear(1, &format!("said while the fleetd of host {host} restarts"));
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_deployer_reads_its_own_past_units_and_not_anothers_under_the_same_name() {
    let c = Cluster::joined(&[PATIENT; 3]);
    c.ctl("metadata set host2 team=shop");
    c.ctl("credential issue ci ci.json --role deployer --stack shop --machines team=shop");
    c.file("api@", ECHO);
    c.start_on(3, "api@1 api@9");
    say(&c, 1, "said by another");
    say(&c, 9, "said by 9");
    c.ctl("destroy api@1 api@9 api@");

    let as_ci = |arguments: &str| {
        c.try_ctl(&format!("--credential ci.json --endpoint https://10.77.0.1:49153 {arguments}"))
    };
    for count in [2, 1] {
        c.simple_stack("shop.toml", "name = 'shop'", "api@.service", count);
        as_ci("apply shop.toml").ok().unwrap();
        say(&c, count, &format!("said by {count}"));
    }
    for units in ["api@", "*", "--stack shop"] {
        let lines = as_ci(&format!("journal {units} --grep said --output cat")).ok().unwrap();
        assert_eq!(lines, "said by 2\nsaid by 1\n", "{units}");
    }
    assert_has(&as_ci("journal api@9").stderr, "may not read the logs of api@9.service");
    assert_has(&as_ci("exec api@1 -- true").stderr, "this needs the role admin");
}
