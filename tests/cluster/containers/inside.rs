//! What a container is given: files, secrets, ports and names. And its health, and jobs.

use super::SERVE;
use crate::harness::{Cluster, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn files_secrets_ports_and_names_reach_a_container_that_is_not_root() {
    let c = Cluster::with_podman(&["", ""]);
    c.give_every_host_a_key();
    c.set_secret("token", "it's \"$ecret\"\n");
    c.plain_file("page", "first\n");
    c.container(
        "api",
        "User=1000\nRunInit=true\nExec=httpd -f -p ${PORT_HTTP} -h /",
        "MachineID=11111111\nPort=http\nFile=page\nOnFileChange=reload\nSecret=token env=TOKEN\n\
         HealthCheck=http://127.0.0.1:${PORT_HTTP}/version\nHealthCheck=exec:test -e /version",
    );
    c.container("client", SERVE, "MachineID=22222222\nWaitFor=api");
    c.ctl("start client.container api.container");

    let secrets = c.in_container("api", "cat $CREDENTIALS_DIRECTORY/token; echo $TOKEN");
    assert_eq!(secrets, "it's \"$ecret\"\n".repeat(2));
    assert!(!c.on(1, "systemctl cat api; systemctl show api; ps axww").contains("$ecret"));

    let port = c.in_container("api", "echo $PORT_HTTP");
    let url = format!("api.fleet.internal:{}/run/fleet/files/api.service/page", port.trim());
    assert_eq!(c.in_container("client", &format!("wget -qO- {url}")), "first\n");
    let before = c.container_ids(1);
    c.plain_file("page", "second\n");
    c.ctl("start --replace api.container");
    assert_eq!(c.in_container("client", &format!("wget -qO- {url}")), "second\n");
    assert_eq!(c.container_ids(1), before);

    c.on(2, "cp /etc/hosts /etc/new; mv /etc/new /etc/hosts");
    c.ctl("stop api.container");
    becomes("", || c.in_container("client", "grep \" api.fleet\" /etc/hosts; true"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn podmans_own_health_check_decides_when_a_container_is_ready() {
    let c = Cluster::with_podman(&[""]);
    let check = "Volume=/shared:/shared\nHealthCmd=test -e /shared/healthy\nHealthInterval=1s";
    c.container("notifies", &format!("{SERVE}\n{check}\nNotify=healthy\nHealthRetries=60"), "");
    c.container("polled", &format!("{SERVE}\n{check}\nHealthRetries=1"), "");
    c.ctl("start --no-block notifies.container polled.container");
    c.await_phase("polled.container", "HealthCmd= fails: Podman finds the container unhealthy");
    assert_eq!(c.rows("list-units --fields=active"), ["activating", "active"]);

    c.plain_file("healthy", "");
    becomes(false, || c.ctl("explain polled.container").contains("HealthCmd="));
    c.ctl("start notifies.container polled.container");
    assert_eq!(c.rows("list-units --fields=active"), ["active", "active"]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_container_is_a_job_with_its_own_output_and_exit_code_and_can_be_cancelled() {
    let c = Cluster::with_podman(&[""]);
    c.container("report", "Exec=sh -c 'cat /version; echo trouble >&2; exit 7'", "");
    let finished = c.try_ctl("run ./report.container");
    assert_eq!((finished.code, &*finished.stdout), (Some(7), "one\ntrouble\n"));

    c.container("once", "Exec=echo done", "Retries=0");
    c.ctl("start once.container");
    assert_eq!(c.rows("runs once.container --fields=state"), ["succeeded"]);
    assert_has(&c.ctl("runs once.container last"), "done");

    c.container("endless", "RunInit=true\nExec=sleep 1d", "Retries=0");
    c.ctl("start --no-block endless.container");
    becomes(1, || c.container_ids(1).lines().count());
    c.ctl("run --cancel endless.container");
    assert_eq!(c.on(1, "podman ps --all --quiet"), "");
}
