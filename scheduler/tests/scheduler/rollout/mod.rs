//! Rollouts, tested on a simulated cluster.
//!
//! The examples are text files in `tests/rollouts/`, whose `README.md` describes their commands.
//! `scenarios.rs` runs them, and `properties.rs` checks random rollouts.

mod agents;
mod commands;
mod properties;
mod scenarios;
mod show;
mod simulation;
mod stack_files;
mod trace;
