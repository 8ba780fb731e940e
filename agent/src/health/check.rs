//! Running each of a unit's health checks once.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use fleet_model::{Container, HealthCheck, Ports, UnitSpec};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::timeout;
use ureq::http::StatusCode;

use super::account::Account;
use crate::quadlet::podman::{self, Podman};
use crate::settings::SystemdScope;
use crate::state::Health;

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// A command or a request that has timed out is ended this long after it began.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(CHECK_TIMEOUT.as_secs() + 1);
/// The only variables that a command gets. The daemon's others may hold etcd's password.
const INHERITED_VARIABLES: [&str; 2] = ["PATH", "XDG_RUNTIME_DIR"];

/// Why one check has failed.
#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error("no answer within {CHECK_TIMEOUT:?}")]
    TimedOut,
    #[error("it answers {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Exit(ExitStatus),
    #[error("Podman finds the container {0}")]
    NotHealthy(String),
    #[error("the unit has not been given its port")]
    NoPort,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The checks of one unit, for one of its starts.
pub(super) struct Checks {
    spec: Arc<UnitSpec>,
    ports: Ports,
    /// It is looked up when a command is first run.
    account: Option<Account>,
}

impl Checks {
    pub fn new(spec: Arc<UnitSpec>, ports: Ports, scope: SystemdScope) -> Self {
        // A user's own systemd runs every unit as that user.
        let account = (scope == SystemdScope::User).then_some(Account::SameAsDaemon);
        Self { spec, ports, account }
    }

    /// Runs the checks in order, up to the first that fails.
    pub async fn run_all(&mut self) -> Health {
        let spec = self.spec.clone();
        for check in &spec.runtime.health_checks {
            let check = check.with_ports(&self.ports);
            let outcome = timeout(CHECK_TIMEOUT, self.run(&check)).await;
            if let Err(cause) = outcome.unwrap_or(Err(CheckError::TimedOut)) {
                let option = match check {
                    HealthCheck::Podman => "HealthCmd=".into(),
                    _ => format!("HealthCheck={}", check.outline()),
                };
                return Health::Failing(format!("{option} fails: {cause}"));
            }
        }
        Health::Passing
    }

    async fn run(&mut self, check: &HealthCheck) -> Result<(), CheckError> {
        match check {
            HealthCheck::Tcp { address } => {
                TcpStream::connect(address).await?;
                Ok(())
            }
            HealthCheck::Http { .. } => {
                let url = check.to_string();
                tokio::task::spawn_blocking(move || get(&url)).await.map_err(io::Error::from)?
            }
            HealthCheck::Podman => ask_podman(&self.container_name()).await,
            HealthCheck::Exec { command } if self.spec.name.is_container() => {
                let mut podman = find_podman()?.command();
                podman.args(["--events-backend=none", "exec", "--", &self.container_name()]);
                podman.args(["/bin/sh", "-c", command]);
                judge(podman::run(&mut podman, CLEANUP_TIMEOUT).await?.status)
            }
            HealthCheck::Exec { command } => {
                let account = match &self.account {
                    Some(account) => account,
                    None => self.account.insert(Account::of(&self.spec.name.in_systemd()).await?),
                };
                run_command(command, account, &self.ports).await
            }
            HealthCheck::WithPorts { .. } => Err(CheckError::NoPort),
        }
    }

    fn container_name(&self) -> String {
        Container::of(&self.spec.name, &self.spec.file).map(Container::name).unwrap_or_default()
    }
}

fn find_podman() -> io::Result<Podman> {
    Podman::find().map_err(io::Error::other)
}

/// Podman runs a `HealthCmd=` at its own pace, and counts its failures. This only reads its verdict.
async fn ask_podman(container: &str) -> Result<(), CheckError> {
    let question = ["container", "inspect", "--format={{.State.Health.Status}}", "--", container];
    match find_podman()?.ask(&question).await? {
        Some(verdict) if verdict == "healthy" => Ok(()),
        verdict => Err(CheckError::NotHealthy(verdict.unwrap_or("missing".into()))),
    }
}

/// A check is of the unit itself, so it uses no proxy and follows no redirection.
fn get(url: &str) -> Result<(), CheckError> {
    let request = ureq::get(url)
        .header("Connection", "close")
        .config()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(CLEANUP_TIMEOUT))
        .build();
    let status = request.call().map_err(ureq::Error::into_io)?.status();
    let passes = status.is_success() || status.is_redirection();
    if passes { Ok(()) } else { Err(CheckError::Status(status)) }
}

async fn run_command(command: &str, account: &Account, ports: &Ports) -> Result<(), CheckError> {
    // timeout(1) ends the command's whole process group, even if this task has gone.
    let mut shell = Command::new("timeout");
    shell.args(["-s", "KILL", &CLEANUP_TIMEOUT.as_secs().to_string()]);
    shell.args(account.command_prefix());
    shell.args(["/bin/sh", "-c", command]);
    shell.current_dir("/").env_clear();
    shell.envs(ports.iter().map(|(name, number)| (name.variable(), number.to_string())));
    for name in INHERITED_VARIABLES {
        if let Some(value) = std::env::var_os(name) {
            shell.env(name, value);
        }
    }
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    judge(shell.status().await?)
}

fn judge(status: ExitStatus) -> Result<(), CheckError> {
    if status.success() { Ok(()) } else { Err(CheckError::Exit(status)) }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// The health of a unit whose server gives this answer.
    async fn health_after(answer: &'static str) -> Health {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            stream.write_all(answer.as_bytes()).unwrap();
            request
        });
        let text = format!("[X-Fleet]\nHealthCheck=http://:{port}/up?full=1\n");
        let spec = UnitSpec::best_effort("a.service".parse().unwrap(), &text);
        let health =
            Checks::new(Arc::new(spec), Ports::new(), SystemdScope::System).run_all().await;
        assert_eq!(server.join().unwrap()[0], "GET /up?full=1 HTTP/1.1");
        health
    }

    #[tokio::test]
    async fn a_success_or_a_redirection_passes_however_plain_the_server() {
        for answer in [
            "HTTP/1.1 204 No Content\r\n\r\n",
            "HTTP/1.0 200 OK\r\n\r\nfine",
            "HTTP/1.1 200 OK\n\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut",
            "HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n",
            "HTTP/1.1 302 Found\r\n\r\n",
        ] {
            assert_eq!(health_after(answer).await, Health::Passing, "{answer}");
        }
    }

    #[tokio::test]
    async fn any_other_status_is_named() {
        let health = health_after("HTTP/1.1 503 Busy\r\n\r\n").await;
        let Health::Failing(cause) = health else { panic!("{health:?}") };
        assert!(cause.ends_with("fails: it answers 503 Service Unavailable"), "{cause}");
    }
}
