use std::sync::Arc;

use fleet_model::{DiscoveryReport, UnitSpec};

use super::*;

const TOKEN: Nonce = Nonce(7);

/// One instance of `web`, and the state of its endpoint.
struct Instance {
    publisher: Publisher,
    stored: Option<Endpoint>,
    now: Instant,
}

fn copy(unit: &str) -> CopyId {
    CopyId { unit: unit.parse().unwrap(), machine: "m1".parse().unwrap() }
}

fn status(report: DiscoveryReport) -> UnitStatus {
    UnitStatus { discovery: Some(report.into()), ..UnitStatus::new(Nonce(1), Phase::Running, "") }
}

fn alive() -> MachineStanding {
    MachineStanding::Alive {
        address: Some(Ipv4Addr::LOCALHOST.into()),
        metadata: Default::default(),
    }
}

impl Instance {
    fn new() -> Self {
        Self { publisher: Publisher::default(), stored: None, now: Instant::now() }
    }

    fn publish(
        &mut self,
        machine: MachineStanding,
        offer: Option<(&str, OfferState)>,
    ) -> Option<EndpointState> {
        let web = copy("web.service");
        let offer = offer.map(|(service, state)| Offer {
            service: service.parse().unwrap(),
            ports: Ports::new(),
            state,
        });
        let status =
            offer.map(|offer| status(DiscoveryReport { offer: Some(offer), ..Default::default() }));
        let facts = CopyFacts {
            machine,
            spec: Some(Arc::new(UnitSpec::best_effort(
                web.unit.clone(),
                "[X-Fleet]\nProvides=web\n",
            ))),
            launched_by: Some(Nonce(1)),
            is_placed_elsewhere: false,
            status: status.as_ref(),
            stored: self.stored.iter().map(|it| ("web".parse().unwrap(), it)).collect(),
        };
        let publication = self.publisher.publish([(&web, facts)].into_iter(), self.now);
        for (_, endpoint) in publication.changes {
            self.stored = endpoint;
        }
        self.stored.as_ref().map(|endpoint| endpoint.state.clone())
    }

    fn offer(&mut self, state: OfferState) -> EndpointState {
        self.publish(alive(), Some(("web", state))).unwrap()
    }

    fn consumer(&mut self, unit: &str, service: &str, released: &[Nonce]) {
        let services = Some([service.parse().unwrap()].into());
        let files =
            LiveFilesReport { services, released: released.iter().copied().collect(), error: None };
        let report = DiscoveryReport { live_files: Some(files), ..Default::default() };
        self.publisher.observe(&copy(unit), Some(&status(report)));
    }
}

#[test]
fn silence_neither_publishes_nor_withdraws_and_a_lost_machine_withdraws() {
    let mut web = Instance::new();
    assert_eq!(web.publish(alive(), None), Some(EndpointState::Placed));
    assert_eq!(web.offer(OfferState::Unknown), EndpointState::Unready);
    assert_eq!(web.offer(OfferState::Ready), EndpointState::Ready);
    assert_eq!(web.offer(OfferState::Unknown), EndpointState::Ready);
    assert_eq!(web.publish(alive(), None), Some(EndpointState::Ready));
    assert_eq!(web.publish(MachineStanding::Awaited, None), Some(EndpointState::Ready));
    assert_eq!(web.publish(MachineStanding::Gone, None), Some(EndpointState::Unready));
}

#[test]
fn a_machine_cannot_offer_a_service_that_it_was_not_given() {
    assert_eq!(Instance::new().publish(alive(), Some(("db", OfferState::Ready))), None);
}

#[test]
fn a_withdrawal_ends_when_the_consumers_of_that_service_have_let_go() {
    let mut web = Instance::new();
    web.consumer("proxy.service", "web", &[Nonce(6)]);
    web.consumer("other.service", "db", &[]);
    assert_eq!(web.offer(OfferState::Withdrawing(TOKEN)), EndpointState::Withdrawing(TOKEN));
    web.consumer("proxy.service", "web", &[TOKEN]);
    let done = EndpointState::Withdrawn { token: TOKEN, unconfirmed: None };
    assert_eq!(web.offer(OfferState::Withdrawing(TOKEN)), done);
}

#[test]
fn a_consumer_that_does_not_answer_is_named_at_the_deadline() {
    let mut web = Instance::new();
    web.consumer("proxy.service", "web", &[]);
    web.offer(OfferState::Withdrawing(TOKEN));
    web.now = web.publisher.next_deadline(web.now).unwrap();
    let unconfirmed = Some("proxy.service on m1".into());
    assert_eq!(
        web.offer(OfferState::Withdrawing(TOKEN)),
        EndpointState::Withdrawn { token: TOKEN, unconfirmed }
    );
}
