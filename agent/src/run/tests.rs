//! The whole loop on real files, with a systemd that runs nothing and preparations that can be held.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fleet_link::{ClusterId, Delivery, MachineAssignments, Reports};
use fleet_model::{Assignment, Phase, Unit, UnitSpec, UnitStatus};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::agent::Agent;
use super::event_loop::Departure;
use super::inputs::{Exit, Inputs};
use crate::prepare::{FileStager, Preparation, Preparations, Preparer, Tell};
use crate::settings::{AgentSettings, SystemdScope};
use crate::simulated::SimulatedSystemd;
use crate::storage::disk::DiskContext;
use crate::tests::host::{V1, V2, name, unit};

/// A folder for the agent, and a systemd that notes its jobs.
struct TestHost {
    folder: tempfile::TempDir,
    systemd: SimulatedSystemd,
    jobs: mpsc::Receiver<String>,
}

impl TestHost {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (sender, jobs) = mpsc::channel();
        let systemd = SimulatedSystemd::new(folder.path().join("links"), move |kind, name| {
            sender.send(format!("{kind:?} {name}")).unwrap();
        });
        Self { folder, systemd, jobs }
    }

    /// The jobs since the last call.
    fn take_jobs(&self) -> Vec<String> {
        self.jobs.try_iter().collect()
    }
}

/// What the preparation of the unit `slow` does.
#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Hangs,
    Fails,
    Succeeds,
}

struct GatedPreparer {
    stager: FileStager,
    gate: watch::Receiver<Gate>,
}

impl Preparer for GatedPreparer {
    fn prepare(&self, spec: Arc<UnitSpec>, tell: Tell) -> Preparation {
        if spec.name != name("slow") {
            return self.stager.prepare(spec, tell);
        }
        let staging = self.stager.prepare(spec, tell);
        let mut gate = self.gate.clone();
        Box::pin(async move {
            let outcome = *gate.wait_for(|gate| *gate != Gate::Hangs).await.unwrap();
            if outcome == Gate::Fails {
                Err(io::Error::other("no such file")).context("fetch", Path::new("bundle"))?;
            }
            staging.await
        })
    }
}

/// An agent that is running, with the other ends of its channels.
struct Running {
    deliveries: watch::Sender<Option<Delivery>>,
    reports: watch::Receiver<Option<Reports>>,
    gate: watch::Sender<Gate>,
    exit: watch::Sender<Option<Exit>>,
    task: JoinHandle<Departure>,
}

impl Running {
    fn start(host: &TestHost) -> Self {
        let folder = host.folder.path();
        let settings = AgentSettings {
            machine: "m".parse().unwrap(),
            units_directory: folder.join("units"),
            state_directory: folder.join("state"),
            lasting_directory: folder.join("lasting"),
            runtime_directory: folder.join("run"),
            cache_retention: Duration::ZERO,
            links_directory: folder.join("links"),
            program: "fleetd".into(),
            systemd_scope: SystemdScope::System,
            resync_interval: Duration::from_secs(3600),
        };
        let (report_sender, reports) = watch::channel(None);
        let mut agent = Agent::open(settings, report_sender).unwrap();
        let gate = watch::Sender::new(Gate::Hangs);
        let stager = FileStager(agent.files.staging_area());
        agent.preparations = Preparations::new(GatedPreparer { stager, gate: gate.subscribe() });

        let deliveries = watch::Sender::new(None);
        let exit = watch::Sender::new(None);
        let mut inputs = Inputs {
            deliveries: deliveries.subscribe(),
            exit: exit.subscribe(),
            fences: agent.fences.subscribe(),
            is_alone: watch::channel(false).1,
        };
        let systemd = host.systemd.clone();
        let connect = move || std::future::ready(Ok(systemd.connect()));
        let task = tokio::spawn(async move { agent.stay_connected(connect, &mut inputs).await });
        Self { deliveries, reports, gate, exit, task }
    }

    fn assign(&self, units: &[&Unit]) {
        let assigned = units.iter().map(|&unit| Assignment {
            unit: unit.clone(),
            since: 0,
            history: Default::default(),
        });
        let assignments = MachineAssignments {
            cluster: ClusterId("c".into()),
            position: Default::default(),
            settings: None,
            assigned: assigned.collect(),
            globals: Vec::new(),
            templates: Vec::new(),
            known: BTreeSet::new(),
            unreadable: BTreeSet::new(),
        };
        self.deliveries.send_replace(Some(Delivery { assignments, lost: None }));
    }

    /// Waits until the agent reports this phase, with this version installed.
    async fn await_status(&mut self, installed: &Unit, phase: Phase) -> UnitStatus {
        let name = &installed.spec.name;
        let is_awaited = |reports: &Option<Reports>| {
            let status = reports.as_ref().and_then(|reports| reports.units.get(name));
            status.is_some_and(|status| {
                let version = status.installed.as_ref().map(|(version, _)| *version);
                status.phase == phase && version == Some(installed.spec.version())
            })
        };
        let waiting = self.reports.wait_for(is_awaited);
        let reports = tokio::time::timeout(Duration::from_secs(60), waiting).await;
        reports.expect("the status never came").unwrap().as_ref().unwrap().units[name].clone()
    }

    async fn hand_over(self) {
        self.exit.send_replace(Some(Exit::Reload));
        assert_eq!(self.task.await.unwrap(), Departure::UnitsKept);
    }
}

fn with_file(unit: Unit, contents: &str) -> Unit {
    Unit { spec: Arc::new(crate::tests::host::with_file(&unit.spec, contents)), ..unit }
}

#[tokio::test]
async fn a_slow_preparation_holds_up_no_other_unit() {
    let host = TestHost::new();
    let mut agent = Running::start(&host);
    let [old_slow, new_slow] = [V1, V2].map(|text| unit("slow", text));
    let [old_quick, new_quick] = [V1, V2].map(|text| unit("quick", text));
    agent.assign(&[&old_slow, &old_quick]);
    agent.await_status(&old_slow, Phase::Running).await;
    host.take_jobs();

    agent.assign(&[&new_slow, &new_quick]);
    agent.await_status(&new_quick, Phase::Running).await;
    agent.await_status(&old_slow, Phase::Preparing).await;
    assert_eq!(host.take_jobs(), ["Stop quick.service", "Start quick.service"]);

    agent.gate.send_replace(Gate::Succeeds);
    agent.await_status(&new_slow, Phase::Running).await;
    assert_eq!(host.take_jobs(), ["Stop slow.service", "Start slow.service"]);
}

#[tokio::test]
async fn a_failed_preparation_disturbs_nothing_and_neither_does_going_back() {
    let host = TestHost::new();
    let mut agent = Running::start(&host);
    let old = unit("slow", V1);
    agent.assign(&[&old]);
    agent.await_status(&old, Phase::Running).await;

    agent.gate.send_replace(Gate::Fails);
    let mut new = unit("slow", V2);
    new.intent.request = fleet_model::Nonce(2);
    agent.assign(&[&new]);
    let status = agent.await_status(&old, Phase::Failed).await;
    let expected = "its new version could not be prepared: cannot fetch bundle: no such file";
    assert_eq!(status.detail, expected);

    agent.assign(&[&old]);
    agent.await_status(&old, Phase::Running).await;
    assert_eq!(host.take_jobs(), ["Start slow.service"]);
}

#[tokio::test]
async fn a_restarted_agent_compares_the_whole_version() {
    let host = TestHost::new();
    let [first, second] = ["1f", "2e"].map(|digest| with_file(unit("a", V1), digest));
    for (assigned, expected_jobs) in [
        (&first, &["Start a.service"][..]),
        (&first, &[]),
        (&second, &["Stop a.service", "Start a.service"]),
    ] {
        let mut agent = Running::start(&host);
        agent.assign(&[assigned]);
        agent.await_status(assigned, Phase::Running).await;
        assert_eq!(host.take_jobs(), expected_jobs);
        agent.hand_over().await;
    }
}
