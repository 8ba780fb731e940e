//! The planner, admission and rollouts, tested on plain values.
#![cfg(test)]

mod batches;
mod checker;
mod edge_cases;
mod headroom;
mod history;
mod move_properties;
mod operations;
mod properties;
mod rollout;
mod scenarios;
mod shadow;
mod simulation;
mod world;
