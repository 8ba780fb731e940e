//! A cluster apart from its registry: what `fleetctl snapshot` prints, and what-if commands change.
//!
//! [`state`] is the value, and [`mod@format`] its JSON document. [`export`] goes from a cluster to
//! the document, and [`import`] comes back.

mod export;
pub(crate) mod format;
mod import;
pub(crate) mod state;
