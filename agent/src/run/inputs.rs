//! The channels through which the rest of the daemon wakes the agent's loop.

use fleet_link::Delivery;
use tokio::sync::watch;

use crate::state::FenceState;

/// Why the agent is asked to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The daemon reads its configuration again, and a new agent takes over the units.
    Reload,
    /// The daemon has been told to stop.
    Terminate,
}

pub(super) struct Inputs {
    /// The latest assignments, or `None` while there are none that can be used.
    pub deliveries: watch::Receiver<Option<Delivery>>,
    pub exit: watch::Receiver<Option<Exit>>,
    pub fences: watch::Receiver<FenceState>,
    /// It becomes true if the cluster has not answered since the daemon started.
    pub is_alone: watch::Receiver<bool>,
}

impl Inputs {
    pub fn has_new_delivery(&self) -> bool {
        self.deliveries.has_changed().unwrap_or(false)
    }

    /// It is true at most once.
    pub fn take_news_of_being_alone(&mut self) -> bool {
        let is_alone = self.is_alone.borrow_and_update();
        is_alone.has_changed() && *is_alone
    }

    pub fn is_exit_requested(&self) -> bool {
        self.exit.borrow().is_some()
    }
}
