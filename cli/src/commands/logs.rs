//! Runs `systemctl status` or `journalctl` on a unit's present machines: through the API, or by SSH
//! where that has no way to the machine.

use anyhow::{Result, bail, ensure};
use fleet_client::{Client, Streaming};
use fleet_model::UnitName;
use fleet_proto::v1::inspect_output::Part;
use fleet_proto::v1::{InspectOutput, InspectRequest, MachineRef, Unit, inspect_request};
use futures_util::future::join_all;
use tonic::Code;

use super::ssh;
use crate::args::Connection;
use crate::args::logs::{Journal, Status, Target};
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::lookup::{self, KnownMachines};
use crate::output::format::{self, Length};
use crate::output::{self, Content, Reader, Stream, complain, json, say};

pub(super) const DEFAULT_LINES: u32 = 10;
/// Each followed journal is a stream, and a connection carries only so many.
const MAX_FOLLOWED_MACHINES: usize = 100;

/// Runs `systemctl status` for each unit on each of its machines, and ends at the first that fails.
pub(super) async fn status(
    client: &Client,
    connection: &Connection,
    args: &Status,
) -> Result<Exit> {
    let names = UnitArg::parse_names(&args.units)?;
    let inspector = Inspector { client, connection, target: &args.target };
    if args.format.json {
        return print_states_as_json(&inspector, &names).await;
    }
    let mut is_first = true;
    for name in &names {
        let unit = lookup::unit(client, name).await?;
        let query = Query::status(name);
        for machine in inspector.machines(&unit).await? {
            if !is_first {
                say!("");
            }
            is_first = false;
            if unit.global {
                say!("On {}:", format::machine(&machine, Length::Short));
            }
            let exit = inspector.run(&query, &machine).await?;
            if exit.is_failure() {
                return Ok(exit);
            }
        }
    }
    Ok(Exit::SUCCESS)
}

/// `systemctl status` has no JSON, so this gives what the machines have reported to the cluster.
async fn print_states_as_json(inspector: &Inspector<'_>, names: &[UnitName]) -> Result<Exit> {
    let mut states = inspector.client.list_unit_states().await?.states;
    let mut wanted = Vec::new();
    for name in names {
        let unit = lookup::unit(inspector.client, name).await?;
        for machine in inspector.machines(&unit).await? {
            wanted.push((name.as_str(), machine.id));
        }
    }
    // With no --machine, a report from anywhere counts, such as from one that a unit is leaving.
    let is_any_machine = inspector.target.machine.is_none();
    states.retain(|state| {
        let reporter = state.machine.as_ref().map_or("", |machine| &machine.id);
        wanted.iter().any(|(name, id)| *name == state.name && (is_any_machine || id == reporter))
    });
    json::print_list(&states, json::unit_state);
    Ok(Exit::SUCCESS)
}

/// Runs `journalctl` for a unit on each of its machines, and gives the first failure's code.
pub(super) async fn journalctl(
    client: &Client,
    connection: &Connection,
    name: &UnitName,
    args: &Journal,
) -> Result<Exit> {
    let query = Query::journal(name, args);
    let inspector = Inspector { client, connection, target: &args.target };
    let machines = inspector.machines(&lookup::unit(client, name).await?).await?;
    if args.follow && machines.len() > MAX_FOLLOWED_MACHINES {
        bail!("{name} is on {} machines; follow one with --machine", machines.len());
    }

    // One machine's trouble must not hide what the others say.
    let run = async |machine| {
        inspector.run(&query, machine).await.unwrap_or_else(|error| {
            output::print_error(&error.context(format::machine(machine, Length::Short)));
            Exit::FAILURE
        })
    };
    let mut exits = Vec::new();
    if args.follow {
        exits = join_all(machines.iter().map(run)).await;
    } else {
        for machine in &machines {
            exits.push(run(machine).await);
        }
    }
    Ok(exits.into_iter().fold(Exit::SUCCESS, Exit::and))
}

/// What to ask a machine, in the API's form and in SSH's.
struct Query<'a> {
    unit: &'a UnitName,
    /// Without this, the API runs `systemctl status`.
    journal: Option<inspect_request::Journal>,
    command_line: Vec<String>,
    content: Content,
}

impl<'a> Query<'a> {
    fn status(unit: &'a UnitName) -> Self {
        let service = unit.in_systemd();
        let words = ["systemctl", "status", "-l", "--no-pager", "--", service.as_str()];
        let command_line = words.map(String::from).into();
        Self { unit, journal: None, command_line, content: Content::Report }
    }

    fn journal(unit: &'a UnitName, args: &Journal) -> Self {
        let mode = if args.format.json { "json" } else { &args.output };
        let count = args.lines.unwrap_or(DEFAULT_LINES);
        let lines = count.to_string();
        let mut words = Vec::new();
        if args.sudo {
            words.push("sudo");
        }
        let service = unit.in_systemd();
        words.extend(["journalctl", "--unit", service.as_str(), "--no-pager"]);
        words.extend(["-n", &lines, "--output", mode]);
        if args.follow {
            words.push("-f");
        }
        let content = match mode {
            // These modes give messages byte for byte, for other programs to read.
            "cat" | "export" => Content::Data,
            _ => Content::Report,
        };
        let journal =
            inspect_request::Journal { lines: count, follow: args.follow, output: mode.into() };
        let command_line = words.into_iter().map(String::from).collect();
        Self { unit, journal: Some(journal), command_line, content }
    }
}

/// Runs queries on the machines that the command line allows.
struct Inspector<'a> {
    client: &'a Client,
    connection: &'a Connection,
    target: &'a Target,
}

impl Inspector<'_> {
    /// The unit's machines, or the one of them that `--machine` names.
    async fn machines(&self, unit: &Unit) -> Result<Vec<MachineRef>> {
        let mut machines = lookup::machines_of(self.client, unit).await?;
        if let Some(word) = &self.target.machine {
            let id = KnownMachines::fetch(self.client).await?.find(word)?;
            machines.retain(|machine| machine.id == id.as_str());
            ensure!(!machines.is_empty(), "unit {} is not on {word}", unit.name);
        }
        Ok(machines)
    }

    /// Passes on the program's output, and gives its exit code.
    async fn run(&self, query: &Query<'_>, machine: &MachineRef) -> Result<Exit> {
        if !self.target.ssh
            && let Some(output) = self.ask_api(query, machine).await?
        {
            return self.relay(output, query.content).await;
        }
        let port = self.target.port.ssh_port;
        ssh::run_on(self.connection, machine, port, &query.command_line, query.content).await
    }

    /// The program's output, or `None` if the API has no way to the machine.
    async fn ask_api(
        &self,
        query: &Query<'_>,
        machine: &MachineRef,
    ) -> Result<Option<Streaming<InspectOutput>>> {
        let request = InspectRequest {
            unit: query.unit.to_string(),
            machine: machine.id.clone(),
            journal: query.journal.clone(),
            run_output: None,
        };
        let result = self.client.inspect(request).await;
        // The logs matter most when the machine's fleetd is down, and its sshd may well be up.
        if let Err(error) = &result
            && let Some(status) = error.status()
            && status.code() == Code::Unavailable
        {
            complain!("{}; trying SSH", status.message());
            return Ok(None);
        }
        Ok(result?)
    }

    async fn relay(&self, mut output: Streaming<InspectOutput>, content: Content) -> Result<Exit> {
        loop {
            match self.client.next(&mut output).await?.part {
                Some(Part::Stdout(bytes)) => {
                    let reader = Stream::Stdout.relay(&bytes, content);
                    if reader == Reader::Gone {
                        return Ok(Exit::SUCCESS);
                    }
                }
                Some(Part::Stderr(bytes)) => {
                    complain!("{}", String::from_utf8_lossy(&bytes).trim_end());
                }
                Some(Part::ExitCode(code)) => return Ok(Exit(code.try_into().unwrap_or(u8::MAX))),
                None => {}
            }
        }
    }
}
