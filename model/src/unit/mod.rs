//! A unit: what its file means, what is asked of it, and what machines report of it.

pub(crate) mod command;
pub(crate) mod dependencies;
pub(crate) mod history;
pub(crate) mod inputs;
pub(crate) mod install;
pub(crate) mod intent;
pub(crate) mod pattern;
pub(crate) mod record;
pub(crate) mod spec;
pub(crate) mod status;
pub(crate) mod version;
