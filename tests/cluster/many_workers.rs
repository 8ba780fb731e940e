//! What a control host does for many workers at once. The workers are only sessions in real etcd.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fleet_lab::{Blueprint, Etcd, Lab};
use fleet_link::{Heartbeat, Progress, Registration, Report, ReportSubject, SessionId};
use fleet_model::{Global, Machine, Nonce, Phase, Presence, SystemdState, UnitSpec, UnitStatus};
use fleet_registry::{
    AssignmentWatch, Error, EtcdSettings, Registry, Renewer, ReportWrite, ReportWriter, Scope,
    SharedCache, WatchSource,
};
use futures_util::future::join_all;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::harness::{Cluster, SLEEP, blueprint};
use crate::registry::patient_registry;

const WORKERS: usize = 40;
/// This is more than one transaction can compare.
const UNITS_PER_WORKER: usize = 35;

/// A machine that is only a session, with no daemon.
pub struct Worker {
    pub registration: Registration,
    pub session: SessionId,
}

impl Worker {
    pub async fn register(registry: &Registry, id: String, ttl: Duration) -> Self {
        let id = id.parse().unwrap();
        let registration = Registration { id, presence: Presence::default(), ttl };
        Self { session: registry.open_session(&registration).await.unwrap(), registration }
    }

    async fn register_all(registry: &Registry) -> Vec<Self> {
        let ttl = Duration::from_secs(600);
        let register = |number| Self::register(registry, format!("worker{number}"), ttl);
        join_all((0..WORKERS).map(register)).await
    }

    async fn leave(&self, registry: &Registry) {
        registry.close_session(&self.registration.id, self.session).await.unwrap();
    }

    /// Reports that all its units are in this phase.
    fn report(&self, phase: Phase, revision: i64) -> ReportWrite {
        let change = |number| {
            let unit = UnitSpec::best_effort(format!("u{number}.service").parse().unwrap(), SLEEP);
            let installed = Some((unit.version(), SystemdState::default()));
            let status = UnitStatus { installed, ..UnitStatus::new(Nonce(1), phase, "") };
            (ReportSubject::Unit(unit.name), Some(Report::Status(status)))
        };
        let changes = (0..UNITS_PER_WORKER).map(change).collect();
        ReportWrite {
            machine: self.registration.id.clone(),
            session: self.session,
            changes,
            revision,
        }
    }
}

/// The value of the member's first metric that begins so.
fn metric(c: &Cluster, member: &Etcd, name: &str) -> usize {
    let metrics = c.on(1, &format!("curl --silent {}/metrics", member.url()));
    let line = metrics.lines().find(|line| line.starts_with(name)).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

async fn renew_all(renewer: &Renewer, workers: &[Worker]) -> Vec<Heartbeat> {
    let renewals = workers.iter().map(|it| renewer.renew(&it.registration, it.session));
    join_all(renewals).await.into_iter().map(Result::unwrap).collect()
}

/// Heartbeats go one by one until they are frequent, and etcd's leader has been found.
async fn repeat_until_batched(c: &Cluster, leader: &Etcd, heartbeats: impl AsyncFn()) {
    let count = |what: &str| {
        metric(c, leader, &format!("grpc_server_{what}_total{{grpc_method=\"LeaseKeepAlive\""))
    };
    for _ in 0..100 {
        let [streams, renewals] = ["started", "msg_received"].map(count);
        heartbeats().await;
        if count("msg_received") - renewals >= count("started") - streams + WORKERS / 2 {
            return;
        }
    }
    panic!("no heartbeats have shared a stream");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn heartbeats_that_share_a_stream_each_get_their_own_answer() {
    let c = Cluster::boot(&["disable_engine=true"]);
    let registry = patient_registry(&c);
    Runtime::new().unwrap().block_on(async {
        let workers = Worker::register_all(&registry).await;
        let mut expected = vec![Heartbeat::Renewed; WORKERS];
        for gone in [3, 17, 18] {
            workers[gone].leave(&registry).await;
            expected[gone] = Heartbeat::SessionEnded;
        }
        let renewer = Renewer::start(registry.clone());
        let heartbeats = async || assert_eq!(renew_all(&renewer, &workers).await, expected);
        repeat_until_batched(&c, &c.etcd[0], heartbeats).await;
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn heartbeats_leave_a_frozen_leader_of_etcd_once_it_has_been_replaced() {
    // A longer election timeout keeps the load of other tests from changing the leader.
    let etcd_flags = vec!["--election-timeout=3000".into()];
    let plan = Blueprint { etcd_members: 3, etcd_flags, ..blueprint(&["disable_engine=true"]) };
    let c = Cluster(Lab::boot(&plan).unwrap());
    let leads = |member: &&Etcd| metric(&c, member, "etcd_server_is_leader") == 1;
    let leader = c.etcd.iter().find(leads).unwrap();
    let followers = Vec::from_iter(c.etcd.iter().filter(|member| member.ip != leader.ip));

    let dialer_for =
        |member: &Etcd| (member.ip.to_string(), c.dialer_to(&format!("{}:2379", member.ip)));
    let dialers = BTreeMap::from_iter(c.etcd.iter().map(dialer_for));
    // A batch is given up by itself only after four minutes, which is past this test's patience.
    let registry = Registry::new(EtcdSettings {
        endpoints: [followers[0], followers[1], leader].map(Etcd::url).into(),
        dialer: Some(Arc::new(move |uri| dialers[uri.host().unwrap()](uri))),
        request_timeout: Duration::from_secs(20),
        ..EtcdSettings::default()
    });
    Runtime::new().unwrap().block_on(async {
        let workers = Worker::register_all(&registry).await;
        let renewer = Renewer::start(registry.clone());
        let heartbeats =
            async || assert_eq!(renew_all(&renewer, &workers).await, [Heartbeat::Renewed; WORKERS]);
        repeat_until_batched(&c, leader, heartbeats).await;

        leader.set_frozen(true).unwrap();
        tokio::time::timeout(Duration::from_secs(120), heartbeats()).await.unwrap();
        let successor = followers.into_iter().find(leads).unwrap();
        repeat_until_batched(&c, successor, heartbeats).await;
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn reports_share_requests_and_each_keeps_its_own_conditions() {
    let c = Cluster::boot(&["disable_engine=true"]);
    let registry = patient_registry(&c);
    Runtime::new().unwrap().block_on(async {
        let workers = Worker::register_all(&registry).await;
        let writer = ReportWriter::start(registry.clone());
        let revision_before = c.revision();
        let writes = workers.iter().map(|it| writer.write(it.report(Phase::Starting, 0)));
        let written = join_all(writes).await.into_iter().map(|it| it.unwrap().unwrap());
        let mut revisions = Vec::from_iter(written);
        assert!(c.revision() - revision_before < WORKERS as u64 / 2);

        let (gone, outdated) = (5, 6);
        workers[gone].leave(&registry).await;
        revisions[outdated] = 0;
        let writes = workers.iter().zip(revisions);
        let writes = writes.map(|(it, revision)| writer.write(it.report(Phase::Running, revision)));
        let outcomes = join_all(writes).await;
        let records = registry.read(&Scope::Statuses).await.unwrap();
        for (number, (worker, outcome)) in workers.iter().zip(outcomes).enumerate() {
            let own = records.statuses().filter(|(_, on, _)| **on == worker.registration.id);
            let phases = Vec::from_iter(own.map(|(_, _, status)| status.phase));
            match outcome {
                Err(Error::Superseded) if number == gone => assert_eq!(phases, []),
                Ok(None) if number == outdated => {
                    assert_eq!(phases, [Phase::Starting; UNITS_PER_WORKER]);
                }
                Ok(Some(_)) if ![gone, outdated].contains(&number) => {
                    assert_eq!(phases, [Phase::Running; UNITS_PER_WORKER]);
                }
                outcome => panic!("worker {number}: {outcome:?}"),
            }
        }
    });

    // So many come in several pieces.
    let rows = c.rows("list-units --full --fields=unit,machine");
    assert_eq!(rows.len(), (WORKERS - 1) * UNITS_PER_WORKER);
    assert_eq!(BTreeSet::from_iter(&rows).len(), rows.len());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_workers_stream_hears_of_a_global_only_while_that_selects_it() {
    let c = Cluster::boot(&[""]);
    let registry = patient_registry(&c);
    let runtime = Runtime::new().unwrap();
    let cache = SharedCache::new(registry.clone());
    // Only a cache that has the whole cluster can tell whom a global selects.
    let mut whole = cache.watch_cluster();
    runtime.block_on(whole.advance()).unwrap();

    let presence = Presence { metadata: [("az".into(), "a".into())].into(), ..Presence::default() };
    let machine = Machine::new("worker".parse().unwrap(), &presence, None);
    let source = WatchSource::shared(registry, cache);
    let (_progress, progress) = watch::channel(Progress::default());
    let mut watch = AssignmentWatch::new(source, machine.id.clone(), [].into(), progress);
    let mut next_globals = || {
        let globals = runtime.block_on(watch.next()).unwrap().assignments.globals;
        watch.narrow_to(machine.clone());
        let selector = |it: &Global| {
            format!("{} {}", it.unit.spec.name, machine.is_selected_by(&it.unit.spec))
        };
        Vec::from_iter(globals.iter().map(selector)).join(", ")
    };
    let start_in = |zone: &str, unit: &str| {
        c.unit(unit, &format!("Global=true\nMachineMetadata=az={zone}"));
        c.ctl(&format!("start --no-block --replace {unit}"));
    };
    assert_eq!(next_globals(), "");

    start_in("b", "other");
    start_in("a", "own");
    assert_eq!(next_globals(), "own.service true");
    start_in("b", "own");
    assert_eq!(next_globals(), "own.service false");
    start_in("a", "other");
    assert_eq!(next_globals(), "other.service true, own.service false");
}
