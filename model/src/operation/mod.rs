//! Drains, moves and rebalances: a request, and the steps that the leader takes for it.

pub(crate) mod id;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod step;
