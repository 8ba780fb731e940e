//! The unit files and stack files that a command line names: finding, reading and checking them.

mod argument;
mod attachments;
pub(crate) mod git;
mod resolve;
mod review;
mod shared_quadlets;
pub(crate) mod stack_file;
pub(crate) mod stack_folder;
mod stored;
mod text;

pub(crate) use argument::{UnitArg, UnitSource};

pub(crate) use resolve::{means_the_same, resolve, text_of, warn_differs};
pub(crate) use review::{FileProblem, SystemdRefusals, review, review_for_systemd};
pub(crate) use shared_quadlets::attach_shared_quadlets;
pub(crate) use stored::{Store, StoredUnits, warn_of_legacy_readings};
pub(crate) use text::SourceText;
