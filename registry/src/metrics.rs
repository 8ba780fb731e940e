//! The daemon's metrics, for Prometheus. Those that fleet had keep their names.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric with one label.
pub struct Labelled<M> {
    label: &'static str,
    family: Family<[(&'static str, &'static str); 1], M>,
}

impl<M: Clone> Labelled<M> {
    pub fn of(&self, value: &'static str) -> M {
        self.family.get_or_create_owned(&[(self.label, value)])
    }

    pub fn clear(&self) {
        self.family.clear();
    }
}

/// A label's name, and a value that is not known beforehand, such as a unit's name.
pub type Label = (&'static str, String);

pub fn label(name: &'static str, value: impl ToString) -> Label {
    (name, value.to_string())
}

/// Every metric of the daemon. [`METRICS`] gives each its name and its help text.
pub struct Metrics {
    registry: Registry,
    pub leader_start_time: Gauge,
    pub reconciles: Counter,
    pub reconcile_seconds: Histogram,
    pub reconcile_failures: Labelled<Counter>,
    tasks: Labelled<Counter>,
    task_failures: Labelled<Counter>,
    operations: Labelled<Counter>,
    operation_failures: Labelled<Counter>,
    operation_seconds: Labelled<Histogram>,
    pub cluster_machines: Labelled<Gauge>,
    pub cluster_units: Labelled<Gauge>,
    pub agent_units: Labelled<Gauge>,
    pub job_runs: Labelled<Counter>,
    pub job_problems: Family<[Label; 2], Gauge>,
    pub job_last_success: Family<[Label; 1], Gauge>,
    pub job_last_duration: Family<[Label; 1], Gauge<f64, AtomicU64>>,
    pub job_running: Family<[Label; 1], Gauge>,
    pub rollout_state: Family<[Label; 2], Gauge>,
    pub rollout_revision: Family<[Label; 1], Gauge>,
    pub rollout_instances: Family<[Label; 2], Gauge>,
    pub unit_ready: Family<[Label; 1], Gauge>,
    pub unit_restarts: Family<[Label; 1], Counter>,
    pub unit_cpu: Family<[Label; 1], Counter<f64, AtomicU64>>,
    pub unit_memory: Family<[Label; 1], Gauge>,
    pub ready: Gauge,
    pub certificate_expiry: Labelled<Gauge>,
}

fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 8))
}

struct Builder(Registry);

impl Builder {
    fn plain<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn labelled<M>(
        &mut self,
        label: &'static str,
        name: &str,
        help: &str,
        new: fn() -> M,
    ) -> Labelled<M>
    where
        Family<[(&'static str, &'static str); 1], M>: Metric + Clone,
    {
        Labelled { label, family: self.plain(name, help, Family::new_with_constructor(new)) }
    }
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut all = Builder(Registry::with_prefix("fleet"));
    let metrics = Metrics {
        leader_start_time: all.plain(
            "engine_leader_start_time",
            "When this daemon began to lead, or 0",
            Gauge::default(),
        ),
        reconciles: all.plain("engine_reconcile_count", "Plans made", Counter::default()),
        reconcile_seconds: all.plain(
            "engine_reconcile_duration_second",
            "Time to make and store a plan",
            seconds(),
        ),
        reconcile_failures: all.labelled(
            "type",
            "engine_reconcile_failure_count",
            "Machines lost, passes that failed, and units that found no place",
            Counter::default,
        ),
        tasks: all.labelled(
            "type",
            "engine_task_count",
            "Assignments made and withdrawn",
            Counter::default,
        ),
        task_failures: all.labelled(
            "type",
            "engine_task_failure_count",
            "Those that lost to another write",
            Counter::default,
        ),
        operations: all.labelled(
            "type",
            "registry_operation_count",
            "Requests to etcd",
            Counter::default,
        ),
        operation_failures: all.labelled(
            "type",
            "registry_operation_failed_count",
            "Those that failed",
            Counter::default,
        ),
        operation_seconds: all.labelled(
            "ops",
            "registry_operation_duration_second",
            "Their time",
            seconds,
        ),
        cluster_machines: all.labelled(
            "state",
            "cluster_machines",
            "On the leader: machines",
            Gauge::default,
        ),
        cluster_units: all.labelled(
            "state",
            "cluster_units",
            "On the leader: units, a global once for each machine",
            Gauge::default,
        ),
        agent_units: all.labelled("state", "agent_units", "Units on this machine", Gauge::default),
        job_runs: all.labelled(
            "outcome",
            "job_runs",
            "Runs that this daemon has seen end as leader",
            Counter::default,
        ),
        job_problems: all.plain(
            "job_problem",
            "On the leader: 1 for a job that has failed, is lost or is overdue",
            Family::default(),
        ),
        job_last_success: all.plain(
            "job_last_success_timestamp_seconds",
            "On the leader: when a job last succeeded",
            Family::default(),
        ),
        job_last_duration: all.plain(
            "job_last_duration_seconds",
            "On the leader: how long a job's last run took",
            Family::default(),
        ),
        job_running: all.plain(
            "job_running",
            "On the leader: 1 while a job runs",
            Family::default(),
        ),
        rollout_state: all.plain(
            "rollout_state",
            "On the leader: 1 for the state of a stack's latest rollout",
            Family::default(),
        ),
        rollout_revision: all.plain(
            "rollout_revision",
            "On the leader: the revision of a stack's latest rollout",
            Family::default(),
        ),
        rollout_instances: all.plain(
            "rollout_instances",
            "On the leader: the instances that this rollout changes",
            Family::default(),
        ),
        unit_ready: all.plain(
            "unit_ready",
            "1 if a unit on this machine is as it was asked to be, and healthy",
            Family::default(),
        ),
        unit_restarts: all.plain(
            "unit_restarts",
            "Restarts of a unit that nobody has asked for",
            Family::default(),
        ),
        unit_cpu: all.plain("unit_cpu_seconds", "The CPU time of a unit", Family::default()),
        unit_memory: all.plain(
            "unit_memory_bytes",
            "The memory that a unit uses",
            Family::default(),
        ),
        ready: all.plain(
            "ready",
            "1 if this machine is in touch with etcd and follows its orders",
            Gauge::default(),
        ),
        certificate_expiry: all.labelled(
            "certificate",
            "certificate_expiry_timestamp_seconds",
            "When a certificate ends",
            Gauge::default,
        ),
        registry: all.0,
    };
    // An alert on a rise needs the zero before it.
    for kind in ["machine_away", "run", "schedule"] {
        metrics.reconcile_failures.of(kind);
    }
    for outcome in ["succeeded", "failed", "lost", "cancelled", "skipped"] {
        metrics.job_runs.of(outcome);
    }
    metrics.count_tasks(0, 0, false);
    metrics
});

impl Metrics {
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }

    /// Counts the assignments that a plan makes and withdraws. The labels are fleet's.
    pub(crate) fn count_tasks(&self, assigned: usize, withdrawn: usize, is_stored: bool) {
        for (kind, count) in [("attemptscheduleunit", assigned), ("unscheduleunit", withdrawn)] {
            self.tasks.of(kind).inc_by(count as u64);
            self.task_failures.of(kind).inc_by(if is_stored { 0 } else { count as u64 });
        }
    }

    /// Counts and times a request to etcd.
    pub(crate) async fn time<T, E>(
        &self,
        kind: &'static str,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let sent = Instant::now();
        let outcome = request.await;
        self.operations.of(kind).inc();
        self.operation_failures.of(kind).inc_by(outcome.is_err().into());
        self.operation_seconds.of(kind).observe(sent.elapsed().as_secs_f64());
        outcome
    }
}
