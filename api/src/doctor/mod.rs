//! Gathering what `fleetctl doctor` judges.

mod etcd;
mod findings;

use std::path::PathBuf;

use fleet_pki::Validity;
use fleet_proto::v1::Finding;
use fleet_registry::{Pem, Scope, now};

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
