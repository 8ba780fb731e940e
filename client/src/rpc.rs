//! One method for each call of the API. The `.proto` files say what each call does.

use fleet_model::ServiceName;
use fleet_model::stack::{RevisionId, Stack, StackName};
use fleet_model::{
    FeatureLevel, FileContents, MachineId, OperationId, Pace, Request, SecretName, SessionKind,
    UnitName,
};
use fleet_proto::v1::control_rollout_request::Control;
use fleet_proto::v1::roll_request::Order;
use fleet_proto::{MAX_REQUEST_BYTES, v1 as pb};
use futures_util::Stream;
use prost::Message;
use tonic::{Code, Response, Streaming};

use crate::client::Client;
use crate::error::Error;
use crate::plan::Plan;

type Result<T> = std::result::Result<T, Error>;

/// Units.
impl Client {
    /// Every stored unit, without its text.
    pub async fn list_units(&self) -> Result<pb::ListUnitsResponse> {
        self.call(self.stub().list_units(pb::ListUnitsRequest::default())).await
    }

    /// Those of the named units that exist, with their text.
    pub async fn get_units(
        &self,
        names: impl IntoIterator<Item = &UnitName>,
    ) -> Result<Vec<pb::Unit>> {
        let names = names.into_iter().map(UnitName::to_string).collect();
        self.named_units(pb::ListUnitsRequest { names, with_contents: true }).await
    }

    /// The same without their text, which not every caller may read.
    pub async fn find_units(
        &self,
        names: impl IntoIterator<Item = &UnitName>,
    ) -> Result<Vec<pb::Unit>> {
        let names = names.into_iter().map(UnitName::to_string).collect();
        self.named_units(pb::ListUnitsRequest { names, with_contents: false }).await
    }

    async fn named_units(&self, request: pb::ListUnitsRequest) -> Result<Vec<pb::Unit>> {
        let names = request.names.clone();
        // To the API, no names would mean all units.
        if names.is_empty() {
            return Ok(Vec::new());
        }

        let response = self.call(self.stub().list_units(request)).await?;
        // A unit whose record is damaged must not pass for one that does not exist.
        let names_one_of_ours = |line: &String| names.iter().any(|name| line.contains(name));
        match response.unreadable.into_iter().find(names_one_of_ours) {
            Some(line) => Err(Error::UnreadableUnit(line)),
            None => Ok(response.units),
        }
    }

    /// What each live machine reports of each of its units.
    pub async fn list_unit_states(&self) -> Result<pb::ListUnitStatesResponse> {
        self.call(self.stub().list_unit_states(pb::ListUnitStatesRequest::default())).await
    }

    /// The same, for those that the request picks.
    pub async fn filter_unit_states(
        &self,
        request: pb::ListUnitStatesRequest,
    ) -> Result<pb::ListUnitStatesResponse> {
        let gather = async {
            let mut pieces = match self.stub().stream_unit_states(request.clone()).await {
                // The daemon may be yet to be upgraded.
                Err(status) if status.code() == Code::Unimplemented => {
                    return self.stub().list_unit_states(request).await;
                }
                pieces => pieces?.into_inner(),
            };
            let mut listing = pieces.message().await?.unwrap_or_default();
            while let Some(piece) = pieces.message().await? {
                listing.states.extend(piece.states);
            }
            Ok(Response::new(listing))
        };
        self.call(gather).await
    }

    /// One page of units, each with its state.
    pub async fn search_units(
        &self,
        request: pb::SearchUnitsRequest,
    ) -> Result<pb::SearchUnitsResponse> {
        self.call(self.stub().search_units(request)).await
    }

    /// The contents of the files that are stored with the unit.
    pub async fn read_files(&self, unit: &UnitName) -> Result<FileContents> {
        let request = pb::ReadFilesRequest { unit: unit.to_string() };
        Ok(self.call(self.stub().read_files(request)).await?.file_contents.into_iter().collect())
    }

    /// Stores all of the commands or none. The outcomes are in the order of the commands.
    pub async fn execute(
        &self,
        commands: Vec<pb::Command>,
        files: &FileContents,
    ) -> Result<Vec<pb::Outcome>> {
        let request = pb::ExecuteRequest { commands, file_contents: files.to_list() };
        if request.encoded_len() > MAX_REQUEST_BYTES {
            return Err(Error::RequestTooLarge);
        }
        Ok(self.call(self.stub().execute(request)).await?.outcomes)
    }

    /// Reports on the units until each has reached `state`, or has failed to.
    pub async fn follow_units(
        &self,
        names: Vec<String>,
        state: pb::State,
    ) -> Result<Streaming<pb::Progress>> {
        self.call(self.stub().follow(pb::FollowRequest { names, state: state.into() })).await
    }

    /// Where a unit is and why, and what rules out the other machines.
    pub async fn explain(&self, name: &UnitName) -> Result<pb::ExplainResponse> {
        self.call(self.stub().explain(pb::ExplainRequest { name: name.to_string() })).await
    }

    /// The output of `systemctl status` or `journalctl` on one machine, or `None` if fleetd has no
    /// way to ask that machine.
    pub async fn inspect(
        &self,
        request: pb::InspectRequest,
    ) -> Result<Option<Streaming<pb::InspectOutput>>> {
        let call = async {
            match self.stub().inspect(request).await {
                Ok(response) => Ok(response.map(Some)),
                Err(status) if status.code() == Code::FailedPrecondition => Ok(Response::new(None)),
                Err(status) => Err(status),
            }
        };
        self.call(call).await
    }

    /// Takes over a fleet v1 cluster's units, and says what became of each.
    pub async fn import(
        &self,
        request: pb::ImportRequest,
    ) -> Result<Vec<pb::import_response::Item>> {
        Ok(self.call(self.stub().import(request)).await?.items)
    }
}

/// Machines and their capacity.
impl Client {
    /// The live machines, without their reservations.
    pub async fn list_machines(&self) -> Result<pb::ListMachinesResponse> {
        self.call(self.stub().list_machines(pb::ListMachinesRequest::default())).await
    }

    /// The live machines with their reservations, for which fleetd reads the whole cluster.
    pub async fn list_machines_with_reserved(&self) -> Result<pb::ListMachinesResponse> {
        let request = pb::ListMachinesRequest { with_reserved: true, reserved_on: Vec::new() };
        self.call(self.stub().list_machines(request)).await
    }

    /// The live machines, with the reservations of those that have these IDs.
    pub async fn list_machines_with_reserved_on(
        &self,
        ids: Vec<String>,
    ) -> Result<pb::ListMachinesResponse> {
        let request = pb::ListMachinesRequest { with_reserved: !ids.is_empty(), reserved_on: ids };
        self.call(self.stub().list_machines(request)).await
    }

    /// Overrides or removes keys of machines' metadata.
    pub async fn set_metadata(&self, changes: Vec<pb::MetadataChange>) -> Result<()> {
        self.call(self.stub().set_metadata(pb::SetMetadataRequest { changes })).await?;
        Ok(())
    }

    /// Closes machines to new units, or opens them again.
    pub async fn set_cordon(
        &self,
        machines: impl IntoIterator<Item = &MachineId>,
        cordoned: bool,
    ) -> Result<()> {
        let machines = machines.into_iter().map(MachineId::to_string).collect();
        self.call(self.stub().set_cordon(pb::SetCordonRequest { machines, cordoned })).await?;
        Ok(())
    }

    /// Takes away a machine's access, its etcd member and its records.
    pub async fn remove_machine(
        &self,
        request: pb::RemoveMachineRequest,
    ) -> Result<pb::RemoveMachineResponse> {
        self.call(self.stub().remove_machine(request)).await
    }

    /// The failure domain that headroom is kept for, after changing it to `set` if that is given.
    /// An empty string stands for none.
    pub async fn headroom(&self, set: Option<String>) -> Result<String> {
        Ok(self.call(self.stub().headroom(pb::HeadroomRequest { set })).await?.by)
    }

    /// The whole cluster, as JSON.
    pub async fn snapshot(&self) -> Result<pb::SnapshotResponse> {
        let request = pb::SnapshotRequest { feature_level: FeatureLevel::CURRENT.number() };
        self.call(self.stub().snapshot(request)).await
    }
}

/// Operations: drains, moves and rebalances.
impl Client {
    /// Plans an operation, and hands it to the leader.
    pub async fn operate(&self, request: &Request, pace: Pace) -> Result<pb::OperateResponse> {
        let request = pb::OperateRequest { request: Some(request.into()), pace: Some(pace.into()) };
        self.call(self.stub().operate(request)).await
    }

    /// The operations that are under way, and the latest that have ended.
    pub async fn list_operations(&self) -> Result<pb::ListOperationsResponse> {
        self.call(self.stub().list_operations(pb::ListOperationsRequest {})).await
    }

    /// Reports on an operation until it ends.
    pub async fn follow_operation(&self, id: OperationId) -> Result<Streaming<pb::OperationState>> {
        self.call(self.stub().follow_operation(pb::OperationRef { id: id.0 })).await
    }

    /// Has an operation begin no further step.
    pub async fn cancel_operation(&self, id: OperationId) -> Result<()> {
        self.call(self.stub().cancel_operation(pb::OperationRef { id: id.0 })).await?;
        Ok(())
    }
}

/// Stacks and rollouts.
impl Client {
    /// Works out a rollout, and unless it is a dry run, hands it to the leader.
    pub async fn roll(&self, request: pb::RollRequest) -> Result<pb::RollResponse> {
        let limit = match request.order {
            Some(Order::Apply(_) | Order::Retry(_) | Order::Undo(_)) => self.render_timeout,
            _ => self.request_timeout,
        };
        self.call_within(limit, self.stub().roll(request)).await
    }

    /// Pauses, resumes, promotes or reverses a rollout, and gives the stack as it then is.
    pub async fn control_rollout(&self, name: &StackName, control: Control) -> Result<Stack> {
        let request = pb::ControlRolloutRequest { name: name.to_string(), control: control.into() };
        let stack = self.call(self.stub().control_rollout(request)).await?;
        Ok(stack.try_into()?)
    }

    /// All stacks, or the named one with its parent and its descendants.
    pub async fn list_stacks(&self, name: Option<&StackName>) -> Result<pb::ListStacksResponse> {
        let name = name.map(StackName::to_string).unwrap_or_default();
        self.call(self.stub().list_stacks(pb::ListStacksRequest { name })).await
    }

    /// What one of a stack's revisions has changed, or is changing.
    pub async fn revision(&self, name: &StackName, id: RevisionId) -> Result<Plan> {
        let request = pb::GetRevisionRequest { name: name.to_string(), revision: id.0 };
        let response = self.call(self.stub().get_revision(request)).await?;
        let revision = response.revision.unwrap_or_default().try_into()?;
        Ok(Plan::new(name.clone(), revision, response.file_contents.into_iter().collect()))
    }

    /// A stack with its parent and its descendants, and the same again after each change.
    pub async fn follow_stacks(
        &self,
        name: &StackName,
    ) -> Result<Streaming<pb::ListStacksResponse>> {
        let request = pb::ListStacksRequest { name: name.to_string() };
        self.call(self.stub().follow_stacks(request)).await
    }

    /// The instances of every service, or of the one that is named.
    pub async fn list_services(
        &self,
        name: Option<&ServiceName>,
    ) -> Result<pb::ListServicesResponse> {
        let request = pb::ListServicesRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().list_services(request)).await
    }

    /// The same listing, and again after each change.
    pub async fn follow_services(
        &self,
        name: Option<&ServiceName>,
    ) -> Result<Streaming<pb::ListServicesResponse>> {
        let request = pb::ListServicesRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().follow_services(request)).await
    }

    /// Makes a run due, and returns the name of its job.
    pub async fn start_run(&self, request: pb::StartRunRequest) -> Result<UnitName> {
        if request.encoded_len() > MAX_REQUEST_BYTES {
            return Err(Error::RequestTooLarge);
        }
        Ok(self.call(self.stub().start_run(request)).await?.name.parse()?)
    }

    /// Cancels the job's run, or only one that was started under `request`. Returns its number.
    pub async fn cancel_run(&self, request: pb::CancelRunRequest) -> Result<Option<u64>> {
        Ok(self.call(self.stub().cancel_run(request)).await?.number)
    }

    /// The runs of all jobs, or of those that the name stands for.
    pub async fn list_runs(&self, name: Option<&UnitName>) -> Result<pb::ListRunsResponse> {
        let request = pb::ListRunsRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().list_runs(request)).await
    }

    /// One job's runs, and again after each change.
    pub async fn follow_runs(&self, job: &UnitName) -> Result<Streaming<pb::ListRunsResponse>> {
        self.call(self.stub().follow_runs(pb::ListRunsRequest { name: job.to_string() })).await
    }

    /// The stored jobs.
    pub async fn list_jobs(&self) -> Result<pb::ListJobsResponse> {
        self.call(self.stub().list_jobs(pb::ListJobsRequest {})).await
    }

    /// Marks units for rollouts to skip, or removes the mark.
    pub async fn set_ignored(&self, units: &[UnitName], ignored: bool) -> Result<()> {
        let units = units.iter().map(UnitName::to_string).collect();
        self.call(self.stub().set_ignored(pb::SetIgnoredRequest { units, ignored })).await?;
        Ok(())
    }
}

/// Observing the cluster.
impl Client {
    /// Pages of events, oldest first.
    pub async fn events(
        &self,
        request: pb::EventsRequest,
    ) -> Result<Streaming<pb::EventsResponse>> {
        self.call(self.stub().events(request)).await
    }

    /// The findings of the cluster's health checks.
    pub async fn diagnose(&self) -> Result<Vec<pb::Finding>> {
        Ok(self.call(self.stub().diagnose(pb::DiagnoseRequest {})).await?.findings)
    }

    /// The merged journals of units. The first message has the past entries.
    pub async fn logs(&self, request: pb::LogsRequest) -> Result<Streaming<pb::LogsResponse>> {
        self.call(self.stub().logs(request)).await
    }

    /// What units and machines use. fleetd waits for the slowest machine, up to a limit.
    pub async fn usage(&self, request: pb::UsageRequest) -> Result<pb::UsageResponse> {
        self.call_within(self.request_timeout * 2, self.stub().usage(request)).await
    }

    /// Runs a command in a unit, and gives its output and then its exit code.
    pub async fn exec(
        &self,
        input: impl Stream<Item = pb::ExecInput> + Send + 'static,
    ) -> Result<Streaming<pb::InspectOutput>> {
        self.call(self.stub().exec(input)).await
    }
}

/// Credentials and hosts' certificates.
impl Client {
    /// The caller's name and rights.
    pub async fn who_am_i(&self) -> Result<pb::WhoAmIResponse> {
        self.call(self.stub().who_am_i(pb::WhoAmIRequest {})).await
    }

    /// Makes a session of the console, or a one-time link to one.
    pub async fn open_session(&self, kind: SessionKind) -> Result<pb::OpenSessionResponse> {
        let request = pb::OpenSessionRequest { link: kind == SessionKind::Link };
        self.call(self.stub().open_session(request)).await
    }

    /// Ends the session whose secret is this client's token.
    pub async fn close_session(&self) -> Result<()> {
        self.call(self.stub().close_session(pb::CloseSessionRequest {})).await.map(drop)
    }

    /// Makes a credential or a join token. The answer holds the only copy of its secret.
    pub async fn issue_credential(
        &self,
        request: pb::IssueCredentialRequest,
    ) -> Result<pb::IssueCredentialResponse> {
        self.call(self.stub().issue_credential(request)).await
    }

    /// The credentials and join tokens, without their secrets.
    pub async fn list_credentials(&self) -> Result<pb::ListCredentialsResponse> {
        self.call(self.stub().list_credentials(pb::ListCredentialsRequest {})).await
    }

    /// Asks for the authority to be replaced, unless that is under way already.
    pub async fn rotate_authority(&self) -> Result<pb::RotateAuthorityResponse> {
        self.call(self.stub().rotate_authority(pb::RotateAuthorityRequest {})).await
    }

    /// How far the latest rotation has got.
    pub async fn rotation(&self) -> Result<pb::GetRotationResponse> {
        self.call(self.stub().get_rotation(pb::GetRotationRequest {})).await
    }

    /// The cluster's present authority and control hosts.
    pub async fn authority(&self) -> Result<pb::GetAuthorityResponse> {
        self.call(self.stub().get_authority(pb::GetAuthorityRequest {})).await
    }

    /// Ends a credential or a join token.
    pub async fn revoke_credential(&self, name: &str) -> Result<()> {
        let request = pb::RevokeCredentialRequest { name: name.to_owned() };
        self.call(self.stub().revoke_credential(request)).await?;
        Ok(())
    }

    /// Enables a credential that a restore has left disabled.
    pub async fn confirm_credential(&self, name: &str) -> Result<()> {
        let request = pb::ConfirmCredentialRequest { name: name.to_owned() };
        self.call(self.stub().confirm_credential(request)).await?;
        Ok(())
    }

    /// Gets a machine's first certificate for a join token, or renews one.
    pub async fn enrol(&self, request: pb::EnrolRequest) -> Result<pb::EnrolResponse> {
        self.call(self.stub().enrol(request)).await
    }

    /// Tells the daemon the IP address to which this control host has moved.
    pub async fn announce_control(&self, address: String) -> Result<()> {
        self.call(self.stub().announce_control(pb::AnnounceControlRequest { address })).await?;
        Ok(())
    }
}

/// Backups, and the upkeep of etcd.
impl Client {
    /// The contents of a backup file.
    pub async fn backup(&self) -> Result<Vec<u8>> {
        let mut pieces = self.call(self.stub().backup(pb::BackupRequest {})).await?;
        let mut contents = Vec::new();
        while let Some(piece) = self.next_or_end(&mut pieces).await? {
            contents.extend(piece.data);
        }
        Ok(contents)
    }

    /// Restores a backup file, which is sent in pieces of at most [`fleet_proto::PIECE_BYTES`].
    pub async fn restore(&self, pieces: Vec<pb::RestorePiece>) -> Result<pb::RestoreResponse> {
        self.call(self.stub().restore(futures_util::stream::iter(pieces))).await
    }

    /// Has the machines that found etcd rewound follow it as it is, and gives their IDs.
    pub async fn accept_rewind(&self) -> Result<Vec<String>> {
        Ok(self.call(self.stub().accept_rewind(pb::AcceptRewindRequest {})).await?.machines)
    }

    /// Compacts and defragments etcd.
    pub async fn reclaim_space(&self) -> Result<pb::ReclaimSpaceResponse> {
        self.call(self.stub().reclaim_space(pb::ReclaimSpaceRequest {})).await
    }
}

/// Secrets.
impl Client {
    /// Stores a value. The leader rolls it out, if units use the secret.
    pub async fn set_secret(&self, request: pb::SetSecretRequest) -> Result<pb::SetSecretResponse> {
        self.call(self.stub().set_secret(request)).await
    }

    /// Every secret with its units, or else the one of that name without them.
    pub async fn list_secrets(&self, name: Option<&SecretName>) -> Result<pb::ListSecretsResponse> {
        let request = pb::ListSecretsRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().list_secrets(request)).await
    }

    /// Says which stacks a secret belongs to.
    pub async fn assign_secret(&self, name: &SecretName, stacks: Vec<String>) -> Result<()> {
        let request = pb::AssignSecretRequest { name: name.to_string(), stacks };
        self.call(self.stub().assign_secret(request)).await.map(drop)
    }

    /// Deletes a secret that no unit uses.
    pub async fn delete_secret(&self, name: &SecretName) -> Result<()> {
        let request = pb::DeleteSecretRequest { name: name.to_string() };
        self.call(self.stub().delete_secret(request)).await.map(drop)
    }

    /// Encrypts every value with a new key.
    pub async fn rotate_secret_key(&self) -> Result<pb::RotateSecretKeyResponse> {
        self.call(self.stub().rotate_secret_key(pb::RotateSecretKeyRequest {})).await
    }

    /// The text of a key file that has all of the cluster's keys.
    pub async fn export_secret_keys(&self) -> Result<String> {
        Ok(self.call(self.stub().export_secret_keys(pb::ExportSecretKeysRequest {})).await?.keys)
    }

    /// Gives every control host the keys in that text.
    pub async fn import_secret_keys(&self, keys: String) -> Result<()> {
        self.call(self.stub().import_secret_keys(pb::SecretKeys { keys })).await.map(drop)
    }
}
