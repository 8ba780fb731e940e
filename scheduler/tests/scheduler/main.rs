//! The planner, admission and rollouts, tested on plain values.
#![cfg(test)]

mod allocation;
mod batches;
mod checker;
mod history;
mod move_properties;
mod moves;
mod operations;
mod properties;
mod releases;
mod rollout_edges;
mod rollout_properties;
mod rollouts;
mod scenarios;
mod shadow;
mod stacks;
mod stage;
mod stateful;
mod world;
