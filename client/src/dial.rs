//! Ways to open the byte stream that a gRPC channel runs over, where plain TCP will not do.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use http::uri::{InvalidUri, Scheme};
use tokio::io::{AsyncRead, AsyncWrite};

/// How long one host may take to accept a connection before the next is tried.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection of any kind: a socket, a pipe to a child process, or a buffer in memory.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Opens a connection to a URL. A channel calls it on first use, and again after each break.
pub type Dialer = Arc<dyn Fn(&Uri) -> io::Result<Box<dyn Stream>> + Send + Sync>;

/// Another host that opens connections on our behalf, as an SSH bastion does.
pub trait Tunnel: Send + Sync {
    /// The host's name, for messages.
    fn host(&self) -> &str;

    /// Connects to `host:port` as the tunnel's host sees it.
    fn connect_tcp(&self, address: &str) -> io::Result<Box<dyn Stream>>;

    /// Connects to a unix socket on the tunnel's host.
    fn connect_unix(&self, path: &str) -> io::Result<Box<dyn Stream>>;
}

/// A dialer that reaches each URL's host and port through the tunnel.
pub fn through_tunnel(tunnel: Arc<dyn Tunnel>) -> Dialer {
    Arc::new(move |url| tunnel.connect_tcp(&host_and_port(url)))
}

/// A dialer that ignores the URL, and reaches one unix socket on the tunnel's host.
pub(crate) fn to_remote_socket(tunnel: Arc<dyn Tunnel>, path: String) -> Dialer {
    Arc::new(move |_| tunnel.connect_unix(&path))
}

/// A dialer that ignores the URL, and reaches the first of `urls` that accepts a connection. If
/// none does, it gives the last one's error.
pub(crate) fn with_failover(urls: &[String]) -> Result<Dialer, InvalidUri> {
    let mut addresses = Vec::new();
    for url in urls {
        addresses.push(host_and_port(&url.parse()?));
    }
    Ok(Arc::new(move |_| {
        let mut last_error = io::ErrorKind::NotFound.into();
        for address in &addresses {
            match connect_tcp(address) {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }))
}

/// This blocks for up to [`CONNECT_TIMEOUT`], because a [`Dialer`] is not async.
fn connect_tcp(address: &str) -> io::Result<Box<dyn Stream>> {
    let resolved = address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
    let stream = TcpStream::connect_timeout(&resolved, CONNECT_TIMEOUT)?;
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    Ok(Box::new(tokio::net::TcpStream::from_std(stream)?))
}

fn host_and_port(url: &Uri) -> String {
    let default_port = if url.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 };
    let host = url.host().unwrap_or_default();
    let port = url.port_u16().unwrap_or(default_port);
    format!("{host}:{port}")
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_url_with_no_port_gets_that_of_its_scheme() {
        for (url, expected) in [
            ("http://a", "a:80"),
            ("https://a/path", "a:443"),
            ("https://[::1]:4000", "[::1]:4000"),
        ] {
            assert_eq!(host_and_port(&url.parse().unwrap()), expected);
        }
    }

    #[tokio::test]
    async fn failover_skips_a_host_that_refuses() {
        let open = TcpListener::bind("127.0.0.1:0").unwrap();
        // A port that is bound and not listened on refuses connections, and nobody else takes it.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let closed_url = format!("https://{}", closed.local_addr().unwrap());
        let open_url = format!("https://{}", open.local_addr().unwrap());

        let dial = with_failover(&[closed_url.clone(), open_url]).unwrap();
        assert!(dial(&Uri::default()).is_ok());

        let dial = with_failover(&[closed_url]).unwrap();
        let error = dial(&Uri::default()).err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
