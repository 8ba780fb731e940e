//! Decides whether a caller may use a route. Every request on every socket comes through here.

use axum::http::Method;
use fleet_model::Role;
use fleet_proto::v1::fleet_server::SERVICE_NAME;

use super::caller::{Caller, Origin};
use crate::error::ApiError;
use crate::service::Service;

/// The RPCs that change nothing. `Headroom` and `Roll` ask for an admin themselves when they would.
const READ_ONLY_RPCS: [&str; 15] = [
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

/// What a route asks of a caller who comes over TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Requirement {
    Nothing,
    /// TLS is enough, because the request carries its own proof.
    Tls,
    /// Either a control host's certificate or a credential will do.
    ControlHostOrReader,
    /// No credential will do: the caller must show a control host's certificate.
    ControlHost,
    Reader,
    Admin,
}

impl Requirement {
    /// A route that is not named here needs an admin, so a new one is closed by default.
    fn of_route(method: &Method, path: &str) -> Self {
        match rpc_name(path) {
            Some("Enrol") => Self::Tls,
            Some("Inspect") => Self::ControlHostOrReader,
            Some("AnnounceControl") => Self::ControlHost,
            Some(rpc) if READ_ONLY_RPCS.contains(&rpc) => Self::Reader,
            None if matches!(path, "/healthz" | "/readyz") => Self::Nothing,
            None if [Method::GET, Method::HEAD].contains(method) => Self::Reader,
            _ => Self::Admin,
        }
    }
}

/// The name of the RPC that has this path, if it is a gRPC path.
fn rpc_name(path: &str) -> Option<&str> {
    path.strip_prefix('/')?.strip_prefix(SERVICE_NAME)?.strip_prefix('/')
}

impl Service {
    /// Says who is calling, or why they may not use the route.
    pub(crate) async fn authorize(
        &self,
        origin: &Origin,
        method: &Method,
        path: &str,
        token: Option<&str>,
    ) -> Result<Caller, ApiError> {
        let requirement = Requirement::of_route(method, path);
        if let Some(caller) = authorize_by_origin(origin, requirement)? {
            return Ok(caller);
        }
        let Some(token) = token else {
            return Err(ApiError::Unauthenticated(
                "this needs a credential; make one with `fleetctl credential issue`, and give it with --credential or as a bearer token".into(),
            ));
        };
        let (name, role) = self.authenticate(token).await?;
        if role.is_for_joining() {
            return Err(ApiError::PermissionDenied(format!(
                "{name} is a join token, and is good only for `fleetd join`"
            )));
        }
        let caller = Caller { name: name.to_string(), is_admin: role == Role::Admin };
        if requirement == Requirement::Admin {
            caller.require_admin()?;
        }
        Ok(caller)
    }
}

/// Decides what the connection alone can decide. It returns no caller if that takes a token.
fn authorize_by_origin(
    origin: &Origin,
    requirement: Requirement,
) -> Result<Option<Caller>, ApiError> {
    let caller = match (origin, requirement) {
        (Origin::Local { user }, _) => Caller { name: user.clone(), is_admin: true },
        (Origin::InsecureTcp { peer }, _) => {
            Caller { name: format!("anyone at {peer}"), is_admin: true }
        }
        (_, Requirement::Nothing) | (Origin::Tls { .. }, Requirement::Tls) => Caller::default(),
        (Origin::PlainTcp, _) => {
            return Err(ApiError::PermissionDenied(
                "TCP needs TLS and a credential. To let anyone who can reach a socket of fleet.socket run anything as root, set insecure_tcp=true in fleet.conf".into(),
            ));
        }
        (
            Origin::Tls { is_control_host: true },
            Requirement::ControlHost | Requirement::ControlHostOrReader,
        ) => Caller { name: "a control host".into(), is_admin: false },
        (Origin::Tls { .. }, Requirement::ControlHost) => {
            return Err(ApiError::PermissionDenied("only a control host may do this".into()));
        }
        (Origin::Tls { .. }, _) => return Ok(None),
    };
    Ok(Some(caller))
}
