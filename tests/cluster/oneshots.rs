//! Work that is done once, such as a migration, and oneshots that prepare each host.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

/// A oneshot that notes each run in `/shared/runs`.
fn job(word: &str) -> String {
    format!("[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo {word} >>/shared/runs'\n")
}

fn runs(c: &Cluster, word: &str) -> usize {
    c.shared_text("runs").lines().filter(|line| *line == word).count()
}

fn await_all_ready_on(c: &Cluster, host: usize, count: usize) {
    let row = format!("{}.../10.77.0.{host} true", &c.host(host).machine_id[..8]);
    let rows = || c.try_ctl("list-units --no-legend --fields=machine,ready").stdout;
    becomes(count, || rows().replace('\t', " ").matches(&row).count());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_finished_oneshot_stays_finished_unless_it_prepares_its_host() {
    let c = Cluster::boot(&["", "", ""]);
    c.file("migrate", &job("migrate"));
    c.file("stays", &format!("{}RemainAfterExit=yes\n", job("stays")));
    c.file("prepare", &job("prepare"));
    let partner = "[Unit]\nRequires=prepare.service\nAfter=prepare.service\n\
        [X-Fleet]\nMachineOf=prepare.service\n";
    c.file("app", &format!("{SLEEP}{partner}"));
    c.start_on(3, "migrate stays prepare app");
    let counts = || ["migrate", "stays", "prepare"].map(|word| runs(&c, word));

    c.ctl("cordon host1");
    c.ctl("drain host3");
    assert_eq!(counts(), [1, 2, 2]);

    c.host(2).power_off().unwrap();
    c.host(2).power_on().unwrap();
    becomes([1, 3, 3], counts);
    await_all_ready_on(&c, 2, 4);

    c.ctl("uncordon host1");
    c.host(2).power_off().unwrap();
    await_all_ready_on(&c, 1, 4);
    c.ctl("start migrate");
    assert_eq!(counts(), [1, 4, 4]);
    c.ctl("restart migrate");
    assert_eq!(runs(&c, "migrate"), 2);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn neither_a_rollback_nor_an_undo_runs_an_earlier_migration() {
    let c = Cluster::boot(&[""]);
    c.share("migrate.service.j2", job("{{ schema }}")).unwrap();
    c.share("app.service.j2", "[Service]\nExecStart={{ program }} infinity\n").unwrap();
    let stack = "name = 'shop'\n[vars]\nschema = 'v1'\nprogram = '/bin/sleep'\n\
        [update]\nmin_healthy = '0.3s'\n\
        [[group]]\nname = 'migrate'\nunit = 'migrate.service.j2'\n\
        [[group]]\nname = 'app'\nunit = 'app.service.j2'\n";
    c.share("shop.toml", stack).unwrap();
    c.ctl("apply shop.toml");

    let failure = c.ctl_fails("apply shop.toml --set schema=v2 --set program=/bin/false");
    assert_has(&failure, "migrate.service is put back but not run");
    assert_has(&c.ctl("cat migrate"), "echo v1");
    assert_eq!(c.problems(), "");
    c.ctl("apply shop.toml --set schema=v2");
    assert_eq!(c.shared_text("runs"), "v1\nv2\n");

    assert_has(&c.ctl_fails("apply shop.toml"), "--set schema=v2");
    assert_has(&c.try_ctl("diff shop.toml").stderr, "--reuse-values");
    assert_has(&c.ctl("apply shop.toml --reuse-values"), "Nothing to do");
    c.ctl("apply shop.toml --set schema=v3");
    for earlier in ["v2", "v1"] {
        c.ctl("rollout undo shop");
        assert_has(&c.ctl("cat migrate"), &format!("echo {earlier}"));
    }
    c.sync();
    assert_eq!(c.shared_text("runs"), "v1\nv2\nv3\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn each_undo_of_a_plain_unit_goes_further_back_and_runs_nothing() {
    let c = Cluster::boot(&[""]);
    c.file("migrate", &job("v1"));
    c.ctl("start migrate");
    for version in ["v2", "v3"] {
        c.file("migrate", &job(version));
        c.ctl("apply migrate.service --min-healthy 0.2");
    }
    for earlier in ["v2", "v1"] {
        c.ctl("rollout undo migrate.service");
        assert_eq!(c.ctl("cat migrate"), job(earlier));
    }
    assert_has(&c.ctl_fails("rollout undo migrate.service"), "no earlier revision");
    assert_eq!(c.shared_text("runs"), "v1\nv2\nv3\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_first_release_that_is_retried_finds_its_data_and_repeats_no_migration() {
    let c = Cluster::boot(&["", ""]);
    c.file("db", &format!("{SLEEP}StateDirectory=db\n"));
    c.file("migrate", &job("migrate"));
    c.file("app", &format!("{SLEEP}ExecStartPre=/bin/ls /shared/mended\n"));
    let group = |name| format!("[[group]]\nname = '{name}'\nunit = '{name}.service'\n");
    let groups = ["db", "migrate", "app"].map(group).concat();
    c.share("shop.toml", format!("name = 'shop'\n[update]\nmin_healthy = '0.2s'\n{groups}"))
        .unwrap();
    c.ctl("cordon host1");
    assert_has(
        &c.ctl_fails("apply shop.toml"),
        "the data of db.service is left on machine 22222222",
    );

    c.ctl("uncordon host1");
    c.share("mended", "").unwrap();
    c.ctl("rollout retry shop");
    assert_eq!(c.hosts_of("db"), [2]);
    assert_eq!(runs(&c, "migrate"), 1);
    c.ctl("stack delete shop");
    becomes(0, || c.keys("placement/").len());
}
