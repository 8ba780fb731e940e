//! fleet's own `fleetctl restart` asks for `loaded`, then waits to see `launched`, and only then
//! asks for `launched`. It relies on `currentState` being slow to follow. If that changes at once,
//! the client waits for ever and leaves the unit stopped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The client first looks after 250 ms.
const LAG: Duration = Duration::from_secs(1);

/// The units that have just been stopped through this daemon's HTTP API.
#[derive(Clone, Default)]
pub(super) struct Lag(Arc<Mutex<HashMap<String, Instant>>>);

impl Lag {
    fn current(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        let mut stopped = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        stopped.retain(|_, at| at.elapsed() < LAG);
        stopped
    }

    pub fn note_stop(&self, unit: &str) {
        self.current().insert(unit.to_owned(), Instant::now());
    }

    pub fn hides_stop_of(&self, unit: &str) -> bool {
        self.current().contains_key(unit)
    }
}
