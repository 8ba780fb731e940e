//! Issues, checks and revokes credentials.
//!
//! A bearer token is the credential's name, a dot and a secret. Only its hash is stored.

use std::collections::BTreeSet;

use fleet_model::{
    Credential, CredentialName, Event, Grant, Metadata, Revocations, Role, Team, check_metadata,
};
use fleet_pki::{JoinToken, api_url};
use fleet_proto::{ROLES, decode_grants, encode_grants, meaning, number, v1 as pb};
use fleet_registry::{ENGINE, Scope, now};
use sha2::{Digest, Sha256};

use crate::directory::all_hosts_serve_workers;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;

pub(super) const SECRET_BYTES: usize = 24;
/// A join token that is not given a name gets one with this many random bytes.
const NAME_SUFFIX_BYTES: usize = 4;

/// The name of the credential that a token claims to be of.
pub(super) fn name_in_token(token: &str) -> Option<&str> {
    token.rsplit_once('.').map(|(name, _)| name)
}

impl Service {
    /// Returns the credential that the token proves, with its name.
    pub(crate) async fn authenticate(
        &self,
        token: &str,
    ) -> Result<(CredentialName, Credential), ApiError> {
        let invalid = || {
            ApiError::Unauthenticated("the token is wrong, has expired or has been revoked".into())
        };
        let name = name_in_token(token).and_then(|name| name.parse().ok()).ok_or_else(invalid)?;
        let credential = self.registry.credential(&name).await?.ok_or_else(invalid)?;
        // The time that this comparison takes tells only of the hash, and not of the token.
        if credential.hash != hash_token(token) || credential.has_expired(now()) {
            return Err(invalid());
        }
        if credential.is_disabled {
            return Err(ApiError::Unauthenticated(format!(
                "the credential {name} came from a backup, and is disabled until an admin runs `fleetctl credential confirm {name}`"
            )));
        }
        Ok((name, credential))
    }

    pub(crate) async fn issue_credential(
        &self,
        request: pb::IssueCredentialRequest,
    ) -> Result<pb::IssueCredentialResponse, ApiError> {
        let role = meaning(&ROLES, request.role)?;
        let name = choose_name(&request.name, role)?;
        if role.is_for_joining() && request.lifetime_seconds.is_none() {
            return Err(ApiError::InvalidArgument("a join token must expire".into()));
        }
        let grants = decode_grants(&request.grants)?;
        let team = request.team.map(Team::try_from).transpose()?;
        check_rights_suit_role(role, &grants, team.as_ref())?;
        let registry = self.joined_registry().await?;
        if team.is_some() {
            self.check_can_confine().await?;
        }
        if !request.metadata.is_empty() {
            self.check_token_metadata(&request.metadata, role).await?;
        }
        let records = registry.read(&Scope::Credentials).await?;
        let controls: Vec<_> = records.controls().map(|(_, address)| address).collect();
        let authority = match self.identity() {
            Some(identity) => identity.authority()?.map(|authority| authority.certificate),
            None => None,
        };

        let bearer_token = format!("{name}.{}", random_hex::<SECRET_BYTES>()?);
        let created = now();
        let credential = Credential {
            role,
            hash: hash_token(&bearer_token),
            created,
            expires: request.lifetime_seconds.map(|lifetime| created.saturating_add(lifetime)),
            is_disabled: false,
            metadata: request.metadata,
            grants,
            team,
        };
        let token = if role.is_for_joining() {
            let join_token = JoinToken {
                is_for_control: role == Role::JoinControl,
                controls: controls.clone(),
                secret: bearer_token,
                authority: authority.clone().ok_or_else(no_authority)?,
            };
            join_token.encode()?
        } else {
            bearer_token
        };

        let audit = audit([Event::new(format!("issued the credential {name} ({role})"))]);
        if !registry.add_credential(&records, &name, &credential, &audit).await?.is_stored() {
            return Err(ApiError::FailedPrecondition(format!(
                "there is a credential {name} already; revoke it, or choose another name"
            )));
        }
        log(audit);
        Ok(pb::IssueCredentialResponse {
            name: name.to_string(),
            token,
            authority: authority.unwrap_or_default(),
            endpoints: controls.into_iter().map(api_url).collect(),
            metadata: credential.metadata,
        })
    }

    async fn check_token_metadata(&self, metadata: &Metadata, role: Role) -> Result<(), ApiError> {
        check_metadata(metadata)?;
        if !role.is_for_joining() {
            return Err(ApiError::InvalidArgument("only a join token carries metadata".into()));
        }
        // An older control host would let a machine join, and set nothing.
        if !all_hosts_serve_workers(&self.registry.read(&Scope::Access).await?) {
            return Err(ApiError::FailedPrecondition(
                "a token can carry metadata only once every control host is upgraded; `fleetctl doctor` names those that are not".into(),
            ));
        }
        Ok(())
    }

    /// Fails unless root on a worker is confined to that worker, and every control host knows teams.
    async fn check_can_confine(&self) -> Result<(), ApiError> {
        let access = self.registry.read(&Scope::Access).await?;
        let why = if access.enrolments().next().is_none() {
            "a deployer needs a cluster that `fleetd init` has made. With your own etcd, every machine can write any record, so root on one is root on all"
        } else if !all_hosts_serve_workers(&access) {
            "there can be deployers only once every control host is upgraded; `fleetctl doctor` names those that are not"
        } else {
            return Ok(());
        };
        Err(ApiError::FailedPrecondition(why.into()))
    }

    /// Lists the credentials and join tokens that have not expired.
    pub(crate) async fn list_credentials(&self) -> Result<pb::ListCredentialsResponse, ApiError> {
        let records = self.view(&Scope::Credentials).await?;
        let valid = records.credentials().filter(|(_, credential)| !credential.has_expired(now()));
        let credentials = valid.map(|(name, credential)| describe_credential(name, credential));
        Ok(pb::ListCredentialsResponse {
            credentials: credentials.collect(),
            unreadable: records.damage(),
        })
    }

    pub(crate) async fn revoke_credential(&self, name: &CredentialName) -> Result<(), ApiError> {
        let registry = self.joined_registry().await?;
        let credential = registry.credential(name).await?;
        let audit = audit([Event::new(format!("revoked the credential {name}"))]);
        let existed = registry.delete_credential(name, &audit).await?;
        if !existed {
            return Err(credential_not_found(name));
        }
        log(audit);
        // A record that could not be read has no fingerprint, and could not have been backed up.
        let Some(credential) = credential else { return Ok(()) };
        self.record_revocation(Revocations::of_credential(&credential, now())).await
    }

    /// Enables a credential that a restore has left disabled.
    pub(crate) async fn confirm_credential(&self, name: &CredentialName) -> Result<(), ApiError> {
        let registry = self.joined_registry().await?;
        let records = registry.read(&Scope::Credentials).await?;
        let Some((_, stored)) = records.credentials().find(|(other, _)| *other == name) else {
            return Err(credential_not_found(name));
        };
        if !stored.is_disabled {
            return Ok(());
        }
        let confirmed = Credential { is_disabled: false, ..stored.clone() };
        let audit = audit([Event::new(format!("confirmed the credential {name}"))]);
        registry.replace_credential(&records, name, &confirmed, &audit).await?.or_contended()?;
        log(audit);
        Ok(())
    }
}

fn check_rights_suit_role(
    role: Role,
    grants: &BTreeSet<Grant>,
    team: Option<&Team>,
) -> Result<(), ApiError> {
    let why = match team {
        _ if !grants.is_empty() && role != Role::ReadOnly => "only the read-only role takes grants",
        Some(_) if role != Role::Deployer => "only a deployer has stacks and machines",
        None if role == Role::Deployer => "a deployer needs its stacks and their machines",
        Some(team) if team.stacks.is_empty() => "a deployer needs at least one stack",
        Some(team) if !team.stacks.iter().all(|stack| stack.is_declared()) => {
            "a deployer's stacks are named as in their files, with no dot"
        }
        _ => return Ok(()),
    };
    Err(ApiError::InvalidArgument(why.into()))
}

fn choose_name(requested: &str, role: Role) -> Result<CredentialName, ApiError> {
    if requested.is_empty() && role.is_for_joining() {
        let suffix = random_hex::<NAME_SUFFIX_BYTES>()?;
        return Ok(format!("join-{suffix}").parse()?);
    }
    if requested == ENGINE {
        let why = format!("events name the leader {ENGINE}, so choose another name");
        return Err(ApiError::InvalidArgument(why));
    }
    Ok(requested.parse()?)
}

pub(super) fn random_hex<const BYTES: usize>() -> Result<String, ApiError> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(ApiError::NoRandomness)?;
    Ok(hex::encode(bytes))
}

fn hash_token(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}

fn describe_credential(
    name: &CredentialName,
    credential: &Credential,
) -> pb::list_credentials_response::Credential {
    pb::list_credentials_response::Credential {
        name: name.to_string(),
        role: number(&ROLES, credential.role),
        created: credential.created,
        expires: credential.expires,
        disabled: credential.is_disabled,
        grants: encode_grants(&credential.grants),
        team: credential.team.as_ref().map(Into::into),
    }
}

fn no_authority() -> ApiError {
    ApiError::FailedPrecondition(
        "join tokens come from a control host of a cluster that `fleetd init` has founded. With your own etcd, set etcd_servers on the new host".into(),
    )
}

fn credential_not_found(name: &CredentialName) -> ApiError {
    ApiError::NotFound(format!("there is no credential {name}; see `fleetctl credential list`"))
}
