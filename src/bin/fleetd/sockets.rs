//! The API's sockets: those that systemd passes in, or else one of our own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, bail};
use fleet_api::Listener;
use fleet_pki::API_PORT;
use listenfd::ListenFd;
use nix::unistd::{Group, getuid};
use tokio::net::TcpListener;

pub fn open(mut passed: ListenFd, own: &Path) -> Result<Vec<Listener>> {
    let count = passed.len();
    if count == 0 {
        let listener = bind(own).with_context(|| format!("cannot listen on {}", own.display()))?;
        return Ok(vec![unix(listener)?]);
    }
    let take = |index| {
        if let Ok(Some(listener)) = passed.take_unix_listener(index) {
            return unix(listener);
        }
        let fix = "systemd passed a socket that is not a stream; use ListenStream= in fleet.socket";
        let listener = passed.take_tcp_listener(index).context(fix)?.context(fix)?;
        listener.set_nonblocking(true)?;
        Ok(Listener::Tcp(listener.try_into()?))
    };
    (0..count).map(take).collect()
}

/// The port of a host that has joined. Without it the daemon can still look after its units.
pub async fn open_secure() -> Option<Listener> {
    let listener = match TcpListener::bind(("::", API_PORT)).await {
        Err(_) => TcpListener::bind(("0.0.0.0", API_PORT)).await,
        both => both,
    };
    listener
        .inspect_err(|error| tracing::error!("cannot listen on port {API_PORT}: {error}"))
        .ok()
        .map(Listener::SecureTcp)
}

fn unix(listener: UnixListener) -> Result<Listener> {
    listener.set_nonblocking(true)?;
    Ok(Listener::Unix(listener.try_into()?))
}

fn bind(path: &Path) -> Result<UnixListener> {
    if UnixStream::connect(path).is_ok() {
        bail!("something else answers there; stop it, or set api_socket to another path");
    }
    if path.symlink_metadata().is_ok_and(|found| !found.file_type().is_socket()) {
        bail!("it exists and is not a socket; set api_socket to another path");
    }
    // Whoever can connect is root on the cluster, so the socket is closed before it is in reach.
    let private = path.with_extension("new");
    fs::create_dir_all(&private)?;
    fs::set_permissions(&private, Permissions::from_mode(0o700))?;
    let draft = private.join("s");
    if draft.exists() {
        fs::remove_file(&draft)?;
    }
    let listener = UnixListener::bind(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o660))?;
    if let Some(group) = Group::from_name("fleet")?.filter(|_| getuid().is_root()) {
        chown(&draft, None, Some(group.gid.into()))?;
    }
    fs::rename(&draft, path)?;
    fs::remove_dir(&private)?;
    Ok(listener)
}
