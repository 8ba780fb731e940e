//! Decides whether a caller may use a route. Every request on every socket comes through here.

use axum::http::Method;
use fleet_model::{Grant, Rights, SessionKind};
use fleet_pki::CertifiedHost;
use fleet_proto::v1::fleet_server::SERVICE_NAME;
use fleet_proto::v1::hosts_server;
use fleet_proto::workers::workers_server;

use super::caller::{Caller, Origin};
use super::credentials::name_in_token;
use crate::error::ApiError;
use crate::service::Service;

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
    /// The same, and not even root's socket will do, as the control host keeps the record of who asks.
    OnlyControlHost,
    /// The caller must show any host's certificate. The route then checks that it is enrolled.
    AnyHost,
    /// Any credential will do. The route asks for more if the request would change or reveal more.
    Reader,
    /// An admin or a deployer. The route then checks that the subject is the deployer's own.
    Deployer,
    Admin,
}

impl Requirement {
    /// A call that is not named here needs an admin, and so does any HTTP method that writes. A test
    /// in `tests/cluster/access.rs` fails for each new route until it has been given a decision.
    fn of_route(method: &Method, path: &str) -> Self {
        if method_in(workers_server::SERVICE_NAME, path).is_some() {
            return Self::AnyHost;
        }
        if method_in(hosts_server::SERVICE_NAME, path).is_some() {
            return Self::OnlyControlHost;
        }
        match method_in(SERVICE_NAME, path) {
            Some(rpc) => Self::of_rpc(rpc),
            None if matches!(path, "/healthz" | "/readyz") => Self::Nothing,
            None if [Method::GET, Method::HEAD].contains(method) => Self::Reader,
            None => Self::Admin,
        }
    }

    fn of_rpc(rpc: &str) -> Self {
        match rpc {
            "Enrol" | "GetAuthority" => Self::Tls,
            "AnnounceControl" => Self::ControlHost,
            "Inspect" => Self::ControlHostOrReader,
            "Diagnose" | "Events" | "Explain" | "GetRotation" | "Headroom" | "Roll"
            | "Snapshot" => Self::Reader,
            "Follow" | "FollowOperation" | "FollowOverview" | "FollowStacks" => Self::Reader,
            "ListMachines" | "ListOperations" | "ListSecrets" | "ListStacks" | "ListUnitStates"
            | "ListUnits" => Self::Reader,
            "FollowServices" | "ListServices" | "StreamUnitStates" => Self::Reader,
            "FollowRuns" | "ListJobs" | "ListRuns" => Self::Reader,
            "GetRevision" | "Logs" | "ReadFiles" | "SearchUnits" | "Usage" => Self::Reader,
            "CloseSession" | "OpenSession" | "WhoAmI" => Self::Reader,
            "CancelRun" | "StartRun" => Self::Deployer,
            "ControlRollout" | "DeleteSecret" | "Execute" | "SetSecret" => Self::Deployer,
            _ => Self::Admin,
        }
    }
}

/// The name of the RPC that has this path, if it is one of that service's.
fn method_in<'a>(service: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix('/')?.strip_prefix(service)?.strip_prefix('/')
}

/// Whether a daemon can answer the route from what it knows of its own machine.
fn needs_no_registry(path: &str) -> bool {
    matches!(method_in(SERVICE_NAME, path), Some("AnnounceControl" | "Diagnose" | "Inspect"))
        || method_in(hosts_server::SERVICE_NAME, path).is_some()
        || matches!(path, "/healthz" | "/readyz" | "/metrics")
}

fn refusal_by_worker() -> ApiError {
    ApiError::PermissionDenied(
        "permission denied. A worker cannot answer for the cluster; run fleetctl on a control host, or with --credential".into(),
    )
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
        if self.is_on_worker() && !needs_no_registry(path) {
            return Err(refusal_by_worker());
        }
        let requirement = Requirement::of_route(method, path);
        if let Some(caller) = authorize_by_origin(origin, requirement)? {
            return Ok(caller);
        }
        let Some(token) = token else {
            return Err(ApiError::Unauthenticated(
                "this needs a credential; make one with `fleetctl credential issue`, and give it with --credential or as a bearer token".into(),
            ));
        };
        // Credentials are in the registry.
        if self.is_on_worker() {
            return Err(refusal_by_worker());
        }
        let caller = self.identify(origin, token).await?;
        let has_link = caller.session.is_some_and(|session| session.kind == SessionKind::Link);
        if has_link && method_in(SERVICE_NAME, path) != Some("OpenSession") {
            return Err(ApiError::Unauthenticated("a link is good only for signing in".into()));
        }
        match requirement {
            Requirement::Deployer if caller.team().is_some() => {}
            Requirement::Deployer | Requirement::Admin => caller.require_admin()?,
            _ => {}
        }
        Ok(caller)
    }

    /// Says whom a token stands for. A session's has no credential's name in it.
    pub(crate) async fn identify(&self, origin: &Origin, token: &str) -> Result<Caller, ApiError> {
        if matches!(origin, Origin::Console) && name_in_token(token).is_none() {
            return self.authenticate_session(token).await;
        }
        let (name, credential) = self.authenticate(token).await?;
        if credential.role.is_for_joining() {
            return Err(ApiError::PermissionDenied(format!(
                "{name} is a join token, and is good only for `fleetd join`"
            )));
        }
        let caller = Caller::new(name.to_string(), credential.rights());
        Ok(Caller { credential: Some(credential.hash), ..caller })
    }
}

/// Decides what the connection alone can decide. It returns no caller if that takes a token.
///
/// The workers' service comes first, because not even root's socket may stand in for a host.
fn authorize_by_origin(
    origin: &Origin,
    requirement: Requirement,
) -> Result<Option<Caller>, ApiError> {
    let caller = match (origin, requirement) {
        (Origin::Tls { host: Some(host) }, Requirement::AnyHost) => Caller {
            host: Some(host.clone()),
            ..Caller::new(format!("machine {}", host.machine.short()), Rights::default())
        },
        (_, Requirement::AnyHost) => {
            return Err(ApiError::PermissionDenied("this needs a host's certificate".into()));
        }
        (
            Origin::Tls { host: Some(CertifiedHost { is_control: true, .. }) },
            Requirement::ControlHost
            | Requirement::ControlHostOrReader
            | Requirement::OnlyControlHost,
        ) => {
            // The calling daemon relays a request, and has checked its own caller's rights.
            Caller::new("a control host".into(), Rights::Reader([Grant::Logs].into()))
        }
        (_, Requirement::OnlyControlHost)
        | (Origin::Tls { .. } | Origin::Console, Requirement::ControlHost) => {
            return Err(ApiError::PermissionDenied("only a control host may do this".into()));
        }
        (Origin::Local { user }, _) => Caller::new(user.clone(), Rights::Admin),
        (Origin::InsecureTcp { peer }, _) => {
            Caller::new(format!("anyone at {peer}"), Rights::Admin)
        }
        (_, Requirement::Nothing) | (Origin::Tls { .. }, Requirement::Tls) => Caller::default(),
        (Origin::PlainTcp, _) => {
            return Err(ApiError::PermissionDenied(
                "TCP needs TLS and a credential. To let anyone who can reach a socket of fleet.socket run anything as root, set insecure_tcp=true in fleet.conf".into(),
            ));
        }
        (Origin::Tls { .. } | Origin::Console, _) => return Ok(None),
    };
    Ok(Some(caller))
}
