//! What a client is made from, and choosing its way to fleetd.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::uri::InvalidUri;
use tonic::metadata::errors::InvalidMetadataValue;
use tonic::transport::Channel;

use crate::dial::{self, Dialer, Tunnel};
use crate::endpoint::Endpoint;
use crate::error::{Route, Server};
use crate::tls::Tls;

/// A channel needs a URL even when its dialer has no use for one.
const PLACEHOLDER_URL: &str = "http://fleetd";

/// Is told of each request before it is sent, with the type of answer that is expected.
pub type RequestObserver = fn(server: &Server, answer_type: &str);

/// Where fleetd is, and how to talk to it.
#[derive(Clone)]
pub struct Config {
    /// Addresses, each `unix:///path` or `http(s)://host:port`. Only the first is used, unless
    /// `tls` has a server name and there is no tunnel: hosts that prove one name can stand in for
    /// each other, so they are tried in order.
    pub endpoints: Vec<String>,
    /// What `https://` endpoints are reached with.
    pub tls: Tls,
    /// A bearer token for every request. The caller must see to it that the endpoints use TLS.
    pub token: Option<String>,
    /// A host through which the endpoint is reached.
    pub tunnel: Option<Arc<dyn Tunnel>>,
    /// Makes every connection, as for an API that is served in this process. The endpoints and the
    /// tunnel are then only named in errors.
    pub dialer: Option<Dialer>,
    /// How long to wait for an ordinary answer.
    pub request_timeout: Duration,
    /// How long to wait for an answer for which fleetd renders stacks.
    pub render_timeout: Duration,
    /// For debugging output.
    pub on_request: Option<RequestObserver>,
}

/// Why no client can be made from a [`Config`].
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The token holds characters that no header can.
    #[error("the credential's token is damaged")]
    InvalidToken(#[source] InvalidMetadataValue),
    /// The address has no scheme that we know.
    #[error("{0:?} is not an endpoint; write unix:///path or http://host:port")]
    UnknownScheme(String),
    /// One of the addresses to fail over between is no URL.
    #[error(transparent)]
    InvalidUrl(#[from] InvalidUri),
    /// The address is no URL, or the certificates for it cannot be used.
    #[error("cannot use {endpoint}")]
    Channel { endpoint: String, source: io::Error },
}

impl Config {
    /// One endpoint, reached directly and with no token.
    pub fn new(endpoint: impl Into<String>, tls: Tls, request_timeout: Duration) -> Self {
        Self {
            endpoints: vec![endpoint.into()],
            tls,
            token: None,
            tunnel: None,
            dialer: None,
            request_timeout,
            render_timeout: request_timeout,
            on_request: None,
        }
    }

    /// A channel that connects on first use, and again after a break.
    pub(crate) fn channel(&self) -> Result<Channel, ConfigError> {
        let (url, dialer) = self.url_and_dialer()?;
        self.tls.channel(&url, dialer).map_err(|source| ConfigError::Channel {
            endpoint: self.first_endpoint().to_owned(),
            source,
        })
    }

    /// How errors are to describe the server.
    pub(crate) fn server(&self) -> Server {
        let first = self.first_endpoint();
        let name = match &self.tunnel {
            Some(tunnel) => format!("{first} on {}", tunnel.host()),
            None if self.fails_over() => self.endpoints.join(", "),
            None => first.to_owned(),
        };
        let route = if self.tunnel.is_some() {
            Route::Tunnel
        } else if self.token.is_some() {
            Route::WithToken
        } else {
            Route::Direct
        };
        Server { name, route }
    }

    fn first_endpoint(&self) -> &str {
        self.endpoints.first().map_or("", String::as_str)
    }

    fn fails_over(&self) -> bool {
        self.tls.server_name.is_some() && self.tunnel.is_none()
    }

    fn url_and_dialer(&self) -> Result<(String, Option<Dialer>), ConfigError> {
        if let Some(dialer) = &self.dialer {
            return Ok((PLACEHOLDER_URL.to_owned(), Some(dialer.clone())));
        }
        let first = self.first_endpoint();
        let endpoint =
            Endpoint::parse(first).ok_or_else(|| ConfigError::UnknownScheme(first.to_owned()))?;
        Ok(match (endpoint, self.tunnel.clone()) {
            (Endpoint::Unix(path), None) => (format!("unix://{path}"), None),
            (Endpoint::Unix(path), Some(tunnel)) => {
                let dialer = dial::to_remote_socket(tunnel, path.to_owned());
                (PLACEHOLDER_URL.to_owned(), Some(dialer))
            }
            _ if self.fails_over() => {
                (first.to_owned(), Some(dial::with_failover(&self.endpoints)?))
            }
            (_, tunnel) => (first.to_owned(), tunnel.map(dial::through_tunnel)),
        })
    }
}
