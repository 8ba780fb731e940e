//! `fleetctl exec`: records who runs a command in a unit, and then hands it to the unit's machine.

use fleet_model::{Container, Event, MachineId, Rejection, UnitName, printable};
use fleet_proto::parse_optional;
use fleet_proto::v1::ExecInput;
use fleet_proto::v1::exec_input::Start;
use fleet_registry::{Records, Scope};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tonic::Status;

use super::inspect::InspectStream;
use crate::error::ApiError;
use crate::events::audit;
use crate::peer::machine_label;
use crate::service::Service;

/// The command is handed on in one variable, which Linux limits to twice this.
const MAX_COMMAND_BYTES: usize = 64 * 1024;

impl Service {
    pub(crate) async fn exec(
        &self,
        mut start: Start,
        input: BoxStream<'static, ExecInput>,
    ) -> Result<InspectStream, Status> {
        let name: UnitName = start.unit.parse().map_err(ApiError::from)?;
        let records = self.view(&Scope::UnitsAnywhere([name.clone()].into())).await?;
        let machine = complete(&records, &name, &mut start)?;
        let host = self.host(&records, &machine).map_err(|error| error.into_status(&machine))?;
        self.record_exec(&name, &machine, &start.command).await?;

        let output = host.enter(start, input).await.map_err(|error| error.into_status(&machine))?;
        Ok(output.map_err(move |error| error.into_status(&machine)).boxed())
    }

    /// Every role reads events, and arguments may hold passwords. So only the daemon's log has those.
    async fn record_exec(
        &self,
        unit: &UnitName,
        machine: &MachineId,
        command: &[String],
    ) -> Result<(), ApiError> {
        let program = command.first().and_then(|word| printable::program(word));
        let text = format!("asked to exec {}", program.unwrap_or("a command"));
        let audit = audit([Event::new(text).of(unit).on(machine)]);
        self.registry.store_audit(&audit).await?;
        let actor = audit.actor;
        tracing::info!(actor, %unit, %machine, "{actor}: {unit} exec: {command:?}");
        Ok(())
    }
}

/// Checks the request, adds what the machine needs to know, and returns that machine.
fn complete(records: &Records, name: &UnitName, start: &mut Start) -> Result<MachineId, ApiError> {
    if start.command.iter().map(String::len).sum::<usize>() > MAX_COMMAND_BYTES {
        return Err(ApiError::InvalidArgument(format!(
            "the command is over {MAX_COMMAND_BYTES} bytes"
        )));
    }
    if !name.runs_program() || name.is_template() {
        let why =
            format!("{name} runs no program; name a service, a container or an instance of one");
        return Err(ApiError::InvalidArgument(why));
    }
    let unit = records.unit(name)?.ok_or_else(|| Rejection::Unknown(name.clone()))?;
    start.container = Container::of(name, &unit.spec.file).map(Container::name).unwrap_or_default();

    let only: Option<MachineId> = parse_optional(&start.machine)?;
    let installed = records.statuses_of(name).filter(|(_, status)| status.installed.is_some());
    let mut machines: Vec<_> = installed.map(|(machine, _)| machine).collect();
    machines.retain(|machine| only.as_ref().is_none_or(|only| only == *machine));
    match machines[..] {
        [machine] => Ok(machine.clone()),
        [] => {
            let place = only.map_or("any machine".into(), |it| machine_label(records, &it));
            Err(ApiError::FailedPrecondition(format!(
                "{name} is not on {place}; see `fleetctl explain {name}`"
            )))
        }
        [first, ..] => Err(ApiError::FailedPrecondition(format!(
            "{name} is on {} machines; pick one, as with --machine {}",
            machines.len(),
            machine_label(records, first)
        ))),
    }
}
