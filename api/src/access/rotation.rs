//! Asks for the certificate authority to be replaced, and says how far that has got. The hosts'
//! daemons carry it out, in `bootstrap/src/rotation`.

use fleet_model::{Event, RotationHost, RotationState};
use fleet_pki::{Authority, Identity, api_url};
use fleet_proto::v1 as pb;
use fleet_registry::Scope;

use crate::conflict::retry_on_conflict;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;

/// How many hosts an error names.
const MAX_HOSTS_NAMED: usize = 10;

fn no_authority() -> ApiError {
    ApiError::FailedPrecondition(
        "only a control host of a cluster that `fleetd init` has founded has an authority. With your own etcd, the certificates are yours".into(),
    )
}

impl Service {
    /// This control host's keys, and the authority that it signs with.
    fn control_identity(&self) -> Result<(&Identity, Authority), ApiError> {
        let identity = self.identity().ok_or_else(no_authority)?;
        Ok((identity, identity.authority()?.ok_or_else(no_authority)?))
    }

    pub(crate) async fn rotate_authority(&self) -> Result<pb::RotateAuthorityResponse, ApiError> {
        let registry = self.joined_registry().await?;
        retry_on_conflict(|| async {
            let records = registry.read(&Scope::RotationHosts).await?;
            if records.is_rotating() {
                return Ok(pb::RotateAuthorityResponse { already_under_way: true });
            }
            check_can_rotate(&records.rotation_state())?;
            let audit = audit([Event::new("asked for the authority to be replaced")]);
            if !registry.request_rotation(&records, &audit).await?.is_stored() {
                return Err(ApiError::WriteConflict(
                    "others keep asking for that; try again".into(),
                ));
            }
            log(audit);
            Ok(pb::RotateAuthorityResponse { already_under_way: false })
        })
        .await
    }

    pub(crate) async fn rotation(&self) -> Result<pb::GetRotationResponse, ApiError> {
        let state = self.view(&Scope::RotationHosts).await?.rotation_state();
        if state.hosts.is_empty() {
            return Err(no_authority());
        }
        let is_under_way = state.rotation.as_ref().is_some_and(|rotation| !rotation.is_finished);
        let behind = if state.is_requested && !is_under_way {
            state.hosts.iter().filter(|host| host.is_outdated()).map(describe_host).collect()
        } else {
            state.hosts_behind().map(describe_host).collect()
        };
        Ok(pb::GetRotationResponse {
            behind,
            hosts: state.hosts.len() as u32,
            requested: state.is_requested,
            rotation: state.rotation.map(Into::into),
        })
    }

    /// It reads only this host's files, so it costs etcd nothing to answer a caller with no proof.
    pub(crate) fn authority(&self) -> Result<pb::GetAuthorityResponse, ApiError> {
        let (identity, authority) = self.control_identity()?;
        let mut controls = identity.controls()?;
        controls.sort();
        Ok(pb::GetAuthorityResponse {
            authority: authority.certificate,
            endpoints: controls.into_iter().map(api_url).collect(),
            rotation: identity.rotation()?.map(Into::into),
        })
    }
}

fn check_can_rotate(state: &RotationState) -> Result<(), ApiError> {
    if state.hosts.is_empty() {
        return Err(no_authority());
    }
    let outdated = state.hosts.iter().filter(|host| host.is_outdated()).take(MAX_HOSTS_NAMED);
    let names: Vec<_> =
        outdated.map(|host| format!("{} ({})", host.id.short(), host.hostname)).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(ApiError::FailedPrecondition(format!(
        "a host with an older fleetd would be locked out; upgrade or remove {}",
        names.join(", ")
    )))
}

fn describe_host(host: &RotationHost) -> pb::get_rotation_response::Host {
    pb::get_rotation_response::Host {
        id: host.id.to_string(),
        hostname: host.hostname.clone(),
        control: host.is_control,
        alive: host.is_alive,
        outdated: host.is_outdated(),
        obstacle: host.progress.obstacle.clone(),
    }
}
