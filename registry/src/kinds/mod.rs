//! The kinds of record, one to a file.
//!
//! Each file declares its kind's key, its encoding, the scopes that read it, what agents may do with
//! it and whether backups hold it. It also has the methods of [`Records`](crate::Records) that look
//! such records up.
//!
//! To add a kind:
//!
//! 1. Add its message to `proto/store/records.proto`.
//! 2. Copy a small file here, fill it in, and name it below. `policy.rs` is a single record that
//!    the scheduler reads, and `credential.rs` has one record for each name.
//! 3. List it in `docs/reference/storage.md`.
//!
//! It is then read, watched, cached, backed up and restored as it declares, and `Transaction::put`
//! writes it. The code that writes it for a command goes in `writes/`, and adds the command's audit.
//! A reader that wants only the new kind needs a `Topic` in `schema/kind.rs`, and a `Scope`.
//!
//! An older daemon ignores keys that it does not know, and leaves them out of its backups. So a new
//! kind needs a `Feature`, and the API must write it only once `HostLevels::cluster_level` allows that.

pub(crate) mod assignment;
pub(crate) mod cluster;
pub(crate) mod condition;
pub(crate) mod console_session;
pub(crate) mod control;
pub(crate) mod credential;
pub(crate) mod endpoint;
pub(crate) mod enrolment;
pub(crate) mod events;
pub(crate) mod fence;
pub(crate) mod file;
pub(crate) mod global;
pub(crate) mod imported;
pub(crate) mod input_writes;
pub(crate) mod job;
pub(crate) mod leader;
pub(crate) mod lost;
pub(crate) mod machine_settings;
pub(crate) mod member_restart;
pub(crate) mod operation;
pub(crate) mod pin;
pub(crate) mod placement;
pub(crate) mod policy;
pub(crate) mod presence;
pub(crate) mod revision;
pub(crate) mod revocation;
pub(crate) mod roster;
pub(crate) mod rotated;
pub(crate) mod rotation;
pub(crate) mod rotation_request;
pub(crate) mod run;
pub(crate) mod secret;
pub(crate) mod secret_value;
pub(crate) mod stack;
pub(crate) mod stack_writes;
pub(crate) mod staged;
pub(crate) mod status;
pub(crate) mod step;
pub(crate) mod text;
pub(crate) mod unit;
pub(crate) mod unit_writes;
pub(crate) mod vacancy;

#[cfg(test)]
mod tests;
