//! Access: who is calling and what they may do, the credentials of clients, the enrolment of
//! machines, and the revocation of both.

mod authorization;
mod caller;
mod credentials;
mod enrolment;
mod revocations;
mod revocations_file;
mod rotation;
mod sessions;

pub(crate) use caller::{Caller, Origin};
pub(crate) use revocations::RestoredAccess;
pub(crate) use sessions::CONSOLE_PATH;
