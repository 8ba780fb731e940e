//! Keeping records up to date with a watch.
//!
//! A [`WatchCache`](watch_cache::WatchCache) follows one scope for one reader, such as the leader or
//! an agent. A [`SharedCache`](shared::SharedCache) serves any number of readers and scopes from one
//! watch, and is what the API answers from.

mod audit;
mod generation;
pub(crate) mod shared;
pub(crate) mod watch_cache;
