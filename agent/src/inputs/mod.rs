//! Units' files, artifacts and secrets on this machine.
//!
//! | File | Job |
//! |---|---|
//! | `layout.rs` | Says where each thing is kept. |
//! | `gather.rs` | Gets all that one version needs, from the caches or else from outside. |
//! | `cluster.rs` | Asks the cluster, with retries. |
//! | `file_cache.rs`, `artifacts.rs`, `sealed_secrets.rs` | The three caches, which outlast a reboot. |
//! | `credentials.rs` | Gives a unit its secrets, from a tmpfs. |
//! | `environment.rs` | Gives a unit its ports and its names. |
//! | `live_files.rs` | Reads templates from a folder, and writes what they render to. |
//! | `validate.rs` | Runs `Validate=`. |
//! | `install.rs` | Puts what has been gathered in place. |
//! | `collect.rs` | Removes what nothing needs any more. |

mod artifacts;
pub(crate) mod cluster;
pub(crate) mod collect;
pub(crate) mod credentials;
pub(crate) mod draft;
pub(crate) mod environment;
pub(crate) mod error;
mod file_cache;
pub(crate) mod gather;
pub(crate) mod install;
pub(crate) mod layout;
pub(crate) mod live_files;
mod sealed_secrets;
pub(crate) mod validate;
