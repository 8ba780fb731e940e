//! Opening a gRPC channel: plain, in TLS, or through a stream that the caller makes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Error, Identity, Uri};

/// etcd closes a connection that pings more often than every 5 s, or with no stream open.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type Dialer = Arc<dyn Fn(&Uri) -> io::Result<Box<dyn Stream>> + Send + Sync>;

/// What `https://` addresses are reached with, in PEM.
#[derive(Clone, Default)]
pub struct Tls {
    pub authority: Option<Vec<u8>>,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    /// It connects on first use, and again after a break.
    pub fn channel(&self, url: &str, dialer: Option<Dialer>) -> Result<Channel, Error> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if url.starts_with("https://") {
            let mut config = match &self.authority {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &self.certificate_and_key {
                config = config.identity(Identity::from_pem(certificate, key));
            }
            // A proxy that only unwraps TLS names no protocol.
            endpoint = endpoint.tls_config(config.assume_http2(true))?;
        }
        let Some(dial) = dialer else { return Ok(endpoint.connect_lazy()) };
        let connect = move |uri| std::future::ready(dial(&uri).map(TokioIo::new));
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(connect)))
    }
}
