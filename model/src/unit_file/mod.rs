//! A unit file: its options, the text that systemd is given, and its two digests.
//!
//! [`syntax`] splits a text as systemd does, and [`legacy`] as earlier releases did. [`mod@file`]
//! chooses between the two where they differ.

pub(crate) mod digest;
pub(crate) mod file;
mod legacy;
pub(crate) mod option;
pub(crate) mod reading;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
