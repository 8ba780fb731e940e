//! Units.

use fleet_model::{FileContents, UnitName};
use fleet_proto::{MAX_REQUEST_BYTES, v1 as pb};
use prost::Message;
use tonic::{Code, Response, Streaming};

use super::Result;
use crate::client::Client;
use crate::error::Error;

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
