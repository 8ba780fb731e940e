//! Moves one group on: it checks the updates in flight, begins more, and says how far it has got.

use std::collections::BTreeMap;

use fleet_model::stack::{Group, Revision, UpdatePhase, ZoneProgress};

use super::action::Action;
use super::group::GroupState;
use super::instances::InstanceState;
use super::pass::{Halt, RolloutPass};
use super::surge::Spare;
use crate::rollout::batch::IndexedGroup;
use crate::rollout::clock::Timer;

/// Whether the rollout may go on to the next group.
#[derive(Clone, Copy)]
pub(super) enum GroupProgress {
    Unfinished,
    Finished,
}

/// Whether the groups after this one have changes to make. If so, all of this group's instances
/// must be ready first, even those that the rollout leaves as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LaterGroups {
    HaveChanges,
    HaveNoChanges,
}

impl<'a> RolloutPass<'a> {
    /// Takes the group as far as it can go in this pass. A paused rollout only watches its updates.
    pub fn advance_group(
        &mut self,
        next: IndexedGroup<'a>,
        revision: &Revision,
        later: LaterGroups,
    ) -> Result<GroupProgress, Halt> {
        let Some(group) = self.group_state(next, revision)? else {
            return Ok(GroupProgress::Unfinished);
        };
        for instance in &group.instances {
            self.watch_instance(instance, &group.policy)?;
        }
        let queue = self.queue(&group);
        self.evaluate_canaries(&group, &queue);
        let progress = if self.is_rolling() {
            self.make_progress(&group, &queue, later)?
        } else {
            GroupProgress::Unfinished
        };
        self.hold_units(&group);
        self.record_zone_progress(&group);
        Ok(progress)
    }

    /// A rollout that has stalled does nothing, but what it has left down still fills its window.
    pub fn hold_stalled_group(&mut self, next: IndexedGroup<'a>, revision: &Revision) {
        match self.group_state(next, revision) {
            Ok(Some(group)) => self.hold_units(&group),
            // The group's state is not known, so it is taken to have no instance to spare.
            Ok(None) | Err(_) => self.forbid_stopping(next.group),
        }
    }

    fn make_progress(
        &mut self,
        group: &GroupState,
        queue: &[&InstanceState],
        later: LaterGroups,
    ) -> Result<GroupProgress, Halt> {
        let mut has_outdated_records = false;
        for instance in group.instances.iter().filter(|it| it.action == Action::Refresh) {
            has_outdated_records = true;
            if self.has_room_for(instance.units) {
                self.refresh_records(instance.units)?;
            }
        }
        if self.awaits_promotion(group) {
            return Ok(GroupProgress::Unfinished);
        }
        if self.provide_spare(group, queue)? == Spare::Awaited {
            return Ok(GroupProgress::Unfinished);
        }
        self.fill_window(group, queue)?;

        let has_writes = !self.edits.is_empty() || !self.staged.is_empty();
        if self.unproven_count(group) > 0 || has_outdated_records || has_writes {
            return Ok(GroupProgress::Unfinished);
        }
        match self.find_obstacle(group, queue, later) {
            Some(obstacle) => {
                self.wait_for(obstacle, group)?;
                Ok(GroupProgress::Unfinished)
            }
            // A global is finished in a later pass, once its shared record has been stored.
            None if group.is_staged() => {
                self.commit_staged_global(group)?;
                Ok(GroupProgress::Unfinished)
            }
            None if self.remove_spare(group) == Spare::Awaited => Ok(GroupProgress::Unfinished),
            None => Ok(GroupProgress::Finished),
        }
    }

    /// Says what keeps a group with nothing in flight from beginning more, or from being finished.
    fn find_obstacle(
        &self,
        group: &GroupState,
        queue: &[&InstanceState],
        later: LaterGroups,
    ) -> Option<String> {
        let must_be_up = |instance: &InstanceState| {
            // While others wait for their turn, any instance that is down fills the window.
            if !queue.is_empty() {
                return true;
            }
            !self.is_rolling_back() && (instance.is_updated || later == LaterGroups::HaveChanges)
        };
        if let Some(down) = group.instances.iter().find(|it| it.is_down() && must_be_up(it)) {
            return Some(down.condition.detail.clone());
        }
        let next = queue.first()?;
        Some(match self.job_in_the_way(next) {
            Some(job) => format!("{job} is in the middle of a run"),
            None => format!("{} is being moved", next.id),
        })
    }

    /// Shows the obstacle in the rollout's status, and gives up after `healthy_deadline`.
    fn wait_for(&mut self, obstacle: String, group: &GroupState) -> Result<(), Halt> {
        let timer = Timer::Blocked(self.rollout().request(), self.name.clone(), group.index);
        let limit = group.policy.healthy_deadline;
        if self.clock.has_elapsed(timer, limit) {
            let remedy =
                if group.declared.global { "drain its machine" } else { "`fleetctl ignore` it" };
            return Err(Halt::Blocked(format!(
                "nothing could be done safely for {limit:?}, as {obstacle}; mend it or {remedy}, and resume"
            )));
        }
        self.stack.rollout.obstacle.get_or_insert(obstacle);
        Ok(())
    }

    /// Gives a global's shared record the version that every machine now has.
    fn commit_staged_global(&mut self, group: &GroupState) -> Result<(), Halt> {
        let Some(global) = group.declared.instances.first() else { return Ok(()) };
        self.stack.unverified.retain(|id| id.unit != global.main.name);
        self.warn_of_absent_machines(global, &group.versions_to_stage);
        self.write_instance(global)
    }

    /// Tells placement which of the group's units it must not move or stop.
    fn hold_units(&mut self, group: &GroupState) {
        if self.down_count(group) >= group.max_unavailable {
            self.forbid_stopping(group.declared);
        }
        for InstanceState { id, units, .. } in &group.instances {
            // Moving one that is about to be put back would only start the bad version elsewhere.
            let is_suspect = self.is_rolling() && self.stack.unverified.contains(id);
            let update = self.rollout().in_flight.get(id);
            let is_updating = update.is_some_and(|update| update.phase != UpdatePhase::Proven);
            if is_suspect || is_updating {
                self.holds.updating.extend(units.changes().map(|change| change.name.clone()));
            }
        }
    }

    /// Keeps placement from stopping any of the group's units in order to move it.
    fn forbid_stopping(&mut self, group: &Group) {
        self.holds.needed.extend(group.changes().map(|change| change.name.clone()));
    }

    /// Replaces the group's rows in the table that `rollout status` shows.
    fn record_zone_progress(&mut self, group: &GroupState) {
        let name = &group.declared.name;
        let rollout = &mut self.stack.rollout;
        let mut by_zone = BTreeMap::new();
        for instance in group.instances.iter().filter(|instance| instance.is_affected) {
            let row = by_zone.entry(&instance.zone).or_insert_with(|| ZoneProgress {
                group: name.clone(),
                zone: instance.zone.clone(),
                done: 0,
                in_flight: 0,
                total: 0,
            });
            row.total += 1;
            match rollout.in_flight.get(&instance.id).map(|update| update.phase) {
                None if instance.action.affects_machine() => {}
                None | Some(UpdatePhase::Proven) => row.done += 1,
                Some(_) => row.in_flight += 1,
            }
        }
        let rows = &mut rollout.progress;
        let position = rows.iter().position(|row| row.group == *name).unwrap_or(rows.len());
        rows.retain(|row| row.group != *name);
        rows.splice(position..position, by_zone.into_values());
    }
}
