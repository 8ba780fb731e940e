//! Conversions between model values and API messages that several subjects share.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use fleet_model::{DesiredState, InvalidName, MachineId, UnitPattern};
use fleet_proto::{format_optional, v1 as pb};
use fleet_registry::Records;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tonic::Streaming;

use crate::error::ApiError;

/// Parses a repeated field of names or IDs.
pub(crate) fn parse_names<T>(names: &[String]) -> Result<BTreeSet<T>, InvalidName>
where
    T: Ord + FromStr<Err = InvalidName>,
{
    names.iter().map(|name| name.parse()).collect()
}

pub(crate) fn parse_patterns(words: &[String]) -> Result<Vec<UnitPattern>, InvalidName> {
    words.iter().map(|word| word.parse()).collect()
}

/// Takes the first message of `Exec` or `Enter` from the rest. Those end if the stream fails.
pub(crate) async fn split_exec_input(
    mut input: Streaming<pb::ExecInput>,
) -> Result<(pb::exec_input::Start, BoxStream<'static, pb::ExecInput>), ApiError> {
    const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(10);
    match tokio::time::timeout(FIRST_MESSAGE_TIMEOUT, input.message()).await {
        Ok(Ok(Some(pb::ExecInput { part: Some(pb::exec_input::Part::Start(start)) })))
            if !start.command.is_empty() =>
        {
            Ok((start, input.scan((), |(), message| std::future::ready(message.ok())).boxed()))
        }
        _ => Err(ApiError::InvalidArgument("the first message must have the command".into())),
    }
}

pub(crate) fn encode_state(state: DesiredState) -> pb::State {
    match state {
        DesiredState::Inactive => pb::State::Inactive,
        DesiredState::Loaded => pb::State::Loaded,
        DesiredState::Launched => pb::State::Launched,
    }
}

pub(crate) fn parse_state(state: pb::State) -> Result<DesiredState, ApiError> {
    match state {
        pb::State::Inactive => Ok(DesiredState::Inactive),
        pb::State::Loaded => Ok(DesiredState::Loaded),
        pb::State::Launched => Ok(DesiredState::Launched),
        pb::State::Unspecified => Err(ApiError::InvalidArgument("the state is unknown".into())),
    }
}

/// Refers to a machine by its ID and, if it is alive, its address.
pub(crate) fn machine_ref(records: &Records, id: &MachineId) -> pb::MachineRef {
    let ip = records.presence(id).and_then(|presence| presence.public_ip);
    pb::MachineRef { id: id.to_string(), ip: format_optional(ip) }
}
