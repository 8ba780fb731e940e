//! What differs between the console of a control host and that of `fleetctl ui`.

use std::sync::Arc;

use crate::sessions::Sessions;

pub struct Console {
    /// The path under which it is served. It begins and ends with a slash.
    pub base: String,
    pub is_tls: bool,
    /// Whether a name or an address, with no port, is one that the console may be reached by.
    pub is_own_host: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    pub sessions: Sessions,
}
