//! Who is calling, and whether they may. Every request on every socket comes through here.

use std::net::IpAddr;

use axum::http::Method;
use fleet_model::Role;
use fleet_proto::v1::fleet_server::SERVICE_NAME;

use crate::Service;
use crate::error::ApiError;

/// gRPC methods that change nothing. `Headroom` and `Roll` ask for more when they would.
const READING: [&str; 15] = [
    "Diagnose",
    "Events",
    "Explain",
    "Follow",
    "FollowOperation",
    "FollowOverview",
    "FollowStacks",
    "Headroom",
    "ListMachines",
    "ListOperations",
    "ListStacks",
    "ListUnitStates",
    "ListUnits",
    "Roll",
    "Snapshot",
];

/// How a connection has come.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// The user of a unix socket, or of fleetctl's own etcd driver. The system has let them in.
    Local(String),
    /// TCP that `insecure_tcp` has opened to all.
    Open(IpAddr),
    Plain,
    Tls {
        is_control_host: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Nothing,
    /// The request carries its own proof.
    Encryption,
    Logs,
    /// No credential will do: the caller must show a control host's certificate.
    ControlHost,
    Reading,
    Admin,
}

/// What is not named here needs an admin.
fn need(method: &Method, path: &str) -> Need {
    match path.strip_prefix('/').and_then(|path| path.strip_prefix(SERVICE_NAME)?.strip_prefix('/'))
    {
        Some("Enrol") => Need::Encryption,
        Some("Inspect") => Need::Logs,
        Some("AnnounceControl") => Need::ControlHost,
        Some(call) if READING.contains(&call) => Need::Reading,
        None if matches!(path, "/healthz" | "/readyz") => Need::Nothing,
        None if [Method::GET, Method::HEAD].contains(method) => Need::Reading,
        _ => Need::Admin,
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Caller {
    /// Empty for one who has proved nothing.
    pub name: String,
    is_admin: bool,
}

tokio::task_local! {
    static CALLER: Caller;
}

impl Caller {
    /// Of the request that this task is answering.
    pub fn current() -> Self {
        CALLER.try_with(Self::clone).unwrap_or_default()
    }

    pub async fn serve<T>(self, request: impl Future<Output = T>) -> T {
        CALLER.scope(self, request).await
    }

    pub fn must_be_admin(&self) -> Result<(), ApiError> {
        let refusal = || {
            ApiError::Denied(format!(
                "the credential {} is read-only, and this needs the role admin",
                self.name
            ))
        };
        self.is_admin.then_some(()).ok_or_else(refusal)
    }
}

impl Service {
    pub(crate) async fn admit(
        &self,
        origin: &Origin,
        method: &Method,
        path: &str,
        token: Option<&str>,
    ) -> Result<Caller, ApiError> {
        let admin = |name| Ok(Caller { name, is_admin: true });
        let need = need(method, path);
        let token = match (origin, need, token) {
            (Origin::Local(user), ..) => return admin(user.clone()),
            (Origin::Open(address), ..) => return admin(format!("anyone at {address}")),
            (_, Need::Nothing, _) | (Origin::Tls { .. }, Need::Encryption, _) => {
                return Ok(Caller::default());
            }
            (Origin::Plain, ..) => {
                return Err(ApiError::Denied(
                    "TCP needs TLS and a credential. To let anyone who can reach a socket of fleet.socket run anything as root, set insecure_tcp=true in fleet.conf".into(),
                ));
            }
            (Origin::Tls { is_control_host: true }, Need::Logs | Need::ControlHost, _) => {
                return Ok(Caller { name: "a control host".into(), is_admin: false });
            }
            (_, Need::ControlHost, _) => {
                return Err(ApiError::Denied("only a control host may do this".into()));
            }
            (.., None) => {
                return Err(ApiError::Unknown(
                    "this needs a credential; make one with `fleetctl credential issue`, and give it with --credential or as a bearer token".into(),
                ));
            }
            (.., Some(token)) => token,
        };
        let (name, role) = self.authenticate(token).await?;
        if role.is_for_joining() {
            return Err(ApiError::Denied(format!(
                "{name} is a join token, and is good only for `fleetd join`"
            )));
        }
        let caller = Caller { name: name.to_string(), is_admin: role == Role::Admin };
        if need == Need::Admin {
            caller.must_be_admin()?;
        }
        Ok(caller)
    }
}
