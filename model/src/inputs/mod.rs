//! A unit's inputs: all that it is given besides its text.
//!
//! | File | Holds |
//! |---|---|
//! | [`file`] | The files that `File=` names, which the cluster stores. |
//! | [`artifact`] | The downloads that `Artifact=` names, which each host fetches. |
//! | [`secret`] | The secrets that `Secret=` names. |
//! | [`manifest`] | Which contents and which values one version of a unit has. |

pub(crate) mod artifact;
pub(crate) mod file;
pub(crate) mod manifest;
pub(crate) mod secret;
