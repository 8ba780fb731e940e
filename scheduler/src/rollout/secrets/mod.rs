//! Secrets, as far as rollouts are concerned. No value is ever seen here, only its generation.
//!
//! A unit's version names the value that it has, so a new value is rolled out like a new text.
//!
//! | File | Decides |
//! |---|---|
//! | `bind.rs` | which values the units of a new revision get |
//! | `users.rs` | which units use a secret |
//! | `request.rs` | what `secret set`, `assign` and `delete` may do |
//! | `change.rs` | how the leader takes a new value through the stacks, and back if it fails |
//! | `revision.rs` | the revision that gives one stack a value |

pub(super) mod bind;
pub(super) mod change;
pub(super) mod request;
mod revision;
pub(super) mod users;
