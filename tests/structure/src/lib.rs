//! Tests of the code's structure: which crates may depend on which, and that no crate's files depend
//! on each other in a cycle.

#![cfg(test)]

mod crates;
mod cycles;
mod modules;
mod workspace;
