//! The agent: it brings one machine's systemd to the state that the cluster assigns to it.
//!
//! The agent is a reconcile loop, as a kubelet is. It reaches the cluster only through
//! [`fleet_link::ClusterLink`], and systemd only through [`manager::Manager`].
//!
//! | Module | Job |
//! |---|---|
//! | `state` | What the machine should hold and what it does hold, as plain values. |
//! | `diff` | A pure function from those two to each unit's next action. |
//! | `report` | A pure function from all three to each unit's status. |
//! | `run` | The loop: wait for an event, diff, act, report. Start reading here. |
//! | `prepare` | Gets new versions ready beside the loop, before anything is touched. |
//! | `inputs` | Fetches, caches and installs units' files, artifacts and secrets. |
//! | `quadlet` | Pulls a Quadlet file's image, and has Podman's generator make its service. |
//! | `discovery` | Ports, names, waits and live files. |
//! | `jobs` | Notes each run of a job, and reads its output. |
//! | `driver` | Carries out the diff's steps, and observes what systemd does. |
//! | `storage` | Unit files and the agent's own state on disk. |
//! | `systemd` | The D-Bus client behind [`manager::Manager`]. `simulated` stands in for it. |
//! | `health`, `fence`, `watchdog` | Tasks beside the loop. |

mod diff;
mod discovery;
mod driver;
mod fence;
mod health;
mod inputs;
mod jobs;
pub mod manager;
mod names;
mod placement;
mod prepare;
mod quadlet;
mod report;
mod run;
mod settings;
mod simulated;
mod state;
mod storage;
mod systemd;
mod watchdog;

#[cfg(test)]
mod tests;

pub use fence::guard;
pub use run::{Agent, Departure, Exit};
pub use settings::{AgentSettings, SystemdScope};
pub use simulated::SimulatedSystemd;
pub use storage::disk::DiskError;
pub use systemd::Systemd;
