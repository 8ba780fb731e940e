//! Decides whether a unit that is to be started has what it waits for.

use std::collections::BTreeMap;

use fleet_link::EndpointQuery;
use fleet_model::{DesiredState, Endpoint, Nonce, ServiceOrUnit, Unit, UnitName};

use super::catalog::{Catalog, Feed};
use crate::state::{DesiredUnits, HostState};

/// The gates of the requests that have yet to be served.
#[derive(Default)]
pub(super) struct Gates(BTreeMap<UnitName, Gate>);

struct Gate {
    request: Nonce,
    /// It is emptied when the gate opens. A gate never closes again, because the old version may have
    /// been stopped by then.
    awaited: Vec<(ServiceOrUnit, Feed)>,
}

impl Gates {
    /// Returns the units whose gates are closed, each with the reason.
    pub fn check(
        &mut self,
        desired: &DesiredUnits,
        host: &HostState,
        catalog: &Catalog,
    ) -> BTreeMap<UnitName, String> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut closed = BTreeMap::new();
        for (name, unit) in desired.wanted.iter().filter(|(_, unit)| is_yet_to_start(unit, host)) {
            let known = earlier.remove(name).filter(|gate| gate.request == unit.intent.request);
            let mut gate = known.unwrap_or_else(|| Gate::new(unit, catalog));
            // A machine that is alone cannot learn what is ready, and must not stay down for that.
            let reason = if catalog.is_alone() { None } else { gate.obstacle(unit) };
            match reason {
                Some(reason) => drop(closed.insert(name.clone(), reason)),
                None => gate.awaited.clear(),
            }
            self.0.insert(name.clone(), gate);
        }
        closed
    }
}

fn is_yet_to_start(unit: &Unit, host: &HostState) -> bool {
    let has_served = || {
        host.installed.get(&unit.spec.name).is_some_and(|installed| {
            installed.checkpoint.request == unit.intent.request && installed.is_started()
        })
    };
    unit.spec.runtime.discovery.is_some()
        && unit.intent.state == DesiredState::Launched
        && !has_served()
}

impl Gate {
    fn new(unit: &Unit, catalog: &Catalog) -> Self {
        let options = unit.spec.discovery();
        let mut subjects = options.waits_for.clone();
        subjects.extend(options.uses.iter().cloned().map(ServiceOrUnit::Service));
        let follow =
            |subject: ServiceOrUnit| (subject.clone(), catalog.open(&EndpointQuery::All(subject)));
        Self { request: unit.intent.request, awaited: subjects.into_iter().map(follow).collect() }
    }

    /// A service that the unit only uses need not be ready, but its names must be known.
    fn obstacle(&self, unit: &Unit) -> Option<String> {
        self.awaited.iter().find_map(|(subject, feed)| {
            let endpoints = feed.current();
            if !unit.spec.discovery().waits_for.contains(subject) {
                return endpoints.is_none().then(|| format!("it is looking up {subject}"));
            }
            if endpoints.is_some_and(|endpoints| endpoints.values().any(Endpoint::is_ready)) {
                return None;
            }
            Some(match subject {
                ServiceOrUnit::Service(_) => {
                    format!("it waits for {subject} to have a ready instance")
                }
                ServiceOrUnit::Unit(_) => {
                    format!("it waits for {subject} to be ready or to finish")
                }
            })
        })
    }
}
