//! Stacks and their rollouts. The API drafts and stores a rollout, and the leader carries it out.

mod control;
mod describe;
mod list;
mod redact;
mod renderer;
mod roll;

pub(crate) use list::list_stacks_in;
