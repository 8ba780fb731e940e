//! This host's etcd member, as the service `fleet-etcd`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use fleet_pki::{CONTROL_NAME, ETCD_NAME, etcd_peer_url, etcd_url, write_whole};
use fleet_registry::{EtcdMember, now};
use nix::unistd::User;

use crate::Host;
use crate::host::systemctl;

const DATA: &str = "/var/lib/fleet-etcd";
const SETTLED: &str = "# This member has taken its place.\n";
const EXISTING: &str = "ETCD_INITIAL_CLUSTER_STATE=existing\n";

/// What etcd does when it next starts.
pub(crate) enum Start<'a> {
    /// Begin an empty cluster. With no accounts yet it would obey a worker, so it admits none.
    Found,
    /// Go on alone with the data that it has.
    Secede,
    /// Take its place among these.
    Among(&'a [EtcdMember]),
    /// Go on from its data. With that gone it fails, rather than begin a cluster that has no
    /// accounts, or come back having forgotten its votes.
    Resume,
}

pub(crate) fn has_data() -> bool {
    Path::new(DATA).join("member/wal").exists()
}

/// The user that etcd runs as.
pub(crate) fn check_installed() -> Result<User> {
    let fix = "a control host needs etcd; run `apt-get install etcd-server`";
    Command::new("etcd").arg("--version").output().context(fix)?;
    systemctl("cat fleet-etcd.service")
        .context("install fleet-etcd.service, which comes with fleetd")?;
    User::from_name("etcd")?.context("there is no user etcd").context(fix)
}

/// Stops etcd, and keeps its data in a folder beside the usual one.
pub(crate) fn set_data_aside() -> Result<()> {
    stop()?;
    if has_data() {
        let aside = format!("{DATA}.old-{}", now());
        std::fs::rename(DATA, &aside).with_context(|| format!("cannot move {DATA}"))?;
        tracing::warn!("the data of this host's former etcd member is now in {aside}");
    }
    Ok(())
}

pub(crate) fn stop() -> Result<()> {
    systemctl("stop fleet-etcd.service")
}

impl Host {
    fn etcd_settings_file(&self) -> PathBuf {
        self.identity().0.join("etcd.env")
    }

    /// Whether the member has taken its place, so that no command of ours is unfinished.
    pub(crate) fn is_etcd_settled(&self) -> bool {
        std::fs::read_to_string(self.etcd_settings_file()).is_ok_and(|text| text.contains(SETTLED))
    }

    pub(crate) fn configure_etcd(&self, address: IpAddr, start: &Start) -> Result<()> {
        let (identity, client, peer) = (self.identity(), etcd_url(address), etcd_peer_url(address));
        let (others, mode) = match start {
            Start::Found => {
                (&[][..], &*format!("ETCD_CLIENT_CERT_ALLOWED_HOSTNAME={CONTROL_NAME}\n"))
            }
            Start::Secede => (&[][..], "ETCD_FORCE_NEW_CLUSTER=true\n"),
            Start::Among(members) => (*members, EXISTING),
            Start::Resume => (&[][..], &*format!("{EXISTING}{SETTLED}")),
        };
        let others = others.iter().filter(|member| member.peer_url != peer);
        let others: String =
            others.map(|member| format!(",{}={}", member.name, member.peer_url)).collect();
        let mut text = format!(
            "# Written by fleetd. Put your own settings in /etc/default/fleet-etcd.\n\
             ETCD_NAME={0}\n\
             ETCD_DATA_DIR={DATA}\n\
             ETCD_LISTEN_CLIENT_URLS={client}\n\
             ETCD_ADVERTISE_CLIENT_URLS={client}\n\
             ETCD_LISTEN_PEER_URLS={peer}\n\
             ETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n\
             ETCD_INITIAL_CLUSTER={0}={peer}{others}\n\
             ETCD_INITIAL_CLUSTER_TOKEN=fleet-{1:x}\n\
             ETCD_PEER_CERT_ALLOWED_CN={ETCD_NAME}\n\
             ETCD_ENABLE_GRPC_GATEWAY=false\n\
             ETCD_AUTO_COMPACTION_RETENTION=10m\n\
             {mode}",
            self.machine,
            fastrand::u64(..),
        );
        for side in ["ETCD", "ETCD_PEER"] {
            text += &format!("{side}_CLIENT_CERT_AUTH=true\n");
            for (key, file) in [
                ("TRUSTED_CA", identity.authority_file()),
                ("CERT", identity.etcd_certificate_file()),
                ("KEY", identity.etcd_key_file()),
            ] {
                text += &format!("{side}_{key}_FILE={}\n", file.display());
            }
        }
        Ok(write_whole(&self.etcd_settings_file(), &text, 0o644)?)
    }

    pub(crate) fn start_etcd(&self) -> Result<()> {
        use std::os::unix::fs::{PermissionsExt, chown};
        let (User { uid, gid, .. }, identity) = (check_installed()?, self.identity());
        // Whatever the umask, etcd must get to its own files.
        std::fs::set_permissions(&identity.0, PermissionsExt::from_mode(0o755))
            .and_then(|()| chown(identity.etcd_key_file(), Some(uid.into()), Some(gid.into())))
            .context("cannot give etcd its key")?;
        systemctl("enable --now fleet-etcd.service")
    }
}
