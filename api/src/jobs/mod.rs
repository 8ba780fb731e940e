//! Jobs: asking for runs, cancelling them, and listing them.

mod list;
mod start;
