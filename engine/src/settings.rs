//! The parts of a daemon's configuration that matter while it leads.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct EngineSettings {
    /// How long units wait for their machines when most machines have vanished together.
    pub mass_loss_grace: Duration,
    /// How much of etcd's history to keep, if it is ours to compact.
    pub compact_after: Option<Duration>,
    /// When this daemon started, if the cluster may have workers. Their heartbeats pass through the
    /// control hosts' daemons, so a live worker may have lost its session while this one was down.
    pub serves_workers_since: Option<Instant>,
    /// Whether to follow the whole cluster while another daemon leads. That suits a few control
    /// hosts, but not a cluster in which every machine may lead.
    pub is_hot_standby: bool,
}
