//! `Artifact=`, against a real web server.

use fleet_lab::{eventually, finish};

use crate::harness::{Cluster, assert_has, becomes};
use crate::web_server::WEB;

const APPLY: &str = "apply api@.service --min-healthy 0.3s";

/// Packs a program that says which version it is, with `mebibytes` of ballast.
fn pack(c: &Cluster, version: u32, mebibytes: u32) -> String {
    let name = format!("api-{version}.tar.gz");
    c.in_shared(&format!(
        "rm -rf build; mkdir -p build/bin; cd build; head -c {mebibytes}M /dev/urandom >ballast; \
         printf '#!/bin/sh\\nexec sleep infinity\\n' >bin/api; chmod +x bin/api; \
         echo {version} >version; tar czf ../www/{name} ."
    ));
    name
}

fn write_unit(c: &Cluster, name: &str, options: &str) {
    let service = "[Service]\nDynamicUser=yes\nExecStart=/run/fleet/files/%n/bin/api\n";
    c.file(name, &format!("{service}[X-Fleet]\n{options}\n"));
}

fn release(c: &Cluster, version: u32, mebibytes: u32) {
    let name = pack(c, version, mebibytes);
    write_unit(
        c,
        "api@",
        &format!("Artifact={WEB}/{name} sha256={}\nOnMachineLoss=wait", c.digest_of(&name)),
    );
}

fn version_on(c: &Cluster, host: usize, unit: &str) -> String {
    c.on(host, &format!("cat /run/fleet/files/{unit}.service/version"))
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_artifact_is_fetched_once_and_no_restart_reboot_or_undo_needs_its_server() {
    let c = Cluster::boot(&["", "resync_interval=1\ncache_retention=1"]);
    c.start_web_server();
    c.ctl("cordon host1");
    release(&c, 1, 1);
    c.ctl("start api@1 api@2 api@3");
    release(&c, 2, 1);
    c.ctl(APPLY);
    assert_eq!(c.web_requests(), ["10.77.0.2 /api-1.tar.gz", "10.77.0.2 /api-2.tar.gz"]);
    c.stop_web_server();

    c.ctl("restart api@1");
    // The artifacts are flushed to the disk, and the earlier one is noted as worth keeping.
    let marks = "cat /var/lib/fleetd/artifacts/*/whole";
    becomes("flushedflushed", || c.on(2, marks));
    becomes(true, || {
        c.try_on(2, "grep -c '\\],\\[' /var/lib/fleetd/recent-artifacts").code == Some(0)
    });
    c.host(2).power_off().unwrap();
    c.host(2).power_on().unwrap();
    c.await_layout("1: | 2: api@1 api@2 api@3");
    becomes("", || c.problems());
    c.ctl("rollout undo api@.service --min-healthy 0.3s");
    assert_eq!(version_on(&c, 2, "api@3"), "1\n");

    c.ctl("destroy api@1 api@2 api@3");
    becomes("", || {
        c.on(2, "find /var/lib/fleetd/artifacts /var/lib/fleetd/folders -mindepth 1 || true")
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_release_that_cannot_be_prepared_restarts_nothing_and_says_why() {
    let c = Cluster::boot(&[""]);
    c.start_web_server();
    c.on(1, "mkdir -p /var/lib/fleetd && mount -t tmpfs -o size=16M lab /var/lib/fleetd");
    release(&c, 1, 1);
    c.ctl("start api@1 api@2");
    let running = c.workloads();

    let small = pack(&c, 2, 1);
    let large = pack(&c, 3, 20);
    let [small_sum, large_sum] = [&small, &large].map(|name| c.digest_of(name));
    for (options, cause) in [
        (
            format!("{WEB}/{small} sha256={large_sum}"),
            format!("wrong digest: the server sends sha256={small_sum}"),
        ),
        (format!("{WEB}/absent.tgz sha256={small_sum}"), "the server answers 404 Not Found".into()),
        (
            format!("{WEB}:81/{small} sha256={small_sum}"),
            "the download failed: Connection refused".into(),
        ),
        (format!("{WEB}/{large} sha256={large_sum}"), "the disk is full".into()),
        (
            format!("{WEB}/{large} sha256={large_sum} max_size=2M"),
            "larger than 2097152 bytes".into(),
        ),
        (
            format!("{WEB}/{small} sha256={small_sum}\nValidate=false"),
            "Validate= has failed".into(),
        ),
    ] {
        write_unit(&c, "api@", &format!("Artifact={options}\nOnMachineLoss=wait"));
        assert_has(&c.ctl_fails(APPLY), &cause);
        assert_eq!(c.workloads(), running, "{cause}");
        assert_eq!(version_on(&c, 1, "api@1"), "1\n");
    }
    becomes("", || c.on(1, "find /var/lib/fleetd -name '+draft*' || true"));
    assert_eq!(c.problems(), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_slow_download_shows_its_progress_and_holds_up_nothing_else() {
    let c = Cluster::boot(&[""]);
    c.start_web_server();
    let name = pack(&c, 1, 4);
    let pinned = c.ctl(&format!("artifact pin {WEB}/{name}"));
    assert_eq!(pinned, format!("Artifact={WEB}/{name} sha256={}\n", c.digest_of(&name)));
    write_unit(&c, "api@", &pinned.replace("/api-", "/slow/api-"));
    let started = c.try_ctl("start api@1");
    assert_has(&started.stderr, "is preparing: downloading api-1.tar.gz from 10.77.0.1, ");
    started.ok().unwrap();

    // The download outlasts both the deadline and the machine's TTL.
    let name = pack(&c, 2, 12);
    write_unit(&c, "api@", &format!("Artifact={WEB}/slow/{name} sha256={}", c.digest_of(&name)));
    let running = c.workloads();
    let apply = c.spawn_ctl(&format!("{APPLY} --healthy-deadline 4s"));
    becomes(true, || c.ctl("explain api@1").contains("downloading"));
    c.sync();
    assert_eq!(c.workloads(), running);
    let applied = fleet_lab::Finished::from(apply.wait_with_output().unwrap());
    assert_has(&applied.stderr, " of 12.0 MiB");
    applied.ok().unwrap();
    assert_eq!(version_on(&c, 1, "api@1"), "2\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_private_artifact_comes_by_the_hosts_trust_store_and_proxy_with_a_secret_as_its_header() {
    let c = Cluster::boot(&[""]);
    c.give_every_host_a_key();
    c.start_web_server();
    let name = pack(&c, 1, 1);
    let url = format!("https://10.77.0.1/private/{name}");
    write_unit(&c, "api", &format!("Artifact={url} sha256={} secret=token", c.digest_of(&name)));
    c.set_secret("token", "Bearer wrong\n");
    assert_has(&c.ctl_fails("start api"), "UnknownIssuer");

    c.on(1, "mkdir -p /etc/ssl/certs && cp /shared/web.pem /etc/ssl/certs/ca-certificates.crt");
    assert_has(&c.ctl_fails("start api"), "401 Unauthorized");

    let proxy = "read -r request; echo \"$request\" >>/shared/proxied; \
                 while read -r line && [ ${#line} -gt 1 ]; do :; done; \
                 printf 'HTTP/1.1 200 OK\\r\\n\\r\\n'; exec socat - TCP:10.77.0.1:443";
    c.share("proxy", proxy).unwrap();
    c.on(1, "systemd-run --unit lab-proxy socat TCP-LISTEN:3128,fork EXEC:'sh /shared/proxy'");
    let drop_in = "[Service]\nEnvironment=https_proxy=http://127.0.0.1:3128\n";
    c.host(1).write("/etc/systemd/system/fleet.service.d/proxy.conf", drop_in).unwrap();
    c.on(1, "systemctl daemon-reload && systemctl restart fleet");
    eventually(|| finish(c.host(1).fleetctl()?.arg("list-machines"))?.ok()).unwrap();
    c.set_secret("token", "Bearer open-sesame\n");
    c.ctl("start api");
    assert_has(&c.shared_text("proxied"), "CONNECT 10.77.0.1:443");

    // The token never reaches the unit, so a new one restarts nothing.
    let running = c.workloads();
    c.set_secret("token", "Bearer next");
    c.sync();
    assert_eq!(c.workloads(), running);
    assert_has(&c.ctl_fails("secret delete token"), "in use by api.service");
    assert_eq!(c.on(1, "grep -rl open-sesame /run/fleet /var/lib/fleetd || true"), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_that_stops_first_is_moved_only_once_its_new_machine_has_the_artifact() {
    let c = Cluster::boot(&["", ""]);
    c.start_web_server();
    let name = pack(&c, 1, 2);
    let artifact = format!("Artifact={WEB}/slow/{name} sha256={}", c.digest_of(&name));
    write_unit(&c, "api", &artifact);
    write_unit(&c, "db", &format!("{artifact}\nOnMachineLoss=fence"));
    c.start_on(1, "api db");
    let running = c.workloads();

    c.in_shared("mv www away");
    assert_has(&c.ctl_fails("drain host1"), "the server answers 404 Not Found");
    assert_eq!(c.workloads(), running);

    c.in_shared("mv away www");
    assert_has(&c.ctl("drain host1"), "Preparing db.service on 22222222");
    assert_eq!(c.layout(), "1: | 2: api db");
}
