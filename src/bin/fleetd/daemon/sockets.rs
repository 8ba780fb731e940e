//! Opens the API's sockets: those that systemd passes in, or else one of the daemon's own.

use std::fs::{self, Permissions};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, bail};
use fleet_api::{Listener, PortState};
use fleet_link::retry;
use fleet_pki::API_PORT;
use listenfd::ListenFd;
use nix::unistd::{Group, getuid};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;

/// The members of this group may use the socket, if the group exists.
const SOCKET_GROUP: &str = "fleet";
const SOCKET_MODE: u32 = 0o660;
const PRIVATE_DIRECTORY_MODE: u32 = 0o700;
/// After a restart all workers connect at once, and the usual 128 would turn most of them away.
const BACKLOG: u32 = 4096;

/// Takes the sockets that systemd has passed. If there are none, it listens at `own_path`.
pub fn open(mut passed: ListenFd, own_path: &Path) -> Result<Vec<Listener>> {
    let count = passed.len();
    if count > 0 {
        return (0..count).map(|index| take_passed(&mut passed, index)).collect();
    }
    let listener =
        bind_unix(own_path).with_context(|| format!("cannot listen on {}", own_path.display()))?;
    Ok(vec![unix_listener(listener)?])
}

/// Listens on the port of a host that has joined, as soon as that is free. The port is among
/// those that Linux lends to outgoing connections, so any program may have it for a while.
pub async fn open_tls_port(state: &watch::Sender<PortState>) -> Listener {
    // An IPv6 socket takes IPv4 too, but a host may have IPv6 turned off.
    let listen = || async {
        listen_at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen_at(Ipv4Addr::UNSPECIFIED.into()))
    };
    let complain = |error: &io::Error| {
        tracing::error!("cannot listen on port {API_PORT}: {error}; trying again");
        state.send_replace(PortState::Blocked);
    };
    let listener = retry::until_ok(retry::WITH_JITTER, listen, complain).await;
    if state.send_replace(PortState::Usable) == PortState::Blocked {
        tracing::info!("listening on port {API_PORT}");
    }
    Listener::SecureTcp(listener)
}

fn listen_at(address: IpAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    // The connections of the daemon before this one may still be closing.
    socket.set_reuseaddr(true)?;
    socket.bind((address, API_PORT).into())?;
    socket.listen(BACKLOG)
}

fn take_passed(passed: &mut ListenFd, index: usize) -> Result<Listener> {
    if let Ok(Some(listener)) = passed.take_unix_listener(index) {
        return unix_listener(listener);
    }
    let advice = "systemd passed a socket that is not a stream; use ListenStream= in fleet.socket";
    let listener = passed.take_tcp_listener(index).context(advice)?.context(advice)?;
    listener.set_nonblocking(true)?;
    Ok(Listener::Tcp(listener.try_into()?))
}

fn unix_listener(listener: UnixListener) -> Result<Listener> {
    listener.set_nonblocking(true)?;
    Ok(Listener::Unix(listener.try_into()?))
}

/// Whoever can connect is root on the cluster. So the socket is made in a private directory, and
/// moved into place only once it has its mode and its group.
fn bind_unix(path: &Path) -> Result<UnixListener> {
    check_replaceable(path)?;
    let private_directory = path.with_extension("new");
    fs::create_dir_all(&private_directory)?;
    fs::set_permissions(&private_directory, Permissions::from_mode(PRIVATE_DIRECTORY_MODE))?;
    // The name is short because the length of a socket's path is limited.
    let temporary = private_directory.join("s");
    if temporary.exists() {
        fs::remove_file(&temporary)?;
    }
    let listener = UnixListener::bind(&temporary)?;
    fs::set_permissions(&temporary, Permissions::from_mode(SOCKET_MODE))?;
    if let Some(group) = Group::from_name(SOCKET_GROUP)?
        && getuid().is_root()
    {
        chown(&temporary, None, Some(group.gid.into()))?;
    }
    fs::rename(&temporary, path)?;
    fs::remove_dir(&private_directory)?;
    Ok(listener)
}

/// Only a socket that nothing listens on may be replaced.
fn check_replaceable(path: &Path) -> Result<()> {
    if UnixStream::connect(path).is_ok() {
        bail!("something else answers there; stop it, or set api_socket to another path");
    }
    if path.symlink_metadata().is_ok_and(|found| !found.file_type().is_socket()) {
        bail!("it exists and is not a socket; set api_socket to another path");
    }
    Ok(())
}
