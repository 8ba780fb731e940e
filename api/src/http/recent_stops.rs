//! Makes a unit that has just been stopped show as launched for a moment longer.
//!
//! fleet's own `fleetctl restart` asks for `loaded`, then waits to see `launched`, and only then
//! asks for `launched`. It relies on `currentState` being slow to follow. If that changes at once,
//! the client waits for ever and leaves the unit stopped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a stop is hidden. The client first looks after 250 ms.
const HIDDEN_FOR: Duration = Duration::from_secs(1);

/// The units that have just been stopped through this daemon's HTTP API, and when.
#[derive(Clone, Default)]
pub(super) struct RecentStops(Arc<Mutex<HashMap<String, Instant>>>);

impl RecentStops {
    pub fn insert(&self, unit: &str) {
        self.lock_unexpired().insert(unit.to_owned(), Instant::now());
    }

    pub fn contains(&self, unit: &str) -> bool {
        self.lock_unexpired().contains_key(unit)
    }

    fn lock_unexpired(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        let mut stops = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        stops.retain(|_, stopped| stopped.elapsed() < HIDDEN_FOR);
        stops
    }
}
