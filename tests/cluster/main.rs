//! fleetd and fleetctl on real etcd and real systemd. `scripts/test` runs these as root.
#![cfg(test)]

mod agent;
mod bad_input;
mod commands;
mod daemon;
mod failover;
mod harness;
mod lab;
mod outcomes;
mod scheduling;
