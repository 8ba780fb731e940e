//! Asks the cluster which digest a version runs, and remembers the answer for a boot without it.

use fleet_link::{ClusterLink, PinRequest};
use fleet_model::{ContentDigest, PinId, UnitName};

use super::error::QuadletError;
use crate::inputs::cluster::with_retries;
use crate::inputs::layout::Layout;
use crate::storage::disk::{self, log_failure};

/// The pin of one version's image.
pub(super) struct Pin<'a, L> {
    pub link: &'a L,
    pub layout: &'a Layout,
    pub unit: &'a UnitName,
    pub id: PinId,
}

impl<L: ClusterLink> Pin<'_, L> {
    /// The digest, unless no machine has pulled the image yet. The cluster is asked first, because
    /// it forgets the pin of a unit that is destroyed.
    pub async fn read(&self) -> Result<Option<ContentDigest>, QuadletError> {
        let request = self.request(None);
        let Some(remembered) = self.remembered()? else {
            return Ok(with_retries(|| self.link.pin_image(&request)).await?);
        };
        match self.link.pin_image(&request).await {
            Err(error) if error.is_outage() => Ok(Some(remembered)),
            answer => Ok(answer?),
        }
    }

    /// Offers the digest that this machine has pulled, and returns the one that counts.
    pub async fn propose(&self, digest: ContentDigest) -> Result<ContentDigest, QuadletError> {
        let request = self.request(Some(digest));
        // There is no answer only if the unit has just been destroyed.
        Ok(with_retries(|| self.link.pin_image(&request)).await?.unwrap_or(digest))
    }

    /// If this fails, the unit waits for the cluster after a reboot.
    pub fn remember(&self, digest: ContentDigest) {
        let (path, text) = (self.layout.pin(&self.id), digest.to_string());
        if !disk::has_contents(&path, text.as_bytes()) {
            let write = move || log_failure(disk::write_durably(&path, text.as_bytes()));
            drop(tokio::task::spawn_blocking(write));
        }
    }

    fn remembered(&self) -> Result<Option<ContentDigest>, QuadletError> {
        Ok(disk::read_if_present(&self.layout.pin(&self.id))?.and_then(|text| text.parse().ok()))
    }

    fn request(&self, proposal: Option<ContentDigest>) -> PinRequest {
        PinRequest { unit: self.unit.clone(), id: self.id, proposal }
    }
}
