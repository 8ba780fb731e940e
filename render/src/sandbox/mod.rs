//! Runs one piece of work in a child process that has limits.
//!
//! The request goes to the child's standard input, and the reply comes from its standard output.
//! On standard error the child names each file before it works on it, so that the parent knows
//! which one to blame if the child dies.

mod child;
mod child_log;
mod failure;
mod limits;
mod parent;

pub(crate) use child::serve;
pub(crate) use failure::Failure;
pub(crate) use parent::run;
