//! Converts endpoints, and the part of a status that is about services.

use std::collections::BTreeMap;

use fleet_link::{ClusterId, EndpointListing, EndpointQuery};
use fleet_model::{
    DiscoveryReport, Endpoint, EndpointState, Endpoints, LiveFilesReport, Nonce, Offer, OfferState,
    Ports,
};

use crate::fields::{Malformed, format_set, parse, parse_set};
use crate::v1::discovery_report::offer;
use crate::v1::endpoint::State;
use crate::workers::watch_endpoints_request::Query;
use crate::{v1 as pb, workers};

fn encode_ports(ports: &Ports) -> BTreeMap<String, u32> {
    ports.iter().map(|(name, number)| (name.to_string(), u32::from(*number))).collect()
}

fn decode_ports(ports: BTreeMap<String, u32>) -> Result<Ports, Malformed> {
    let decode = |(name, number): (String, u32)| {
        Ok((parse(&name)?, number.try_into().map_err(Malformed::new)?))
    };
    ports.into_iter().map(decode).collect()
}

impl From<&Endpoint> for pb::Endpoint {
    fn from(Endpoint { address, ports, metadata, is_global, state }: &Endpoint) -> Self {
        let in_state = |state: State| Self {
            address: address.to_string(),
            ports: encode_ports(ports),
            metadata: metadata.clone(),
            global: *is_global,
            state: state.into(),
            ..Self::default()
        };
        match state {
            EndpointState::Placed => in_state(State::Placed),
            EndpointState::Unready => in_state(State::Unready),
            EndpointState::Ready => in_state(State::Ready),
            EndpointState::Withdrawing(token) => {
                Self { token: token.0, ..in_state(State::Withdrawing) }
            }
            EndpointState::Withdrawn { token, unconfirmed } => Self {
                token: token.0,
                unconfirmed: unconfirmed.clone(),
                ..in_state(State::Withdrawn)
            },
        }
    }
}

impl TryFrom<pb::Endpoint> for Endpoint {
    type Error = Malformed;

    fn try_from(message: pb::Endpoint) -> Result<Self, Malformed> {
        let token = Nonce(message.token);
        let state = match message.state() {
            State::Placed => EndpointState::Placed,
            // A state that a later release has added must not draw requests.
            State::Unready | State::Unspecified => EndpointState::Unready,
            State::Ready => EndpointState::Ready,
            State::Withdrawing => EndpointState::Withdrawing(token),
            State::Withdrawn => {
                EndpointState::Withdrawn { token, unconfirmed: message.unconfirmed }
            }
        };
        Ok(Self {
            address: parse(&message.address)?,
            ports: decode_ports(message.ports)?,
            metadata: message.metadata,
            is_global: message.global,
            state,
        })
    }
}

impl From<&DiscoveryReport> for pb::DiscoveryReport {
    fn from(DiscoveryReport { offer, live_files, awaits, unconfirmed }: &DiscoveryReport) -> Self {
        Self {
            offer: offer.as_ref().map(encode_offer),
            live_files: live_files.as_ref().map(encode_live_files),
            awaits: format_set(awaits),
            unconfirmed: unconfirmed.clone(),
        }
    }
}

impl TryFrom<pb::DiscoveryReport> for DiscoveryReport {
    type Error = Malformed;

    fn try_from(message: pb::DiscoveryReport) -> Result<Self, Malformed> {
        Ok(Self {
            offer: message.offer.map(decode_offer).transpose()?,
            live_files: message.live_files.map(decode_live_files).transpose()?,
            awaits: parse_set(&message.awaits)?,
            unconfirmed: message.unconfirmed,
        })
    }
}

fn encode_offer(Offer { service, ports, state }: &Offer) -> pb::discovery_report::Offer {
    let (state, token) = match *state {
        OfferState::Ready => (offer::State::Ready, Nonce::NONE),
        OfferState::Unready => (offer::State::Unready, Nonce::NONE),
        OfferState::Unknown => (offer::State::Unknown, Nonce::NONE),
        OfferState::Withdrawing(token) => (offer::State::Withdrawing, token),
    };
    pb::discovery_report::Offer {
        service: service.to_string(),
        ports: encode_ports(ports),
        state: state.into(),
        token: token.0,
    }
}

fn decode_offer(message: pb::discovery_report::Offer) -> Result<Offer, Malformed> {
    let state = match message.state() {
        offer::State::Ready => OfferState::Ready,
        offer::State::Unready => OfferState::Unready,
        offer::State::Unknown | offer::State::Unspecified => OfferState::Unknown,
        offer::State::Withdrawing => OfferState::Withdrawing(Nonce(message.token)),
    };
    Ok(Offer { service: parse(&message.service)?, ports: decode_ports(message.ports)?, state })
}

fn encode_live_files(report: &LiveFilesReport) -> pb::discovery_report::LiveFiles {
    pb::discovery_report::LiveFiles {
        rendered: report.services.is_some(),
        services: report.services.as_ref().map(format_set).unwrap_or_default(),
        released: report.released.iter().map(|token| token.0).collect(),
        error: report.error.clone(),
    }
}

fn decode_live_files(
    message: pb::discovery_report::LiveFiles,
) -> Result<LiveFilesReport, Malformed> {
    Ok(LiveFilesReport {
        services: message.rendered.then_some(parse_set(&message.services)?),
        released: message.released.into_iter().map(Nonce).collect(),
        error: message.error,
    })
}

impl From<&EndpointQuery> for workers::WatchEndpointsRequest {
    fn from(query: &EndpointQuery) -> Self {
        let query = match query {
            EndpointQuery::All(subject) => Query::All(subject.to_string()),
            EndpointQuery::One(id) => Query::One(id.to_string()),
        };
        Self { query: Some(query) }
    }
}

impl TryFrom<workers::WatchEndpointsRequest> for EndpointQuery {
    type Error = Malformed;

    fn try_from(request: workers::WatchEndpointsRequest) -> Result<Self, Malformed> {
        match request.query.ok_or_else(|| Malformed::new("there is no query"))? {
            Query::All(subject) => parse(&subject).map(Self::All),
            Query::One(id) => parse(&id).map(Self::One),
        }
    }
}

impl workers::EndpointUpdate {
    /// The update that takes a worker from the endpoints that it has to this listing.
    pub fn between(held: &Endpoints, listing: &EndpointListing) -> Self {
        let changed = listing.endpoints.iter().filter(|(id, it)| held.get(id) != Some(it));
        let removed = held.keys().filter(|id| !listing.endpoints.contains_key(id));
        Self {
            cluster: listing.cluster.0.clone(),
            epoch: listing.epoch,
            revision: listing.revision,
            changed: changed.map(|(id, endpoint)| (id.to_string(), endpoint.into())).collect(),
            removed: removed.map(ToString::to_string).collect(),
        }
    }

    /// This is the reverse of [`Self::between`].
    pub fn apply(self, mut endpoints: Endpoints) -> Result<EndpointListing, Malformed> {
        for id in &self.removed {
            endpoints.remove(&parse(id)?);
        }
        for (id, endpoint) in self.changed {
            endpoints.insert(parse(&id)?, endpoint.try_into()?);
        }
        let Self { cluster, epoch, revision, .. } = self;
        Ok(EndpointListing { cluster: ClusterId(cluster), epoch, revision, endpoints })
    }
}
