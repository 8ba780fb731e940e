//! Gathers the facts that `fleetctl doctor` judges. It answers even when etcd does not.

use std::path::PathBuf;

use fleet_client::Pem;
use fleet_pki::{Identity, Mark, Validity};
use fleet_proto::v1::Finding;
use fleet_registry::{Error, Scope, now};

use fleet_registry::Records;

use super::certificates::{CertificateFile, CertificateKind, RenewedBy, check_certificate};
use super::check::Check;
use super::cluster::{ClusterFacts, check_cluster};
use super::etcd::{self, EtcdClients};
use crate::daemon::Daemon;
use crate::service::Service;

impl Service {
    pub(crate) async fn diagnose(&self) -> Vec<Finding> {
        if self.is_on_worker() {
            let mut findings = self.check_this_host();
            findings
                .push(Check::CLUSTER.ok("not checked, as this is a worker; ask a control host"));
            return findings;
        }
        // These are asked together, so that an etcd which is down is waited for only once.
        let (health, members, cluster) = tokio::join!(
            self.registry.etcd_health(),
            self.registry.etcd_members(),
            self.read_cluster_facts()
        );
        let clients = match self.identity() {
            Some(identity) if !identity.has_mark(Mark::EtcdClosed) => EtcdClients::IncludeWorkers,
            _ => EtcdClients::AllTrusted,
        };
        let mut findings = etcd::check_members(&health, members.ok().as_deref(), clients);
        // An etcd that does not answer has been named already, and would only be waited for again.
        if cluster.is_ok() {
            findings.extend(self.check_etcd_settings().await);
        }
        findings.extend(self.check_this_host());
        match cluster {
            Ok(facts) => {
                findings.extend(check_cluster(&facts));
                findings.extend(self.check_secret_keys(&facts.records).await);
            }
            Err(error) => findings.push(cluster_not_checked(&error, self.identity())),
        }
        findings
    }

    /// There is a finding only if a value may be lost.
    async fn check_secret_keys(&self, records: &Records) -> Option<Finding> {
        let detail = match self.locked_in_force(records).await {
            Ok(locked) => {
                format!("{} cannot be decrypted, such as {}", locked.len(), locked.first()?)
            }
            Err(error) => error.to_string(),
        };
        let advice = "Give the cluster the key with `fleetctl secret key import`, or set each anew";
        Some(Check::SECRETS.problem(detail, advice))
    }

    fn check_this_host(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.daemon.as_deref().map(check_daemon));
        for file in self.certificate_files() {
            findings.push(self.check_certificate_file(&file));
        }
        findings
    }

    /// The certificates that this daemon relies on.
    pub(crate) fn certificate_files(&self) -> Vec<CertificateFile> {
        let mut files = Vec::new();
        let mut add =
            |kind, path: &PathBuf| files.push(CertificateFile { kind, path: path.clone() });
        let etcd_tls = self.registry.tls();
        if let Some(Pem::File(path)) = &etcd_tls.authority {
            add(CertificateKind::Authority, path);
        }
        if let Some((Pem::File(path), _)) = &etcd_tls.certificate_and_key {
            add(CertificateKind::Host, path);
        }
        if let Some(identity) = self.identity() {
            // A joined host serves the API with its host certificate, so it has no other for that.
            if identity.is_control() {
                add(CertificateKind::Etcd, &identity.etcd_certificate_file());
            }
        } else if let Some(api_tls) = self.daemon.as_ref().and_then(|daemon| daemon.tls.as_ref()) {
            add(CertificateKind::Api, &api_tls.certificate);
        }
        files
    }

    fn check_certificate_file(&self, file: &CertificateFile) -> Finding {
        let is_renewed = self.identity().is_some() && file.kind != CertificateKind::Authority;
        let renewed_by = if is_renewed { RenewedBy::Daemon } else { RenewedBy::Operator };
        check_certificate(&file.path, Validity::of(&file.path), renewed_by, now())
    }

    async fn read_cluster_facts(&self) -> Result<ClusterFacts, Error> {
        let records = self.registry.read(&Scope::Everything).await?;
        let leader = self.registry.leader().await?;
        let now = now();
        // A certificate is renewed halfway through its life, so its last quarter is well overdue.
        let lifetime =
            self.daemon.as_ref().map_or(0, |daemon| daemon.certificate_lifetime.as_secs());
        Ok(ClusterFacts { records, leader, now, renewal_horizon: now + lifetime / 4 })
    }

    async fn check_etcd_settings(&self) -> Vec<Finding> {
        let (is_open, is_uncompacted) =
            tokio::join!(self.registry.is_open_to_anyone(), self.registry.is_uncompacted());
        let will_be_compacted = self.daemon.as_ref().is_some_and(|daemon| daemon.compacts_etcd);
        let mut findings = Vec::new();
        if is_open {
            findings.push(etcd::open_to_anyone());
        }
        match is_uncompacted {
            Ok(true) if !will_be_compacted => findings.push(etcd::never_compacted()),
            Ok(_) => {}
            Err(error) => {
                let detail = format!("not checked: {error}");
                findings.push(Check::ETCD_HISTORY.warning(detail, "Ask again"));
            }
        }
        findings
    }
}

fn check_daemon(daemon: &Daemon) -> Finding {
    match daemon.not_ready_reason() {
        None => Check::DAEMON.ok("registered, and following its orders"),
        Some(reason) => Check::DAEMON
            .problem(reason, "See `journalctl --unit fleet` on the host that was asked"),
    }
}

/// Says why the cluster's records could not be read.
fn cluster_not_checked(error: &Error, identity: Option<&Identity>) -> Finding {
    let advice = match identity {
        Some(_) if error.is_denial() => {
            "If etcd was emptied, restore it. If this host was removed, stop fleet here, or run `fleetd join` with a new token"
        }
        _ => "Mend that, and ask again",
    };
    Check::CLUSTER.problem(format!("not checked: {error}"), advice)
}
