//! The planner and admission, tested on plain values.
#![cfg(test)]

mod allocation;
mod checker;
mod history;
mod move_properties;
mod moves;
mod operations;
mod properties;
mod scenarios;
mod world;
