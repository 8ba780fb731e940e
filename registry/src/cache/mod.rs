//! Keeping records up to date with a watch.
//!
//! A [`SharedCache`](shared::SharedCache) serves all of a daemon's readers from one watch on etcd:
//!
//! | Reader | What it gets |
//! |---|---|
//! | The API | A view of a scope, or a [`Subscription`](subscription::Subscription) to one |
//! | The engine | A [`ClusterWatch`](cluster_watch::ClusterWatch): all records, and each change |
//! | A worker's stream | Its own events, which `routes` picks out |
//!
//! A [`WatchCache`](watch_cache::WatchCache) keeps one small scope for one reader, such as an agent.

mod audit;
pub(crate) mod cluster_watch;
mod contents;
mod follower;
mod generation;
mod routes;
pub(crate) mod shared;
pub(crate) mod subscription;
pub(crate) mod watch_cache;
