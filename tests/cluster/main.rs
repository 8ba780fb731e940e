//! fleetd and fleetctl on real etcd and real systemd. `scripts/test` runs these as root.
#![cfg(test)]

mod access;
mod agent;
mod allocation;
mod bad_input;
mod bare;
mod bootstrap;
mod browser;
mod chaos;
mod commands;
mod control_plane;
mod daemon;
mod etcd_access;
mod failover;
mod fence;
mod harness;
mod health;
mod hosts;
mod http;
mod import;
mod insight;
mod lab;
mod loss;
mod moves;
mod outcomes;
mod package;
mod page;
mod peer;
mod quota;
mod recovery;
mod registry;
mod rollouts;
mod scheduling;
mod scripts;
mod ssh;
mod stacks;
