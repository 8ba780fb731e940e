//! `Schedule=`: a calendar event in a time zone.
//!
//! The rules of the zones are built into the program, so no host needs any files for them.

use std::str::FromStr;

use jiff::tz::{AmbiguousOffset, TimeZone};

use super::time::WallTime;
use crate::systemd::calendar::{CalendarEvent, Pattern, Times};

/// The times at which a job is due. Each is called a slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    text: String,
    times: Times,
    zone: TimeZone,
}

/// Why a text is not a schedule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSchedule {
    #[error("it is not a calendar event")]
    Syntax,
    #[error("there is no time zone {0}")]
    UnknownZone(String),
    #[error("it has a fraction of a second")]
    Fraction,
    #[error("no date matches it")]
    Never,
}

impl FromStr for Schedule {
    type Err = InvalidSchedule;

    fn from_str(text: &str) -> Result<Self, InvalidSchedule> {
        let CalendarEvent { times, zone } =
            CalendarEvent::parse(text).ok_or(InvalidSchedule::Syntax)?;
        if text.replace("..", "").contains('.') {
            return Err(InvalidSchedule::Fraction);
        }
        let name = zone.unwrap_or("UTC");
        let zone = TimeZone::get(name).map_err(|_| InvalidSchedule::UnknownZone(name.into()))?;
        let schedule = Self { text: text.to_owned(), times, zone };
        schedule.next_after(WallTime::default()).ok_or(InvalidSchedule::Never)?;
        Ok(schedule)
    }
}

impl Schedule {
    /// The schedule as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The first slot that is later than `after`, if there is one.
    pub fn next_after(&self, after: WallTime) -> Option<WallTime> {
        match &self.times {
            Times::At(seconds) => Some(WallTime::from_seconds(*seconds)).filter(|at| *at > after),
            Times::Matching(pattern) => self.next_match(pattern, after),
        }
    }

    /// A time that the clocks skip in spring is no slot. One that they repeat in autumn is a slot
    /// only the first time, wherever the search begins.
    fn next_match(&self, pattern: &Pattern, after: WallTime) -> Option<WallTime> {
        let after = after.timestamp();
        let mut on_clock = self.zone.to_datetime(after);
        loop {
            on_clock = pattern.next_after(on_clock)?;
            let candidates = self.zone.to_ambiguous_timestamp(on_clock);
            if matches!(candidates.offset(), AmbiguousOffset::Gap { .. }) {
                continue;
            }
            let slot = candidates.earlier().ok()?;
            if slot > after {
                return Some(WallTime::from_seconds(slot.as_second().try_into().ok()?));
            }
        }
    }
}
