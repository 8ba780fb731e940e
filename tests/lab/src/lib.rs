//! Real etcd and real systemd hosts on one Linux machine, for the demo, tests and benchmarks.
//!
//! Every process lives in the lab's own cgroup and network namespaces, with no route out.
//! It needs root.

mod blueprint;
mod etcd;
mod host;
mod joined;
mod lab;
mod measure;
mod node;
mod podman;
mod poll;
mod sandbox;
mod shell;
mod transcript;

pub use blueprint::Blueprint;
pub use etcd::Etcd;
pub use host::Host;
pub use lab::Lab;
pub use measure::{cpu_time, median, memory_mib, middle, number_after};
pub use node::Node;
pub use poll::eventually;
pub use shell::{Finished, finish};
pub use transcript::{TRANSCRIPT_FILTERS, Transcript};
