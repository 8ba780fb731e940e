//! Decides which instances of services are published, and when one that is withdrawn may stop.
//!
//! ```text
//! (Placed) -> Unready <-> Ready -> Withdrawing -> Withdrawn -> Unready, or deleted
//! ```
//!
//! An instance is withdrawn for three reasons only: its machine reports it as unready, its machine
//! wants to stop it, or its machine is judged lost. Silence is no reason, because statuses vanish with
//! a session, and health is unknown just after fleetd has restarted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Instant;

use fleet_model::{
    CONSUMER_DEADLINE, CopyFacts, CopyId, Endpoint, EndpointId, EndpointState, Event,
    LiveFilesReport, MachineStanding, Nonce, Offer, OfferState, Phase, Ports, ServiceName,
    ServiceOrUnit, UnitName, UnitStatus,
};

/// How many consumers a message names.
const MAX_NAMED: usize = 3;

/// What the leader remembers from one decision to the next. A new leader starts each wait again.
#[derive(Default)]
pub struct Publisher {
    /// The units that have live files.
    consumers: BTreeMap<CopyId, LiveFilesReport>,
    /// For each copy that waits for particular units, those units.
    waiting: BTreeMap<CopyId, Vec<UnitName>>,
    withdrawals: BTreeMap<CopyId, Withdrawal>,
}

struct Withdrawal {
    token: Nonce,
    deadline: Instant,
}

/// What is to be stored.
#[derive(Debug, Default)]
pub struct Publication {
    /// An endpoint that is `None` is to be deleted.
    pub changes: Vec<(EndpointId, Option<Endpoint>)>,
    pub events: Vec<Event>,
}

impl Publisher {
    /// Takes note of a copy's new status. Returns the units that it waits for, or has waited for.
    pub fn observe(&mut self, copy: &CopyId, status: Option<&UnitStatus>) -> Vec<UnitName> {
        let report = status.map(UnitStatus::discovery);
        match report.and_then(|report| report.live_files.clone()) {
            Some(live_files) => self.consumers.insert(copy.clone(), live_files),
            None => self.consumers.remove(copy),
        };

        let mut awaited = Vec::new();
        for subject in report.iter().flat_map(|report| &report.awaits) {
            if let ServiceOrUnit::Unit(unit) = subject {
                awaited.push(unit.clone());
            }
        }
        let earlier = if awaited.is_empty() {
            self.waiting.remove(copy)
        } else {
            self.waiting.insert(copy.clone(), awaited.clone())
        };
        awaited.extend(earlier.unwrap_or_default());
        awaited
    }

    /// Forgets all statuses, before they are observed anew.
    pub fn forget_statuses(&mut self) {
        self.consumers.clear();
        self.waiting.clear();
    }

    /// The units that some unit waits for by name.
    pub fn awaited_units(&self) -> BTreeSet<UnitName> {
        self.waiting.values().flatten().cloned().collect()
    }

    /// The copies that wait for their consumers. Any change of a status may end that wait.
    pub fn withdrawing(&self) -> impl Iterator<Item = &CopyId> {
        self.withdrawals.keys()
    }

    /// When a wait for consumers runs out.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        self.withdrawals.values().map(|it| it.deadline).filter(|deadline| *deadline > now).min()
    }

    /// Compares the endpoints that these copies should have with those that they have.
    pub fn publish<'a>(
        &mut self,
        copies: impl Iterator<Item = (&'a CopyId, CopyFacts<'a>)>,
        now: Instant,
    ) -> Publication {
        let awaited = self.awaited_units();
        let mut publication = Publication::default();
        for (copy, facts) in copies {
            let mut wanted = BTreeMap::new();
            let withdrawal = self.withdrawals.remove(copy);
            if let Some((service, endpoint)) = self.instance(copy, &facts, withdrawal, now) {
                wanted.insert(ServiceOrUnit::Service(service), endpoint);
            }
            if awaited.contains(&copy.unit) && has_done_as_asked(&facts) {
                wanted.insert(ServiceOrUnit::Unit(copy.unit.clone()), readiness_marker());
            }
            publication.add(copy, &facts.stored, wanted);
        }
        publication
    }

    /// The copy's endpoint as an instance of a service.
    fn instance(
        &mut self,
        copy: &CopyId,
        facts: &CopyFacts,
        withdrawal: Option<Withdrawal>,
        now: Instant,
    ) -> Option<(ServiceName, Endpoint)> {
        let stored = facts.stored.iter().find_map(|(subject, endpoint)| match subject {
            ServiceOrUnit::Service(service) => Some((service.clone(), (*endpoint).clone())),
            ServiceOrUnit::Unit(_) => None,
        });
        let (address, metadata) = match &facts.machine {
            MachineStanding::Alive { address, metadata } => ((*address)?, metadata.clone()),
            MachineStanding::Awaited => return stored.filter(is_allocated),
            MachineStanding::Gone => {
                return stored.filter(is_allocated).and_then(|it| on_lost_machine(facts, it));
            }
        };
        let assigned = facts.spec.as_ref().and_then(|spec| spec.discovery().service.as_ref());
        let is_global = facts.spec.as_ref().is_some_and(|spec| spec.placement.global);

        let Some(offer) = facts.status.and_then(|status| status.discovery().offer.as_ref()) else {
            let stored = stored.filter(|(service, _)| Some(service) == assigned);
            return match facts.status {
                // An agent that cannot see systemd says nothing of what its units offer.
                Some(status) => stored.filter(|it| status.installed.is_some() && is_allocated(it)),
                None if stored.is_some() || is_global => stored,
                None => {
                    let endpoint = Endpoint {
                        address,
                        ports: Ports::new(),
                        metadata,
                        is_global,
                        state: EndpointState::Placed,
                    };
                    Some((assigned?.clone(), endpoint))
                }
            };
        };

        // A machine can publish itself only for what it has been given.
        let stored = stored.filter(|(service, _)| *service == offer.service).map(|(_, it)| it);
        if stored.is_none() && assigned != Some(&offer.service) {
            return None;
        }
        let is_global = stored.as_ref().map_or(is_global, |stored| stored.is_global);
        let state = self.state(copy, offer, stored.map(|it| it.state), withdrawal, now);
        let ports = offer.ports.clone();
        Some((offer.service.clone(), Endpoint { address, ports, metadata, is_global, state }))
    }

    fn state(
        &mut self,
        copy: &CopyId,
        offer: &Offer,
        stored: Option<EndpointState>,
        withdrawal: Option<Withdrawal>,
        now: Instant,
    ) -> EndpointState {
        let token = match (offer.state, &stored) {
            (OfferState::Ready, _) | (OfferState::Unknown, Some(EndpointState::Ready)) => {
                return EndpointState::Ready;
            }
            (OfferState::Unready | OfferState::Unknown, _) => return EndpointState::Unready,
            (OfferState::Withdrawing(token), _) => token,
        };
        let is_done =
            |state: &_| matches!(state, EndpointState::Withdrawn { token: it, .. } if *it == token);
        if let Some(done) = stored.filter(is_done) {
            return done;
        }

        let earlier = withdrawal.filter(|it| it.token == token);
        let deadline = earlier.map_or(now + CONSUMER_DEADLINE, |it| it.deadline);
        // It stays among the withdrawals until the end is seen to be stored.
        self.withdrawals.insert(copy.clone(), Withdrawal { token, deadline });
        let users = self.consumers.iter().filter(|(_, files)| files.may_use(&offer.service, token));
        match name_some(users.map(|(consumer, _)| consumer)) {
            Some(_) if now < deadline => EndpointState::Withdrawing(token),
            unconfirmed => EndpointState::Withdrawn { token, unconfirmed },
        }
    }
}

impl Publication {
    fn add(
        &mut self,
        copy: &CopyId,
        stored: &BTreeMap<ServiceOrUnit, &Endpoint>,
        wanted: BTreeMap<ServiceOrUnit, Endpoint>,
    ) {
        let id =
            |subject: &ServiceOrUnit| EndpointId { copy: copy.clone(), subject: subject.clone() };
        let unwanted = stored.keys().filter(|subject| !wanted.contains_key(subject));
        self.changes.extend(unwanted.map(|subject| (id(subject), None)));
        for (subject, endpoint) in wanted {
            if stored.get(&subject) == Some(&&endpoint) {
                continue;
            }
            if let EndpointState::Withdrawn { unconfirmed: Some(consumers), .. } = &endpoint.state {
                let text = format!(
                    "is stopped with no confirmation from {consumers}, which may still use it"
                );
                self.events.push(Event::new(text).of(&copy.unit).on(&copy.machine));
            }
            self.changes.push((id(&subject), Some(endpoint)));
        }
    }
}

fn is_allocated((_, endpoint): &(ServiceName, Endpoint)) -> bool {
    endpoint.state != EndpointState::Placed
}

/// A unit that waits for its machine is still a member of its service, which its peers must know.
fn on_lost_machine(
    facts: &CopyFacts,
    (service, endpoint): (ServiceName, Endpoint),
) -> Option<(ServiceName, Endpoint)> {
    let stays = facts.spec.is_some() && !endpoint.is_global && !facts.is_placed_elsewhere;
    stays.then_some((service, Endpoint { state: EndpointState::Unready, ..endpoint }))
}

/// Whether the copy is ready or has finished well, for the latest command.
fn has_done_as_asked(facts: &CopyFacts) -> bool {
    let (Some(spec), Some(status)) = (&facts.spec, facts.status) else { return false };
    let has_finished = status.phase == Phase::Finished && spec.runs_to_completion();
    facts.launched_by == Some(status.request) && (status.phase == Phase::Running || has_finished)
}

/// Those that wait for a unit need only know that it is ready, and not where.
fn readiness_marker() -> Endpoint {
    Endpoint {
        address: Ipv4Addr::UNSPECIFIED.into(),
        ports: Ports::new(),
        metadata: Default::default(),
        is_global: false,
        state: EndpointState::Ready,
    }
}

/// The first few of the consumers in words, unless there are none.
fn name_some<'a>(mut consumers: impl Iterator<Item = &'a CopyId>) -> Option<String> {
    let mut named: Vec<_> = consumers.by_ref().take(MAX_NAMED).map(ToString::to_string).collect();
    if let more @ 1.. = consumers.count() {
        named.push(format!("{more} more"));
    }
    (!named.is_empty()).then(|| named.join(", "))
}

#[cfg(test)]
mod tests;
