//! The connection to fleetd, with a deadline on every call.

use std::error::Error as _;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use fleet_model::UnitName;
use fleet_proto::MAX_REQUEST_BYTES;
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::{self as pb};
use prost::Message;
use tokio::time::Instant;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status, Streaming};

use crate::args::Connection;

const PING_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Client {
    api: FleetClient<Channel>,
    endpoint: String,
    request_timeout: Duration,
    /// When the whole command must end.
    pub deadline: Option<Instant>,
}

/// A failure that may pass, as when fleetd or etcd is restarting.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unavailable(String);

impl Client {
    /// Connects on first use, and again after a break.
    pub fn new(connection: &Connection) -> Result<Self> {
        let endpoint = connection.endpoint.split(',').next().unwrap_or_default().trim();
        let address = match endpoint.split_once("://") {
            Some(("unix" | "file", path)) if path.starts_with('/') => format!("unix://{path}"),
            Some(("http", _)) => endpoint.to_owned(),
            _ => bail!("{endpoint:?} is not an endpoint; write unix:///path or http://host:port"),
        };
        let channel = Endpoint::from_shared(address)
            .map_err(|_| anyhow!("{endpoint:?} is not a valid URL"))?
            .http2_keep_alive_interval(PING_INTERVAL)
            .connect_lazy();
        Ok(Self {
            api: FleetClient::new(channel).max_decoding_message_size(usize::MAX),
            endpoint: endpoint.to_owned(),
            request_timeout: connection.request_timeout,
            deadline: None,
        })
    }

    async fn call<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let limit = left.map_or(self.request_timeout, |left| left.min(self.request_timeout));
        match tokio::time::timeout(limit, call).await {
            Ok(reply) => reply.map(Response::into_inner).map_err(|status| self.explain(&status)),
            Err(_) => bail!(Unavailable(format!(
                "fleetd at {} did not answer within {limit:.1?}; check `journalctl -u fleet` there",
                self.endpoint
            ))),
        }
    }

    pub fn explain(&self, status: &Status) -> anyhow::Error {
        let Some(cause) = std::iter::successors(status.source(), |&cause| cause.source()).last()
        else {
            return match status.code() {
                Code::Unavailable => Unavailable(status.message().to_owned()).into(),
                _ => anyhow!("{}", status.message()),
            };
        };
        let fix = match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::PermissionDenied) => "run fleetctl as root, or in the socket's group",
            _ => "start it with `systemctl start fleet.socket`, or name another with --endpoint",
        };
        Unavailable(format!("cannot reach fleetd at {}: {cause}; {fix}", self.endpoint)).into()
    }

    pub async fn machines(&self) -> Result<pb::ListMachinesResponse> {
        self.call(self.api.clone().list_machines(pb::ListMachinesRequest {})).await
    }

    pub async fn states(&self) -> Result<pb::ListUnitStatesResponse> {
        self.call(self.api.clone().list_unit_states(pb::ListUnitStatesRequest {})).await
    }

    pub async fn all_units(&self) -> Result<pb::ListUnitsResponse> {
        self.call(self.api.clone().list_units(pb::ListUnitsRequest::default())).await
    }

    /// Those of the units that exist, with their text.
    pub async fn units(&self, names: impl IntoIterator<Item = &UnitName>) -> Result<Vec<pb::Unit>> {
        let names = names.into_iter().map(UnitName::to_string).collect();
        let request = pb::ListUnitsRequest { names, with_contents: true };
        if request.names.is_empty() {
            return Ok(Vec::new());
        }
        let response = self.call(self.api.clone().list_units(request.clone())).await?;
        let concerns_us = |line: &&String| request.names.iter().any(|name| line.contains(name));
        if let Some(line) = response.unreadable.iter().find(concerns_us) {
            bail!("{line}; destroy the unit and submit it again");
        }
        Ok(response.units)
    }

    pub async fn unit(&self, name: &UnitName) -> Result<pb::Unit> {
        let unit = self.units([name]).await?.pop();
        unit.ok_or_else(|| anyhow!("unit {name} not found; see `fleetctl list-unit-files`"))
    }

    pub async fn execute(&self, commands: Vec<pb::Command>) -> Result<Vec<pb::Outcome>> {
        let request = pb::ExecuteRequest { commands };
        if request.encoded_len() > MAX_REQUEST_BYTES {
            bail!("the files are over {MAX_REQUEST_BYTES} bytes together; give fewer at a time");
        }
        Ok(self.call(self.api.clone().execute(request)).await?.outcomes)
    }

    pub async fn follow(
        &self,
        names: Vec<String>,
        state: pb::State,
    ) -> Result<Streaming<pb::Progress>> {
        self.call(self.api.clone().follow(pb::FollowRequest { names, state: state.into() })).await
    }

    pub async fn explanation(&self, name: &UnitName) -> Result<pb::ExplainResponse> {
        self.call(self.api.clone().explain(pb::ExplainRequest { name: name.to_string() })).await
    }
}
