//! Podman's Quadlet files: `.container`, `.pod`, `.volume`, `.network` and `.image`.
//!
//! fleetd does not convert them. On the host, Podman's own generator makes a service of each.
//!
//! | File | Job |
//! |---|---|
//! | `kind.rs`, `podman.rs` | The five kinds of file, and the version of Podman that a machine has. |
//! | `mentions.rs` | Finds what an option names: other Quadlet files, plain files and volumes. |
//! | `container.rs` | Reads what fleetd must know of a container. |
//! | `implied.rs` | What follows for a unit's placement and files, and what cannot be honoured. |
//! | `image.rs` | References to images, and the pins that keep a version on one digest. |
//! | `source.rs`, `service.rs` | What the generator is given, and what is made of its output. |
//! | `review.rs`, `keys.txt` | What `lint` knows of Podman's own sections. |

pub(crate) mod container;
pub(crate) mod image;
pub(crate) mod implied;
pub(crate) mod kind;
pub(crate) mod mentions;
pub(crate) mod podman;
pub(crate) mod review;
pub(crate) mod service;
pub(crate) mod source;
