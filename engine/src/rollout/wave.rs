//! One group's progress: surplus first, then canaries, then a window that slides zone by zone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fleet_model::Global;
use fleet_model::stack::{Flight, Gate, Group, Leg, Promote, State, Tally};

use super::clock::Timer;
use super::condition::Health;
use super::run::{Run, Trouble};
use super::survey::{Need, Seat, whole};

struct Wave<'a> {
    index: u32,
    group: &'a Group,
    seats: Vec<Seat<'a>>,
    /// What each machine is given, if the group is a global that is rolling.
    versions: Vec<Global>,
    window: usize,
    /// None going back.
    canaries: usize,
}

impl<'a> Run<'a> {
    /// Says whether the group is finished. With `leads_on`, later groups are waiting for it.
    pub fn advance_group(
        &mut self,
        index: u32,
        group: &'a Group,
        leads_on: bool,
    ) -> Result<bool, Trouble> {
        let is_rolling = self.rollout().state == State::Rolling;
        let Some(wave) = self.wave(index, group)? else { return Ok(false) };
        wave.seats.iter().try_for_each(|seat| self.follow(seat, &group.policy))?;
        let queue = self.queue(&wave);
        self.judge_canaries(&wave, &queue);
        let is_finished = is_rolling && self.proceed(&wave, &queue, leads_on)?;
        self.hold(&wave);
        self.count(&wave);
        Ok(is_finished)
    }

    /// A rollout that has stalled does nothing, but what it has left down still fills its window.
    pub fn guard_group(&mut self, index: u32, group: &'a Group) {
        match self.wave(index, group) {
            Ok(Some(wave)) => self.hold(&wave),
            _ => self.holds.needed.extend(group.changes().map(|change| change.name.clone())),
        }
    }

    /// `None` while a global is being made ready to roll.
    fn wave(&mut self, index: u32, group: &'a Group) -> Result<Option<Wave<'a>>, Trouble> {
        let (mut seats, mut versions) = (Vec::new(), Vec::new());
        for instance in &group.instances {
            match self.need(instance)? {
                Need::Update | Need::Create if group.global => {
                    if self.rollout().state == State::Rolling && self.open_stage(instance)? {
                        return Ok(None);
                    }
                    versions = self.versions_to_stage(instance)?;
                    seats.extend(self.machine_seats(group, instance, &versions));
                }
                Need::Nothing
                    if group.global
                        && self.scene.cluster.globals.contains_key(&instance.main.name) =>
                {
                    seats.extend(self.machine_seats(group, instance, &[]));
                }
                need => {
                    let (flights, own) = (&mut self.stack.rollout.flights, whole(instance));
                    if group.global {
                        flights.retain(|slot, _| slot.unit != own.unit || *slot == own);
                    }
                    seats.push(self.seat(group, instance, need));
                }
            }
        }
        let size = match group.global {
            true => seats.iter().filter(|seat| seat.is_concerned).count(),
            false => group
                .instances
                .iter()
                .filter(|instance| self.target(&instance.main).is_some())
                .count(),
        };
        let size = if size == 0 { seats.len() } else { size };
        let canaries = if self.rollout().back { 0 } else { group.policy.canaries.of(size) };
        Ok(Some(Wave {
            index,
            group,
            seats,
            versions,
            window: group.policy.max_in_flight.of(size),
            canaries,
        }))
    }

    fn flights<'w>(&'w self, wave: &'w Wave) -> impl Iterator<Item = &'w Flight> {
        wave.seats.iter().filter_map(|seat| self.rollout().flights.get(&seat.slot))
    }

    fn in_flight(&self, wave: &Wave) -> usize {
        self.flights(wave).filter(|flight| flight.leg != Leg::Proven).count()
    }

    /// Instances that should be ready and are not, whatever the cause. Those that this pass has
    /// begun are among them.
    fn down(&self, wave: &Wave) -> usize {
        let is_begun = |seat: &Seat| {
            seat.need.takes_a_flight() && self.rollout().flights.contains_key(&seat.slot)
        };
        wave.seats.iter().filter(|seat| seat.is_down() || is_begun(seat)).count()
    }

    /// The instances that have yet to begin, in order.
    fn queue<'w>(&self, wave: &'w Wave<'a>) -> Vec<&'w Seat<'a>> {
        let is_waiting = |seat: &&Seat| {
            seat.need.takes_a_flight() && !self.rollout().flights.contains_key(&seat.slot)
        };
        let mut queue: Vec<_> = wave.seats.iter().filter(is_waiting).collect();
        if self.rollout().back {
            queue.reverse();
        }
        queue.sort_by_key(|seat| {
            let zone = if self.rollout().back { Err(Reverse(&seat.zone)) } else { Ok(&seat.zone) };
            (seat.need, zone, !self.stack.unverified.contains(&seat.slot), !seat.is_down())
        });
        queue
    }

    fn is_testing(&self, wave: &Wave) -> bool {
        wave.canaries > 0 && !self.rollout().gates.contains_key(&wave.index)
    }

    fn judge_canaries(&mut self, wave: &Wave, queue: &[&Seat]) {
        let Some(first) = self.flights(wave).next().filter(|_| self.in_flight(wave) == 0) else {
            return;
        };
        let are_all = self.flights(wave).count() >= wave.canaries
            || queue.iter().all(|seat| seat.zone != first.zone);
        if self.is_testing(wave) && are_all {
            let is_manual = wave.group.policy.promote == Promote::Manual;
            self.stack
                .rollout
                .gates
                .insert(wave.index, if is_manual { Gate::AwaitingPromotion } else { Gate::Open });
        }
        if self.rollout().gates.get(&wave.index) == Some(&Gate::Open) {
            wave.seats.iter().for_each(|seat| _ = self.stack.rollout.flights.remove(&seat.slot));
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
        if self.rollout().gates.get(&wave.index) == Some(&Gate::AwaitingPromotion) {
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
            (None, Some(seat)) => format!("{} is being moved", seat.slot),
            (None, None) => {
                let staged = wave.group.instances.first().filter(|_| !wave.versions.is_empty());
                self.stack
                    .unverified
                    .retain(|slot| staged.is_none_or(|instance| slot.unit != instance.main.name));
                return staged.map_or(Ok(true), |instance| self.write(instance).map(|()| false));
            }
        };
        let (timer, limit) = (
            Timer::Blocked(self.rollout().request(), self.name.clone(), wave.index),
            wave.group.policy.healthy_deadline,
        );
        if self.clock.has_run(timer, limit) {
            return Err(Trouble::Stuck(format!(
                "nothing could be done safely for {limit:?}, as {obstacle}; mend it or `fleetctl ignore` it, and resume"
            )));
        }
        self.stack.rollout.obstacle.get_or_insert(obstacle);
        Ok(false)
    }

    fn fill_window(&mut self, wave: &Wave, queue: &[&Seat]) -> Result<(), Trouble> {
        let Some(first) = queue.first() else { return Ok(()) };
        let is_removing = first.need == Need::Remove;
        let zone = match self.flights(wave).next() {
            Some(flight) if (flight.leg == Leg::Removing) != is_removing => return Ok(()),
            Some(flight) if self.is_testing(wave) => flight.zone.clone(),
            Some(flight) if flight.zone != first.zone => return Ok(()),
            _ => first.zone.clone(),
        };
        let peers = queue.iter().filter(|seat| (seat.need == Need::Remove) == is_removing);
        for seat in
            peers.clone().skip_while(|seat| seat.zone != zone).take_while(|seat| seat.zone == zone)
        {
            let has_enough_canaries = !is_removing
                && self.is_testing(wave)
                && self.flights(wave).count() >= wave.canaries;
            if self.in_flight(wave) >= wave.window
                || has_enough_canaries
                || !self.has_room_for(seat.instance)
            {
                return Ok(());
            }
            let may_be_serving = seat.need == Need::Update
                && matches!(seat.condition.health, Health::Ready | Health::Pending);
            if !self.is_moving(seat)
                && (!may_be_serving || self.down(wave) - usize::from(seat.is_down()) < wave.window)
            {
                self.begin(wave, seat)?;
            }
        }
        // What is broken in a later zone fills the window, and only its update can free it.
        let mut broken =
            peers.filter(|seat| seat.condition.health.is_broken() && !self.is_moving(seat));
        match broken
            .next()
            .filter(|seat| self.in_flight(wave) == 0 && self.has_room_for(seat.instance))
        {
            Some(seat) => self.begin(wave, seat),
            None => Ok(()),
        }
    }

    /// The move of one that has never been ready may never end, so that is not waited for.
    fn is_moving(&self, seat: &Seat) -> bool {
        if seat.is_down() && self.stack.unverified.contains(&seat.slot) {
            return false;
        }
        let mut steps =
            self.scene.cluster.operations.values().flat_map(|(_, steps)| steps.values());
        steps.any(|step| {
            step.stage.is_in_flight()
                && seat.instance.changes().any(|change| step.units.contains(&change.name))
        })
    }

    fn begin(&mut self, wave: &Wave, seat: &Seat) -> Result<(), Trouble> {
        let Seat { slot, instance, condition, .. } = seat;
        let was_up = matches!(condition.health, Health::Ready | Health::Pending);
        match &slot.machine {
            Some(machine) => self
                .staged
                .extend(wave.versions.iter().map(|global| (machine.clone(), global.clone()))),
            None => self.write(instance)?,
        }
        if was_up && slot.machine.is_none() && seat.need == Need::Update {
            self.check_fit(instance)?;
        }
        let leg = match seat.need {
            Need::Remove => Leg::Removing,
            _ if self.is_testing(wave) => Leg::Canary,
            _ => Leg::Updating,
        };
        let rollout = &mut self.stack.rollout;
        if condition.health.is_broken()
            && !rollout.back
            && !seat.is_touched
            && instance.main.before.is_some()
        {
            rollout.were_down.insert(slot.clone());
        }
        rollout
            .flights
            .insert(slot.clone(), Flight { leg, zone: seat.zone.clone(), was_up, seen: None });
        self.stack.unverified.remove(slot);
        Ok(())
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
                    .flights
                    .get(slot)
                    .is_some_and(|flight| flight.leg != Leg::Proven)
            {
                self.holds.updating.extend(instance.changes().map(|change| change.name.clone()));
            }
        }
    }

    fn count(&mut self, wave: &Wave) {
        let (group, rollout) = (&wave.group.name, &mut self.stack.rollout);
        let mut by_zone = BTreeMap::new();
        for Seat { slot, zone, need, .. } in wave.seats.iter().filter(|seat| seat.is_concerned) {
            let leg = rollout.flights.get(slot).map(|flight| flight.leg);
            let tally = by_zone.entry(zone).or_insert_with(|| Tally {
                group: group.clone(),
                zone: zone.clone(),
                done: 0,
                in_flight: 0,
                total: 0,
            });
            tally.total += 1;
            match leg {
                None if need.takes_a_flight() => {}
                None | Some(Leg::Proven) => tally.done += 1,
                Some(_) => tally.in_flight += 1,
            }
        }
        let at = rollout
            .tallies
            .iter()
            .position(|tally| tally.group == *group)
            .unwrap_or(rollout.tallies.len());
        rollout.tallies.retain(|tally| tally.group != *group);
        rollout.tallies.splice(at..at, by_zone.into_values());
    }
}

impl Seat<'_> {
    fn is_down(&self) -> bool {
        self.condition.health.is_down() && !matches!(self.need, Need::Remove | Need::Exempt)
    }
}
