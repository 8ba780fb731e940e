//! The connection to fleetd, with a deadline on every call.

use std::error::Error as _;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use fleet_model::stack::{Stack, StackName};
use fleet_model::{MachineId, OperationId, Pace, Request, UnitName, UnknownMachine, find_machine};
use fleet_proto::MAX_REQUEST_BYTES;
use fleet_proto::v1::control_rollout_request::Control;
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::roll_request::Order;
use fleet_proto::v1::{self as pb};
use prost::Message;
use tokio::time::{Instant, timeout_at};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Response, Status, Streaming};

use crate::args::Connection;
use crate::connect::{Bearer, Route, route};
use crate::output::complain;
use crate::wait::OUTAGE_PATIENCE;

pub(crate) type Api = FleetClient<InterceptedService<Channel, Bearer>>;

/// On a busy host a slow template takes a while to reach its limit, and its error is worth the wait.
const RENDER_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Client {
    api: Api,
    route: Route,
    debug: bool,
    /// How long to wait for an answer for which stacks are rendered.
    render_timeout: Duration,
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
        let route = route(connection)?;
        let api = FleetClient::with_interceptor(route.channel.clone(), route.bearer.clone())
            .max_decoding_message_size(usize::MAX);
        let render_timeout = match connection.request_timeout {
            Some(_) => route.request_timeout,
            None => route.request_timeout.max(RENDER_TIMEOUT),
        };
        Ok(Self { api, route, debug: connection.debug, render_timeout, deadline: None })
    }

    /// Starts the clock of `--timeout`.
    pub fn limit_to(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    }

    /// For calls that carry the whole cluster.
    pub fn patient(mut self) -> Self {
        self.route.request_timeout = self.route.request_timeout.max(Duration::from_secs(300));
        self
    }

    /// Its calls go through [`Self::call`].
    pub fn api(&self) -> Api {
        self.api.clone()
    }

    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T> {
        self.call_within(self.route.request_timeout, call).await
    }

    async fn call_within<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T> {
        if self.debug {
            complain!("debug: asking {} for {}", self.route.name, std::any::type_name::<T>());
        }
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let limit = left.map_or(timeout, |left| left.min(timeout));
        match tokio::time::timeout(limit, call).await {
            Ok(reply) => reply.map(Response::into_inner).map_err(|status| self.explain(&status)),
            Err(_) => bail!(Unavailable(format!(
                "fleetd at {} did not answer within {limit:.1?}; check `journalctl -u fleet` there",
                self.route.name
            ))),
        }
    }

    pub fn explain(&self, status: &Status) -> anyhow::Error {
        let Some(cause) = std::iter::successors(status.source(), |&cause| cause.source()).last()
        else {
            return match status.code() {
                Code::Unavailable => Unavailable(status.message().to_owned()).into(),
                Code::Unimplemented => anyhow!(
                    "{} does not serve this API; upgrade fleetd, or if it is etcd, add --driver=etcd",
                    self.route.name
                ),
                _ => anyhow!("{}", status.message()),
            };
        };
        let fix = match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::PermissionDenied) => "run fleetctl as root, or in the group fleet",
            _ => self.route.fix,
        };
        Unavailable(format!("cannot reach fleetd at {}: {cause}; {fix}", self.route.name)).into()
    }

    pub async fn machines(&self) -> Result<pb::ListMachinesResponse> {
        self.machines_with(pb::ListMachinesRequest::default()).await
    }

    pub async fn machines_with(
        &self,
        request: pb::ListMachinesRequest,
    ) -> Result<pb::ListMachinesResponse> {
        self.call(self.api().list_machines(request)).await
    }

    pub async fn machine(&self, wanted: &str) -> Result<pb::Machine> {
        let machine = pick_machine(&self.machines().await?.machines, wanted)?;
        machine.ok_or_else(|| {
            anyhow!(
                "no live machine is named {wanted:?} or has an ID that starts so; see `fleetctl list-machines`"
            )
        })
    }

    pub async fn set_metadata(&self, changes: Vec<pb::MetadataChange>) -> Result<()> {
        self.call(self.api().set_metadata(pb::SetMetadataRequest { changes })).await.map(drop)
    }

    pub async fn import(
        &self,
        request: pb::ImportRequest,
    ) -> Result<Vec<pb::import_response::Item>> {
        Ok(self.call(self.api().import(request)).await?.items)
    }

    pub async fn states(&self) -> Result<pb::ListUnitStatesResponse> {
        self.call(self.api().list_unit_states(pb::ListUnitStatesRequest {})).await
    }

    pub async fn all_units(&self) -> Result<pb::ListUnitsResponse> {
        self.call(self.api().list_units(pb::ListUnitsRequest::default())).await
    }

    /// Those of the units that exist, with their text.
    pub async fn units(&self, names: impl IntoIterator<Item = &UnitName>) -> Result<Vec<pb::Unit>> {
        let names = names.into_iter().map(UnitName::to_string).collect();
        let request = pb::ListUnitsRequest { names, with_contents: true };
        if request.names.is_empty() {
            return Ok(Vec::new());
        }
        let response = self.call(self.api().list_units(request.clone())).await?;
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
        Ok(self.call(self.api().execute(request)).await?.outcomes)
    }

    pub async fn follow(
        &self,
        names: Vec<String>,
        state: pb::State,
    ) -> Result<Streaming<pb::Progress>> {
        self.call(self.api().follow(pb::FollowRequest { names, state: state.into() })).await
    }

    pub async fn explanation(&self, name: &UnitName) -> Result<pb::ExplainResponse> {
        self.call(self.api().explain(pb::ExplainRequest { name: name.to_string() })).await
    }

    pub async fn set_cordon(
        &self,
        machines: impl IntoIterator<Item = &MachineId>,
        cordoned: bool,
    ) -> Result<()> {
        let machines = machines.into_iter().map(ToString::to_string).collect();
        self.call(self.api().set_cordon(pb::SetCordonRequest { machines, cordoned }))
            .await
            .map(drop)
    }

    pub async fn headroom(&self, set: Option<String>) -> Result<String> {
        Ok(self.call(self.api().headroom(pb::HeadroomRequest { set })).await?.by)
    }

    pub async fn snapshot(&self) -> Result<pb::SnapshotResponse> {
        self.call(self.api().snapshot(pb::SnapshotRequest {})).await
    }

    pub async fn operate(&self, request: &Request, pace: Pace) -> Result<pb::OperateResponse> {
        let request = pb::OperateRequest { request: Some(request.into()), pace: Some(pace.into()) };
        self.call(self.api().operate(request)).await
    }

    pub async fn operations(&self) -> Result<pb::ListOperationsResponse> {
        self.call(self.api().list_operations(pb::ListOperationsRequest {})).await
    }

    pub async fn follow_operation(
        &self,
        OperationId(id): OperationId,
    ) -> Result<Streaming<pb::OperationState>> {
        self.call(self.api().follow_operation(pb::OperationRef { id })).await
    }

    pub async fn roll(&self, request: pb::RollRequest) -> Result<pb::RollResponse> {
        let timeout = match request.order {
            Some(Order::Apply(_) | Order::Retry(_) | Order::Undo(_)) => self.render_timeout,
            _ => self.route.request_timeout,
        };
        self.call_within(timeout, self.api().roll(request)).await
    }

    pub async fn control_rollout(&self, name: &StackName, control: Control) -> Result<Stack> {
        let request = pb::ControlRolloutRequest { name: name.to_string(), control: control.into() };
        Ok(self.call(self.api().control_rollout(request)).await?.try_into()?)
    }

    /// All, or one with its parent and its descendants.
    pub async fn stacks(&self, name: Option<&StackName>) -> Result<pb::ListStacksResponse> {
        let name = name.map(ToString::to_string).unwrap_or_default();
        self.call(self.api().list_stacks(pb::ListStacksRequest { name })).await
    }

    pub async fn follow_stacks(
        &self,
        name: &StackName,
    ) -> Result<Streaming<pb::ListStacksResponse>> {
        self.call(self.api().follow_stacks(pb::ListStacksRequest { name: name.to_string() })).await
    }

    pub async fn set_ignored(&self, units: Vec<String>, ignored: bool) -> Result<()> {
        self.call(self.api().set_ignored(pb::SetIgnoredRequest { units, ignored })).await.map(drop)
    }

    /// A stream's next message, within the command's deadline.
    pub async fn next<T>(&self, stream: &mut Streaming<T>) -> Result<T> {
        self.next_if_any(stream).await?.ok_or_else(|| anyhow!("fleetd stopped reporting"))
    }

    pub async fn next_if_any<T>(&self, stream: &mut Streaming<T>) -> Result<Option<T>> {
        let message = match self.deadline {
            Some(deadline) => timeout_at(deadline, stream.message())
                .await
                .map_err(|_| anyhow!("gave up waiting"))?,
            None => stream.message().await,
        };
        message.map_err(|status| self.explain(&status))
    }

    /// Whether a follower should connect again. `outage` is when its errors began.
    pub fn may_recover(&self, error: &anyhow::Error, outage: &mut Option<Instant>) -> bool {
        error.is::<Unavailable>()
            && self.deadline.is_none_or(|at| Instant::now() < at)
            && outage.get_or_insert_with(Instant::now).elapsed() < OUTAGE_PATIENCE
    }

    pub async fn cancel(&self, OperationId(id): OperationId) -> Result<()> {
        self.call(self.api().cancel_operation(pb::OperationRef { id })).await.map(drop)
    }
}

/// The one with that hostname, or whose ID starts so.
pub(crate) fn pick_machine(machines: &[pb::Machine], wanted: &str) -> Result<Option<pb::Machine>> {
    let ids = machines.iter().map(|machine| machine.id.parse());
    let ids = ids.collect::<Result<Vec<MachineId>, _>>()?;
    let hostnames = machines.iter().map(|machine| machine.hostname.as_str());
    match find_machine(wanted, ids.iter().zip(hostnames)) {
        Ok(id) => Ok(machines.iter().find(|machine| machine.id == id.as_str()).cloned()),
        Err(UnknownMachine::None(_)) => Ok(None),
        Err(several) => Err(several.into()),
    }
}
