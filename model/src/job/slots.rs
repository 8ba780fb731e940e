//! How far a scheduled job has got through its slots.
//!
//! The next slot is always worked out from what is stored, and never from the present time. So a new
//! leader neither repeats a slot nor overlooks one.

use super::schedule::Schedule;
use super::time::WallTime;

/// How many stretches of served slots are remembered.
const MAX_SERVED: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// The schedule that is in force. A job that is suspended has none.
    pub schedule: Option<String>,
    /// The slots up to this time are dealt with.
    pub cursor: WallTime,
    /// The latest stretches of slots that have had their turn. The cursor follows a clock that steps
    /// back, or a clock that had been years ahead would silence the job. These keep that from
    /// repeating a slot.
    pub served: Vec<Stretch>,
}

/// The slots from one to another, with both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub first: WallTime,
    pub last: WallTime,
}

impl Slots {
    /// Takes account of the schedule and the clock. A job is owed nothing for the time before it was
    /// started or given this schedule.
    pub fn follow(&mut self, schedule: Option<&Schedule>, now: WallTime) {
        let text = schedule.map(Schedule::as_str);
        if self.schedule.as_deref() != text || (text.is_some() && now < self.cursor) {
            self.schedule = text.map(str::to_owned);
            self.cursor = now;
        }
    }

    /// The first slot that has not had its turn.
    pub fn next(&self, schedule: &Schedule) -> Option<WallTime> {
        self.next_after(schedule, self.cursor)
    }

    fn next_after(&self, schedule: &Schedule, after: WallTime) -> Option<WallTime> {
        let mut slot = schedule.next_after(after)?;
        while let Some(served) = self.served.iter().find(|it| (it.first..=it.last).contains(&slot))
        {
            slot = schedule.next_after(served.last)?;
        }
        Some(slot)
    }

    /// The slots that have come by that time, and have not had their turn.
    pub fn due_by(&self, schedule: &Schedule, time: WallTime) -> Option<Stretch> {
        let next_by_then = |after| self.next_after(schedule, after).filter(|slot| *slot <= time);
        let first = next_by_then(self.cursor)?;

        // A clock that steps can make millions due, so the last is found by bisection.
        let mut last = first;
        let mut bound = time.seconds();
        while let Some(later) = next_by_then(last) {
            let middle = WallTime::from_seconds(later.seconds().midpoint(bound));
            last = next_by_then(middle).unwrap_or_else(|| {
                bound = middle.seconds();
                later
            });
        }
        Some(Stretch { first, last })
    }

    /// Notes that these slots have had their turn, and passes over any before them.
    pub fn serve(&mut self, schedule: &Schedule, slots: Stretch) {
        self.cursor = slots.last;
        let leads_up = |it: &&mut Stretch| schedule.next_after(it.last) == Some(slots.first);
        match self.served.iter_mut().find(leads_up) {
            Some(earlier) => earlier.last = slots.last,
            None => self.served.push(slots),
        }
        let excess = self.served.len().saturating_sub(MAX_SERVED);
        self.served.drain(..excess);
    }
}
