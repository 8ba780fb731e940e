//! Sets, lists, assigns and deletes secrets. The scheduler's rollouts decide what is allowed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use fleet_client::SecretKeyError;
use fleet_model::stack::Secret;
use fleet_model::{Event, Feature, Generation, MAX_SECRET_BYTES, SecretName, SecretValue, ValueId};
use fleet_proto::{parse_optional, parse_set, v1 as pb};
use fleet_registry::{Audit, Error, Records, Scope, WriteOutcome};
use fleet_scheduler::rollout::{
    RolloutInput, SetSecret, assign_secret, check_secret_is_unused, is_teams_secret, set_secret,
    units_by_secret,
};

use crate::access::Caller;
use crate::blocking::run_blocking;
use crate::conflict::retry_on_conflict;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::feature_level::host_levels;
use crate::service::Service;

/// Makes a decision about the whole cluster, which takes a pass over all its units.
async fn decide<T: Send + 'static>(
    mut records: Records,
    decision: impl FnOnce(RolloutInput) -> Result<T, ApiError> + Send + 'static,
) -> Result<(T, Records), ApiError> {
    run_blocking(move || {
        let input = RolloutInput { cluster: &records.cluster(), catalog: &records.catalog() };
        Ok((decision(input)?, records))
    })
    .await
}

fn finish(outcome: WriteOutcome, audit: Audit) -> Result<(), ApiError> {
    if !outcome.is_stored() {
        return Err(ApiError::WriteConflict("others keep changing the cluster; try again".into()));
    }
    log(audit);
    Ok(())
}

fn find<'a>(records: &'a Records, name: &SecretName) -> Option<&'a Secret> {
    records.secrets().find(|(other, _)| *other == name).map(|(_, secret)| secret)
}

impl Service {
    pub(crate) async fn set_secret(
        &self,
        request: pb::SetSecretRequest,
    ) -> Result<pb::SetSecretResponse, ApiError> {
        let pb::SetSecretRequest { name, value, stacks, policy } = request;
        if value.is_empty() || value.len() > MAX_SECRET_BYTES {
            return Err(ApiError::InvalidArgument(format!(
                "a secret's value must have from 1 to {MAX_SECRET_BYTES} bytes"
            )));
        }
        let team = Caller::current().team().cloned();
        let request =
            SetSecret { name: name.parse()?, stacks: parse_set(&stacks)?, pace: policy, team };
        let value = SecretValue::new(value);
        let millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let now = Generation(millis.try_into().unwrap_or(u64::MAX));
        retry_on_conflict(|| self.try_set_secret(&request, &value, now)).await
    }

    async fn try_set_secret(
        &self,
        request: &SetSecret,
        value: &SecretValue,
        now: Generation,
    ) -> Result<pb::SetSecretResponse, ApiError> {
        let name = &request.name;
        let registry = self.joined_registry().await?;
        let records = registry.read(&Scope::Everything).await?;
        host_levels(&records, &records).check(format!("the secret {name}"), Feature::Inputs)?;
        let stored = find(&records, name).cloned();
        // A write that seemed to lose may have lost to itself, when it was repeated after a timeout.
        if stored.as_ref().is_some_and(|stored| stored.generations().any(|it| it == now)) {
            return Ok(pb::SetSecretResponse { generation: now.0, ..Default::default() });
        }

        let in_force = if stored.is_some() { self.value_in_force(name).await? } else { None };
        let mut locked = BTreeSet::new();
        if stored.is_some() && in_force.is_none() {
            locked = self.locked_in_force(&records).await?;
            locked.insert(name.clone());
        }
        let asked = request.clone();
        let (secret, records) =
            decide(records, move |input| Ok(set_secret(input, &asked, &locked, now)?)).await?;
        if let Some(stored) = stored
            && in_force.as_ref() == Some(value)
        {
            return self.keep_value(&records, name, stored).await;
        }

        let keys = self.sealing_keys().await?;
        let generation = secret.generations().last().unwrap_or(now);
        let id = ValueId { name: name.clone(), generation };
        let sealed = keys.keyring.seal(&id, value).map_err(SecretKeyError::from)?;
        let audit = audit([Event::new(format!("set the secret {name}"))]);
        let outcome =
            registry.store_secret(&records, name, &secret, Some((&id, &sealed)), &audit).await?;
        finish(outcome, audit)?;
        Ok(pb::SetSecretResponse {
            generation: generation.0,
            unchanged: false,
            new_key: keys.is_new,
        })
    }

    /// A value that cannot be read is `None` and no error, because setting it anew is the cure.
    async fn value_in_force(&self, name: &SecretName) -> Result<Option<SecretValue>, ApiError> {
        match self.registry.secret_value(name, None, self.secret_keys()?).await {
            Err(Error::SecretKey(_) | Error::MissingValue(_) | Error::Unreadable(_)) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    /// Setting the value in force restarts nothing. It only puts an end to the news of a failure.
    async fn keep_value(
        &self,
        seen: &Records,
        name: &SecretName,
        mut secret: Secret,
    ) -> Result<pb::SetSecretResponse, ApiError> {
        if !secret.problems.is_empty() {
            secret.problems.clear();
            let audit = audit([Event::new(format!("set the secret {name} to its value in force"))]);
            finish(self.registry.store_secret(seen, name, &secret, None, &audit).await?, audit)?;
        }
        Ok(pb::SetSecretResponse { generation: secret.in_force.0, unchanged: true, new_key: false })
    }

    pub(crate) async fn list_secrets(
        &self,
        request: pb::ListSecretsRequest,
    ) -> Result<pb::ListSecretsResponse, ApiError> {
        let only: Option<SecretName> = parse_optional(&request.name)?;
        let (mut units, records) = match &only {
            Some(_) => (BTreeMap::new(), self.view(&Scope::Secrets).await?),
            None => {
                decide(self.view(&Scope::Everything).await?, |input| Ok(units_by_secret(input)))
                    .await?
            }
        };
        // A command that follows one secret asks ten times a second, and has no use for this.
        let locked = if only.is_none() { self.locked_in_force(&records).await? } else { [].into() };
        let caller = Caller::current();
        let mut secrets = Vec::new();
        for (name, secret) in records.secrets() {
            let is_asked_for = only.as_ref().is_none_or(|only| only == name);
            if is_asked_for && caller.team().is_none_or(|team| is_teams_secret(team, secret)) {
                secrets.push(pb::list_secrets_response::Entry {
                    name: name.to_string(),
                    secret: Some(secret.into()),
                    locked: locked.contains(name),
                    units: fleet_proto::format_set(&units.remove(name).unwrap_or_default()),
                });
            }
        }
        Ok(pb::ListSecretsResponse { secrets, unreadable: records.damage() })
    }

    pub(crate) async fn assign_secret(
        &self,
        request: pb::AssignSecretRequest,
    ) -> Result<(), ApiError> {
        let name: SecretName = request.name.parse()?;
        let owners =
            if request.stacks.is_empty() { "no stack".into() } else { request.stacks.join(", ") };
        let registry = self.joined_registry().await?;
        retry_on_conflict(|| async {
            let subject = name.clone();
            let stacks = parse_set(&request.stacks)?;
            let records = registry.read(&Scope::Everything).await?;
            let (secret, records) =
                decide(records, move |input| Ok(assign_secret(input, &subject, stacks)?)).await?;
            let audit = audit([Event::new(format!("assigned the secret {name} to {owners}"))]);
            finish(registry.store_secret(&records, &name, &secret, None, &audit).await?, audit)
        })
        .await
    }

    pub(crate) async fn delete_secret(&self, name: &SecretName) -> Result<(), ApiError> {
        let registry = self.joined_registry().await?;
        retry_on_conflict(|| async {
            let subject = name.clone();
            let team = Caller::current().team().cloned();
            let check = move |input: RolloutInput| {
                Ok(check_secret_is_unused(input, &subject, team.as_ref())?)
            };
            let ((), records) = decide(registry.read(&Scope::Everything).await?, check).await?;
            let audit = audit([Event::new(format!("deleted the secret {name}"))]);
            finish(registry.delete_secret(&records, name, &audit).await?, audit)
        })
        .await
    }
}
