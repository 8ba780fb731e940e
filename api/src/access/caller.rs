//! Where a request has come from, and who has made it.

use std::net::IpAddr;

use fleet_pki::CertifiedHost;

use crate::error::ApiError;

/// What a connection itself proves, before any request on it is read.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// A unix socket, or fleetctl's own etcd driver. The system has let this user in.
    Local { user: String },
    /// TCP that `insecure_tcp` has opened to all.
    InsecureTcp { peer: IpAddr },
    /// Any other TCP without TLS. It may only ask the probes.
    PlainTcp,
    /// TLS, on which the client may have shown the certificate of one of the cluster's hosts.
    Tls { host: Option<CertifiedHost> },
}

/// Who has made a request. The default is a caller who has proved nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Caller {
    /// The name under which events are recorded. It is empty for an anonymous caller.
    pub name: String,
    pub(super) is_admin: bool,
    /// The host that the caller has proved to be, for a route that serves workers.
    pub host: Option<CertifiedHost>,
}

tokio::task_local! {
    static CALLER: Caller;
}

impl Caller {
    /// The caller of the request that this task is answering.
    pub fn current() -> Self {
        CALLER.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `handler` with this as the [current](Self::current) caller.
    pub async fn scope<T>(self, handler: impl Future<Output = T>) -> T {
        CALLER.scope(self, handler).await
    }

    pub fn is_anonymous(&self) -> bool {
        self.name.is_empty()
    }

    pub fn require_admin(&self) -> Result<(), ApiError> {
        if self.is_admin {
            return Ok(());
        }
        Err(ApiError::PermissionDenied(format!(
            "the credential {} is read-only, and this needs the role admin",
            self.name
        )))
    }
}
