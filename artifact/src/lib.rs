//! Downloads an artifact, checks its digest, and unpacks it, all as one stream.
//!
//! | Module | Job |
//! |---|---|
//! | `download` | Reads a URL, and carries on after a broken connection. |
//! | `tree` | Writes files into a folder, and nowhere else. |
//! | `unpack` | Reads tar and zip archives into a tree. |
//! | `fetch` | Puts those three together. |
//! | `child` | Runs that in a process of its own, so that it costs the daemon no memory. |

pub mod child;
mod download;
mod error;
mod fetch;
mod tree;
mod unpack;
mod write_back;

pub use download::{Progress, download};
pub use error::FetchError;
pub use tree::{Limits, Tree};
pub use write_back::write_back_slowly;

#[cfg(test)]
mod tests;
