//! The part of a unit's status that is about services.

use std::collections::BTreeSet;

use super::name::{ServiceName, ServiceOrUnit};
use super::port::Ports;
use crate::unit::intent::Nonce;

/// What one copy of a unit offers to others, and what it needs of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiscoveryReport {
    pub offer: Option<Offer>,
    pub live_files: Option<LiveFilesReport>,
    /// While its start is held back, this is all that its `WaitFor=` names.
    pub awaits: BTreeSet<ServiceOrUnit>,
    /// It is about to be stopped, although these have not confirmed that they no longer use it.
    pub unconfirmed: Option<String>,
}

/// One instance of a service, as its own machine sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub service: ServiceName,
    pub ports: Ports,
    pub state: OfferState,
}

/// Whether an instance should be sent requests. This goes by its process and not by its phase, as
/// an old version serves while the new one is prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OfferState {
    Ready,
    Unready,
    /// It has run all along, and its health has yet to be checked again, as after a restart of fleetd.
    Unknown,
    /// The machine wants to stop it. The token tells this stop from any other.
    Withdrawing(Nonce),
}

/// How a unit's live files stand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveFilesReport {
    /// The services that they ask for. That is not known until they have been rendered.
    pub services: Option<BTreeSet<ServiceName>>,
    /// The tokens of the instances that are being withdrawn, and that the process no longer uses.
    pub released: BTreeSet<Nonce>,
    /// Why the files are not up to date, if that needs someone's attention.
    pub error: Option<String>,
}

impl DiscoveryReport {
    /// The report of a unit that has nothing to do with services.
    pub(crate) const EMPTY: &Self =
        &Self { offer: None, live_files: None, awaits: BTreeSet::new(), unconfirmed: None };

    /// Why the unit's live files are out of date, if they are.
    pub fn live_file_error(&self) -> Option<&str> {
        self.live_files.as_ref()?.error.as_deref()
    }
}

impl LiveFilesReport {
    /// Whether the process may still send requests to the instance that is being withdrawn.
    pub fn may_use(&self, service: &ServiceName, token: Nonce) -> bool {
        let asks = self.services.as_ref().is_none_or(|asked| asked.contains(service));
        asks && !self.released.contains(&token)
    }
}
