//! Probing the health checks of active units. A check that fails is reported, and stops nothing.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{HealthCheck, UnitName, UnitSpec};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::account::Account;
use crate::local::{Health, Local};

const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_WHILE_FAILING: Duration = Duration::from_secs(1);
const PAUSE_WHILE_PASSING: Duration = Duration::from_secs(5);
/// One slow answer does not make a healthy unit unhealthy.
const FAILURES_TO_FALL: u8 = 3;

pub(crate) struct Probes {
    /// A user's own systemd runs every unit as that user.
    systemd_user: bool,
    running: BTreeMap<UnitName, Probe>,
    news: Arc<Notify>,
}

struct Probe {
    /// When the unit last changed. What was learnt before that no longer counts.
    changed_at: Option<Instant>,
    health: watch::Receiver<Health>,
    task: JoinHandle<()>,
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Probes {
    pub fn new(systemd_user: bool) -> Self {
        Self { systemd_user, running: BTreeMap::new(), news: Arc::default() }
    }

    /// Probes the units that are active, and notes what has been found.
    pub fn exchange(&mut self, local: &mut Local) {
        self.running.retain(|name, probe| {
            local
                .installed
                .get(name)
                .is_some_and(|unit| unit.seen.is_active() && unit.changed_at == probe.changed_at)
        });
        for (name, unit) in &mut local.installed {
            unit.health = Health::Unknown;
            if unit.seen.is_active() && !unit.spec.runtime.health_checks.is_empty() {
                let probe = self.running.entry(name.clone()).or_insert_with(|| {
                    let (sender, health) = watch::channel(Health::Unknown);
                    let account = self.systemd_user.then_some(Account::Daemons);
                    let prober = Prober { spec: unit.spec.clone(), account };
                    let task = tokio::spawn(keep_probing(prober, sender, self.news.clone()));
                    Probe { changed_at: unit.changed_at, health, task }
                });
                unit.health = probe.health.borrow().clone();
            }
        }
    }

    pub async fn changed(&self) {
        self.news.notified().await;
    }
}

/// The checks of one unit, for one of its starts.
struct Prober {
    spec: Arc<UnitSpec>,
    /// It is looked up when a command is first run.
    account: Option<Account>,
}

async fn keep_probing(mut prober: Prober, health: watch::Sender<Health>, news: Arc<Notify>) {
    let (mut pause, mut failures_left) = (FIRST_PAUSE, 0);
    loop {
        let found = probe_all(&mut prober).await;
        let passes = found == Health::Passing;
        failures_left = if passes { FAILURES_TO_FALL } else { failures_left.saturating_sub(1) };
        if (passes || failures_left == 0) && *health.borrow() != found {
            health.send_replace(found);
            news.notify_one();
        }
        sleep(if passes { PAUSE_WHILE_PASSING } else { pause }).await;
        pause = if passes { PAUSE_WHILE_FAILING } else { (pause * 2).min(PAUSE_WHILE_FAILING) };
    }
}

async fn probe_all(prober: &mut Prober) -> Health {
    for check in &prober.spec.clone().runtime.health_checks {
        let cause = match timeout(PATIENCE, probe(check, prober)).await {
            Ok(Ok(())) => continue,
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => format!("no answer within {PATIENCE:?}"),
        };
        return Health::Failing(format!("HealthCheck={check} fails: {cause}"));
    }
    Health::Passing
}

async fn probe(
    check: &HealthCheck,
    prober: &mut Prober,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    match check {
        HealthCheck::Tcp { address } => Ok(TcpStream::connect(address).await.map(drop)?),
        HealthCheck::Http { address, path } => {
            let stream = TokioIo::new(TcpStream::connect(address).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            let request =
                hyper::Request::get(path).header("Host", address).header("Connection", "close");
            let answer = sender.send_request(request.body(String::new())?);
            // The connection's own errors reach the answer too.
            let serving = async {
                _ = connection.await;
                std::future::pending().await
            };
            let status =
                tokio::select! { answer = answer => answer?.status(), never = serving => never };
            if status.is_success() || status.is_redirection() {
                Ok(())
            } else {
                Err(format!("it answers {status}").into())
            }
        }
        HealthCheck::Exec { command } => {
            let account = match &prober.account {
                Some(account) => account,
                None => prober.account.insert(Account::of(&prober.spec.name).await?),
            };
            // timeout(1) ends the command's whole process group, even if this task has gone.
            let limit = (PATIENCE.as_secs() + 1).to_string();
            let mut shell = Command::new("timeout");
            shell.args(["-s", "KILL", &limit]).args(account.command_prefix());
            shell.args(["/bin/sh", "-c", command]).current_dir("/");
            // The daemon's own variables may hold etcd's password.
            shell.env_clear().envs(
                ["PATH", "XDG_RUNTIME_DIR"]
                    .into_iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?))),
            );
            let status = shell
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .await?;
            if status.success() { Ok(()) } else { Err(status.to_string().into()) }
        }
    }
}
