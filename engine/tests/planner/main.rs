//! The planner and admission, tested on plain values.
#![cfg(test)]

mod checker;
mod properties;
mod scenarios;
mod world;
