//! This host's etcd member, which runs as the service `fleet-etcd`: its settings, data and process.

use std::fs::{self, Permissions};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use fleet_pki::{
    CONTROL_NAME, ETCD_NAME, Identity, Mark, etcd_peer_url, etcd_url, write_atomically,
};
use fleet_registry::{EtcdMember, now};
use nix::unistd::User;

use crate::host::Host;
use crate::systemctl::{is_active, systemctl};

const DATA_DIRECTORY: &str = "/var/lib/fleet-etcd";
/// The settings have this line once the command that set the member up has finished.
const ESTABLISHED_MARK: &str = "# This member has taken its place.\n";
const EXISTING_CLUSTER: &str = "ETCD_INITIAL_CLUSTER_STATE=existing\n";

/// What etcd does when it next starts.
#[derive(Clone, Copy)]
pub(crate) enum StartMode<'a> {
    /// Begin an empty cluster. With no accounts yet it would obey a worker, so it admits none.
    NewCluster,
    /// Go on alone with the data that it has, and forget the other members.
    ForceNewCluster,
    /// Join the cluster of these members.
    Join(&'a [EtcdMember]),
    /// Go on from its data. With that gone it fails, rather than begin a cluster that has no
    /// accounts, or come back having forgotten its votes.
    Resume,
}

/// Whether this host has the data of an etcd member.
pub(crate) fn has_data() -> bool {
    Path::new(DATA_DIRECTORY).join("member/wal").exists()
}

/// Fails unless etcd and its service are installed. Returns the user that etcd runs as.
pub(crate) fn check_installed() -> Result<User> {
    let remedy = "a control host needs etcd; run `apt-get install etcd-server`";
    Command::new("etcd").arg("--version").output().context(remedy)?;
    systemctl("cat fleet-etcd.service")
        .context("install fleet-etcd.service, which comes with fleetd")?;
    User::from_name("etcd")?.context("there is no user etcd").context(remedy)
}

/// Enables the service, and starts it unless it is running.
pub(crate) fn start(host: &Host) -> Result<()> {
    let user = check_installed()?;
    grant_access(&host.identity(), &user).context("cannot give etcd its key")?;
    // A member that starts now reads the latest files.
    if !is_active("fleet-etcd.service") {
        host.identity().clear_mark(Mark::EtcdRestartDue)?;
    }
    systemctl("enable --now fleet-etcd.service")
}

/// Whatever the umask, etcd must get to its own files.
fn grant_access(identity: &Identity, user: &User) -> io::Result<()> {
    fs::set_permissions(&identity.0, Permissions::from_mode(0o755))?;
    chown(identity.etcd_key_file(), Some(user.uid.into()), Some(user.gid.into()))
}

/// Stops the service, and leaves it enabled.
pub(crate) fn stop() -> Result<()> {
    systemctl("stop fleet-etcd.service")
}

/// Stops etcd, and keeps its data in a folder beside the usual one.
pub(crate) fn set_data_aside() -> Result<()> {
    stop()?;
    if has_data() {
        let aside = format!("{DATA_DIRECTORY}.old-{}", now());
        fs::rename(DATA_DIRECTORY, &aside)
            .with_context(|| format!("cannot move {DATA_DIRECTORY}"))?;
        tracing::warn!("the data of this host's former etcd member is now in {aside}");
    }
    Ok(())
}

/// Whether the member has taken its place in a cluster, so that no command of ours is unfinished.
pub(crate) fn is_established(host: &Host) -> bool {
    fs::read_to_string(settings_file(&host.identity()))
        .is_ok_and(|text| text.contains(ESTABLISHED_MARK))
}

/// Writes the settings with which etcd next starts. A member that is running is not affected.
pub(crate) fn configure(host: &Host, address: IpAddr, mode: StartMode) -> Result<()> {
    let name = &host.machine;
    let client_url = etcd_url(address);
    let peer_url = etcd_peer_url(address);
    let other_members = other_members(mode, &peer_url);
    let cluster_token = fastrand::u64(..);
    let mut text = format!(
        "# Written by fleetd. Put your own settings in /etc/default/fleet-etcd.\n\
         ETCD_NAME={name}\n\
         ETCD_DATA_DIR={DATA_DIRECTORY}\n\
         ETCD_LISTEN_CLIENT_URLS={client_url}\n\
         ETCD_ADVERTISE_CLIENT_URLS={client_url}\n\
         ETCD_LISTEN_PEER_URLS={peer_url}\n\
         ETCD_INITIAL_ADVERTISE_PEER_URLS={peer_url}\n\
         ETCD_INITIAL_CLUSTER={name}={peer_url}{other_members}\n\
         ETCD_INITIAL_CLUSTER_TOKEN=fleet-{cluster_token:x}\n\
         ETCD_PEER_CERT_ALLOWED_CN={ETCD_NAME}\n\
         ETCD_ENABLE_GRPC_GATEWAY=false\n\
         ETCD_AUTO_COMPACTION_RETENTION=10m\n"
    );
    text += &mode_settings(mode);
    if matches!(mode, StartMode::NewCluster) || host.identity().has_mark(Mark::EtcdClosed) {
        text += &control_hosts_only();
    }
    text += &tls_settings("ETCD", &host.identity());
    text += &tls_settings("ETCD_PEER", &host.identity());
    write_atomically(&settings_file(&host.identity()), &text, 0o644)?;
    Ok(())
}

/// Has the member let only control hosts connect, from its next start on.
pub(crate) fn close_to_workers(identity: &Identity) -> Result<()> {
    let file = settings_file(identity);
    let text =
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
    if !text.contains(&control_hosts_only()) {
        identity.set_mark(Mark::EtcdRestartDue)?;
        write_atomically(&file, &(text + &control_hosts_only()), 0o644)?;
    }
    Ok(identity.set_mark(Mark::EtcdClosed)?)
}

fn control_hosts_only() -> String {
    format!("ETCD_CLIENT_CERT_ALLOWED_HOSTNAME={CONTROL_NAME}\n")
}

fn settings_file(identity: &Identity) -> PathBuf {
    identity.0.join("etcd.env")
}

/// The rest of `ETCD_INITIAL_CLUSTER`, with a comma before each member.
fn other_members(mode: StartMode, own_peer_url: &str) -> String {
    let StartMode::Join(members) = mode else { return String::new() };
    let others = members.iter().filter(|member| member.peer_url != own_peer_url);
    others.map(|member| format!(",{}={}", member.name, member.peer_url)).collect()
}

fn mode_settings(mode: StartMode) -> String {
    match mode {
        StartMode::NewCluster => String::new(),
        StartMode::ForceNewCluster => "ETCD_FORCE_NEW_CLUSTER=true\n".into(),
        StartMode::Join(_) => EXISTING_CLUSTER.into(),
        StartMode::Resume => format!("{EXISTING_CLUSTER}{ESTABLISHED_MARK}"),
    }
}

/// Mutual TLS for one of etcd's two ports, whose settings begin with `prefix`.
fn tls_settings(prefix: &str, identity: &Identity) -> String {
    format!(
        "{prefix}_CLIENT_CERT_AUTH=true\n\
         {prefix}_TRUSTED_CA_FILE={}\n\
         {prefix}_CERT_FILE={}\n\
         {prefix}_KEY_FILE={}\n",
        identity.authority_file().display(),
        identity.etcd_certificate_file().display(),
        identity.etcd_key_file().display(),
    )
}
