//! Which of the cluster's units a machine has had. This is pure, and `host/history.rs` keeps it.
//!
//! The journal holds the host's own units too, and those are none of a caller's business. So the logs
//! of a unit that has left can be read only while it is remembered here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fleet_model::{UnitName, WallTime};
use serde::{Deserialize, Serialize};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MOST_KEPT: usize = 10_000;
/// The journal may take a unit's last lines in a moment after it has gone.
const LAST_LINES_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitHistory {
    present: BTreeSet<UnitName>,
    /// When each of the others has left.
    past: BTreeMap<UnitName, WallTime>,
}

impl UnitHistory {
    /// Takes in the units that are installed now, and says whether that is news.
    pub(crate) fn observe<'a>(
        &mut self,
        installed: impl Iterator<Item = &'a UnitName> + Clone,
        now: WallTime,
    ) -> bool {
        if installed.clone().eq(&self.present) {
            return false;
        }
        let before = std::mem::replace(&mut self.present, installed.cloned().collect());
        // The output of a copy that `fleetctl run` has made is found through its run.
        let left = before.into_iter().filter(|name| name.original().is_none());
        self.past.extend(left.map(|name| (name, now)));
        self.past.retain(|name, left| !self.present.contains(name) && now.since(*left) < KEPT_FOR);
        if self.past.len() > MOST_KEPT {
            let mut by_age: Vec<_> = std::mem::take(&mut self.past).into_iter().collect();
            by_age.sort_by_key(|(_, left)| *left);
            self.past = by_age.into_iter().rev().take(MOST_KEPT).collect();
        }
        true
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &UnitName> {
        self.present.iter().chain(self.past.keys())
    }

    /// Whether an entry of that time is the cluster's unit's. The host may have used the name since.
    pub(crate) fn covers(&self, unit: &UnitName, time: WallTime) -> bool {
        self.past.get(unit).is_none_or(|left| time <= *left + LAST_LINES_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_that_has_left_is_remembered_for_a_month_and_only_up_to_when_it_left() {
        let [web, db]: [UnitName; 2] = ["web.service", "db.service"].map(|it| it.parse().unwrap());
        let at = WallTime::from_seconds;
        let mut history = UnitHistory::default();
        assert!(history.observe([&web].into_iter(), at(0)));
        assert!(!history.observe([&web].into_iter(), at(50)));
        assert!(history.observe([&db].into_iter(), at(100)));
        assert_eq!(Vec::from_iter(history.names()), [&db, &web]);
        assert!(history.covers(&web, at(105)) && !history.covers(&web, at(106)));

        history.observe([].into_iter(), at(100) + KEPT_FOR);
        assert_eq!(Vec::from_iter(history.names()), [&db]);
    }
}
