//! Prepares a Quadlet file: pulls its image, and has Podman's generator make a service of it.
//!
//! The generator is run on a private folder, and never by systemd. So a file that it rejects has
//! changed nothing, and an `[Install]` section starts nothing.
//!
//! | File | Job |
//! |---|---|
//! | `prepare.rs` | The steps, in order. Start reading here. |
//! | `podman.rs` | Finds Podman and its generator, and runs them. |
//! | `generate.rs` | Gives the generator its input, and reads its output. |
//! | `arguments.rs` | What takes a unit's files, secrets, ports and names into its container. |
//! | `pull.rs` | Pulls an image, and tells its digest. |
//! | `pins.rs` | Asks the cluster which digest a version runs, and remembers the answer. |

mod arguments;
pub(crate) mod error;
mod generate;
mod pins;
pub(crate) mod podman;
pub(crate) mod prepare;
mod pull;
