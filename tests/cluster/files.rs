//! `File=`, `Validate=` and `OnFileChange=`.

use fleet_lab::{assert_transcript, eventually};

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const QUICKLY: &str = "--min-healthy 0.3s";

/// It runs a stored script as a dynamic user, and fails if its configuration says so.
const RUNS_SCRIPT: &str = "[Service]\nDynamicUser=yes\nExecStart=/run/fleet/files/%n/bin/run\n\
                           [X-Fleet]\nFile=bin/ app.conf\n";

fn write_script(c: &Cluster) {
    let script = "#!/bin/sh\ngrep -q bad ${0%/bin/run}/app.conf && exit 1\nexec sleep infinity\n";
    c.in_shared("mkdir bin; echo junk >bin/.run.swp");
    c.share("bin/run", script).unwrap();
    c.in_shared("chmod 700 bin/run; echo one >app.conf");
}

/// The contents of one of a unit's files, on the host that runs it.
fn file_of(c: &Cluster, unit: &str, path: &str) -> String {
    c.on(c.hosts_of(unit)[0], &format!("cat /run/fleet/files/{unit}.service/{path}"))
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_changed_file_rolls_through_canaries_and_a_bad_one_touches_one_instance() {
    let c = Cluster::boot(&["", ""]);
    assert_has(&c.on(1, "grep ' /run ' /proc/mounts"), "noexec");
    write_script(&c);
    c.file("web@", RUNS_SCRIPT);
    c.ctl("submit web@");
    c.ctl("start web@1 web@2");
    let listing = "cd /run/fleet/files/web@1.service && find . -type f -printf '%m %p\\n' | sort";
    assert_eq!(c.on(c.hosts_of("web@1")[0], listing), "444 ./app.conf\n555 ./bin/run\n");

    let t = c.transcript();
    c.in_shared("echo two >app.conf; printf '\\0' >bin/data");
    t.succeeds("diff web@.service");
    t.note("A new instance is like those that exist.");
    t.succeeds("start web@3");
    assert_eq!(file_of(&c, "web@3", "app.conf"), "one\n");
    c.ctl(&format!("apply web@.service {QUICKLY}"));
    t.succeeds("apply web@.service");
    assert_transcript!(t);
    let configurations = || ["web@1", "web@2", "web@3"].map(|unit| file_of(&c, unit, "app.conf"));
    assert_eq!(configurations(), ["two\n"; 3]);

    let before = c.workloads();
    c.in_shared("echo bad >app.conf");
    c.ctl_fails(&format!("apply web@.service {QUICKLY}"));
    assert_eq!(configurations(), ["two\n"; 3]);
    assert_eq!(c.workloads().iter().filter(|it| !before.contains(it)).count(), 1);

    // All that an undo needs is in the cluster.
    c.in_shared("rm -r bin app.conf web@.service");
    c.ctl(&format!("rollout undo web@.service {QUICKLY}"));
    assert_eq!(configurations(), ["one\n"; 3]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn files_are_validated_as_the_units_user_and_then_switched_and_reloaded() {
    let c = Cluster::boot(&["", ""]);
    let service = "[Service]\nUser=nobody\nExecStart=/bin/sleep infinity\n\
        ExecReload=+/bin/sh -c 'cat /run/fleet/files/%n/a.conf >>/shared/reloads; ! grep -q fatal /run/fleet/files/%n/a.conf'\n\
        [X-Fleet]\nGlobal=true\nFile=a.conf\nOnFileChange=reload\n\
        Validate=id -un; cmp $FLEET_FILES/a.conf /run/fleet/files/%n/a.conf && ! grep typo $FLEET_FILES/a.conf\n";
    c.file("proxy", service);
    c.in_shared("echo one >a.conf");
    c.ctl("start proxy");
    let running = c.workloads();
    let apply = format!("apply proxy.service {QUICKLY}");

    c.in_shared("echo two >a.conf");
    c.ctl(&apply);
    assert_eq!(c.shared_text("reloads"), "two\ntwo\n");

    c.in_shared("rm reloads; echo typo >a.conf");
    assert_has(&c.ctl_fails(&apply), "Validate= has failed with exit status: 1");
    assert_eq!(c.shared_text("reloads"), "");
    becomes(true, || {
        c.ctl("journal --machine host1 --output cat proxy").contains("nobody\ntypo\n")
    });

    c.in_shared("echo fatal >a.conf");
    assert_has(&c.ctl_fails(&apply), "its reload has failed");
    assert_eq!(c.shared_text("reloads"), "fatal\ntwo\n");

    // A daemon that starts finds the version that was switched in, and not the one that was started.
    c.on(1, "systemctl restart fleet");
    becomes("", || c.problems());
    c.sync();
    assert_eq!(c.shared_text("reloads"), "fatal\ntwo\n");
    assert_eq!(c.workloads(), running);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stacks_files_are_rendered_and_follow_its_parents_variables() {
    let c = Cluster::boot(&["resync_interval=1"]);
    c.share("top.toml", "name = 'top'\n[vars]\ncolour = 'red'\n").unwrap();
    let child = "name = 'app'\nparent = 'top'\n[update]\nmin_healthy = '0.2s'\n\
                 [[group]]\nname = 'web'\nunit = 'units/web.service.j2'\n";
    c.in_shared(
        "mkdir -p app/units/conf; cd app/units; echo '{{ colour }}' | tee conf/a.j2 >conf/b",
    );
    c.share("app/app.toml", child).unwrap();
    let text = format!("{SLEEP}[X-Fleet]\n{{% if colour %}}File=./conf/{{% endif %}}\n");
    c.share("app/units/web.service.j2", text).unwrap();
    c.ctl("apply top.toml");
    c.ctl("apply app/");
    assert_eq!(file_of(&c, "web", "conf/a"), "red\n");
    assert_eq!(file_of(&c, "web", "conf/b"), "{{ colour }}\n");

    c.in_shared("rm -r app");
    assert_has(&c.ctl("diff top.toml --set colour=blue"), "-red\n+blue\n");
    c.ctl("apply top.toml --set colour=blue");
    assert_eq!(file_of(&c, "web", "conf/a"), "blue\n");

    // The template and both of its results stay for as long as a revision refers to them.
    assert_eq!(c.keys("~file/").len(), 3);
    c.ctl("stack delete top --cascade");
    becomes(0, || c.keys("~file/").len());
    becomes("", || c.on(1, "ls /run/fleet/files/ /var/lib/fleetd/folders/ | grep web || true"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn files_that_someone_has_removed_are_put_back_with_no_restart() {
    let c = Cluster::boot(&["resync_interval=1"]);
    write_script(&c);
    c.file("web", RUNS_SCRIPT);
    c.ctl("start web");
    let running = c.workloads();
    for damage in [
        "rm /run/fleet/files/web.service",
        "rm -r /var/lib/fleetd/f*",
        "rm /run/fleet/files/web.service/app.conf",
    ] {
        c.on(1, damage);
        let contents = eventually(|| c.host(1).run("cat /run/fleet/files/web.service/app.conf"));
        assert_eq!(contents.unwrap(), "one\n");
    }
    assert_eq!(c.workloads(), running);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn files_that_cannot_be_stored_are_refused_and_change_nothing() {
    let c = Cluster::boot(&[""]);
    c.in_shared(
        "truncate -s 100G huge; mkdir empty many; mkfifo pipe; head -c 1M /dev/urandom >largest; \
         cd many; seq 1001 | xargs touch",
    );
    let t = c.transcript();
    for files in ["absent.conf", "empty/", "../etc", "conf-%i", "huge", "many/", "pipe"] {
        c.unit("web", &format!("File={files}"));
        t.fails("start web");
    }
    assert_transcript!(t);
    assert_eq!(c.keys("unit/").len() + c.keys("~file/").len(), 0);

    c.unit("web", "File=largest");
    c.ctl("start web");
    c.on(1, "cmp /shared/largest /run/fleet/files/web.service/largest");
}
