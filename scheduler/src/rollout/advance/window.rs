//! Chooses the instances whose updates begin now.
//!
//! The *window* is the group's `max_in_flight`. Every instance that is down takes up a place in it,
//! whether or not the rollout is the cause.

use std::cmp::Ordering;

use fleet_model::UnitName;
use fleet_model::stack::{InFlight, UpdatePhase};

use super::action::Action;
use super::group::GroupState;
use super::instances::InstanceState;
use super::pass::{Halt, RolloutPass};
use super::readiness::Readiness;
use crate::rollout::clock::Timer;

impl<'a> RolloutPass<'a> {
    /// Counts the instances that should be ready and are not, whatever the cause. Those whose updates
    /// this pass has begun are among them, though their machines still report them as ready.
    pub fn down_count(&self, group: &GroupState) -> usize {
        let has_just_begun = |instance: &InstanceState| {
            instance.action.affects_machine() && self.is_in_flight(instance)
        };
        group.instances.iter().filter(|it| it.is_down() || has_just_begun(it)).count()
    }

    /// The instances whose updates have yet to begin, in the order in which they will.
    pub fn queue<'g>(&self, group: &'g GroupState<'a>) -> Vec<&'g InstanceState<'a>> {
        let is_waiting = |instance: &&InstanceState| {
            instance.action.affects_machine() && !self.is_in_flight(instance)
        };
        let mut queue: Vec<_> = group.instances.iter().filter(is_waiting).collect();
        if self.is_rolling_back() {
            queue.reverse();
        }
        // The sort is stable, so equals keep the revision's order, or its reverse.
        queue.sort_by(|one, other| self.compare_turns(one, other));
        queue
    }

    /// Orders instances by action and then by zone. Within a zone, those go first that were changed
    /// and never seen ready, and then those that are down, because they have the least to lose.
    fn compare_turns(&self, one: &InstanceState, other: &InstanceState) -> Ordering {
        let by_zone = || {
            let by_name = one.zone.cmp(&other.zone);
            if self.is_rolling_back() { by_name.reverse() } else { by_name }
        };
        let unverified_first = || self.is_unverified(other).cmp(&self.is_unverified(one));
        let down_first = || other.is_down().cmp(&one.is_down());
        let by_action = one.action.cmp(&other.action);
        by_action.then_with(by_zone).then_with(unverified_first).then_with(down_first)
    }

    /// Begins as many of the queue's updates as the window has room for.
    pub fn fill_window(
        &mut self,
        group: &GroupState,
        queue: &[&InstanceState],
    ) -> Result<(), Halt> {
        for instance in self.next_in_turn(group, queue) {
            if self.is_at_limit(group, instance) {
                return Ok(());
            }
            if !self.is_moving(instance)
                && self.can_spare(group, instance)
                && !self.waits_for_job(group, instance)
            {
                self.begin_update(group, instance)?;
            }
        }
        self.begin_broken_out_of_turn(group, queue)
    }

    /// Those of the queue that go with what is in flight: the same phase, in the same zone.
    fn next_in_turn<'g>(
        &self,
        group: &GroupState,
        queue: &[&'g InstanceState<'g>],
    ) -> Vec<&'g InstanceState<'g>> {
        let Some(first) = queue.first() else { return Vec::new() };
        let phase = self.first_phase(group, first);
        let zone =
            match self.updates_in_flight(group).next() {
                None => &first.zone,
                // Further canaries join the first one, in its zone.
                Some(InFlight {
                    phase: UpdatePhase::Canary | UpdatePhase::Proven, zone, ..
                }) if phase == UpdatePhase::Canary => zone,
                Some(update) if update.phase == phase && update.zone == first.zone => &first.zone,
                // Another phase or zone must finish first.
                Some(_) => return Vec::new(),
            };
        let in_phase = queue.iter().copied().filter(|it| self.first_phase(group, it) == phase);
        let from_zone = in_phase.skip_while(|instance| instance.zone != *zone);
        from_zone.take_while(|instance| instance.zone == *zone).collect()
    }

    /// Whether the instance, and all after it, must wait for a later pass.
    fn is_at_limit(&self, group: &GroupState, instance: &InstanceState) -> bool {
        let limit = match instance.action {
            Action::Remove | Action::Create => group.max_created_or_removed,
            _ => group.max_unavailable,
        };
        let is_canary = self.first_phase(group, instance) == UpdatePhase::Canary;
        self.unproven_count(group) >= limit
            || (is_canary && self.has_enough_canaries(group))
            || !self.has_room_for(instance.units)
    }

    /// Whether the group stays within its window if the instance is stopped.
    fn can_spare(&self, group: &GroupState, instance: &InstanceState) -> bool {
        let is_needed = instance.action != Action::Remove
            && instance.may_be_serving()
            && !self.has_nothing_to_lose(instance);
        if !is_needed {
            return true;
        }
        let others_down = self.down_count(group) - usize::from(instance.is_down());
        others_down < group.max_unavailable
    }

    /// What is broken in a later zone fills the window, and only its own update can free it. So if
    /// nothing else could begin, one broken instance goes ahead of its turn.
    fn begin_broken_out_of_turn(
        &mut self,
        group: &GroupState,
        queue: &[&InstanceState],
    ) -> Result<(), Halt> {
        if self.unproven_count(group) > 0 || queue.iter().any(|it| it.action == Action::Remove) {
            return Ok(());
        }
        for instance in queue {
            if self.has_nothing_to_lose(instance)
                && !self.is_moving(instance)
                && self.has_room_for(instance.units)
                && !self.waits_for_job(group, instance)
            {
                return self.begin_update(group, instance);
            }
        }
        Ok(())
    }

    fn is_in_flight(&self, instance: &InstanceState) -> bool {
        self.rollout().in_flight.contains_key(&instance.id)
    }

    /// Whether a rollout has changed the instance, and stopped watching before it was ready.
    fn is_unverified(&self, instance: &InstanceState) -> bool {
        self.stack.unverified.contains(&instance.id)
    }

    /// Whether the instance was changed, and is still not ready.
    fn has_hung(&self, instance: &InstanceState) -> bool {
        instance.is_down() && self.is_unverified(instance)
    }

    /// Whether the instance serves nobody, so that updating it can do no harm.
    fn has_nothing_to_lose(&self, instance: &InstanceState) -> bool {
        instance.condition.readiness.is_broken() || self.has_hung(instance)
    }

    /// Whether the update must wait for a move. The move of an instance that has hung may never end,
    /// so that one is not waited for.
    fn is_moving(&self, instance: &InstanceState) -> bool {
        if self.has_hung(instance) {
            return false;
        }
        let operations = self.input.cluster.operations.values();
        let mut moves = operations.flat_map(|(_, steps)| steps.values());
        moves.any(|step| {
            step.stage.is_in_flight()
                && instance.units.changes().any(|change| step.units.contains(&change.name))
        })
    }

    /// A job in the middle of a run that the instance's update would stop.
    pub fn job_in_the_way<'i>(&self, instance: &'i InstanceState) -> Option<&'i UnitName> {
        let changes = instance.units.changes();
        let stopped = changes.filter(|change| {
            // A run that the leader has begun keeps its version, so only a removal stops it.
            let has_run = self.input.cluster.job(&change.name).running_on().is_some();
            let outlasts_update = has_run && self.active_target(change).is_some();
            (change.has_effect() || self.rollout().restarts()) && !outlasts_update
        });
        let mut names = stopped.map(|change| &change.name);
        names.find(|name| instance.condition.running_jobs.contains(name))
    }

    /// A job has `healthy_deadline` to finish, unless it is of a version that is being given up.
    fn waits_for_job(&mut self, group: &GroupState, instance: &InstanceState) -> bool {
        if self.job_in_the_way(instance).is_none() || self.has_hung(instance) {
            return false;
        }
        let timer = Timer::JobRunning(self.rollout().request(), instance.id.clone());
        !self.clock.has_elapsed(timer, group.policy.healthy_deadline)
    }

    /// Changes the instance's records and notes it as in flight. Both are in one write, so that no
    /// leader repeats or skips an instance.
    fn begin_update(&mut self, group: &GroupState, instance: &InstanceState) -> Result<(), Halt> {
        if let Some(job) = self.job_in_the_way(instance) {
            self.stack.rollout.warn(format!("the run of {job} was cut short"));
        }
        if group.declared.global
            && instance.action == Action::Remove
            && let Some(global) = group.declared.instances.first()
        {
            self.warn_of_absent_machines(global, &group.versions_to_stage);
        }
        if let Some(machine) = &instance.id.machine {
            self.stage_on(machine, &group.versions_to_stage);
        } else {
            self.write_instance(instance.units)?;
            if instance.action == Action::Update && instance.may_be_serving() {
                self.check_finds_machine(instance.units)?;
            }
        }
        self.note_in_flight(group, instance);
        Ok(())
    }

    /// Records the update, and whether the instance was up before it. That decides how much is
    /// expected of the instance afterwards.
    fn note_in_flight(&mut self, group: &GroupState, instance: &InstanceState) {
        let id = &instance.id;
        let phase = self.first_phase(group, instance);
        let had_nothing_to_lose = self.has_nothing_to_lose(instance);
        let is_retry = self.stack.unverified.remove(id);
        if id.machine.is_none() {
            // A global's shared record replaces whatever single machines were given.
            self.stack.unverified.retain(|other| other.unit != id.unit);
        }

        // A refusal that the first try brought about is no excuse in the second.
        let was_refused = instance.condition.readiness == Readiness::Refused && !is_retry;
        let rollout = &mut self.stack.rollout;
        if (had_nothing_to_lose || was_refused) && !rollout.back && !instance.is_updated {
            rollout.were_down.insert(id.clone());
        }
        let was_up = instance.may_be_serving() || (is_retry && !rollout.were_down.contains(id));
        let update = InFlight { phase, zone: instance.zone.clone(), was_up, seen: None };
        rollout.in_flight.insert(id.clone(), update);
    }
}
