//! Issuing, checking and revoking credentials. A token is the credential's name, a dot and a secret.

use fleet_model::{Credential, CredentialName, Event, Revocations, Role};
use fleet_pki::{JoinToken, api_url};
use fleet_proto::{ROLES, meaning, number, v1 as pb};
use fleet_registry::{Scope, now};
use sha2::{Digest, Sha256};

use crate::Service;
use crate::error::ApiError;

fn random<const BYTES: usize>() -> Result<String, ApiError> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|error| ApiError::Internal(format!("no random numbers: {error}")))?;
    Ok(hex::encode(bytes))
}

fn hash(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}

impl Service {
    pub(crate) async fn authenticate(
        &self,
        token: &str,
    ) -> Result<(CredentialName, Role), ApiError> {
        let unknown =
            || ApiError::Unknown("the token is wrong, has expired or has been revoked".into());
        let name =
            token.rsplit_once('.').and_then(|(name, _)| name.parse().ok()).ok_or_else(unknown)?;
        let credential = self.registry.credential(&name).await?;
        // What the time of this comparison gives away is of the hash, and not of the token.
        let valid =
            credential.filter(|known| known.hash == hash(token) && !known.has_expired(now()));
        let credential = valid.ok_or_else(unknown)?;
        if credential.is_disabled {
            return Err(ApiError::Unknown(format!(
                "the credential {name} came from a backup, and is disabled until an admin runs `fleetctl credential confirm {name}`"
            )));
        }
        Ok((name, credential.role))
    }

    pub(crate) async fn issue(
        &self,
        request: pb::IssueCredentialRequest,
    ) -> Result<pb::IssueCredentialResponse, ApiError> {
        let role = meaning(&ROLES, request.role)?;
        let name: CredentialName = match request.name.as_str() {
            "" if role.is_for_joining() => format!("join-{}", random::<4>()?).parse()?,
            name => name.parse()?,
        };
        if role.is_for_joining() && request.lifetime_seconds.is_none() {
            return Err(ApiError::Invalid("a join token must expire".into()));
        }
        let registry = self.registry().await?;
        let records = registry.read(&Scope::Credentials).await?;
        let controls: Vec<_> = records.controls().map(|(_, address)| address).collect();
        let authority =
            self.identity().map(|host| host.authority_certificate()).transpose()?.flatten();

        let (secret, created) = (format!("{name}.{}", random::<24>()?), now());
        let token = match &authority {
            _ if !role.is_for_joining() => secret.clone(),
            Some(authority) => JoinToken {
                is_for_control: role == Role::JoinControl,
                controls: controls.clone(),
                secret: secret.clone(),
                authority: authority.clone(),
            }
            .encode()?,
            None => {
                return Err(ApiError::Conflict(
                    "join tokens come from a control host of a cluster that `fleetd init` has founded. With your own etcd, set etcd_servers on the new host".into(),
                ));
            }
        };
        let expires = request.lifetime_seconds.map(|lifetime| created.saturating_add(lifetime));
        if !registry
            .add_credential(
                &records,
                &name,
                &Credential { role, hash: hash(&secret), created, expires, is_disabled: false },
            )
            .await?
            .is_stored()
        {
            return Err(ApiError::Conflict(format!(
                "there is a credential {name} already; revoke it, or choose another name"
            )));
        }
        self.note([Event::new(format!("issued the credential {name} ({role})"))]).await;
        Ok(pb::IssueCredentialResponse {
            name: name.to_string(),
            token,
            authority: authority.unwrap_or_default(),
            endpoints: controls.into_iter().map(api_url).collect(),
        })
    }

    pub(crate) async fn credentials(&self) -> Result<pb::ListCredentialsResponse, ApiError> {
        let records = self.registry().await?.read(&Scope::Credentials).await?;
        let valid = records.credentials().filter(|(_, credential)| !credential.has_expired(now()));
        let credentials =
            valid.map(|(name, &Credential { role, created, expires, is_disabled, .. })| {
                pb::list_credentials_response::Credential {
                    name: name.to_string(),
                    role: number(&ROLES, role),
                    created,
                    expires,
                    disabled: is_disabled,
                }
            });
        Ok(pb::ListCredentialsResponse {
            credentials: credentials.collect(),
            unreadable: records.damage(),
        })
    }

    pub(crate) async fn revoke(&self, name: &CredentialName) -> Result<(), ApiError> {
        let registry = self.registry().await?;
        let credential = registry.credential(name).await?;
        if !registry.delete_credential(name).await? {
            return Err(not_found(name));
        }
        self.note([Event::new(format!("revoked the credential {name}"))]).await;
        // A record that could not be read has no fingerprint, and could not have been backed up.
        let Some(credential) = credential else { return Ok(()) };
        self.note_revocation(Revocations::of_credential(&credential, now())).await
    }

    pub(crate) async fn confirm(&self, name: &CredentialName) -> Result<(), ApiError> {
        let registry = self.registry().await?;
        let records = registry.read(&Scope::Credentials).await?;
        let (_, stored) = records
            .credentials()
            .find(|(known, _)| *known == name)
            .ok_or_else(|| not_found(name))?;
        if !stored.is_disabled {
            return Ok(());
        }
        let confirmed = Credential { is_disabled: false, ..stored.clone() };
        if !registry.replace_credential(&records, name, &confirmed).await?.is_stored() {
            return Err(fleet_registry::Error::Contended.into());
        }
        self.note([Event::new(format!("confirmed the credential {name}"))]).await;
        Ok(())
    }
}

fn not_found(name: &CredentialName) -> ApiError {
    ApiError::NotFound(format!("there is no credential {name}; see `fleetctl credential list`"))
}
