//! Who may use the API on TCP.

use std::collections::BTreeMap;
use std::process::Command;

use fleet_lab::{Finished, finish};

use crate::etcd_access::CERTIFICATES;
use crate::harness::{Cluster, SLEEP, assert_has, becomes};

/// The least that a caller must have for a route to be carried out.
#[derive(Clone, Copy)]
enum Needs {
    /// Not even TLS.
    Nothing,
    Tls,
    Reader,
    /// The grant `text`. A deployer has that only for its own units, which none of these are.
    Text,
    /// The grant `logs`, likewise.
    Logs,
    Deployer,
    Admin,
    /// A host's certificate, in place of which no token will do.
    Certificate,
}

/// The decision on every call of the `.proto` files, and on every HTTP route. Each is made with an
/// empty request, so `tests/cluster/teams.rs` has the rules that depend on what is asked for.
const ROUTES: &[(Needs, &[&str])] = &[
    (Needs::Nothing, &["GET /healthz", "GET /readyz"]),
    (Needs::Tls, &["Enrol", "GetAuthority"]),
    (Needs::Reader, &["Diagnose", "Events", "Explain", "GetRotation", "Headroom"]),
    (Needs::Reader, &["Follow", "FollowOperation", "FollowOverview", "FollowStacks"]),
    (
        Needs::Reader,
        &[
            "ListMachines",
            "ListOperations",
            "ListStacks",
            "ListUnits",
            "ListUnitStates",
            "StreamUnitStates",
        ],
    ),
    (Needs::Reader, &["GET /", "GET @", "GET /metrics", "GET @/machines", "GET @/discovery"]),
    (Needs::Reader, &["GET @/state", "GET @/state/web.service"]),
    (Needs::Text, &["Snapshot", "GET @/units", "GET @/units/web.service", "GET /v1-alpha/units"]),
    (Needs::Logs, &["Inspect"]),
    (Needs::Reader, &["ListSecrets", "ListServices", "FollowServices"]),
    (Needs::Reader, &["GET @/services/prometheus", "GET @/services/traefik"]),
    (Needs::Reader, &["ListJobs", "ListRuns", "FollowRuns"]),
    (Needs::Reader, &["CloseSession", "OpenSession", "SearchUnits", "Usage", "WhoAmI"]),
    (Needs::Reader, &["GET /metrics/targets", "GET /metrics/machines/m1"]),
    // These refuse an empty request. `console/` and `observing/` test who may make a real one.
    (Needs::Reader, &["GetRevision", "ReadFiles"]),
    (Needs::Logs, &["Logs"]),
    (Needs::Admin, &["Exec"]),
    (Needs::Certificate, &["ReadJournal", "FollowJournal", "Measure", "Scrape", "Enter"]),
    (Needs::Deployer, &["CancelRun", "StartRun"]),
    (Needs::Deployer, &["ControlRollout", "DeleteSecret", "Execute", "Roll", "SetSecret"]),
    (Needs::Admin, &["AssignSecret", "ExportSecretKeys", "ImportSecretKeys", "RotateSecretKey"]),
    (Needs::Certificate, &["ExchangeSecretKeys", "FetchInputs", "PinImage", "WatchEndpoints"]),
    (
        Needs::Admin,
        &["CancelOperation", "Import", "Operate", "SetCordon", "SetIgnored", "SetMetadata"],
    ),
    (Needs::Admin, &["AcceptRewind", "Backup", "ReclaimSpace", "RemoveMachine", "Restore"]),
    (
        Needs::Admin,
        &["ConfirmCredential", "IssueCredential", "ListCredentials", "RevokeCredential"],
    ),
    (
        Needs::Admin,
        &["PUT @/units/none.service", "DELETE @/units/none.service", "PATCH @/machines"],
    ),
    (Needs::Admin, &["PUT /v1-alpha/units/none.service"]),
    (Needs::Certificate, &["AnnounceControl", "FetchAuthorityKey", "Probe", "ReportRotation"]),
    (Needs::Certificate, &["Register", "Heartbeat", "ConfirmHeartbeat", "UpdatePresence", "Leave"]),
    (Needs::Certificate, &["WatchAssignments", "ReadReports", "WriteReports"]),
    (Needs::Certificate, &["ClaimLocks", "ReleaseLocks", "AwaitLockChange"]),
    // This comes last, because it restarts etcd.
    (Needs::Admin, &["RotateAuthority"]),
];

const CLIENT_SERVICE: &str = include_str!("../../proto/api/service.proto");
const WORKER_SERVICE: &str = include_str!("../../proto/api/workers.proto");
const HOST_SERVICE: &str = include_str!("../../proto/api/hosts.proto");

fn calls_in(service: &str) -> impl Iterator<Item = &str> {
    service.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next())
}

fn decided_routes() -> impl Iterator<Item = (Needs, &'static str)> {
    ROUTES.iter().flat_map(|(needs, routes)| routes.iter().map(|route| (*needs, *route)))
}

#[test]
fn every_call_and_route_has_a_decision() {
    let decided: Vec<_> = decided_routes().map(|(_, route)| route).collect();
    for call in [CLIENT_SERVICE, WORKER_SERVICE, HOST_SERVICE].into_iter().flat_map(calls_in) {
        assert!(decided.contains(&call), "add {call} to ROUTES");
    }

    // axum cannot list a router's paths, so they are read from its source.
    let routers = [
        include_str!("../../api/src/http/router.rs"),
        include_str!("../../api/src/http/probes.rs"),
        include_str!("../../api/src/http/metrics.rs"),
    ];
    let paths: Vec<_> = routers.iter().flat_map(|source| source.split("(\"/").skip(1)).collect();
    assert!(paths.len() >= 10, "{paths:?}");
    for path in paths.iter().filter_map(|rest| rest.split('"').next()) {
        let path = format!("/{}", path.replace("{name}", "web.service").replace("{id}", "m1"));
        let is_decided = [format!("GET {path}"), format!("GET @{path}")]
            .iter()
            .any(|it| decided.contains(&&**it));
        assert!(is_decided, "add {path} to ROUTES, with each of its methods");
    }
}

/// A command that calls a route on host 1. It prints the head of the answer, and saves the body.
fn curl(c: &Cluster, scheme: &str, token: Option<&str>, route: &str) -> Command {
    let base = format!("{scheme}://10.77.0.1:49153");
    let mut curl = c.on_network("curl");
    curl.current_dir(c.shared())
        .args("--silent --show-error --noproxy * --dump-header - --output answer".split(' '));
    curl.arg("--cacert").arg(c.host(1).path("/var/lib/fleet/ca.pem"));
    curl.args(token.map(|token| format!("-HAuthorization: Bearer {token}")));
    if let Some((method, path)) = route.split_once(' ') {
        curl.args(["--request", method, &format!("{base}{}", path.replace('@', "/fleet/v1"))]);
        return curl;
    }
    let services = [(WORKER_SERVICE, "fleet.workers.Workers"), (HOST_SERVICE, "fleet.v1.Hosts")];
    let own = services.iter().find(|(source, _)| calls_in(source).any(|call| call == route));
    let service = own.map_or("fleet.v1.Fleet", |(_, name)| name);
    c.share("empty", [0; 5]).unwrap();
    curl.arg(if scheme == "https" { "--http2" } else { "--http2-prior-knowledge" });
    // Streams that are let in never end, so they are left once they have fallen silent.
    curl.args("--speed-limit 100000 --speed-time 2 --data-binary @empty".split(' '));
    curl.args(["-HContent-Type: application/grpc", &format!("{base}/{service}/{route}")]);
    curl
}

impl Cluster {
    /// The token in a credential's file in `/shared`.
    pub fn token_in(&self, file: &str) -> String {
        let credential: serde_json::Value = serde_json::from_str(&self.shared_text(file)).unwrap();
        credential["token"].as_str().unwrap().into()
    }

    /// The bytes with which host 1 answers an empty request, as text.
    pub fn grpc_answer(&self, credential: &str, call: &str) -> String {
        finish(&mut curl(self, "https", Some(&self.token_in(credential)), call)).unwrap();
        String::from_utf8_lossy(&std::fs::read(self.shared().join("answer")).unwrap()).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Unknown,
    Denied,
    LetIn,
}

fn verdict(mut curl: Command) -> Verdict {
    let Finished { stdout: head, stderr, .. } = finish(&mut curl).unwrap();
    assert!(head.starts_with("HTTP/"), "{curl:?}: {stderr}");
    let has = |signs: [&str; 2]| signs.iter().any(|sign| head.contains(sign));
    if has([" 401 ", "grpc-status: 16"]) {
        Verdict::Unknown
    } else if has([" 403 ", "grpc-status: 7"]) {
        Verdict::Denied
    } else {
        Verdict::LetIn
    }
}

/// `caller` is a credential's name, or says what is wrong with its token.
fn expected_verdict(needs: Needs, caller: &str) -> Verdict {
    let let_in: &[&str] = match needs {
        Needs::Nothing | Needs::Tls => return Verdict::LetIn,
        Needs::Certificate => return Verdict::Denied,
        _ if ["revoked", "expired", "forged", "none"].contains(&caller) => return Verdict::Unknown,
        Needs::Reader => &["admin", "deployer", "reader", "text", "logs"],
        Needs::Text => &["admin", "text"],
        Needs::Logs => &["admin", "logs"],
        Needs::Deployer => &["admin", "deployer"],
        Needs::Admin => &["admin"],
    };
    if let_in.contains(&caller) { Verdict::LetIn } else { Verdict::Denied }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn each_role_gets_its_own_routes_and_no_more() {
    let c = Cluster::bare(&["agent_ttl=30"]);
    let [control, worker] = c.init();
    c.file("web", SLEEP);
    c.ctl("start web");
    let mut tokens = BTreeMap::from([("none", None)]);
    for (name, flags) in [
        ("admin", "admin"),
        ("deployer", "deployer --stack shop --machines team=shop"),
        ("reader", "read-only"),
        ("text", "read-only --grant text"),
        ("logs", "read-only --grant logs"),
        ("revoked", "admin"),
        ("expired", "admin --expires 1"),
    ] {
        c.ctl(&format!("credential issue {name} {name}.json --role {flags}"));
        tokens.insert(name, Some(c.token_in(&format!("{name}.json"))));
    }
    c.ctl("credential revoke revoked");
    becomes(false, || c.ctl("credential list").contains("expired"));
    tokens.insert("forged", Some(c.token_in("reader.json").replace("reader", "admin")));
    for (name, join) in [("join-control", &control), ("join-worker", &worker)] {
        tokens.insert(name, join.split('/').nth(2).map(String::from));
    }

    for (needs, route) in decided_routes() {
        let in_plain_tcp = verdict(curl(&c, "http", tokens["admin"].as_deref(), route));
        let is_probe = matches!(needs, Needs::Nothing);
        assert_eq!(
            in_plain_tcp,
            if is_probe { Verdict::LetIn } else { Verdict::Denied },
            "{route}"
        );
        // The admin goes last, as its call may take effect.
        for (caller, token) in tokens.iter().rev() {
            let actual = verdict(curl(&c, "https", token.as_deref(), route));
            assert_eq!(actual, expected_verdict(needs, caller), "{caller}: {route}");
        }
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_credential_is_kept_private_and_its_streams_end_with_it() {
    let c = Cluster::bare(&["agent_ttl=30"]);
    c.init();
    c.ctl("credential issue admin admin.json --role admin");
    c.ctl("credential issue reader reader.json --role read-only --grant text,logs");
    let admin = c.token_in("admin.json");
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
