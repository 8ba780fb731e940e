//! Why a Quadlet file could not be prepared. Users see these texts as the detail of its status.

use std::io;

use fleet_link::LinkError;
use fleet_model::{ImageRef, SecretName, UnitName};

use crate::storage::disk::DiskError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum QuadletError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("Podman or its generator has gone from this machine")]
    NoPodman,
    #[error("cannot run Podman: {0}")]
    NotRun(#[from] io::Error),
    #[error("Podman's generator refuses it: {0}")]
    Refused(String),
    #[error("{0} cannot be read: {1}")]
    BadReference(UnitName, String),
    #[error("cannot pull {image}: {complaint}")]
    NotPulled { image: ImageRef, complaint: String },
    #[error("this machine does not have the image {0}, which is never pulled")]
    NotPresent(ImageRef),
    #[error("Podman gives no digest for {0}")]
    NoDigest(ImageRef),
    #[error("PullSecret= needs the registry's name in the image's, as in docker.io/{0}")]
    ShortName(ImageRef),
    #[error("the secret {0} must hold USER:PASSWORD")]
    NotALogin(SecretName),
    #[error("cannot ask the cluster about its image: {0}")]
    Cluster(#[from] LinkError),
    #[error("the name {0} is taken by something else in Podman, which a start would remove")]
    NameTaken(String),
}
