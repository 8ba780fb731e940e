//! Surge: a spare instance serves while a group's own instances are restarted.
//!
//! The spare is instance 0 of the group's units. It is made before the first restart, with the version
//! that is being rolled out, and so a bad version fails before any instance is touched. It is removed
//! when the group is finished, in either direction. Its records are all the state that there is.

use fleet_model::stack::{Change, Instance, InstanceId};
use fleet_model::{UnitName, UnitSpec};

use super::action::Action;
use super::group::GroupState;
use super::instances::InstanceState;
use super::pass::{Halt, RolloutPass};
use super::readiness::{Condition, Readiness};
use crate::rollout::clock::Timer;

/// Whether the group may go on.
#[derive(PartialEq, Eq)]
pub(super) enum Spare {
    Settled,
    Awaited,
}

impl RolloutPass<'_> {
    /// Makes sure that a spare is serving, if any of the queue is to be restarted.
    pub fn provide_spare(
        &mut self,
        group: &GroupState,
        queue: &[&InstanceState],
    ) -> Result<Spare, Halt> {
        if !group.policy.surge {
            return Ok(Spare::Settled);
        }
        let restarted = queue.iter().find(|instance| self.interrupts_service(instance));
        let Some(spare) = restarted.and_then(|instance| self.spare_like(instance.units)) else {
            return Ok(Spare::Settled);
        };
        if let Some(taken) = spare.changes().find(|change| self.is_anothers(&change.name)) {
            return Err(Halt::Blocked(format!(
                "a surge needs the name {}, which is taken",
                taken.name
            )));
        }

        let condition = self.spare_condition(&spare);
        let request = self.input.unit(&spare.main.name).map(|unit| unit.intent.request);
        let is_of_this_attempt = request == Some(self.rollout().request());
        match condition.readiness {
            // Any spare that serves will do, even one that a rollout before this has left.
            Readiness::Ready if !is_of_this_attempt => Ok(Spare::Settled),
            _ if is_of_this_attempt => self.await_spare(group, &spare, condition),
            _ => {
                if self.has_room_for(&spare) {
                    self.write_instance(&spare)?;
                }
                Ok(Spare::Awaited)
            }
        }
    }

    /// Removes the spare, and waits until it has stopped.
    pub fn remove_spare(&mut self, group: &GroupState) -> Spare {
        let mut outcome = Spare::Settled;
        for name in group.declared.spare_units() {
            let condition = Condition::of_removed(self.input.cluster, &name);
            if self.is_anothers(&name) {
                continue;
            } else if self.input.unit(&name).is_some() {
                self.delete_unit(&name);
            } else if condition.readiness != Readiness::Pending {
                continue;
            }
            if let Some(warning) = condition.unconfirmed {
                self.stack.rollout.warn(warning);
            }
            self.stack.rollout.obstacle = Some(format!("the spare {name} is being removed"));
            outcome = Spare::Awaited;
        }
        outcome
    }

    fn is_anothers(&self, name: &UnitName) -> bool {
        let owner = self.input.catalog.ownership(name).owner.as_ref();
        self.input.unit(name).is_some() && owner != Some(self.name)
    }

    /// Whether the instance's update would stop something that may be serving. A reload does not.
    fn interrupts_service(&self, instance: &InstanceState) -> bool {
        let is_restarted = |change: &Change| {
            let (Some(stored), Some(target)) = (self.input.unit(&change.name), self.target(change))
            else {
                return true;
            };
            let reloads = |spec: UnitSpec| spec.can_reload_from(&stored.spec);
            stored.spec.version() != target.file.version()
                && !UnitSpec::new(change.name.clone(), target.file.clone()).is_ok_and(reloads)
        };
        instance.action == Action::Update
            && instance.may_be_serving()
            && (self.rollout().restarts() || instance.units.changes().any(is_restarted))
    }

    /// The spare has the instance's target on both sides, so that either direction writes it.
    fn spare_like(&self, instance: &Instance) -> Option<Instance> {
        let copy = |change: &Change| {
            let target = self.target(change)?.clone();
            let before = Some(target.clone());
            Some(Change { before, ..Change::to(change.spare_name()?, Some(target)) })
        };
        let companions = instance.companions.iter().filter_map(copy).collect();
        Some(Instance { main: copy(&instance.main)?, companions })
    }

    fn spare_condition(&self, spare: &Instance) -> Condition {
        let cluster = self.input.cluster;
        let of_unit = |change: &Change| match cluster.units.get(&change.name) {
            Some(unit) => Condition::of_regular(cluster, unit),
            None => Condition::new(Readiness::Pending, format!("{} has been removed", change.name)),
        };
        spare.changes().map(of_unit).fold(Condition::default(), Condition::merge)
    }

    /// Holds the spare to the same standard as an instance that is updated.
    fn await_spare(
        &mut self,
        group: &GroupState,
        spare: &Instance,
        condition: Condition,
    ) -> Result<Spare, Halt> {
        let request = self.rollout().request();
        let id = InstanceId { unit: spare.main.name.clone(), machine: None };
        if let (Readiness::Ready, Some(machine)) = (condition.readiness, &condition.machine) {
            let timer = Timer::Ready(request, id, machine.clone());
            if self.clock.has_elapsed(timer, group.policy.min_healthy) {
                return Ok(Spare::Settled);
            }
            self.stack.rollout.obstacle =
                Some(format!("the spare {} is being watched", spare.main.name));
            return Ok(Spare::Awaited);
        }

        let has_failed = condition.readiness == Readiness::Failed
            || (!condition.has_no_deadline
                && self
                    .clock
                    .has_elapsed(Timer::Unready(request, id), group.policy.healthy_deadline));
        let detail = format!("the spare {}", condition.detail);
        if !has_failed {
            self.stack.rollout.obstacle = Some(detail);
            return Ok(Spare::Awaited);
        }
        if !self.is_rolling_back() {
            return Err(Halt::Failed { instance: None, reason: detail });
        }
        // A gap is better than to stay on a version that has failed.
        self.stack.rollout.warn(format!("the rollback goes on without a surge, as {detail}"));
        Ok(Spare::Settled)
    }
}
