//! Rollouts: worked out here, and carried out by the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::stack::{
    Catalog, Ownership, RevisionId, Stack, StackName, StackWrite, Stacks, Vars,
};
use fleet_model::{Event, UnitName};
use fleet_proto::v1::{self as pb, control_rollout_request, roll_request};
use fleet_registry::{Error, Records, Scope};
use fleet_scheduler::rollout::{
    Control, Draft, EarlierValues, RolloutInput, RolloutOptions, RolloutRequest, Stamp, control,
    draft,
};
use futures_util::{Stream, stream};

use crate::Service;
use crate::error::ApiError;
use crate::execute::{ROUNDS, checked_spec};
use crate::operations::aside;
use crate::renderer::SandboxRenderer;

fn parse_order(order: Option<roll_request::Order>) -> Result<RolloutRequest, ApiError> {
    use roll_request::{Delete, Order as Wire, Restart, Scale, Undo, Update};
    Ok(match order.ok_or_else(|| ApiError::Invalid("the kind of order is unknown".into()))? {
        Wire::Apply(source) => RolloutRequest::Apply(source.into()),
        Wire::Update(Update { name, contents }) => {
            RolloutRequest::Update(checked_spec(&name.parse()?, &contents)?)
        }
        Wire::Scale(Scale { template, count, contents }) => {
            let template = template.parse()?;
            let local = contents.map(|text| checked_spec(&template, &text)).transpose()?;
            RolloutRequest::Scale { template, count, local }
        }
        Wire::Restart(Restart { units }) => RolloutRequest::Restart(
            units.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
        ),
        Wire::Undo(Undo { name, to }) => RolloutRequest::Undo(name.parse()?, to.map(RevisionId)),
        Wire::Retry(name) => RolloutRequest::Retry(name.parse()?),
        Wire::Delete(Delete { name, cascade }) => {
            RolloutRequest::Delete { stack: name.parse()?, cascade }
        }
    })
}

impl Service {
    pub(crate) async fn roll(
        &self,
        request: pb::RollRequest,
    ) -> Result<pb::RollResponse, ApiError> {
        let earlier_values = match request.earlier_values() {
            roll_request::EarlierValues::Keep => EarlierValues::Keep,
            roll_request::EarlierValues::Drop => EarlierValues::Drop,
            roll_request::EarlierValues::Unspecified if request.dry_run => EarlierValues::Warn,
            roll_request::EarlierValues::Unspecified => EarlierValues::Refuse,
        };
        let pb::RollRequest { order, dry_run, supersede, adopt, policy, .. } = request;
        let asked = Arc::new((
            parse_order(order)?,
            RolloutOptions { supersede: supersede || dry_run, adopt, earlier_values, policy },
        ));
        let (registry, stamp) = (self.registry().await?, Stamp::now());
        let renderer = SandboxRenderer::new();
        let mut last_try = None;
        for _ in 0..ROUNDS {
            let mut records = registry.read(&Scope::Everything).await?;
            // A write that seemed to fail may have been our own, repeated after a timeout.
            let is_stored = records
                .stacks()
                .any(|(_, stack)| stack.rollouts().any(|rollout| rollout.nonce == stamp.nonce));
            if let Some((response, event)) = last_try.filter(|_| is_stored) {
                self.note(event).await;
                return Ok(response);
            }
            let asked = asked.clone();
            let renderer = renderer.clone();
            let (records, draft) = aside(move || {
                let (order, terms) = &*asked;
                let scene =
                    RolloutInput { cluster: &records.cluster(), catalog: &records.catalog() };
                let draft = draft(scene, order, terms, stamp, &renderer)?;
                Ok((records, draft))
            })
            .await?;
            let response = describe(&records, &draft);
            let Some(write) = draft.write.filter(|_| !dry_run) else { return Ok(response) };
            let event = write.stack.as_ref().map(|stack| {
                Event::new(format!(
                    "began revision {} of {} ({})",
                    stack.rollout.revision, write.name, stack.rollout.purpose
                ))
            });
            let is_deletion = write.stack.as_ref().is_some_and(Stack::is_being_deleted);
            let is_stored = match registry.store_stack(&records, &write).await {
                Err(error) if error.is_out_of_space() && is_deletion => {
                    let units = registry.purge_stack(&records, &write.name).await?;
                    return Ok(purged(response, &units));
                }
                outcome => outcome?.is_stored(),
            };
            if is_stored {
                self.note(event).await;
                return Ok(response);
            }
            last_try = Some((response, event));
        }
        Err(ApiError::Conflict("others keep changing the stacks; try again".into()))
    }

    pub(crate) async fn control_rollout(
        &self,
        request: pb::ControlRolloutRequest,
    ) -> Result<pb::Stack, ApiError> {
        use control_rollout_request::Control as Wire;
        let (asked, done) = match request.control() {
            Wire::Pause => (Control::Pause, "paused"),
            Wire::Resume => (Control::Resume, "resumed"),
            Wire::Promote => (Control::Promote, "promoted"),
            Wire::Reverse => (Control::Reverse, "reversed"),
            Wire::Unspecified => {
                return Err(ApiError::Invalid("the kind of control is unknown".into()));
            }
        };
        let (registry, name): (_, StackName) = (self.registry().await?, request.name.parse()?);
        for _ in 0..ROUNDS {
            let records = registry.read(&Scope::Stack(name.clone())).await?;
            let catalog = records.catalog();
            let stack = catalog
                .stacks
                .get(&name)
                .ok_or_else(|| ApiError::NotFound(catalog.lacks(&name).0))?;
            let revision =
                catalog.revision(&name, stack.rollout.revision).map(|revision| &**revision);
            let next = control(&name, stack, revision, asked)
                .map_err(|refusal| ApiError::Conflict(refusal.0))?;
            if next == *stack
                || registry
                    .store_stack(&records, &StackWrite::of(name.clone(), next.clone()))
                    .await?
                    .is_stored()
            {
                self.note(
                    (next != *stack).then(|| Event::new(format!("{done} the rollout of {name}"))),
                )
                .await;
                return Ok((&next).into());
            }
        }
        Err(ApiError::Conflict(format!("the rollout of {name} keeps changing; try again")))
    }

    pub(crate) async fn stacks(
        &self,
        request: pb::ListStacksRequest,
    ) -> Result<pb::ListStacksResponse, ApiError> {
        let name = (!request.name.is_empty()).then(|| request.name.parse()).transpose()?;
        let records = self.registry().await?.read(&Scope::Stacks).await?;
        let listing = listing(&records, name.as_ref());
        match name.filter(|name| !listing.stacks.contains_key(name.as_str())) {
            Some(name) => Err(ApiError::NotFound(records.catalog().lacks(&name).0)),
            None => Ok(listing),
        }
    }

    pub(crate) async fn follow_stacks(
        &self,
        request: pb::ListStacksRequest,
    ) -> Result<impl Stream<Item = Result<pb::ListStacksResponse, ApiError>> + use<>, ApiError>
    {
        let name: Option<StackName> =
            (!request.name.is_empty()).then(|| request.name.parse()).transpose()?;
        let mirror = self.registry().await?.watch_cache(Scope::Stacks);
        Ok(stream::try_unfold((mirror, name, None), |(mut mirror, name, told)| async move {
            loop {
                match mirror.advance().await {
                    Err(Error::WatchEnded(_)) => continue,
                    outcome => outcome?,
                };
                let latest = listing(mirror.records(), name.as_ref());
                if told.as_ref() != Some(&latest) {
                    return Ok(Some((latest.clone(), (mirror, name, Some(latest)))));
                }
            }
        }))
    }

    pub(crate) async fn set_ignored(
        &self,
        names: BTreeSet<UnitName>,
        ignored: bool,
    ) -> Result<(), ApiError> {
        let registry = self.registry().await?;
        for _ in 0..ROUNDS {
            let records = registry.read(&Scope::Units(names.clone())).await?;
            let Catalog { stacks, unreadable, .. } = registry.read(&Scope::Stacks).await?.catalog();
            let mut tags = BTreeMap::new();
            for name in &names {
                records.unit(name)?.ok_or_else(|| {
                    ApiError::NotFound(format!(
                        "unit {name} does not exist; see `fleetctl list-unit-files`"
                    ))
                })?;
                // A stack that is deleted leaves its ignored units behind.
                let exists =
                    |stack: &StackName| stacks.contains_key(stack) || unreadable.contains(stack);
                let Ownership { owner, rolling, .. } = records.ownership(name);
                tags.insert(
                    name.clone(),
                    Ownership { owner: owner.filter(exists), ignored, rolling },
                );
            }
            if registry.store_ownership(&records, &tags).await?.is_stored() {
                let text = if ignored { "ignored by rollouts" } else { "no longer ignored" };
                self.note(names.iter().map(|name| Event::new(text).of(name)).collect::<Vec<_>>())
                    .await;
                return Ok(());
            }
        }
        Err(ApiError::Conflict("others keep changing the units; try again".into()))
    }
}

fn describe(records: &Records, draft: &Draft) -> pb::RollResponse {
    let Draft { name, revision, ignored, unfinished, warnings, children, write } = draft;
    let mut warnings = warnings.clone();
    // Leaving a unit alone is no word that it is well.
    for change in
        revision.changes().filter(|change| !change.has_effect() && !ignored.contains(&change.name))
    {
        let unit = &change.name;
        let waiting = records.placement(unit).filter(|placement| placement.is_waiting());
        let unready = records
            .statuses_of(unit)
            .find(|(_, status)| !status.is_ready() && status.refusal().is_none());
        warnings.extend(
            waiting.map(|placement| format!("{unit} has no machine: {}", placement.reason)),
        );
        warnings.extend(unready.map(|(machine, status)| {
            format!("{unit} is not ready on {}: {status}", machine.short())
        }));
    }
    let [ignored, unfinished] =
        [ignored, unfinished].map(|names| names.iter().map(UnitName::to_string).collect());
    let rollout =
        write.as_ref().and_then(|write| write.stack.as_ref()).map(|stack| (&stack.rollout).into());
    let current = records.stacks().find(|(other, _)| *other == name && revision.source.is_some());
    let variables =
        current.map(|(_, stack)| differences(&stack.vars, &revision.vars)).unwrap_or_default();
    pb::RollResponse {
        variables,
        children: children
            .iter()
            .map(|(child, revision)| (child.to_string(), revision.into()))
            .collect(),
        name: name.to_string(),
        revision: Some(revision.into()),
        rollout,
        ignored,
        unfinished,
        warnings,
        destroyed: Vec::new(),
    }
}

/// The answer for a stack that was deleted with no rollout.
fn purged(mut response: pb::RollResponse, units: &[UnitName]) -> pb::RollResponse {
    response
        .warnings
        .push("etcd is full, so all units stop at once, and not group by group".into());
    response.destroyed = units.iter().map(UnitName::to_string).collect();
    response
}

fn differences(old: &Vars, new: &Vars) -> Vec<String> {
    let keys: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect();
    let shown =
        |vars: &Vars, key: &String| vars.get(key).map_or("unset".into(), ToString::to_string);
    keys.into_iter()
        .map(|key| format!("{key} from {} to {}", shown(old, key), shown(new, key)))
        .collect()
}

/// With a name: that stack, its parent and its descendants.
pub(crate) fn listing(records: &Records, name: Option<&StackName>) -> pb::ListStacksResponse {
    let all: Stacks = records.stacks().map(|(name, stack)| (name.clone(), stack.clone())).collect();
    let parent = name.and_then(|name| all.get(name)?.parent.as_ref());
    let is_kin = |other| {
        name.is_none_or(|name| Some(other) == parent || Catalog::is_within(&all, other, name))
    };
    let stacks = all
        .iter()
        .filter(|(other, _)| is_kin(other))
        .map(|(name, stack)| (name.to_string(), stack.into()));
    pb::ListStacksResponse { stacks: stacks.collect(), unreadable: records.damage() }
}
