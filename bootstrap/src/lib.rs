//! Creating a cluster, joining one, getting its etcd back, and renewing a host's part in it.
//!
//! `init.rs`, `join.rs` and `recover.rs` are the `fleetd` commands of those names. Each looks at what
//! is there and does what is missing, so it can be run again. `renewal.rs` runs in the daemon, and
//! with it `rotation/`.

mod address;
mod announce;
mod ask;
mod conf_file;
mod controls;
mod diagnosis;
mod etcd;
mod host;
mod init;
mod join;
mod member_restart;
mod membership;
mod off_etcd;
mod recover;
mod renewal;
mod rotation;
mod single_member;
mod systemctl;

pub use address::{PublicIp, current_address};
pub use host::{DIRECTORY, Host};
pub use init::{init, join_tokens};
pub use join::join;
pub use off_etcd::take_worker_off_etcd;
pub use recover::{Recovered, recover};
pub use renewal::Renewal;
