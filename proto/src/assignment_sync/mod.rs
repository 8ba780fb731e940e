//! Keeping a worker's copy of its assignments equal to a control host's, by sending differences.
//!
//! Both sides hold the same small entries, one for each unit. A text is sent only when no entry that
//! the worker has refers to it yet. Nothing here does I/O.

mod entries;
mod receiver;
mod sender;

#[cfg(test)]
mod tests;

pub use entries::{decode_position, encode_position};
pub use receiver::AssignmentReceiver;
pub use sender::AssignmentSender;
