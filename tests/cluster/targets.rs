//! Targets and slices work in every command, and other suffixes are refused by their own names.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const TARGET: &str = "[Unit]\nDescription=App\n";
const SLICE: &str = "[Slice]\nTasksMax=50\n";

/// The hosts on which systemd has the unit active.
fn active_on(c: &Cluster, unit: &str) -> Vec<usize> {
    let state = format!("systemctl show --value --property ActiveState {unit}");
    (1..=c.hosts.len()).filter(|&host| c.on(host, &state) == "active\n").collect()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn targets_and_slices_work_in_every_command() {
    let c = Cluster::boot(&["", ""]);
    for (unit, file, text) in [
        ("app.target", "app.target", TARGET),
        ("shop@1.target", "shop@.target", TARGET),
        ("app.slice", "app.slice", SLICE),
    ] {
        c.file(file, text);
        assert_has(&c.ctl(&format!("start {unit}")), &format!("Unit {unit} launched"));
        let [first] = active_on(&c, unit)[..] else { panic!("{unit} is not on one host") };
        assert_eq!(c.ctl(&format!("cat {unit}")), text);
        assert_has(&c.ctl(&format!("status {unit}")), "Active: active");
        assert_has(&c.ctl(&format!("explain {unit}")), &format!("{unit} is on"));
        c.ctl(&format!("journal {unit}"));
        c.ctl(&format!("restart {unit}"));
        c.ctl(&format!("restart --rolling {unit}"));
        assert_eq!(active_on(&c, unit), [first]);

        let other = 3 - first;
        c.ctl(&format!("move {unit} --to {}", c.host(other).machine_id));
        assert_eq!(active_on(&c, unit), [other]);
        c.file(file, &format!("{text}[Unit]\nDescription=New\n"));
        c.ctl(&format!("apply {file}"));
        assert_has(&c.on(other, &format!("systemctl show --property Description {unit}")), "New");

        c.ctl(&format!("stop {unit}"));
        assert!(active_on(&c, unit).is_empty());
        c.ctl(&format!("start {unit}"));
        assert_has(&c.ctl(&format!("destroy {unit}")), &format!("Destroyed {unit}"));
        assert!(active_on(&c, unit).is_empty());
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stack_runs_a_service_in_its_slice_and_under_its_target() {
    let c = Cluster::boot(&[""]);
    c.file("app.slice", SLICE);
    c.file("app.target", "[Unit]\nWants=web.service\n");
    c.file("web", &format!("{SLEEP}Slice=app.slice\n[Unit]\nPartOf=app.target\n"));
    let stack = "name = 'app'\n[[group]]\nname = 'web'\nunit = 'web.service'\n\
                 with = ['app.slice', 'app.target']\n";
    c.share("app.toml", stack).unwrap();
    let limit = || c.on(1, "systemctl show --value --property TasksMax app.slice");
    c.ctl("apply app.toml");
    assert_eq!(limit(), "50\n");

    c.file("app.slice", "[Slice]\nTasksMax=60\n");
    c.ctl("apply app.toml");
    assert_eq!(limit(), "60\n");
    c.await_layout("1: web");

    c.ctl("stop app.target");
    c.await_layout("1:");
    c.ctl("start app.target");
    c.await_layout("1: web");
    c.ctl("stack delete app");
    c.await_layout("1:");
    assert!(active_on(&c, "app.slice").is_empty());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_service_comes_back_with_the_slice_that_stopped_it() {
    let c = Cluster::boot(&[""]);
    c.file("app.slice", SLICE);
    c.file("web", &format!("{SLEEP}Slice=app.slice\n"));
    c.ctl("start app.slice web");
    let before = c.pid(1, "web");
    c.ctl("restart app.slice");
    becomes(true, || c.pid(1, "web").is_some_and(|pid| Some(pid) != before));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn other_suffixes_are_refused_by_name_and_a_stored_one_can_be_removed() {
    let c = Cluster::boot(&[""]);
    for name in ["a.scope", "a.swap", "a.kube", "a.conf"] {
        c.share(name, TARGET).unwrap();
        for verb in ["submit", "start", "restart", "apply", "stop", "unload", "destroy"] {
            assert_has(&c.ctl_fails(&format!("{verb} {name}")), &format!("{name} is a ."));
        }
    }
    assert_eq!(c.rows("list-unit-files").len(), 0);

    let body = r#"{"options": [{"section": "Swap", "name": "What", "value": "/a"}]}"#;
    let curl = "curl --fail --unix-socket /run/fleet.sock --request PUT --json";
    c.on(1, &format!("{curl} '{body}' http://localhost/fleet/v1/units/a.swap"));
    assert_has(&c.ctl("cat a.swap"), "What=/a");
    c.ctl("destroy a.swap");
    assert_eq!(c.rows("list-unit-files").len(), 0);
}
