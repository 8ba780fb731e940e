//! Steers rollouts: pausing, resuming, promoting and reversing one, and marking units to be skipped.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::{Catalog, Ownership, Stack, StackName, StackWrite};
use fleet_model::{Event, UnitName};
use fleet_proto::v1::{self as pb, control_rollout_request};
use fleet_registry::{Records, Scope};
use fleet_scheduler::rollout::{self, Control};

use crate::access::Caller;
use crate::conflict::retry_on_conflict;
use crate::convert::parse_names;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;

impl Service {
    /// Applies the control, and returns the stack as that leaves it.
    pub(crate) async fn control_rollout(
        &self,
        request: pb::ControlRolloutRequest,
    ) -> Result<pb::Stack, ApiError> {
        let control = parse_control(request.control())?;
        self.check_joined().await?;
        let name: StackName = request.name.parse()?;
        Caller::current().require_change(&name, Some(&name))?;
        let stack = retry_on_conflict(|| self.try_control_rollout(&name, control)).await?;
        Ok((&stack).into())
    }

    async fn try_control_rollout(
        &self,
        name: &StackName,
        control: Control,
    ) -> Result<Stack, ApiError> {
        let records = self.registry.read(&Scope::Stack(name.clone())).await?;
        let catalog = records.catalog();
        let Some(stored) = catalog.stacks.get(name) else {
            return Err(ApiError::UnknownStack(catalog.lacks(name)));
        };
        let revision = catalog.revision(name, stored.rollout.revision).map(|revision| &**revision);
        let updated =
            rollout::control(name, stored, revision, control).map_err(ApiError::ControlRefused)?;
        if updated == *stored {
            return Ok(updated);
        }
        let write = StackWrite::of(name.clone(), updated.clone());
        let audit = audit([
            Event::new(format!("{} the rollout of {name}", past_tense(control))).in_stack(name)
        ]);
        if !self.registry.store_stack(&records, &write, &audit).await?.is_stored() {
            let message = format!("the rollout of {name} keeps changing; try again");
            return Err(ApiError::WriteConflict(message));
        }
        log(audit);
        Ok(updated)
    }

    /// Marks units for rollouts to skip, or removes the mark.
    pub(crate) async fn set_ignored(&self, request: pb::SetIgnoredRequest) -> Result<(), ApiError> {
        let names: BTreeSet<UnitName> = parse_names(&request.units)?;
        let registry = self.joined_registry().await?;
        let text = if request.ignored { "ignored by rollouts" } else { "no longer ignored" };
        let audit = audit(names.iter().map(|name| Event::new(text).of(name)));
        retry_on_conflict(|| async {
            let records = registry.read(&Scope::Units(names.clone())).await?;
            let catalog = registry.read(&Scope::Stacks).await?.catalog();
            let mut updated = BTreeMap::new();
            for name in &names {
                let ownership = current_ownership(&records, &catalog, name)?;
                updated.insert(name.clone(), Ownership { ignored: request.ignored, ..ownership });
            }
            if registry.store_ownership(&records, &updated, &audit).await?.is_stored() {
                return Ok(());
            }
            Err(ApiError::WriteConflict("others keep changing the units; try again".into()))
        })
        .await?;
        log(audit);
        Ok(())
    }
}

/// The unit's ownership, without an owner that no longer exists. A stack that is deleted leaves its
/// ignored units behind.
fn current_ownership(
    records: &Records,
    catalog: &Catalog,
    name: &UnitName,
) -> Result<Ownership, ApiError> {
    if records.unit(name)?.is_none() {
        let message = format!("unit {name} does not exist; see `fleetctl list-unit-files`");
        return Err(ApiError::NotFound(message));
    }
    let exists = |stack: &StackName| {
        catalog.stacks.contains_key(stack) || catalog.unreadable.contains(stack)
    };
    let stored = records.ownership(name);
    Ok(Ownership { owner: stored.owner.filter(exists), ..stored })
}

fn parse_control(control: control_rollout_request::Control) -> Result<Control, ApiError> {
    match control {
        control_rollout_request::Control::Pause => Ok(Control::Pause),
        control_rollout_request::Control::Resume => Ok(Control::Resume),
        control_rollout_request::Control::Promote => Ok(Control::Promote),
        control_rollout_request::Control::Reverse => Ok(Control::Reverse),
        control_rollout_request::Control::Unspecified => {
            Err(ApiError::InvalidArgument("the kind of control is unknown".into()))
        }
    }
}

fn past_tense(control: Control) -> &'static str {
    match control {
        Control::Pause => "paused",
        Control::Resume => "resumed",
        Control::Promote => "promoted",
        Control::Reverse => "reversed",
    }
}
