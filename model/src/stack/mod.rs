//! Stacks: applications that are declared in a file, and rolled out by the leader.
//!
//! A [`Source`] is [rendered](render()) into a [`Revision`], which lists groups of instances. A
//! [`Rollout`] records how far the leader has got with one revision, and a [`Stack`] holds the
//! latest rollout and the history.

mod catalog;
mod error;
mod file;
pub(crate) mod name;
mod note;
mod ownership;
mod policy;
mod record;
mod releases;
mod render;
mod renderer;
mod revision;
mod rollout;
mod secret;
mod size;
pub(crate) mod source;
pub(crate) mod vars;

pub use catalog::{Catalog, Edit, StackWrite, Stacks};
pub use error::{InvalidStack, StackError};
pub use file::Outline;
pub use name::StackName;
pub use note::RevisionNote;
pub use ownership::Ownership;
pub use policy::{Amount, OnFailure, Policy, PolicyValues, Promote};
pub use record::Stack;
pub use releases::Releases;
pub use render::context::Progress;
pub use render::{Rendered, check_without_parent, render};
pub use renderer::Renderer;
pub use revision::{Change, Group, Instance, Revision, RevisionId, UnitTarget};
pub use rollout::{
    CanaryGate, InFlight, InstanceId, Purpose, Rollout, State, UpdatePhase, ZoneProgress,
};
pub use secret::{Secret, SecretChange, SecretRollout, Secrets, UnusableSecret};
pub use source::Source;

pub use crate::inputs::file::JINJA_SUFFIX;
pub use vars::Vars;
