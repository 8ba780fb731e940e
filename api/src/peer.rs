//! How a control host asks a machine's daemon for what only that machine knows.

use std::error::Error;
use std::time::Duration;

use fleet_client::Tls;
use fleet_model::{FeatureLevel, MachineId};
use fleet_pki::{api_url, machine_name};
use fleet_proto::v1 as pb;
use fleet_proto::v1::hosts_client::HostsClient;
use fleet_proto::v1::hosts_server::Hosts;
use fleet_registry::Records;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::host::HostsApi;
use crate::service::Service;

/// How long another machine's daemon has to begin its answer.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// A worker is not trusted to keep to the limits on what it sends.
const MAX_MESSAGE_BYTES: usize = 48 * 1024 * 1024;

/// Why a machine has not answered. The texts follow the machine's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HostError {
    #[error("it is away")]
    Away,
    #[error("it has not joined with a token, or this is no control host")]
    NoRoute,
    #[error("its fleetd is too old for this")]
    TooOld,
    #[error("cannot reach its daemon: {0}")]
    Unreachable(String),
    #[error("{}", .0.message())]
    Refused(Box<Status>),
}

impl From<Status> for HostError {
    fn from(status: Status) -> Self {
        // A status has a source only if the transport has failed, and not if the peer has sent it.
        match status.source() {
            Some(_) => Self::Unreachable(status.message().into()),
            None => Self::Refused(status.into()),
        }
    }
}

impl HostError {
    /// The status for a call that is about that machine alone.
    pub fn into_status(self, machine: &MachineId) -> Status {
        let text = format!("machine {}: {self}", machine.short());
        match self {
            Self::Refused(status) => *status,
            Self::NoRoute | Self::TooOld => Status::failed_precondition(text),
            Self::Away | Self::Unreachable(_) => Status::unavailable(text),
        }
    }
}

pub(crate) type HostStream<T> = BoxStream<'static, Result<T, HostError>>;

/// The daemon of one machine.
pub(crate) enum Host {
    This(HostsApi),
    Other(HostsClient<Channel>),
}

impl Service {
    /// The records must have the live machines.
    pub(crate) fn host(&self, records: &Records, machine: &MachineId) -> Result<Host, HostError> {
        if self.runs_on(machine) {
            return Ok(Host::This(HostsApi(self.clone())));
        }
        let presence = records.presence(machine).ok_or(HostError::Away)?;
        let channel = self.channel_to(records, machine)?;
        if presence.feature_level == FeatureLevel::FIRST {
            return Err(HostError::TooOld);
        }
        Ok(Host::Other(HostsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)))
    }

    /// Only a control host may ask another daemon, and only one that has joined with a token.
    pub(crate) fn channel_to(
        &self,
        records: &Records,
        machine: &MachineId,
    ) -> Result<Channel, HostError> {
        let identity =
            self.identity().filter(|host| host.is_control()).ok_or(HostError::NoRoute)?;
        let presence = records.presence(machine).filter(|presence| presence.serves_logs);
        let address = presence.and_then(|presence| presence.public_ip).ok_or(HostError::NoRoute)?;
        let tls = Tls { server_name: Some(machine_name(machine)), ..identity.into() };
        tls.channel(&api_url(address), None)
            .map_err(|error| HostError::Unreachable(error.to_string()))
    }
}

/// Waits for a daemon to begin its answer.
pub(crate) async fn answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, HostError> {
    let silent = |_| HostError::Unreachable(format!("no answer within {PEER_TIMEOUT:?}"));
    Ok(tokio::time::timeout(PEER_TIMEOUT, call).await.map_err(silent)??.into_inner())
}

impl Host {
    pub async fn read_journal(
        self,
        request: pb::JournalRequest,
    ) -> Result<pb::JournalBatch, HostError> {
        /// This is somewhat more than a machine gives its search.
        const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);
        let mut batches = match self {
            Self::This(api) => answer(api.read_journal(Request::new(request))).await?,
            Self::Other(mut client) => answer(client.read_journal(request)).await?.boxed(),
        };
        match tokio::time::timeout(SEARCH_TIMEOUT, batches.next()).await {
            Ok(Some(batch)) => Ok(batch?),
            Ok(None) | Err(_) => Err(HostError::Unreachable("its search has not ended".into())),
        }
    }

    pub async fn follow_journal(
        self,
        request: pb::JournalRequest,
    ) -> Result<HostStream<pb::JournalBatch>, HostError> {
        let batches = match self {
            Self::This(api) => answer(api.follow_journal(Request::new(request))).await?,
            Self::Other(mut client) => answer(client.follow_journal(request)).await?.boxed(),
        };
        Ok(batches.err_into().boxed())
    }

    pub async fn measure(self) -> Result<pb::UsageResponse, HostError> {
        match self {
            Self::This(api) => answer(api.measure(Request::new(pb::MeasureRequest {}))).await,
            Self::Other(mut client) => answer(client.measure(pb::MeasureRequest {})).await,
        }
    }

    pub async fn scrape(self) -> Result<String, HostError> {
        let response = match self {
            Self::This(api) => answer(api.scrape(Request::new(pb::ScrapeRequest {}))).await?,
            Self::Other(mut client) => answer(client.scrape(pb::ScrapeRequest {})).await?,
        };
        Ok(response.text)
    }

    pub async fn enter(
        self,
        start: pb::exec_input::Start,
        input: BoxStream<'static, pb::ExecInput>,
    ) -> Result<HostStream<pb::InspectOutput>, HostError> {
        let output = match self {
            Self::This(api) => answer(api.run_command(start, input)).await?,
            Self::Other(mut client) => {
                let first = pb::ExecInput { part: Some(pb::exec_input::Part::Start(start)) };
                // The compiler can prove the call to be `Send` only if it is boxed at once.
                let call = client.enter(stream::iter([first]).chain(input)).boxed();
                answer(call).await?.boxed()
            }
        };
        Ok(output.err_into().boxed())
    }
}

/// A machine as messages name it: by its hostname, if that is known.
pub(crate) fn machine_label(records: &Records, machine: &MachineId) -> String {
    let alive = records.presence(machine).map(|presence| &presence.hostname);
    let enrolled = || Some(&records.enrolment(machine).ok()??.hostname);
    alive.or_else(enrolled).map_or_else(|| machine.short().into(), String::clone)
}
