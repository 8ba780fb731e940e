//! The host that a command runs on, and the steps that `init`, `join` and `recover` share.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use backon::Retryable;
use fleet_client::ControlHosts;
use fleet_link::retry;
use fleet_model::{Enrolment, MachineId};
use fleet_pki::{Identity, etcd_url};
use fleet_registry::{EtcdSettings, Registry, now};

use crate::address::PublicIp;
use crate::conf_file;
use crate::systemctl::{is_active, systemctl};

/// The folder of this host's keys and certificates. `fleet-etcd.service` names it too.
pub const DIRECTORY: &str = "/var/lib/fleet";

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A step that keeps failing says so this often.
const WARN_EVERY: Duration = Duration::from_secs(10);
const ETCD_TIMEOUT: Duration = Duration::from_secs(2);

/// This host's settings, and the flags of the command.
pub struct Host {
    /// This host's machine ID.
    pub machine: MachineId,
    /// The name under which listings show this host.
    pub hostname: String,
    /// The path of fleet.conf, which need not exist.
    pub conf_file: PathBuf,
    /// Whether fleet.conf has `identity_directory` already.
    pub has_identity: bool,
    /// The `public_ip` in fleet.conf.
    pub public_ip: Option<PublicIp>,
    /// The address that `--address` gives.
    pub chosen_address: Option<IpAddr>,
    /// The prefix of the cluster's keys in etcd.
    pub key_prefix: String,
    /// How long the certificates last that this host signs.
    pub certificate_lifetime: Duration,
    /// When the command stops trying again.
    pub deadline: Instant,
}

/// What to do with a daemon that is running already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfRunning {
    Keep,
    /// Its settings have changed. A restart leaves its units running.
    Restart,
}

impl Host {
    pub(crate) fn identity(&self) -> Identity {
        Identity(DIRECTORY.into())
    }

    /// A daemon with no `etcd_servers` may yet be in a cluster, on an etcd at the default address.
    pub(crate) fn check_in_no_other_cluster(&self) -> Result<()> {
        ensure!(
            self.has_identity || !is_active("fleet.service"),
            "fleetd is running here, perhaps in another cluster. Run `systemctl stop fleet.socket fleet` first, which stops its units"
        );
        Ok(())
    }

    /// A client of the etcd members at these addresses.
    pub(crate) fn registry(&self, controls: &[IpAddr]) -> Registry {
        Registry::new(EtcdSettings {
            endpoints: controls.iter().copied().map(etcd_url).collect(),
            key_prefix: self.key_prefix.clone(),
            request_timeout: ETCD_TIMEOUT,
            tls: (&self.identity()).into(),
            ..EtcdSettings::default()
        })
    }

    /// Signs new certificates for this control host, at that address.
    pub(crate) fn certify_control(&self, address: IpAddr) -> Result<Enrolment> {
        let expires = now() + self.certificate_lifetime.as_secs();
        Ok(self.identity().certify_control(&self.machine, &self.hostname, address, expires)?)
    }

    /// Repeats a step until it succeeds or the deadline passes, because other hosts may be booting
    /// or joining just now. `step` names it in the log, in words such as "asking to join".
    pub(crate) async fn retry<T, E: Into<anyhow::Error>>(
        &self,
        step: &str,
        attempt: impl AsyncFn() -> Result<T, E>,
    ) -> Result<T> {
        tracing::info!("{step}");
        let mut last_message = Instant::now();
        let warn_now_and_then = |error: &anyhow::Error, _pause| {
            if last_message.elapsed() > WARN_EVERY {
                tracing::warn!("still {step}: {error:#}");
                last_message = Instant::now();
            }
        };
        let attempt = || async { attempt().await.map_err(Into::into) };
        attempt
            .retry(retry::every(RETRY_PAUSE))
            .when(|_| Instant::now() < self.deadline)
            .notify(warn_now_and_then)
            .await
            .with_context(|| format!("gave up {step}; it is safe to run this again"))
    }

    /// Takes `public_ip` along when a control host moves, if it was the old address.
    pub(crate) fn move_public_ip(&self, from: IpAddr, to: IpAddr) -> Result<()> {
        if from != to && self.public_ip.map(PublicIp::address) == Some(from) {
            return conf_file::set_public_ip(&self.conf_file, to);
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

    /// Enables and starts the daemon, and returns once it has registered.
    pub(crate) async fn start_daemon(&self, if_running: IfRunning) -> Result<()> {
        if !self.has_identity {
            conf_file::append(&self.conf_file, &format!("identity_directory={DIRECTORY}"))?;
        }
        systemctl("enable fleet.service")?;
        if if_running == IfRunning::Restart || !self.has_identity {
            systemctl("restart fleet.service")?;
        } else {
            systemctl("start fleet.service")?;
        }
        self.retry("waiting for fleetd to register", async || {
            ensure!(self.is_registered().await?, "see `journalctl --unit fleet`");
            Ok(())
        })
        .await
    }

    async fn is_registered(&self) -> Result<bool> {
        let identity = self.identity();
        if identity.is_off_etcd() {
            return Ok(ControlHosts::new(identity).probe().await?.registered);
        }
        Ok(self.registry(&identity.controls()?).is_registered(&self.machine).await?)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use anyhow::anyhow;

    use super::*;

    fn host_with_time(time: Duration) -> Host {
        Host {
            machine: "m1".parse().unwrap(),
            hostname: String::new(),
            conf_file: PathBuf::new(),
            has_identity: false,
            public_ip: None,
            chosen_address: None,
            key_prefix: String::new(),
            certificate_lifetime: Duration::ZERO,
            deadline: Instant::now() + time,
        }
    }

    #[tokio::test]
    async fn a_step_is_repeated_until_it_succeeds() {
        let attempts = Cell::new(0);
        let attempt = async || {
            attempts.set(attempts.get() + 1);
            ensure!(attempts.get() >= 2, "not yet");
            Ok(attempts.get())
        };
        let host = host_with_time(Duration::from_secs(600));
        assert_eq!(host.retry("asking", attempt).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn a_step_is_tried_even_after_the_deadline_and_its_error_is_kept() {
        let attempt = async || Err::<(), _>(anyhow!("no answer"));
        let error = host_with_time(Duration::ZERO).retry("asking", attempt).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "gave up asking; it is safe to run this again: no answer");
    }
}
