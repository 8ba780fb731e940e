//! Which instances may begin now.

use std::cmp::Reverse;

use fleet_model::UnitName;
use fleet_model::stack::{InFlight, UpdatePhase};

use super::clock::Timer;
use super::condition::Health;
use super::run::{Run, Trouble};
use super::survey::{Need, Seat};
use super::wave::Wave;

impl<'a> Run<'a> {
    /// Instances that should be ready and are not, whatever the cause. Those that this pass has
    /// begun are among them.
    pub fn down(&self, wave: &Wave) -> usize {
        let is_begun = |seat: &Seat| {
            seat.need.takes_a_flight() && self.rollout().in_flight.contains_key(&seat.slot)
        };
        wave.seats.iter().filter(|seat| seat.is_down() || is_begun(seat)).count()
    }

    /// The instances that have yet to begin, in order.
    pub fn queue<'w>(&self, wave: &'w Wave<'a>) -> Vec<&'w Seat<'a>> {
        let is_waiting = |seat: &&Seat| {
            seat.need.takes_a_flight() && !self.rollout().in_flight.contains_key(&seat.slot)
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

    pub fn fill_window(&mut self, wave: &Wave, queue: &[&Seat]) -> Result<(), Trouble> {
        for seat in self.next_in_turn(wave, queue) {
            let limit = if matches!(seat.need, Need::Remove | Need::Create) {
                wave.breadth
            } else {
                wave.window
            };
            let has_enough_canaries = self.phase(wave, seat) == UpdatePhase::Canary
                && self.updates_in_flight(wave).count() >= wave.canaries;
            if self.in_flight(wave) >= limit
                || has_enough_canaries
                || !self.has_room_for(seat.instance)
            {
                return Ok(());
            }
            let may_be_serving = seat.need != Need::Remove && seat.was_up() && !self.is_spent(seat);
            if !self.is_moving(seat)
                && (!may_be_serving || self.down(wave) - usize::from(seat.is_down()) < wave.window)
                && !self.awaits_job(wave, seat)
            {
                self.begin(wave, seat)?;
            }
        }
        // What is broken in a later zone fills the window, and only its update can free it.
        let is_stuck =
            self.in_flight(wave) == 0 && queue.iter().all(|seat| seat.need != Need::Remove);
        let spent = queue.iter().find(|seat| {
            is_stuck
                && self.is_spent(seat)
                && !self.is_moving(seat)
                && self.has_room_for(seat.instance)
                && !self.awaits_job(wave, seat)
        });
        spent.map_or(Ok(()), |seat| self.begin(wave, seat))
    }

    /// Those of the queue that go with what is in flight: the same kind of work, in the same zone.
    fn next_in_turn<'w>(&self, wave: &Wave, queue: &[&'w Seat<'w>]) -> Vec<&'w Seat<'w>> {
        let Some(first) = queue.first() else { return Vec::new() };
        let phase = self.phase(wave, first);
        let zone =
            match self.updates_in_flight(wave).next() {
                Some(InFlight {
                    phase: UpdatePhase::Canary | UpdatePhase::Proven, zone, ..
                }) if phase == UpdatePhase::Canary => zone,
                Some(flight) if flight.phase != phase || flight.zone != first.zone => {
                    return Vec::new();
                }
                _ => &first.zone,
            };
        let peers = queue.iter().copied().filter(|seat| self.phase(wave, seat) == phase);
        peers.skip_while(|seat| seat.zone != *zone).take_while(|seat| seat.zone == *zone).collect()
    }

    fn phase(&self, wave: &Wave, seat: &Seat) -> UpdatePhase {
        match seat.need {
            Need::Remove => UpdatePhase::Removing,
            Need::Update | Need::Create if self.is_testing(wave) => UpdatePhase::Canary,
            _ => UpdatePhase::Updating,
        }
    }

    /// It was changed, and has not been ready since.
    fn has_hung(&self, seat: &Seat) -> bool {
        seat.is_down() && self.stack.unverified.contains(&seat.slot)
    }

    /// Whether there is nothing to lose by updating it.
    fn is_spent(&self, seat: &Seat) -> bool {
        seat.condition.health.is_broken() || self.has_hung(seat)
    }

    /// The move of one that has hung may never end, so that is not waited for.
    fn is_moving(&self, seat: &Seat) -> bool {
        let mut steps =
            self.scene.cluster.operations.values().flat_map(|(_, steps)| steps.values());
        !self.has_hung(seat)
            && steps.any(|step| {
                step.stage.is_in_flight()
                    && seat.instance.changes().any(|change| step.units.contains(&change.name))
            })
    }

    /// A job in the middle of a run that the instance's update would stop.
    pub fn job_in_the_way<'s>(&self, seat: &'s Seat) -> Option<&'s UnitName> {
        let stopped =
            seat.instance.changes().filter(|it| it.has_effect() || self.rollout().restarts());
        stopped.map(|change| &change.name).find(|name| seat.condition.running_jobs.contains(name))
    }

    /// A job has `healthy_deadline` to finish, unless it is of a version that is being given up.
    fn awaits_job(&mut self, wave: &Wave, seat: &Seat) -> bool {
        let timer = Timer::JobRunning(self.rollout().request(), seat.slot.clone());
        self.job_in_the_way(seat).is_some()
            && !self.has_hung(seat)
            && !self.clock.has_run(timer, wave.policy.healthy_deadline)
    }

    fn begin(&mut self, wave: &Wave, seat: &Seat) -> Result<(), Trouble> {
        let Seat { slot, instance, condition, .. } = seat;
        if let Some(job) = self.job_in_the_way(seat) {
            self.stack.rollout.warn(format!("the run of {job} was cut short"));
        }
        if wave.group.global && seat.need == Need::Remove {
            self.name_absent_machines(wave);
        }
        match &slot.machine {
            Some(machine) => self
                .staged
                .extend(wave.versions.iter().map(|global| (machine.clone(), global.clone()))),
            None => self.write(instance)?,
        }
        if seat.was_up() && slot.machine.is_none() && seat.need == Need::Update {
            self.check_fit(instance)?;
        }
        let (phase, is_spent) = (self.phase(wave, seat), self.is_spent(seat));
        let (rollout, unverified) = (&mut self.stack.rollout, &mut self.stack.unverified);
        let is_retry = unverified.remove(slot);
        if slot.machine.is_none() {
            unverified.retain(|other| other.unit != slot.unit);
        }
        let is_refused = condition.health == Health::Refused;
        if (is_spent || (is_refused && !is_retry)) && !rollout.back && !seat.is_touched {
            rollout.were_down.insert(slot.clone());
        }
        // A refusal that the first try brought about is no excuse in the second.
        let was_up = seat.was_up() || (is_retry && !rollout.were_down.contains(slot));
        rollout
            .in_flight
            .insert(slot.clone(), InFlight { phase, zone: seat.zone.clone(), was_up, seen: None });
        Ok(())
    }
}

impl Seat<'_> {
    pub fn is_down(&self) -> bool {
        self.condition.health.is_down() && !matches!(self.need, Need::Remove | Need::Exempt)
    }

    fn was_up(&self) -> bool {
        matches!(self.condition.health, Health::Ready | Health::Pending)
    }
}
