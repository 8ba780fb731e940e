//! Workers, which reach the cluster through the control hosts' daemons and have no account in etcd.

use std::time::Duration;

use fleet_client::{Pem, Tls};
use fleet_link::{Report, ReportSubject};
use fleet_model::{Nonce, Phase, UnitStatus};
use fleet_pki::{CONTROL_NAME, Identity};
use fleet_proto::workers::watch_assignments_response::News;
use fleet_proto::workers::workers_client::WorkersClient;
use fleet_proto::{reports, workers as pb};
use tokio::runtime::Runtime;
use tonic::Code;
use tonic::transport::Channel;

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes, signal};

const API_PORT: u16 = 49153;
const ETCD_PORT: u16 = 2379;

/// The hosts to whose port this host has a connection.
fn connected_to(c: &Cluster, host: usize, port: u16) -> Vec<usize> {
    let listing = c.on(host, &format!("ss -Htn state established dport = :{port}"));
    let has_connection = |peer: &usize| listing.contains(&format!("10.77.0.{peer}:{port}"));
    (1..=c.hosts.len()).filter(has_connection).collect()
}

/// The one control host that the worker has a connection to, once it has dropped its spare ones.
fn control_host_of(c: &Cluster, worker: usize) -> usize {
    let mut hosts = Vec::new();
    becomes(1, || {
        hosts = connected_to(c, worker, API_PORT);
        hosts.len()
    });
    hosts[0]
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_fenced_unit_on_a_worker_outlasts_any_one_control_host() {
    let c = Cluster::bare(&["agent_ttl=30"; 4]);
    let [control, worker] = c.init();
    // The worker joins first, and so must learn of the other two.
    c.on(4, &worker);
    for host in [2, 3] {
        c.on(host, &control);
    }
    becomes(3, || c.on(4, "cat /var/lib/fleet/controls").lines().count());
    c.unit("db", "MachineID=44444444\nOnMachineLoss=fence");
    c.unit("probe", "MachineID=44444444\nOnMachineLoss=fence");
    c.ctl("start db");
    let db = c.pid(4, "db");
    assert_eq!(connected_to(&c, 4, ETCD_PORT), [0; 0]);
    assert_eq!(c.hosts_with_etcd_accounts(), [1, 2, 3]);

    // A new fenced unit needs its assignment, a lock, a confirmed heartbeat and a report.
    let check_without = |victim: usize| {
        let other = victim % 3 + 1;
        becomes(Some(0), || c.try_via(other, "start probe").code);
        c.try_via(other, "destroy probe").ok().unwrap();
        assert_eq!(c.pid(4, "db"), db);
    };

    let restarted = control_host_of(&c, 4);
    c.on(restarted, "systemctl restart fleet");
    check_without(restarted);

    // The fence would stop the unit after half a TTL, so each of these faults lasts longer.
    let frozen = control_host_of(&c, 4);
    let daemon = c.pid(frozen, "fleet").unwrap();
    signal(daemon, "STOP");
    await_heartbeats(&c, 4);
    check_without(frozen);
    signal(daemon, "CONT");
    becomes(4, || c.machines_via(frozen));

    let cut_off = control_host_of(&c, 4);
    c.host(cut_off).cut_off().unwrap();
    await_heartbeats(&c, 4);
    check_without(cut_off);
    assert_eq!(c.on(4, "cat /run/fleet/state/fence/guard/trips"), "0");
}

/// Waits until the worker's permit has been renewed for more than half a TTL.
fn await_heartbeats(c: &Cluster, worker: usize) {
    let stop_at = || -> u64 {
        let permit = c.on(worker, "cat /run/fleet/state/fence/permit");
        permit.split(' ').next().unwrap().parse().unwrap()
    };
    let first = stop_at();
    becomes(true, || stop_at() > first + 15_000);
}

/// Host 1 is the control host, and hosts 2 and 3 are workers. Each text has its unit's name in it.
fn with_two_workers() -> Cluster {
    let c = Cluster::bare(&["", "metadata=team=a", "metadata=team=b"]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.on(3, &worker);
    for (name, options) in [
        ("own", "MachineID=22222222"),
        ("theirs", "MachineID=33333333\nOnMachineLoss=fence"),
        ("own-global", "Global=true\nMachineMetadata=team=a"),
        ("their-global", "Global=true\nMachineMetadata=team=b"),
        ("template@", ""),
    ] {
        c.file(name, &format!("# {name}\n{SLEEP}[X-Fleet]\n{options}\n"));
    }
    c.ctl("submit template@");
    c.ctl("start own theirs own-global their-global");
    c
}

fn tls_of(c: &Cluster, host: usize) -> Tls {
    let identity = Identity(c.host(host).path("/var/lib/fleet"));
    Tls { server_name: Some(CONTROL_NAME.into()), ..Tls::from(&identity) }
}

/// It must be called within a runtime.
fn client(c: &Cluster, tls: &Tls) -> WorkersClient<Channel> {
    let address = format!("10.77.0.1:{API_PORT}");
    let channel = tls.channel(&format!("https://{address}"), Some(c.dialer_to(&address)));
    WorkersClient::new(channel.unwrap())
}

impl Cluster {
    /// Makes one call of the workers' API on host 1, with that host's key.
    pub fn call_as_host<T>(
        &self,
        host: usize,
        call: impl AsyncFnOnce(WorkersClient<Channel>) -> Result<tonic::Response<T>, tonic::Status>,
    ) -> Result<T, tonic::Status> {
        let response = Runtime::new()
            .unwrap()
            .block_on(async { call(client(self, &tls_of(self, host))).await });
        response.map(tonic::Response::into_inner)
    }
}

fn session_of(c: &Cluster, host: usize) -> pb::Session {
    let request = format!("get {PREFIX}alive/{} --write-out fields", c.host(host).machine_id);
    let fields = c.etcd_as(1, 1, &request).ok().unwrap();
    let id = fleet_lab::number_after(&fields, "\"Lease\" :").unwrap();
    pb::Session { id: id.try_into().unwrap(), ttl_millis: 30_000 }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_workers_key_reads_only_its_own_units_and_only_until_it_is_removed() {
    let c = with_two_workers();
    Runtime::new().unwrap().block_on(async {
        let adopted = ["template@.service", "theirs.service", "their-global.service"];
        let request = pb::WatchAssignmentsRequest {
            adopted: adopted.map(String::from).into(),
            ..Default::default()
        };
        let mut client = client(&c, &tls_of(&c, 2));
        let mut stream = client.watch_assignments(request).await.unwrap().into_inner();
        let update = loop {
            if let Some(News::Update(update)) = stream.message().await.unwrap().unwrap().news {
                break update;
            }
        };
        let mut texts: Vec<_> =
            update.texts.values().filter_map(|text| text.contents.lines().next()).collect();
        texts.sort();
        assert_eq!(texts, ["# own", "# own-global"]);

        c.ctl("remove-machine host2 --force --timeout 1");
        let end = async {
            loop {
                if let Err(status) = stream.message().await.map(Option::unwrap) {
                    return status.code();
                }
            }
        };
        let code = tokio::time::timeout(Duration::from_secs(10), end).await.unwrap();
        assert_eq!(code, Code::PermissionDenied);
        let refusal = client.register(pb::RegisterRequest::default()).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_workers_key_touches_no_other_machines_session_locks_or_reports() {
    let c = with_two_workers();
    c.unit("unplaced", "MachineID=gone\nOnMachineLoss=fence");
    c.ctl("start --no-block unplaced");
    let own = session_of(&c, 2);
    let theirs = session_of(&c, 3);
    let stored = || {
        let folders = ["alive/", "fence/", "status/"];
        folders.map(|it| c.etcd_as(1, 1, &format!("get --prefix {PREFIX}{it}")).ok().unwrap())
    };
    let before = stored();

    Runtime::new().unwrap().block_on(async {
        let mut client = client(&c, &tls_of(&c, 2));
        assert!(client.heartbeat(own).await.unwrap().into_inner().renewed);
        assert!(!client.heartbeat(theirs).await.unwrap().into_inner().renewed);
        client.leave(theirs).await.unwrap();

        let units = vec!["theirs.service".into(), "unplaced.service".into()];
        let claim = pb::ClaimLocksRequest { session: Some(own), units, doubtful: Vec::new() };
        let claims = client.claim_locks(claim).await.unwrap().into_inner();
        assert!(claims.held.is_empty() && claims.denied.is_empty(), "{claims:?}");
        let release =
            pb::ReleaseLocksRequest { session: Some(theirs), keep: Vec::new(), revision: i64::MAX };
        let refusal = client.release_locks(release).await.unwrap_err();
        assert_eq!(refusal.code(), Code::FailedPrecondition);

        let subject = ReportSubject::Unit("theirs.service".parse().unwrap());
        let status = Report::Status(UnitStatus::new(Nonce::NONE, Phase::Failed, "forged"));
        let reports = vec![reports::encode(&subject, Some(&status))];
        let write = pb::WriteReportsRequest { session: Some(theirs), reports, revision: 1 << 40 };
        assert!(client.write_reports(write).await.is_err());
    });
    assert_eq!(stored(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_release_that_arrives_late_does_not_take_a_newer_lock() {
    let c = with_two_workers();
    let locks = || c.etcd_as(1, 1, &format!("get --prefix --keys-only {PREFIX}fence/")).stdout;
    assert!(locks().contains("theirs.service"));
    Runtime::new().unwrap().block_on(async {
        let mut client = client(&c, &tls_of(&c, 3));
        let session = Some(session_of(&c, 3));
        for (revision, is_kept) in [(1, true), (i64::MAX, false)] {
            let release = pb::ReleaseLocksRequest { session, keep: Vec::new(), revision };
            client.release_locks(release).await.unwrap();
            assert_eq!(locks().contains("theirs.service"), is_kept);
        }
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_caller_with_no_certificate_is_no_worker() {
    let c = Cluster::bare(&[""]);
    c.init();
    let authority = Pem::File(c.host(1).path("/var/lib/fleet/ca.pem"));
    let tls = Tls { authority: Some(authority), certificate_and_key: None, ..tls_of(&c, 1) };
    Runtime::new().unwrap().block_on(async {
        let refusal = client(&c, &tls).probe(pb::Empty {}).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_worker_cannot_change_the_metadata_of_its_token_or_of_an_admin() {
    let c = Cluster::bare(&["", "metadata=team=other,disk=ssd"]);
    c.init();
    assert_has(&c.ctl_fails("join-token --metadata team=a --metadata team=b"), "team");
    assert_has(&c.ctl_fails("join-token --metadata a/b=c"), "metadata key");
    let join = format!("fleetd join {}", c.ctl("join-token --metadata team=shop").trim());
    c.on(2, &join);
    assert_eq!(c.ctl("metadata get host2"), "disk=ssd\nteam=shop\n");

    c.ctl("metadata set host2 team=cart");
    c.on(2, &join);
    assert_eq!(c.ctl("metadata get host2 team"), "cart\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_worker_keeps_its_units_when_all_control_daemons_are_away_for_longer_than_a_ttl() {
    let c = Cluster::bare(&["agent_ttl=5"; 3]);
    let [control, worker] = c.init();
    // With two control hosts, the loss of one worker is no mass loss.
    c.on(2, &control);
    c.on(3, &worker);
    c.unit("web", "");
    c.start_on(3, "web");
    let pid = c.pid(3, "web");

    for host in [1, 2] {
        c.on(host, "systemctl stop fleet.socket fleet");
    }
    let sessions = format!("get --prefix --keys-only {PREFIX}alive/");
    becomes("", || c.etcd_as(1, 1, &sessions).ok().unwrap());
    // The worker is slower to return than the leader is to plan.
    let daemon = c.pid(3, "fleet").unwrap();
    signal(daemon, "STOP");
    for host in [1, 2] {
        c.on(host, "systemctl start fleet");
    }
    c.sync();
    signal(daemon, "CONT");

    becomes(3, || c.machines_via(1));
    c.sync();
    assert_eq!(c.hosts_of("web"), [3]);
    assert_eq!(c.pid(3, "web"), pid);
    assert!(!c.ctl("events").contains("is lost"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_daemon_says_that_its_port_is_taken_and_listens_once_that_is_free() {
    let c = Cluster::bare(&["agent_ttl=30"; 2]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.unit("web", "MachineID=22222222");

    c.on(1, "systemctl stop fleet.socket fleet");
    c.on(1, &format!("systemd-run --unit lab-squatter python3 -m http.server {API_PORT}"));
    becomes(true, || c.on(1, "ss -Htlnp").contains("python3"));
    c.on(1, "systemctl start fleet");
    let diagnosis = c.try_ctl("doctor");
    assert_has(&diagnosis.stdout, "it cannot listen on port 49153");
    assert_eq!(diagnosis.code, Some(1));

    c.on(1, "systemctl stop lab-squatter");
    c.ctl("start web");
    assert_has(&c.try_ctl("doctor").stdout, "registered, and following its orders");
}
