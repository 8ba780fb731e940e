//! Opening a gRPC channel: plain, in TLS, or through a stream that the caller makes.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri};

/// etcd closes a connection that pings more often than every 5 s, or with no stream open.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type Dialer = Arc<dyn Fn(&Uri) -> io::Result<Box<dyn Stream>> + Send + Sync>;

#[derive(Clone)]
pub enum Pem {
    Text(Vec<u8>),
    /// It is read for each connection, so it can be renewed at any time.
    File(PathBuf),
}

impl Pem {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::Text(bytes) => Ok(bytes.clone()),
            Self::File(path) => std::fs::read(path).map_err(|error| {
                io::Error::other(format!("cannot read {}: {error}", path.display()))
            }),
        }
    }
}

/// What `https://` addresses are reached with.
#[derive(Clone, Default)]
pub struct Tls {
    pub authority: Option<Pem>,
    pub certificate_and_key: Option<(Pem, Pem)>,
    /// The name that the server must prove, in place of its address.
    pub server_name: Option<String>,
}

impl From<&fleet_pki::Identity> for Tls {
    fn from(host: &fleet_pki::Identity) -> Self {
        let certificate_and_key =
            Some((Pem::File(host.certificate_file()), Pem::File(host.key_file())));
        Self {
            authority: Some(Pem::File(host.authority_file())),
            certificate_and_key,
            server_name: None,
        }
    }
}

impl Tls {
    /// It connects on first use, and again after a break.
    pub fn channel(&self, url: &str, dialer: Option<Dialer>) -> io::Result<Channel> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())
            .map_err(io::Error::other)?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if url.starts_with("https://") {
            let mut config = match &self.authority {
                Some(pem) => {
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem.read()?))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &self.certificate_and_key {
                config = config.identity(Identity::from_pem(certificate.read()?, key.read()?));
            }
            if let Some(name) = &self.server_name {
                config = config.domain_name(name);
            }
            // A proxy that only unwraps TLS names no protocol.
            endpoint = endpoint.tls_config(config.assume_http2(true)).map_err(io::Error::other)?;
        }
        let Some(dial) = dialer else { return Ok(endpoint.connect_lazy()) };
        let connect = move |uri| std::future::ready(dial(&uri).map(TokioIo::new));
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(connect)))
    }
}
