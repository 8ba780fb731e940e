//! The order in which a host tries the control hosts.

use std::collections::BTreeSet;
use std::net::IpAddr;

/// Puts the address `own` first, and the others in random order. So a control host uses its own
/// etcd member, and workers are spread over them all.
pub(crate) fn in_preferred_order(
    controls: impl IntoIterator<Item = IpAddr>,
    own: Option<IpAddr>,
) -> Vec<IpAddr> {
    let distinct: BTreeSet<_> = controls.into_iter().collect();
    let mut controls: Vec<_> = distinct.into_iter().collect();
    fastrand::shuffle(&mut controls);
    controls.sort_by_key(|address| Some(*address) != own);
    controls
}
