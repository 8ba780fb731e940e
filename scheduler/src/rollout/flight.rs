//! Following the instances that have been changed.

use fleet_model::stack::{InFlight, Policy, UpdatePhase};

use super::clock::Timer;
use super::condition::{Condition, Health};
use super::run::{Run, Trouble};
use super::survey::{Need, Seat};

impl Run<'_> {
    pub fn follow(&mut self, seat: &Seat, policy: &Policy) -> Result<(), Trouble> {
        let Seat { slot, condition, .. } = seat;
        let failed = |why: String| Trouble::Failed(Some(slot.clone()), why);
        let Some(flight) = self.stack.rollout.in_flight.remove(slot) else {
            return if self.has_fallen(seat, policy) {
                Err(failed(condition.detail.clone()))
            } else {
                Ok(())
            };
        };
        if seat.need.takes_a_flight() {
            return Err(Trouble::Stuck(format!("another command has put {slot} back as it was")));
        }
        if seat.need != Need::Exempt {
            let next = self.next_leg(seat, flight, policy).map_err(failed)?;
            self.stack.rollout.in_flight.extend(next.map(|flight| (slot.clone(), flight)));
        }
        Ok(())
    }

    /// A fault that is slow to show must not be rolled out any further.
    fn has_fallen(&mut self, seat: &Seat, policy: &Policy) -> bool {
        match seat.condition.health {
            _ if !seat.is_touched || seat.need != Need::Nothing || self.rollout().back => false,
            // It may only be warming up, on a new machine. Meanwhile it fills the window.
            Health::Unhealthy => self.clock.has_run(
                Timer::Unready(self.rollout().request(), seat.slot.clone()),
                policy.healthy_deadline,
            ),
            health => health == Health::Failed,
        }
    }

    /// `None` once it has arrived.
    fn next_leg(
        &mut self,
        seat: &Seat,
        flight: InFlight,
        policy: &Policy,
    ) -> Result<Option<InFlight>, String> {
        let Seat { slot, condition: Condition { health, detail, machine, starts, .. }, .. } = seat;
        let (back, request) = (self.rollout().back, self.rollout().request());
        let is_canary = matches!(flight.phase, UpdatePhase::Canary | UpdatePhase::Proven);
        let is_where_it_was =
            flight.seen.as_ref().is_some_and(|(at, _)| Some(at) == machine.as_ref());
        let is_excused = back && self.rollout().were_down.contains(slot);
        let must_stay_ready = is_canary || (seat.condition.is_long_running && !is_excused);
        match (health, machine) {
            (Health::Ready, Some(machine)) if must_stay_ready => {
                if flight.seen.as_ref().is_some_and(|(_, first)| is_where_it_was && first != starts)
                {
                    return Err(format!(
                        "{} on {} has restarted since it got ready",
                        slot.unit,
                        machine.short()
                    ));
                }
                let is_proven = (flight.phase == UpdatePhase::Proven && is_where_it_was)
                    || self.clock.has_run(
                        Timer::Steady(request, slot.clone(), machine.clone()),
                        policy.min_healthy,
                    );
                let phase = match (is_canary, is_proven) {
                    (true, true) => UpdatePhase::Proven,
                    (true, false) => UpdatePhase::Canary,
                    (false, true) => return Ok(None),
                    (false, false) => flight.phase,
                };
                Ok(Some(InFlight {
                    phase,
                    seen: Some((machine.clone(), starts.clone())),
                    ..flight
                }))
            }
            (Health::Ready | Health::Absent, _) => Ok(None),
            (Health::Refused, _) if !flight.was_up => Ok(None),
            (Health::Lost, _) if back => Ok(None),
            _ if is_excused && health.is_broken() && flight.phase != UpdatePhase::Removing => {
                self.stack
                    .rollout
                    .warn(format!("{slot} is put back, but is down as it was before: {detail}"));
                Ok(None)
            }
            (Health::Failed | Health::Lost | Health::Refused, _) => Err(detail.clone()),
            (Health::Unhealthy, _) if is_where_it_was => Err(detail.clone()),
            _ if self
                .clock
                .has_run(Timer::Unready(request, slot.clone()), policy.healthy_deadline) =>
            {
                if *health == Health::Unplaced && !back {
                    self.stack.rollout.were_down.insert(slot.clone());
                }
                Err(format!(
                    "healthy_deadline ({:?}) has passed, and {detail}",
                    policy.healthy_deadline
                ))
            }
            _ => {
                if health.is_broken() {
                    self.stack.rollout.obstacle.get_or_insert_with(|| detail.clone());
                }
                Ok(Some(InFlight {
                    phase: if is_canary { UpdatePhase::Canary } else { flight.phase },
                    ..flight
                }))
            }
        }
    }
}
