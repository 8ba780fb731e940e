//! status and journal: through the API, or by SSH where that has no way to the machine.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use fleet_model::UnitName;
use fleet_proto::v1::inspect_output::Part;
use fleet_proto::v1::{InspectRequest, MachineRef, Unit, inspect_request};
use futures_util::future::join_all;
use tonic::Code;

use super::remote::{machines_of, run_on};
use crate::args::{Connection, Journal, Reach, Status};
use crate::client::Client;
use crate::output::stream::{Content, Reader, Stream};
use crate::output::{self, complain, json, say};
use crate::sources::Argument;
use crate::what_if::Directory;

struct Question<'a> {
    client: &'a Client,
    connection: &'a Connection,
    reach: &'a Reach,
    unit: &'a UnitName,
    journal: Option<inspect_request::Journal>,
    /// The same, for SSH.
    words: Vec<&'a str>,
}

impl Question<'_> {
    /// Two of journalctl's modes give messages byte for byte, for other programs to read.
    fn content(&self) -> Content {
        match self.journal.as_ref().map(|journal| journal.output.as_str()) {
            Some("cat" | "export") => Content::Data,
            _ => Content::Report,
        }
    }

    async fn machines(&self, unit: &Unit) -> Result<Vec<MachineRef>> {
        let mut machines = machines_of(self.client, unit).await?;
        if let Some(wanted) = &self.reach.machine {
            let id = Directory::fetch(self.client).await?.find(wanted)?;
            machines.retain(|machine| machine.id == id.as_str());
            ensure!(!machines.is_empty(), "unit {} is not on {wanted}", self.unit);
        }
        Ok(machines)
    }

    /// Gives the program's exit code.
    async fn ask(&self, machine: &MachineRef) -> Result<u8> {
        if !self.reach.ssh
            && let Some(code) = self.ask_the_api(machine).await?
        {
            return Ok(code);
        }
        run_on(self.connection, machine, self.reach.port.ssh_port, &self.words, self.content())
            .await
    }

    async fn ask_the_api(&self, machine: &MachineRef) -> Result<Option<u8>> {
        let request = InspectRequest {
            unit: self.unit.to_string(),
            machine: machine.id.clone(),
            journal: self.journal.clone(),
        };
        let call = async {
            match self.client.api().inspect(request).await {
                Err(status)
                    if matches!(status.code(), Code::FailedPrecondition | Code::Unimplemented) =>
                {
                    Ok(tonic::Response::new(None))
                }
                Err(status) if status.code() == Code::Unavailable => {
                    complain!("{}; trying SSH", status.message());
                    Ok(tonic::Response::new(None))
                }
                answer => answer.map(|answer| answer.map(Some)),
            }
        };
        let Some(mut output) = self.client.call(call).await? else { return Ok(None) };
        loop {
            match self.client.next(&mut output).await?.part {
                Some(Part::Stdout(bytes)) => {
                    let reader = Stream::Stdout.relay(&bytes, self.content());
                    if reader == Reader::Gone {
                        return Ok(Some(0));
                    }
                }
                Some(Part::Stderr(bytes)) => {
                    complain!("{}", String::from_utf8_lossy(&bytes).trim_end())
                }
                Some(Part::ExitCode(code)) => return Ok(Some(code.try_into().unwrap_or(u8::MAX))),
                None => {}
            }
        }
    }
}

pub(crate) async fn status(
    client: &Client,
    connection: &Connection,
    args: &Status,
) -> Result<ExitCode> {
    let arguments = Argument::parse_all(&args.units)?;
    let mut states = if args.format.json { client.states().await?.states } else { Vec::new() };
    let mut asked = Vec::new();
    for Argument { name, .. } in &arguments {
        let words = vec!["systemctl", "status", "-l", "--no-pager", "--", name.as_str()];
        let question =
            Question { client, connection, reach: &args.reach, unit: name, journal: None, words };
        let unit = client.unit(name).await?;
        for machine in question.machines(&unit).await? {
            asked.push((name.as_str(), machine.id.clone()));
            if args.format.json {
                continue;
            }
            if asked.len() > 1 {
                say!("");
            }
            if unit.global {
                say!("On {}:", output::machine(&machine, false));
            }
            if let code @ 1.. = question.ask(&machine).await? {
                return Ok(code.into());
            }
        }
    }
    if args.format.json {
        let is_asked = |name: &str, id: &str| {
            asked
                .iter()
                .any(|(unit, on)| *unit == name && (args.reach.machine.is_none() || on == id))
        };
        states.retain(|state| {
            is_asked(&state.name, state.machine.as_ref().map_or("", |machine| &machine.id))
        });
        json::print(&states.iter().map(json::unit_state).collect());
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn journal(
    client: &Client,
    connection: &Connection,
    args: &Journal,
) -> Result<ExitCode> {
    /// Each is a stream, and a connection carries only so many.
    const MOST_FOLLOWED: usize = 100;
    let name = Argument::parse(&args.unit)?.name;
    let (lines, mode) =
        (args.lines.to_string(), if args.format.json { "json" } else { &args.output });
    let words =
        ["journalctl", "--unit", name.as_str(), "--no-pager", "-n", &lines, "--output", mode];
    let words = args
        .sudo
        .then_some("sudo")
        .into_iter()
        .chain(words)
        .chain(args.follow.then_some("-f"))
        .collect();
    let journal = Some(inspect_request::Journal {
        lines: args.lines,
        follow: args.follow,
        output: mode.into(),
    });
    let question = Question { client, connection, reach: &args.reach, unit: &name, journal, words };
    let machines = question.machines(&client.unit(&name).await?).await?;

    // One machine's trouble must not hide what the others say.
    let ask = async |machine| {
        question.ask(machine).await.unwrap_or_else(|error| {
            output::print_failure(&error.context(output::machine(machine, false)));
            1
        })
    };
    let mut codes = Vec::new();
    match machines.len() {
        count if args.follow && count > MOST_FOLLOWED => {
            bail!("{name} is on {count} machines; follow one with --machine")
        }
        _ if args.follow => codes = join_all(machines.iter().map(ask)).await,
        _ => {
            for machine in &machines {
                codes.push(ask(machine).await);
            }
        }
    }
    Ok(codes.into_iter().find(|code| *code != 0).unwrap_or(0).into())
}
