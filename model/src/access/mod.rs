//! Who may do what: the credentials of people and programs, and the enrolment of machines.

pub(crate) mod credential;
pub(crate) mod enrolment;
pub(crate) mod revocations;
pub(crate) mod rights;
pub(crate) mod rotation;
pub(crate) mod session;
