//! Taking a connection, and finding out how far it can be trusted.

use std::io;
use std::time::Duration;

use fleet_client::Stream;
use fleet_pki::is_control_host;
use nix::unistd::{Uid, User};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::Service;
use crate::access::Origin;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE: u8 = 0x16;

pub enum Listener {
    Unix(UnixListener),
    /// One of `fleet.socket`, which `insecure_tcp` can open.
    Tcp(TcpListener),
    /// One that it cannot.
    SecureTcp(TcpListener),
}

pub(crate) enum Arrival {
    Unix(UnixStream),
    Tcp { stream: TcpStream, may_be_open: bool },
}

pub(crate) fn user_name(uid: Uid) -> String {
    User::from_uid(uid).ok().flatten().map_or_else(|| format!("uid {uid}"), |user| user.name)
}

impl Listener {
    pub(crate) async fn accept(&self) -> io::Result<Arrival> {
        Ok(match self {
            Self::Unix(listener) => Arrival::Unix(listener.accept().await?.0),
            Self::Tcp(listener) | Self::SecureTcp(listener) => Arrival::Tcp {
                stream: listener.accept().await?.0,
                may_be_open: matches!(self, Self::Tcp(_)),
            },
        })
    }
}

impl Arrival {
    pub async fn greet(self, service: &Service) -> io::Result<(Box<dyn Stream>, Origin)> {
        let daemon = service.daemon.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let (stream, may_be_open) = match self {
            Self::Unix(stream) => {
                let user = user_name(stream.peer_cred()?.uid().into());
                return Ok((
                    Box::new(stream),
                    Origin::Local(format!(
                        "{user} on {}",
                        daemon.member.borrow().presence.hostname
                    )),
                ));
            }
            Self::Tcp { stream, may_be_open } => (stream, may_be_open),
        };
        stream.set_nodelay(true)?;
        let mut first = [0];
        let is_open = may_be_open && daemon.insecure_tcp;
        if daemon.tls.is_some() || !is_open {
            tokio::time::timeout(GREETING_TIMEOUT, stream.peek(&mut first)).await??;
        }
        if first != [TLS_HANDSHAKE] {
            // Even one that is refused is spoken to, so that it learns why.
            let origin = if is_open {
                Origin::Open(stream.peer_addr()?.ip().to_canonical())
            } else {
                Origin::Plain
            };
            return Ok((Box::new(stream), origin));
        }
        let files = daemon.tls.as_ref().ok_or_else(|| "api_certfile is not set".to_owned());
        let acceptor = files.and_then(|files| files.acceptor().map_err(|error| error.to_string()));
        let acceptor = acceptor
            .inspect_err(|cause| tracing::warn!("cannot answer in TLS: {cause}"))
            .map_err(io::Error::other)?;
        let stream = tokio::time::timeout(GREETING_TIMEOUT, acceptor.accept(stream)).await??;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let is_control_host = shown.is_some_and(|certificate| is_control_host(certificate));
        Ok((Box::new(stream), Origin::Tls { is_control_host }))
    }
}
