//! What an operator may do to a secret, and what its record then says.

use std::collections::BTreeSet;

use fleet_model::stack::{
    InvalidStack, Policy, PolicyValues, Secret, SecretChange, StackError, StackName,
};
use fleet_model::{Generation, SecretName, Team};

use super::users::{outdated_units, rollouts_with, users_of};
use crate::rollout::input::RolloutInput;

/// Deployers can make secrets, and must not be able to fill etcd with them.
const MAX_SECRETS: usize = 5_000;
/// How many units a refusal names.
const MAX_UNITS_NAMED: usize = 5;

/// A `secret set`, without its value.
#[derive(Clone)]
pub struct SetSecret {
    pub name: SecretName,
    /// The stacks that the caller takes the secret to belong to.
    pub stacks: BTreeSet<StackName>,
    pub pace: PolicyValues,
    /// The caller's team, if the caller is a deployer.
    pub team: Option<Team>,
}

fn refuse<T>(why: String) -> Result<T, StackError> {
    Err(InvalidStack(why).into())
}

fn list(stacks: &BTreeSet<StackName>) -> String {
    Vec::from_iter(stacks.iter().map(StackName::as_str)).join(", ")
}

/// Whether a deployer of that team may see, set and delete the secret.
pub fn is_teams_secret(team: &Team, secret: &Secret) -> bool {
    !secret.stacks.is_empty() && secret.stacks.is_subset(&team.stacks)
}

fn check_team(team: Option<&Team>, name: &SecretName, secret: &Secret) -> Result<(), StackError> {
    match team {
        Some(team) if !is_teams_secret(team, secret) => Err(StackError::Forbidden(format!(
            "the secret {name} is not one of this deployer's stacks: {}",
            list(&team.stacks)
        ))),
        _ => Ok(()),
    }
}

/// The record of a secret that is given a new value at the time `now`. `locked` are the secrets
/// whose value in force cannot be decrypted.
pub fn set_secret(
    input: RolloutInput,
    request: &SetSecret,
    locked: &BTreeSet<SecretName>,
    now: Generation,
) -> Result<Secret, StackError> {
    let SetSecret { name, stacks, pace, team } = request;
    // The leader trusts a stored pace, so a bad flag must be refused here.
    Policy::default().with(pace)?;
    let Some(stored) = input.catalog.secrets.get(name) else {
        return create(input, request, now);
    };

    check_team(team.as_ref(), name, stored)?;
    // An admin who is unaware that a team has taken the name would hand that team the value.
    let is_implied = stacks.is_empty() && team.is_some();
    if *stacks != stored.stacks && !is_implied {
        return refuse(wrong_stacks(name, stored));
    }
    if stored.change.is_some() {
        return refuse(format!(
            "a new value of {name} is being rolled out; see `fleetctl secret list`"
        ));
    }

    let to = now.max(Generation(stored.in_force.0.saturating_add(1)));
    let outdated = outdated_units(input, name, to);
    let is_open = |stack: &&StackName| {
        input.catalog.stacks.get(stack).is_some_and(|stack| stack.rollout.state.is_open())
    };
    if let Some(stack) = outdated.keys().find(is_open).or_else(|| rollouts_with(input, name).next())
    {
        return refuse(format!(
            "{stack} uses {name}, and has a rollout under way; see `fleetctl rollout status {stack}`, and finish or undo it"
        ));
    }

    if outdated.is_empty() {
        return Ok(Secret::new(to, stored.stacks.clone()));
    }
    // A stack that lacks another secret too could not roll yet. It gets this value with the last one.
    let others = locked.iter().filter(|other| *other != name);
    let passed_by = others.flat_map(|other| users_of(input, other).into_keys()).collect();
    let change = SecretChange {
        to,
        back: false,
        pace: pace.clone(),
        done: passed_by,
        rollout: None,
        obstacle: None,
    };
    // A value that cannot be decrypted is nothing to go back to.
    let in_force = if locked.contains(name) { to } else { stored.in_force };
    Ok(Secret { in_force, change: Some(change), problems: Vec::new(), ..stored.clone() })
}

fn create(input: RolloutInput, request: &SetSecret, now: Generation) -> Result<Secret, StackError> {
    if input.catalog.secrets.len() >= MAX_SECRETS {
        return refuse(format!("the cluster has {MAX_SECRETS} secrets, which is the limit"));
    }
    let stacks = match &request.team {
        Some(team) if request.stacks.is_empty() => team.stacks.clone(),
        _ => request.stacks.clone(),
    };
    let secret = Secret::new(now, stacks);
    check_team(request.team.as_ref(), &request.name, &secret)?;
    // Units can outlive their secret's record only if that was damaged, and they may be another's.
    check_users_may_use(input, &request.name, &secret)?;
    Ok(secret)
}

fn wrong_stacks(name: &SecretName, stored: &Secret) -> String {
    if stored.stacks.is_empty() {
        return format!(
            "the secret {name} belongs to no stack; leave out --stack, or run `fleetctl secret assign` first"
        );
    }
    let flags: Vec<_> = stored.stacks.iter().map(|stack| format!("--stack {stack}")).collect();
    format!(
        "the secret {name} belongs to {}, whose deployers can read it; to set it, give exactly {}",
        list(&stored.stacks),
        flags.join(" ")
    )
}

/// The record of a secret that is to belong to these stacks.
pub fn assign_secret(
    input: RolloutInput,
    name: &SecretName,
    stacks: BTreeSet<StackName>,
) -> Result<Secret, StackError> {
    let secret = Secret { stacks, ..require(input, name)?.clone() };
    check_users_may_use(input, name, &secret)?;
    Ok(secret)
}

fn check_users_may_use(
    input: RolloutInput,
    name: &SecretName,
    secret: &Secret,
) -> Result<(), StackError> {
    for (stack, units) in users_of(input, name) {
        if let Some(unit) = units.iter().find(|unit| !secret.may_be_used_by(&unit.spec, &stack)) {
            return refuse(format!(
                "{} uses {name}, so that must be assigned to {stack}",
                unit.spec.name
            ));
        }
    }
    Ok(())
}

/// Fails unless the secret may be deleted.
pub fn check_secret_is_unused(
    input: RolloutInput,
    name: &SecretName,
    team: Option<&Team>,
) -> Result<(), StackError> {
    check_team(team, name, require(input, name)?)?;
    let users = users_of(input, name);
    let mut units = users.values().flatten().map(|unit| unit.spec.name.to_string());
    let mut named: Vec<_> = units.by_ref().take(MAX_UNITS_NAMED).collect();
    if let more @ 1.. = units.count() {
        named.push(format!("{more} more"));
    }
    named.extend(rollouts_with(input, name).map(|stack| format!("the rollout of {stack}")));
    if named.is_empty() {
        return Ok(());
    }
    refuse(format!("the secret {name} is in use by {}", named.join(", ")))
}

fn require<'a>(input: RolloutInput<'a>, name: &SecretName) -> Result<&'a Secret, InvalidStack> {
    let missing = || InvalidStack(format!("there is no secret {name}; see `fleetctl secret list`"));
    input.catalog.secrets.get(name).ok_or_else(missing)
}
