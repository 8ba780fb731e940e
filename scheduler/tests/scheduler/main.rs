//! The planner, admission and rollouts, tested on plain values.
#![cfg(test)]

mod batches;
mod checker;
mod edge_cases;
mod history;
mod move_properties;
mod operations;
mod properties;
mod releases;
mod rollout_edges;
mod rollout_properties;
mod rollouts;
mod scenarios;
mod shadow;
mod simulation;
mod stacks;
mod stage;
mod world;
