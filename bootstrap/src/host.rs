//! The host that a command runs on: its files, its services, and waiting for them.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_model::{Enrolment, MachineId};
use fleet_pki::{Identity, etcd_url, write_whole};
use fleet_registry::{Registry, Settings, now};

use crate::PublicIp;
use crate::address::with_public_ip;

/// `fleet-etcd.service` knows it too.
pub const DIRECTORY: &str = "/var/lib/fleet";
const PAUSE: Duration = Duration::from_millis(250);

pub struct Host {
    pub machine: MachineId,
    pub hostname: String,
    pub conf_file: PathBuf,
    /// Whether that has `identity_directory` already.
    pub has_identity: bool,
    pub public_ip: Option<PublicIp>,
    /// From `--address`.
    pub chosen_address: Option<IpAddr>,
    pub key_prefix: String,
    pub certificate_lifetime: Duration,
    pub deadline: Instant,
}

/// What to do with a daemon that is running already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfRunning {
    Keep,
    /// Its settings have changed. A restart leaves its units running.
    Restart,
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

    /// Has the daemon list this address, whatever fleet.conf said before.
    pub(crate) fn set_public_ip(&self, address: IpAddr) -> Result<()> {
        // This creates the file if there is none.
        self.configure("")?;
        // The file may be a link, and may hold a password, so its target and its mode are kept.
        let file = self.conf_file.canonicalize()?;
        let mode = file.metadata()?.permissions().mode();
        write_whole(&file, &with_public_ip(&std::fs::read_to_string(&file)?, address), mode)?;
        tracing::info!("{} now has public_ip={address}", self.conf_file.display());
        Ok(())
    }

    /// Takes `public_ip` along when a control host moves, if it was the old address.
    pub(crate) fn move_public_ip(&self, from: IpAddr, to: IpAddr) -> Result<()> {
        if from != to && self.public_ip.map(PublicIp::address) == Some(from) {
            return self.set_public_ip(to);
        }
        self.warn_if_listed_elsewhere(to);
        Ok(())
    }

    /// A control host may be listed under another address than its etcd member's.
    pub(crate) fn warn_if_listed_elsewhere(&self, address: IpAddr) {
        if let Some(PublicIp::Chosen(listed)) = self.public_ip
            && listed != address
        {
            let file = self.conf_file.display();
            tracing::warn!("etcd uses {address}, but {file} lists this host as public_ip={listed}");
        }
    }

    /// Returns once the daemon has registered.
    pub(crate) async fn start_daemon(&self, running: IfRunning) -> Result<()> {
        if !self.has_identity {
            self.configure(&format!("identity_directory={DIRECTORY}"))?;
        }
        systemctl("enable fleet.service")?;
        systemctl(if running == IfRunning::Restart || !self.has_identity {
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
