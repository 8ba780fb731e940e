//! Founding a cluster, joining one, getting its etcd back, and keeping a host's part in it fresh.
//!
//! Each command looks at what is there and does what is missing, so it can be run again.

mod address;
mod announce;
mod diagnosis;
mod enrol;
mod etcd;
mod found;
mod host;
mod join;
mod recover;
mod upkeep;

pub use address::{PublicIp, current_address};
pub use found::{init, join_tokens};
pub use host::{DIRECTORY, Host};
pub use join::join;
pub use recover::{Recovered, recover};
pub use upkeep::Upkeep;
