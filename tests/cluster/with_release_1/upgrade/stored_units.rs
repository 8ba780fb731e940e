//! Units that release 1 stored keep their meaning, and get the safer defaults of later releases.

use super::own_etcd::{boot_release_1, upgrade_all};
use crate::harness::{SLEEP, assert_has, becomes};
use crate::unit_files::{COMMENTED_OUT, user_of};

#[test]
#[ignore = "needs the lab and release 1: run scripts/upgrade"]
fn what_was_running_before_an_upgrade_gets_the_safe_defaults_and_no_restart() {
    let c = boot_release_1(&["", ""]);
    c.file("db", &format!("{SLEEP}StateDirectory=db\n"));
    c.file("stopped", &format!("{SLEEP}StateDirectory=stopped\n"));
    c.unit("fenced", "OnMachineLoss=fence");
    c.file("migrate", "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/shared/runs'\n");
    c.share("app.service.j2", format!("{SLEEP}Environment=V={{{{ v }}}}\n")).unwrap();
    let stack = "name = 'app'\n[vars]\nv = 1\n[update]\nmin_healthy = '0.2s'\n\
        [[group]]\nname = 'app'\nunit = 'app.service.j2'\n";
    c.share("app.toml", stack).unwrap();
    for command in [
        "cordon host1",
        "start db stopped fenced migrate",
        "stop stopped",
        "apply app.toml",
        "apply app.toml --set v=2",
        "apply app.toml --set v=3",
        "rollout undo app",
        "uncordon host1",
    ] {
        c.old_ctl(1, command);
    }
    let before = c.workloads();
    upgrade_all(&c);
    assert_eq!(c.workloads(), before);

    assert_has(&c.ctl_fails("apply app.toml"), "--set v=2");
    c.ctl("rollout undo app");
    assert_has(&c.ctl("cat app"), "V=1");

    c.host(2).power_off().unwrap();
    c.await_layout("1: app fenced | 2:");
    becomes(true, || c.ctl("explain migrate").contains("finished"));
    for unit in ["db", "stopped"] {
        assert_has(&c.ctl(&format!("explain {unit}")), "its data is on machine 22222222");
    }
    assert_eq!(c.shared_text("runs"), "ran\n");
}

#[test]
#[ignore = "needs the lab and release 1: run scripts/upgrade"]
fn an_upgrade_keeps_a_stored_meaning_until_the_file_is_given_again() {
    let c = boot_release_1(&[""]);
    for name in ["lone", "web@", "stacked"] {
        c.file(name, COMMENTED_OUT);
    }
    c.file("app.target.service", SLEEP);
    c.share("app.toml", "name = 'app'\n[[group]]\nname = 'a'\nunit = 'stacked.service'\n").unwrap();
    for command in ["submit web@", "start lone web@1 app.target", "apply app.toml", "backup old"] {
        c.old_ctl(1, command);
    }
    let hashes = || c.rows("list-unit-files --full --fields=unit,hash");
    let hashes_before = hashes();
    let before = c.workloads();

    upgrade_all(&c);
    assert_eq!(c.workloads(), before);
    assert_eq!(hashes(), hashes_before);
    let shown = c.try_ctl("cat lone");
    assert_eq!(shown.stdout, COMMENTED_OUT);
    assert_has(&shown.stderr, "read line 4 otherwise than systemd does");

    // New processes, and new instances of the stored template, have the old meaning too.
    c.ctl("unload lone");
    c.ctl("start lone web@2");
    for unit in ["lone", "web@2"] {
        assert_eq!(user_of(&c, unit), "root");
    }

    assert_has(&c.ctl("diff app.toml"), "+User=nobody");
    c.ctl("start --replace lone");
    c.ctl("apply app.toml");
    for unit in ["lone", "stacked"] {
        assert_eq!(user_of(&c, unit), "nobody");
    }
    c.ctl("rollout undo app");
    assert_eq!(user_of(&c, "stacked"), "root");

    assert_has(&c.ctl_fails("stop app.target"), "there is app.target.service");
    c.ctl("destroy app.target.service");
    becomes(None, || c.pid(1, "app.target.service"));
    fleet_registry::Backup::parse(c.shared_text("old").as_bytes()).unwrap().records().unwrap();
}
