//! The host that a command runs on: its files, its services, and waiting for them.

use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_model::{Enrolment, MachineId};
use fleet_pki::{Identity, etcd_url};
use fleet_registry::{Registry, Settings, now};

/// `fleet-etcd.service` knows it too.
pub const DIRECTORY: &str = "/var/lib/fleet";
const PAUSE: Duration = Duration::from_millis(250);

pub struct Host {
    pub machine: MachineId,
    pub hostname: String,
    pub conf_file: PathBuf,
    /// Whether that has `identity_directory` already, and whether it has `public_ip`.
    pub has_identity: bool,
    pub has_public_ip: bool,
    pub key_prefix: String,
    pub certificate_lifetime: Duration,
    pub deadline: Instant,
}

pub(crate) fn systemctl(arguments: &str) -> Result<()> {
    let output = Command::new("systemctl")
        .args(arguments.split(' '))
        .output()
        .context("cannot run systemctl")?;
    ensure!(
        output.status.success(),
        "`systemctl {arguments}` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

impl Host {
    pub(crate) fn identity(&self) -> Identity {
        Identity(DIRECTORY.into())
    }

    /// A daemon with no `etcd_servers` may yet be in a cluster, on an etcd at the default address.
    pub(crate) fn check_free(&self) -> Result<()> {
        ensure!(
            self.has_identity || systemctl("is-active fleet.service").is_err(),
            "fleetd is running here, perhaps in another cluster. Run `systemctl stop fleet.socket fleet` first, which stops its units"
        );
        Ok(())
    }

    pub(crate) fn registry(&self, controls: &[IpAddr]) -> Registry {
        let endpoints = controls.iter().copied().map(etcd_url).collect();
        Registry::new(Settings {
            endpoints,
            key_prefix: self.key_prefix.clone(),
            request_timeout: Duration::from_secs(2),
            tls: (&self.identity()).into(),
            ..Settings::default()
        })
    }

    pub(crate) fn certify_control(&self, address: IpAddr) -> Result<Enrolment> {
        let expires = now() + self.certificate_lifetime.as_secs();
        Ok(self.identity().certify_control(&self.machine, &self.hostname, address, expires)?)
    }

    /// Tries until it succeeds or the time is up. Other hosts may be booting or joining just now.
    pub(crate) async fn persist<T, E: Into<anyhow::Error>>(
        &self,
        task: &str,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T> {
        const QUIET_FOR: Duration = Duration::from_secs(10);
        tracing::info!("{task}");
        let mut told = Instant::now();
        loop {
            let error = match attempt().await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error.into(),
            };
            if Instant::now() >= self.deadline {
                return Err(error.context(format!("gave up {task}; it is safe to run this again")));
            }
            if told.elapsed() > QUIET_FOR {
                tracing::warn!("still {task}: {error:#}");
                told = Instant::now();
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Adds to fleet.conf, so that what the operator has put there stays.
    pub(crate) fn configure(&self, lines: &str) -> Result<()> {
        let append = || {
            std::fs::create_dir_all(self.conf_file.parent().unwrap_or(&self.conf_file))?;
            let mut file =
                std::fs::File::options().create(true).append(true).open(&self.conf_file)?;
            write!(file, "\n{lines}\n").and_then(|()| file.sync_all())
        };
        append().with_context(|| format!("cannot write {}", self.conf_file.display()))
    }

    /// Returns once the daemon has registered. A restart leaves its units running.
    pub(crate) async fn start_daemon(&self, address: IpAddr, must_restart: bool) -> Result<()> {
        if !self.has_identity {
            let public_ip =
                if self.has_public_ip { String::new() } else { format!("\npublic_ip={address}") };
            self.configure(&format!("identity_directory={DIRECTORY}{public_ip}"))?;
        }
        systemctl("enable fleet.service")?;
        systemctl(if must_restart || !self.has_identity {
            "restart fleet.service"
        } else {
            "start fleet.service"
        })?;
        let registry = self.registry(&self.identity().controls()?);
        self.persist("waiting for fleetd to register", async || {
            ensure!(registry.is_registered(&self.machine).await?, "see `journalctl --unit fleet`");
            Ok(())
        })
        .await
    }
}
