//! Who may use the API on TCP.

use fleet_lab::{Finished, finish};

use crate::etcd_access::CERTIFICATES;
use crate::harness::{Cluster, SLEEP, assert_has, becomes};

/// Every other call of service.proto needs an admin, and a new one does until it is named here.
const READING: &str = "Diagnose Events Explain Follow FollowOperation FollowOverview FollowStacks Inspect Headroom ListMachines ListOperations ListStacks ListUnits ListUnitStates Snapshot";
const HTTP: [&str; 12] = [
    "GET /metrics",
    "GET @/units",
    "GET @/units/web.service",
    "GET @/state",
    "GET @/state/web.service",
    "GET @/machines",
    "GET @/discovery",
    "GET /v1-alpha/units",
    "PUT @/units/none.service",
    "DELETE @/units/none.service",
    "PATCH @/machines",
    "PUT /v1-alpha/units/none.service",
];

fn token_in(c: &Cluster, file: &str) -> String {
    serde_json::from_str::<serde_json::Value>(&c.shared_text(file)).unwrap()["token"]
        .as_str()
        .unwrap()
        .into()
}

/// "unknown", "denied", or "let in".
fn verdict(c: &Cluster, base: &str, token: Option<&str>, route: &str) -> &'static str {
    let mut curl = c.on_network("curl");
    curl.args([
        "--silent",
        "--show-error",
        "--noproxy",
        "*",
        "--dump-header",
        "-",
        "--output",
        "/dev/null",
        "--cacert",
    ])
    .arg(c.host(1).path("/var/lib/fleet/ca.pem"));
    curl.args(token.map(|token| format!("-HAuthorization: Bearer {token}")));
    match route.split_once(' ') {
        Some((method, path)) => {
            curl.args(["--request", method, &format!("{base}{}", path.replace('@', "/fleet/v1"))])
        }
        // Streams that are let in never end.
        None => curl.args([
            if base.starts_with("https") { "--http2" } else { "--http2-prior-knowledge" },
            "--max-time",
            "5",
            "-HContent-Type: application/grpc",
            "--data-binary",
            &format!("@{}", c.shared().join("empty").display()),
            &format!("{base}/fleet.v1.Fleet/{route}"),
        ]),
    };
    let Finished { stdout: head, stderr, .. } = finish(&mut curl).unwrap();
    assert!(head.starts_with("HTTP/"), "{route}: {stderr}");
    match [" 401 ", "grpc-status: 16", " 403 ", "grpc-status: 7"]
        .iter()
        .position(|sign| head.contains(sign))
    {
        Some(0 | 1) => "unknown",
        Some(_) => "denied",
        None => "let in",
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn each_role_gets_its_own_routes_and_no_more() {
    let c = Cluster::bare(&["agent_ttl=30"]);
    let [control, _] = c.init();
    c.share("empty", [0; 5]).unwrap();
    for (name, role) in [("admin", "admin"), ("reader", "read-only"), ("former", "admin")] {
        c.ctl(&format!("credential issue {name} {name}.json --role {role}"));
    }
    c.ctl("credential revoke former");
    let [admin, reader, former] =
        ["admin.json", "reader.json", "former.json"].map(|file| token_in(&c, file));
    let joiner = control.split('/').nth(2).unwrap();
    let forged = reader.replace("reader", "admin");

    let calls = include_str!("../../proto/api/service.proto")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next());
    for route in calls.chain(HTTP).chain(["GET /healthz", "GET /readyz"]) {
        let is_probe = route.ends_with('z');
        let reads = route.starts_with("GET") || READING.split(' ').any(|call| call == route);
        let callers =
            [Some(&*admin), Some(&reader), Some(joiner), Some(&former), Some(&forged), None];
        let expected = match is_probe || route == "Enrol" {
            true => ["let in"; 6],
            // It takes a control host's certificate, and no token.
            false if route == "AnnounceControl" => ["denied"; 6],
            false => [
                "let in",
                if reads { "let in" } else { "denied" },
                "denied",
                "unknown",
                "unknown",
                "unknown",
            ],
        };
        assert_eq!(
            callers.map(|token| verdict(&c, "https://10.77.0.1:49153", token, route)),
            expected,
            "{route}"
        );
        assert_eq!(
            verdict(&c, "http://10.77.0.1:49153", Some(&admin), route),
            if is_probe { "let in" } else { "denied" },
            "{route}"
        );
    }

    c.file("web", SLEEP);
    c.on(1, "cd /shared && fleetctl --credential admin.json start web");
    c.file("web", "[Service]\nExecStart=/bin/sleep 999\n");
    let as_reader = |arguments| {
        c.try_ctl(&format!(
            "--credential reader.json --endpoint https://10.77.0.1:49153 {arguments}"
        ))
    };
    assert_has(&as_reader("diff web.service").stdout, "sleep 999");
    for change in ["apply web.service", "headroom machine"] {
        assert_has(&as_reader(change).stderr, "reader is read-only");
    }
    assert_has(&as_reader("status web").stdout, "Active: active");
    assert_has(
        &c.ctl_fails("--credential admin.json --endpoint http://10.77.0.1:49153 list-units"),
        "in TLS",
    );
    assert_has(&c.ctl_fails("credential issue other admin.json --role admin"), "admin.json exists");
    assert!(!c.ctl("credential list").contains("other"));
    assert_has(&c.ctl_fails("credential issue admin again.json --role admin"), "already");
    assert_has(
        &c.ctl_fails("credential issue lost /nowhere/lost.json --role admin"),
        "cannot write",
    );
    assert_eq!(
        c.rows("credential list --fields=name,role")
            .into_iter()
            .filter(|row| !row.starts_with("join"))
            .collect::<Vec<_>>(),
        ["admin admin", "reader read-only"]
    );
    assert_eq!(c.on(1, "stat --format %a /shared/admin.json"), "600\n");

    let mut following = c.spawn_ctl(
        "--credential reader.json --endpoint https://10.77.0.1:49153 journal --follow web",
    );
    becomes(2, || c.host(1).processes()["fleet.service"].len());
    c.ctl("credential revoke reader");
    becomes(Some(1), || following.try_wait().unwrap().and_then(|status| status.code()));
    following.wait().unwrap();
    assert!(!c.on(1, "journalctl --output verbose").contains(admin.rsplit('.').next().unwrap()));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_tcp_socket_from_systemd_is_closed_until_it_has_a_certificate_or_is_opened() {
    let c = Cluster::boot(&[""]);
    c.host(1)
        .write("/etc/systemd/system/fleet.socket.d/tcp.conf", "[Socket]\nListenStream=49153\n")
        .unwrap();
    c.on(1, "systemctl daemon-reload; systemctl stop fleet fleet.socket; systemctl start fleet");
    let plain = "--endpoint http://10.77.0.1:49153 list-machines";
    let listing = c.ctl("list-machines");
    assert_has(&c.ctl_fails(plain), "set insecure_tcp=true");
    assert_has(
        &c.on(1, "curl --silent http://10.77.0.1:49153/fleet/v1/units"),
        "set insecure_tcp=true",
    );
    assert_has(&c.ctl_fails("join-token"), "With your own etcd");

    finish(c.on_network("sh").args(["-c", CERTIFICATES]).current_dir(c.shared()))
        .unwrap()
        .ok()
        .unwrap();
    c.host(1).configure("api_certfile=/shared/peer.pem\napi_keyfile=/shared/peer.key").unwrap();
    c.on(1, "systemctl reload fleet");
    c.ctl("credential issue ann ann.json --role read-only");
    let secure = "--endpoint https://10.77.0.1:49153 --ca-file ca.pem list-machines";
    becomes(listing.clone(), || c.try_ctl(&format!("--credential ann.json {secure}")).stdout);
    assert_has(&c.ctl_fails(secure), "needs a credential");
    c.ctl_fails(plain);

    c.host(1).configure("insecure_tcp=true").unwrap();
    c.on(1, "systemctl reload fleet");
    becomes(listing, || c.try_ctl(plain).stdout);
}
