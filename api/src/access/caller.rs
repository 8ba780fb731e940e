//! Where a request has come from, and who has made it.

use std::fmt::Display;
use std::net::IpAddr;

use fleet_model::stack::StackName;
use fleet_model::{ContentDigest, Grant, Rights, SessionKind, Team};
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
    /// The daemon's own console, on behalf of a browser. Only here does a session count.
    Console,
}

/// Who has made a request. The default is a caller who has proved nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Caller {
    /// The name under which events are recorded. It is empty for an anonymous caller.
    pub name: String,
    pub rights: Rights,
    /// The host that the caller has proved to be, for a route that serves workers.
    pub host: Option<CertifiedHost>,
    /// The hash of the token of the caller's credential, if it has one.
    pub credential: Option<Vec<u8>>,
    pub session: Option<SessionRef>,
}

/// The session of the console that a request has come in, or the link that it has shown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SessionRef {
    pub id: ContentDigest,
    pub kind: SessionKind,
}

tokio::task_local! {
    static CALLER: Caller;
}

impl Caller {
    pub fn new(name: String, rights: Rights) -> Self {
        Self { name, rights, ..Self::default() }
    }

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

    /// What is the caller's own, if it is a deployer.
    pub fn team(&self) -> Option<&Team> {
        match &self.rights {
            Rights::Deployer(team) => Some(team),
            Rights::Admin | Rights::Reader(_) => None,
        }
    }

    pub fn require_admin(&self) -> Result<(), ApiError> {
        let role = match self.rights {
            Rights::Admin => return Ok(()),
            Rights::Reader(_) => "read-only",
            Rights::Deployer(_) => "a deployer",
        };
        Err(self.denial(format!("is {role}, and this needs the role admin")))
    }

    /// Fails unless the caller may change `subject`, which belongs to `stack`.
    pub fn require_change(
        &self,
        subject: impl Display,
        stack: Option<&StackName>,
    ) -> Result<(), ApiError> {
        if self.team().is_none() {
            return self.require_admin();
        }
        if self.rights.may_change(stack) {
            return Ok(());
        }
        Err(self.denial(format!("may change only its own stacks, and not {subject}")))
    }

    /// Fails unless the caller may read the text or the logs of `subject`, which belongs to `stack`.
    pub fn require_read(
        &self,
        what: Grant,
        subject: impl Display,
        stack: Option<&StackName>,
    ) -> Result<(), ApiError> {
        if self.rights.may_read(what, stack) {
            return Ok(());
        }
        let remedy = match self.team() {
            Some(_) => "a deployer reads only its own stacks".to_owned(),
            None => format!("that needs one which was issued with --grant {what}"),
        };
        Err(self.denial(format!("may not read the {what} of {subject}; {remedy}")))
    }

    fn denial(&self, why: String) -> ApiError {
        ApiError::PermissionDenied(format!("the credential {} {why}", self.name))
    }
}
