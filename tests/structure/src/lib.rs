//! Checks the rules on how crates and files depend on each other.
