//! `run`, `runs` and `jobs`.

mod all;
mod follow;
mod interrupt;
mod list;
mod output;
mod run;
mod source;

pub(super) use list::{jobs, runs};
pub(super) use run::run;
