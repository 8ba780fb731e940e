//! The loop's side of the state that it shares with the keeper.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::{UnitName, UnitSpec};
use tokio::sync::watch;

use crate::state::{DesiredUnits, FenceState, HostState};

/// Tells the keeper which locks the agent needs, and copies what the keeper allows into `host`.
pub(crate) fn exchange(
    shared: &watch::Sender<FenceState>,
    desired: &DesiredUnits,
    host: &mut HostState,
) {
    let installed = fenced_among(host.installed.values().map(|unit| &*unit.spec));
    let wanted = fenced_among(desired.wanted.values().map(|unit| &*unit.spec));
    shared.send_if_modified(|fences| {
        let requested = &installed | &wanted;
        // A wanted unit may be installed as soon as its lock is held.
        let in_use = &installed | &(&wanted & &fences.held);
        let has_changed = fences.requested != requested || fences.in_use != in_use;
        fences.requested = requested;
        fences.in_use = in_use;
        host.fences = fences.clone();
        has_changed
    });
    host.fences.permitted_until.take_if(|until| *until <= Instant::now());
}

fn fenced_among<'a>(specs: impl Iterator<Item = &'a UnitSpec>) -> BTreeSet<UnitName> {
    specs.filter(|spec| spec.is_fenced()).map(|spec| spec.name.clone()).collect()
}
