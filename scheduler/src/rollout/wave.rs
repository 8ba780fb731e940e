//! One group's progress: canaries, then a window that slides zone by zone.

use std::collections::BTreeMap;

use fleet_model::Global;
use fleet_model::stack::{
    CanaryGate, Group, InFlight, Policy, Promote, Purpose, State, UnitTarget, UpdatePhase,
    ZoneProgress,
};

use super::clock::Timer;
use super::condition::Health;
use super::run::{Run, Trouble};
use super::survey::{Need, Seat, runs_alike, whole};

pub(super) struct Wave<'a> {
    pub index: u32,
    pub group: &'a Group,
    pub policy: Policy,
    pub seats: Vec<Seat<'a>>,
    /// What each machine is given, if the group is a global that is rolling.
    pub versions: Vec<Global>,
    /// How many may be down. A percentage is of those that serve both before and after.
    pub window: usize,
    /// How many may be coming or going at once.
    pub breadth: usize,
    /// How many instances go first as canaries. A rollback and an undo have none.
    pub canaries: usize,
}

impl<'a> Run<'a> {
    /// Says whether the group is finished. With `leads_on`, later groups are waiting for it.
    pub fn advance_group(
        &mut self,
        index: u32,
        group: &'a Group,
        policy: Policy,
        leads_on: bool,
    ) -> Result<bool, Trouble> {
        let Some(wave) = self.wave(index, group, policy)? else { return Ok(false) };
        wave.seats.iter().try_for_each(|seat| self.follow(seat, &wave.policy))?;
        let queue = self.queue(&wave);
        self.judge_canaries(&wave, &queue);
        let is_finished =
            self.rollout().state == State::Rolling && self.proceed(&wave, &queue, leads_on)?;
        self.hold(&wave);
        self.count(&wave);
        Ok(is_finished)
    }

    /// A rollout that has stalled does nothing, but what it has left down still fills its window.
    pub fn guard_group(&mut self, index: u32, group: &'a Group, policy: Policy) {
        match self.wave(index, group, policy) {
            Ok(Some(wave)) => self.hold(&wave),
            _ => self.holds.needed.extend(group.changes().map(|change| change.name.clone())),
        }
    }

    /// `None` while a global is being made ready to roll.
    fn wave(
        &mut self,
        index: u32,
        group: &'a Group,
        policy: Policy,
    ) -> Result<Option<Wave<'a>>, Trouble> {
        let (mut seats, mut versions) = (Vec::new(), Vec::new());
        for instance in &group.instances {
            match self.need(instance)? {
                Need::Update | Need::Create if group.global => {
                    versions = self.versions_to_stage(instance)?;
                    self.check_reach(&versions)?;
                    if self.rollout().state == State::Rolling && self.open_stage(instance)? {
                        return Ok(None);
                    }
                    seats.extend(self.machine_seats(&policy, instance, &versions));
                }
                Need::Nothing
                    if group.global
                        && self.scene.cluster.globals.contains_key(&instance.main.name) =>
                {
                    seats.extend(self.machine_seats(&policy, instance, &[]));
                }
                need => {
                    let (in_flight, own) = (&mut self.stack.rollout.in_flight, whole(instance));
                    if group.global {
                        in_flight.retain(|slot, _| slot.unit != own.unit || *slot == own);
                    }
                    seats.push(self.seat(&policy, instance, need));
                }
            }
        }
        let counted = seats
            .iter()
            .filter(|seat| seat.is_concerned || seat.condition.health != Health::Absent);
        let stays = |seat: &&Seat| {
            let main = &seat.instance.main;
            seat.need != Need::Exempt
                && [&main.before, &main.after]
                    .into_iter()
                    .all(|side| side.as_ref().is_some_and(UnitTarget::is_active))
        };
        let (all, staying) = (counted.clone().count(), counted.filter(stays).count());
        let size = if staying == 0 { all } else { staying };
        let canaries = if self.goes_back() { 0 } else { policy.canaries.of(size) };
        let [window, breadth] = [size, all].map(|size| policy.max_in_flight.of(size));
        Ok(Some(Wave { index, group, policy, seats, versions, window, breadth, canaries }))
    }

    /// Whether it returns to a version that has run before, which needs no canaries. The children
    /// of a stack that is undone go back with it. An operator may still ask for canaries.
    fn goes_back(&self) -> bool {
        let catalog = self.scene.catalog;
        let revision = catalog.revision(self.name, self.rollout().revision);
        let asks_for_canaries = revision.is_some_and(|it| it.pace.contains_key("canaries"));
        let is_undo = self.cause().is_some_and(|cause| cause.purpose == Purpose::Undo);
        self.rollout().back || (is_undo && !asks_for_canaries)
    }

    /// Warns of each machine that has missed its turn at a global because it is away.
    pub fn name_absent_machines(&mut self, wave: &Wave) {
        let cluster = self.scene.cluster;
        let Some(instance) = wave.group.instances.first() else { return };
        for machine in cluster.absent_machines() {
            let has = |wanted: &Global| {
                let given = cluster.global_on(&wanted.unit.spec.name, machine);
                given.is_some_and(|given| runs_alike(&given.unit, &wanted.unit))
            };
            if wave.versions.is_empty() || !wave.versions.iter().all(has) {
                self.stack.rollout.warn(machine.missed_change_to(&instance.main.name));
            }
        }
    }

    pub fn updates_in_flight<'w>(&'w self, wave: &'w Wave) -> impl Iterator<Item = &'w InFlight> {
        wave.seats.iter().filter_map(|seat| self.rollout().in_flight.get(&seat.slot))
    }

    pub fn in_flight(&self, wave: &Wave) -> usize {
        self.updates_in_flight(wave).filter(|flight| flight.phase != UpdatePhase::Proven).count()
    }

    pub fn is_testing(&self, wave: &Wave) -> bool {
        wave.canaries > 0 && !self.rollout().gates.contains_key(&wave.index)
    }

    fn judge_canaries(&mut self, wave: &Wave, queue: &[&Seat]) {
        let Some(first) = self.updates_in_flight(wave).next().filter(|_| self.in_flight(wave) == 0)
        else {
            return;
        };
        let are_all = self.updates_in_flight(wave).count() >= wave.canaries
            || queue.iter().all(|seat| seat.zone != first.zone || seat.need == Need::Retire);
        if self.is_testing(wave) && are_all {
            let is_manual = wave.policy.promote == Promote::Manual;
            self.stack.rollout.gates.insert(
                wave.index,
                if is_manual { CanaryGate::AwaitingPromotion } else { CanaryGate::Open },
            );
        }
        if self.rollout().gates.get(&wave.index) == Some(&CanaryGate::Open) {
            wave.seats.iter().for_each(|seat| _ = self.stack.rollout.in_flight.remove(&seat.slot));
        }
    }

    /// Says whether the group is finished.
    fn proceed(&mut self, wave: &Wave, queue: &[&Seat], leads_on: bool) -> Result<bool, Trouble> {
        let stale: Vec<_> = wave.seats.iter().filter(|seat| seat.need == Need::Refresh).collect();
        for seat in &stale {
            if self.has_room_for(seat.instance) {
                self.refresh(seat.instance)?;
            }
        }
        if self.rollout().gates.get(&wave.index) == Some(&CanaryGate::AwaitingPromotion) {
            return Ok(false);
        }
        self.fill_window(wave, queue)?;
        if self.in_flight(wave) > 0
            || !stale.is_empty()
            || !self.edits.is_empty()
            || !self.staged.is_empty()
        {
            return Ok(false);
        }
        let is_awaited = |seat: &&Seat| {
            seat.is_down()
                && (!queue.is_empty() || (!self.rollout().back && (seat.is_touched || leads_on)))
        };
        let obstacle = match (wave.seats.iter().find(is_awaited), queue.first()) {
            (Some(seat), _) => seat.condition.detail.clone(),
            (None, Some(seat)) => match self.job_in_the_way(seat) {
                Some(job) => format!("{job} is in the middle of a run"),
                None => format!("{} is being moved", seat.slot),
            },
            (None, None) => {
                let staged = wave.group.instances.first().filter(|_| !wave.versions.is_empty());
                self.stack
                    .unverified
                    .retain(|slot| staged.is_none_or(|instance| slot.unit != instance.main.name));
                if staged.is_some() {
                    self.name_absent_machines(wave);
                }
                return staged.map_or(Ok(true), |instance| self.write(instance).map(|()| false));
            }
        };
        let (timer, limit) = (
            Timer::Blocked(self.rollout().request(), self.name.clone(), wave.index),
            wave.policy.healthy_deadline,
        );
        let remedy = if wave.group.global { "drain its machine" } else { "`fleetctl ignore` it" };
        if self.clock.has_run(timer, limit) {
            return Err(Trouble::Stuck(format!(
                "nothing could be done safely for {limit:?}, as {obstacle}; mend it or {remedy}, and resume"
            )));
        }
        self.stack.rollout.obstacle.get_or_insert(obstacle);
        Ok(false)
    }

    fn hold(&mut self, wave: &Wave) {
        if self.down(wave) >= wave.window {
            self.holds.needed.extend(wave.group.changes().map(|change| change.name.clone()));
        }
        for Seat { slot, instance, .. } in &wave.seats {
            // Moving one that is about to be put back would only start the bad version elsewhere.
            let is_suspect =
                self.rollout().state == State::Rolling && self.stack.unverified.contains(slot);
            if is_suspect
                || self
                    .stack
                    .rollout
                    .in_flight
                    .get(slot)
                    .is_some_and(|flight| flight.phase != UpdatePhase::Proven)
            {
                self.holds.updating.extend(instance.changes().map(|change| change.name.clone()));
            }
        }
    }

    fn count(&mut self, wave: &Wave) {
        let (group, rollout) = (&wave.group.name, &mut self.stack.rollout);
        let mut by_zone = BTreeMap::new();
        for Seat { slot, zone, need, .. } in wave.seats.iter().filter(|seat| seat.is_concerned) {
            let phase = rollout.in_flight.get(slot).map(|flight| flight.phase);
            let tally = by_zone.entry(zone).or_insert_with(|| ZoneProgress {
                group: group.clone(),
                zone: zone.clone(),
                done: 0,
                in_flight: 0,
                total: 0,
            });
            tally.total += 1;
            match phase {
                None if need.takes_a_flight() => {}
                None | Some(UpdatePhase::Proven) => tally.done += 1,
                Some(_) => tally.in_flight += 1,
            }
        }
        let at = rollout
            .progress
            .iter()
            .position(|tally| tally.group == *group)
            .unwrap_or(rollout.progress.len());
        rollout.progress.retain(|tally| tally.group != *group);
        rollout.progress.splice(at..at, by_zone.into_values());
    }
}
