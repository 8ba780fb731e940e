//! Carries out a rotation of the certificate authority. `model/src/access/rotation.rs` has its rules,
//! and `pki/src/rotation.rs` what it does to a host's files.
//!
//! Any control host moves the stored rotation on, in `advance`. Each control host takes the stored
//! step, in `control`. Workers take each step after the control host that they talk to, in `worker`.

mod advance;
mod control;
mod worker;

pub(crate) use advance::keep_advancing;
pub(crate) use control::ControlFollower;
pub(crate) use worker::WorkerFollower;
