//! Service discovery on one machine: what its units offer, and how they find the services of others.
//!
//! | File | Job |
//! |---|---|
//! | `sync.rs` | Ties the rest to the agent's loop. Start reading here. |
//! | `catalog.rs` | Follows the endpoints of the services that this machine's units use. |
//! | `ports.rs` | Allocates ports, and gives them to units as variables. |
//! | `gates.rs` | Decides whether what a start waits for is ready. |
//! | `hosts_text.rs`, `hosts_files.rs` | Keep the files by which units resolve names. |
//! | `renderer.rs`, `live.rs` | Render live files, and keep them up to date. |
//!
//! The diff decides when an instance must be withdrawn, in `diff/services.rs`.

mod catalog;
mod gates;
mod hosts_files;
mod hosts_text;
mod live;
mod ports;
pub(crate) mod renderer;
mod sync;

pub(crate) use sync::Discovery;
