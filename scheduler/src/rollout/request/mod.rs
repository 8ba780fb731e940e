//! The API's side of a rollout: an operator's request is checked whole, before anything is written.

pub(super) mod adhoc;
mod declaration;
mod draft;
mod options;
mod overrides;
mod preview;
mod team;
mod undo;

pub use draft::{Draft, draft};
pub use options::{Confining, EarlierValues, RolloutOptions, RolloutRequest};
