//! The console's sessions, and the one-time links that lead to them.
//!
//! A session has no rights of its own. Each request looks its credential up again, so it ends as soon
//! as that is revoked or expires.

use fleet_model::{ConsoleSession, ContentDigest, Rights, SessionKind};
use fleet_pki::api_url;
use fleet_proto::v1 as pb;
use fleet_registry::now;

use super::caller::{Caller, SessionRef};
use super::credentials::{SECRET_BYTES, random_hex};
use crate::error::ApiError;
use crate::service::Service;

/// Where a daemon serves the console.
pub(crate) const CONSOLE_PATH: &str = "/ui/";

fn session_has_ended() -> ApiError {
    ApiError::Unauthenticated(
        "the session or the link has expired, or has been used or ended".into(),
    )
}

impl Service {
    /// Says whom the secret of a session or of a link stands for.
    pub(super) async fn authenticate_session(&self, secret: &str) -> Result<Caller, ApiError> {
        let id = ContentDigest::of_bytes(secret.as_bytes());
        let session = self.registry.console_session(&id).await?;
        let session = session.filter(|it| !it.has_expired(now())).ok_or_else(session_has_ended)?;
        let mut rights = Rights::Admin;
        if let Some(hash) = &session.credential {
            let credential = self.registry.credential(&session.user.parse()?).await?;
            let valid = credential
                .filter(|it| it.hash == *hash && !it.has_expired(now()) && !it.is_disabled);
            rights = valid.ok_or_else(session_has_ended)?.rights();
        }
        Ok(Caller {
            credential: session.credential,
            session: Some(SessionRef { id, kind: session.kind }),
            ..Caller::new(session.user, rights)
        })
    }

    pub(crate) async fn open_session(
        &self,
        request: pb::OpenSessionRequest,
    ) -> Result<pb::OpenSessionResponse, ApiError> {
        let Caller { name: user, credential, session, .. } = Caller::current();
        let kind = if request.link { SessionKind::Link } else { SessionKind::SignedIn };
        let link = match session {
            None => None,
            Some(SessionRef { id, kind: SessionKind::Link }) if !request.link => Some(id),
            // Otherwise it could renew itself for ever.
            Some(_) => {
                return Err(ApiError::PermissionDenied("a session cannot open another".into()));
            }
        };
        let console_url = self.console_url();
        if request.link && console_url.is_none() {
            return Err(ApiError::FailedPrecondition(
                "this daemon serves no console, as it has no address with TLS; use `fleetctl ui`"
                    .into(),
            ));
        }

        let secret = random_hex::<SECRET_BYTES>()?;
        let id = ContentDigest::of_bytes(secret.as_bytes());
        let session =
            ConsoleSession { kind, user, credential, expires: now() + kind.lifetime().as_secs() };
        let registry = self.joined_registry().await?;
        if !registry.add_console_session(&id, &session, link.as_ref()).await?.is_stored() {
            return Err(session_has_ended());
        }
        let deed = if request.link { "made a link to" } else { "signed in to" };
        tracing::info!(actor = session.user, "{}: {deed} the console", session.user);
        Ok(pb::OpenSessionResponse { secret, console_url: console_url.unwrap_or_default() })
    }

    pub(crate) async fn close_session(&self) -> Result<(), ApiError> {
        let Some(session) = Caller::current().session else { return Ok(()) };
        Ok(self.registry.delete_console_session(&session.id).await?)
    }

    /// With an own etcd the port is that of `fleet.socket`, which is usually the same.
    fn console_url(&self) -> Option<String> {
        let daemon = self.daemon.as_ref().filter(|daemon| daemon.tls.is_some())?;
        let address = daemon.registration.borrow().presence.public_ip?;
        Some(format!("{}{CONSOLE_PATH}", api_url(address)))
    }
}
