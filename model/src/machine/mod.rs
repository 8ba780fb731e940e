//! Machines: their identity, what they offer, and what operators have set for them.

pub(crate) mod condition;
pub(crate) mod failure_domain;
pub(crate) mod id;
pub(crate) mod live;
pub(crate) mod metadata;
pub(crate) mod records;
pub(crate) mod selector;
