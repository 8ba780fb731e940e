//! Backups. Which records they hold is declared with each kind of record.

pub(crate) mod file;
mod restore;
