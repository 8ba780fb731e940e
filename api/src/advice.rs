//! Advice that both errors and `fleetctl doctor` give, so that they give it in the same words.

/// What to do wherever etcd is found full, or nearly so.
pub(crate) const HOW_TO_FREE_SPACE: &str = "Remove what you can spare with `fleetctl destroy` or `fleetctl stack delete`, and then run `fleetctl reclaim-space`";

/// What to do when `fleetd recover` has left etcd empty.
pub(crate) const HOW_TO_REFILL: &str =
    "Run `fleetctl restore FILE`. With no backup, submit your units again";
