//! Certificates and keys, and opening a gRPC channel with them.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::dial::Dialer;

/// etcd closes a connection that pings more often than every 5 s, or with no stream open.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// TCP keepalive probes a connection that is idle this often.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A connection ends when neither a probe nor data has been acknowledged for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

/// A certificate or a key, in PEM.
#[derive(Clone)]
pub enum Pem {
    /// The PEM itself.
    Text(Vec<u8>),
    /// A file that is read for each new channel, so that it can be renewed at any time.
    File(PathBuf),
}

impl Pem {
    /// The PEM's bytes. An error names the file.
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
    /// The certificate authority to trust. Without one, the system's are trusted.
    pub authority: Option<Pem>,
    /// What the client proves itself with, for mutual TLS.
    pub certificate_and_key: Option<(Pem, Pem)>,
    /// The name that the server must prove, in place of its address.
    pub server_name: Option<String>,
}

impl From<&fleet_pki::Identity> for Tls {
    fn from(host: &fleet_pki::Identity) -> Self {
        let certificate = Pem::File(host.certificate_file());
        let key = Pem::File(host.key_file());
        Self {
            authority: Some(Pem::File(host.authority_file())),
            certificate_and_key: Some((certificate, key)),
            server_name: None,
        }
    }
}

impl Tls {
    /// A channel to `url`, which connects on first use and again after a break. It uses TLS only
    /// for an `https://` URL. A `dialer` takes the place of TCP.
    pub fn channel(&self, url: &str, dialer: Option<Dialer>) -> io::Result<Channel> {
        let endpoint = self.endpoint(url)?;
        let Some(dial) = dialer else { return Ok(endpoint.connect_lazy()) };
        let connect = move |uri| std::future::ready(dial(&uri).map(TokioIo::new));
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(connect)))
    }

    /// A channel that breaks within seconds if the other host goes silent. That host's kernel
    /// answers the probes, so they wake no daemon, and one that is only slow keeps the connection.
    pub(crate) fn probing_channel(&self, url: &str) -> io::Result<Channel> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(PROBE_INTERVAL));
        tcp.set_keepalive_interval(Some(PROBE_INTERVAL));
        tcp.set_tcp_user_timeout(Some(LONGEST_SILENCE));
        Ok(self.endpoint(url)?.connect_with_connector_lazy(tcp))
    }

    fn endpoint(&self, url: &str) -> io::Result<Endpoint> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())
            .map_err(io::Error::other)?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if url.starts_with("https://") {
            endpoint = endpoint.tls_config(self.client_config()?).map_err(io::Error::other)?;
        }
        Ok(endpoint)
    }

    fn client_config(&self) -> io::Result<ClientTlsConfig> {
        let mut config = match &self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem.read()?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &self.certificate_and_key {
            config = config.identity(Identity::from_pem(certificate.read()?, key.read()?));
        }
        if let Some(name) = &self.server_name {
            config = config.domain_name(name);
        }
        // A proxy that only unwraps TLS names no protocol.
        Ok(config.assume_http2(true))
    }
}
