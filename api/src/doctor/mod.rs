//! Gathering what `fleetctl doctor` judges.

mod etcd;
mod findings;

use std::path::PathBuf;

use fleet_client::Pem;
use fleet_pki::Validity;
use fleet_proto::v1::Finding;
use fleet_proto::v1::finding::Level;
use fleet_registry::{Scope, now};

use crate::Service;

impl Service {
    /// The files that this daemon relies on, each with what it is.
    pub(crate) fn certificates(&self) -> Vec<(&'static str, PathBuf)> {
        let file = |pem: &Pem| if let Pem::File(path) = pem { Some(path.clone()) } else { None };
        let tls = self.registry.tls();
        let other = match self.identity() {
            Some(host) => host.is_control().then(|| ("etcd", host.etcd_certificate_file())),
            None => self
                .daemon
                .iter()
                .find_map(|daemon| Some(("api", daemon.tls.as_ref()?.certificate.clone()))),
        };
        let authority = tls.authority.as_ref().and_then(file).map(|path| ("authority", path));
        let host = tls
            .certificate_and_key
            .as_ref()
            .and_then(|(pem, _)| file(pem))
            .map(|path| ("host", path));
        [authority, host, other].into_iter().flatten().collect()
    }

    async fn check_etcd_settings(&self) -> impl Iterator<Item = Finding> {
        let (is_open, is_uncompacted) =
            tokio::join!(self.registry.is_open_to_anyone(), self.registry.is_uncompacted());
        let will_be_compacted = self.daemon.as_ref().is_some_and(|daemon| daemon.compacts_etcd);
        let history = match is_uncompacted {
            Ok(is_uncompacted) => {
                (is_uncompacted && !will_be_compacted).then(etcd::never_compacted)
            }
            Err(error) => Some(findings::finding(
                "etcd history",
                Level::Warning,
                format!("not checked: {error}"),
                "Ask again",
            )),
        };
        is_open.then(etcd::open_to_anyone).into_iter().chain(history)
    }

    pub(crate) async fn diagnose(&self) -> Vec<Finding> {
        let registry = &self.registry;
        let cluster = async {
            Ok::<_, fleet_registry::Error>((
                registry.read(&Scope::Everything).await?,
                registry.leader().await?,
            ))
        };
        let (health, members, cluster) =
            tokio::join!(registry.etcd_health(), registry.etcd_members(), cluster);

        let mut found = etcd::judge(&health, members.ok().as_deref(), self.identity().is_some());
        // An etcd that does not answer has been named already, and would only be waited for again.
        if cluster.is_ok() {
            found.extend(self.check_etcd_settings().await);
        }
        found.extend(self.daemon.as_ref().map(|daemon| findings::daemon(daemon.unreadiness())));
        for (what, file) in self.certificates() {
            let is_ours = self.identity().is_some() && what != "authority";
            found.push(findings::certificate(
                &file,
                Validity::of(&file).map_err(|error| error.to_string()),
                is_ours,
                now(),
            ));
        }
        match cluster {
            Ok((records, leader)) => {
                let lifetime =
                    self.daemon.as_ref().map_or(0, |daemon| daemon.certificate_lifetime.as_secs());
                found.extend(findings::cluster(&records, leader.as_ref(), now() + lifetime / 4));
            }
            Err(error) => {
                found.push(findings::unread(&error, self.identity().map(|host| host.is_control())))
            }
        }
        found
    }
}
