//! Accepts a connection, and finds out how far it can be trusted.

use std::io;
use std::time::Duration;

use fleet_client::Stream;
use fleet_pki::CertifiedHost;
use nix::unistd::{Uid, User};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::access::Origin;
use crate::daemon::Daemon;

/// How long a client has to send its first byte, and then to finish a TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte of a TLS handshake. No HTTP request starts with it.
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

/// A socket that the API is served on.
pub enum Listener {
    /// A unix socket. Whoever the system lets connect to it is an admin.
    Unix(UnixListener),
    /// A TCP socket of `fleet.socket`, which `insecure_tcp` opens to all.
    Tcp(TcpListener),
    /// A TCP socket that needs TLS whatever `insecure_tcp` says.
    SecureTcp(TcpListener),
}

/// A connection from which nothing has been read yet. It has a variant for each kind of [`Listener`].
pub(super) enum Accepted {
    Unix(UnixStream),
    Tcp(TcpStream),
    SecureTcp(TcpStream),
}

/// A connection that is ready for HTTP.
pub(super) struct Connection {
    pub stream: Box<dyn Stream>,
    pub origin: Origin,
}

impl Listener {
    pub(super) async fn accept(&self) -> io::Result<Accepted> {
        Ok(match self {
            Self::Unix(listener) => Accepted::Unix(listener.accept().await?.0),
            Self::Tcp(listener) => Accepted::Tcp(listener.accept().await?.0),
            Self::SecureTcp(listener) => Accepted::SecureTcp(listener.accept().await?.0),
        })
    }
}

impl Accepted {
    /// Finds out who has connected, which takes a TLS handshake if the client begins one.
    pub async fn handshake(self, daemon: &Daemon) -> io::Result<Connection> {
        match self {
            Self::Unix(stream) => identify_local_user(stream, daemon),
            Self::Tcp(stream) if daemon.insecure_tcp => handshake_insecure(stream, daemon).await,
            Self::Tcp(stream) | Self::SecureTcp(stream) => handshake_secure(stream, daemon).await,
        }
    }
}

/// The user's name, or failing that its number.
pub(super) fn user_name(uid: Uid) -> String {
    match User::from_uid(uid) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => format!("uid {uid}"),
    }
}

fn identify_local_user(stream: UnixStream, daemon: &Daemon) -> io::Result<Connection> {
    let name = user_name(stream.peer_cred()?.uid().into());
    let user = format!("{name} on {}", daemon.registration.borrow().presence.hostname);
    Ok(Connection { stream: Box::new(stream), origin: Origin::Local { user } })
}

/// Anyone may connect without TLS. A client that begins TLS all the same needs a credential.
async fn handshake_insecure(stream: TcpStream, daemon: &Daemon) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    if daemon.tls.is_some() && begins_with_tls(&stream).await? {
        return handshake_tls(stream, daemon).await;
    }
    let peer = stream.peer_addr()?.ip().to_canonical();
    Ok(Connection { stream: Box::new(stream), origin: Origin::InsecureTcp { peer } })
}

async fn handshake_secure(stream: TcpStream, daemon: &Daemon) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    if begins_with_tls(&stream).await? {
        return handshake_tls(stream, daemon).await;
    }
    // A client that will be refused is still spoken to, so that it learns why.
    Ok(Connection { stream: Box::new(stream), origin: Origin::PlainTcp })
}

/// Waits for the first byte, and leaves it to be read.
async fn begins_with_tls(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    timeout(HANDSHAKE_TIMEOUT, stream.peek(&mut first)).await??;
    Ok(first == [TLS_HANDSHAKE_BYTE])
}

async fn handshake_tls(stream: TcpStream, daemon: &Daemon) -> io::Result<Connection> {
    let acceptor = tls_acceptor(daemon)
        .inspect_err(|error| tracing::warn!("cannot answer in TLS: {error}"))?;
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    let (_, session) = stream.get_ref();
    let certificate = session.peer_certificates().and_then(|chain| chain.first());
    let host = certificate.and_then(|certificate| CertifiedHost::of(certificate));
    Ok(Connection { stream: Box::new(stream), origin: Origin::Tls { host } })
}

/// The files are read for each connection, so that a renewed certificate needs no restart.
fn tls_acceptor(daemon: &Daemon) -> io::Result<TlsAcceptor> {
    let files = daemon.tls.as_ref().ok_or_else(|| io::Error::other("api_certfile is not set"))?;
    files.acceptor().map_err(io::Error::other)
}
