//! `run --all`: one copy of a job for each machine, a few at a time.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fleet_client::decode::ListedRun;
use fleet_model::{Presence, RunOutcome, UnitSpec};
use fleet_proto::v1::Machine;
use fleet_proto::v1::machine::Availability;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::follow::Follower;
use super::output::Sink;
use super::source::JobSource;
use crate::args::jobs::Run;
use crate::exit::Exit;
use crate::output::format::{self, Length};
use crate::output::{Stream, describe, json, print, runs, say, table};

/// Each run takes up to two streams, and a connection carries only so many.
const MAX_IN_FLIGHT: u32 = 50;

/// What has become of the job on one machine.
struct Row {
    machine: String,
    hostname: String,
    result: MachineResult,
}

enum MachineResult {
    Ran(Box<ListedRun>),
    /// No run was asked for, for this reason.
    NotRun(&'static str),
    /// fleetctl could not ask for the run or follow it.
    Unknown(String),
}

/// It succeeds only if the job has succeeded on every machine that it is meant for.
pub(super) async fn run_on_all(
    follower: &Follower<'_>,
    source: &JobSource,
    args: &Run,
    stream: Stream,
) -> Result<Exit> {
    ensure!(
        args.max_in_flight.get() <= MAX_IN_FLIGHT,
        "--max-in-flight is at most {MAX_IN_FLIGHT}"
    );
    let spec = source.spec()?.context("--all needs the job's text")?;
    ensure!(spec.placement.machine_id.is_none(), "a job with MachineID= cannot run with --all");

    let listing = follower.client.list_machines().await?;
    let mut machines = Vec::new();
    for machine in listing.machines {
        if is_selected(&machine, &spec)? {
            machines.push(machine);
        }
    }
    ensure!(
        !machines.is_empty(),
        "no live machine has that metadata; see `fleetctl list-machines`"
    );

    let runs = stream::iter(machines).map(|machine| async move {
        let result = run_on(follower, source, &machine, stream).await;
        Row { machine: machine.id, hostname: machine.hostname, result }
    });
    let mut rows: Vec<_> = runs.buffer_unordered(args.max_in_flight.get() as usize).collect().await;
    // The metadata of a machine that is away is not known, so the job may be meant for it.
    let away: BTreeSet<_> = listing.awaited.into_iter().chain(listing.absent).collect();
    rows.extend(away.into_iter().map(|machine| Row {
        machine,
        hostname: String::new(),
        result: MachineResult::NotRun("the machine is away"),
    }));
    rows.sort_by(|one, other| {
        (&one.hostname, &one.machine).cmp(&(&other.hostname, &other.machine))
    });

    if args.format.json {
        json::print_list(&rows, Row::json);
    } else {
        say!("");
        let header = ["MACHINE", "HOSTNAME", "STATE", "EXIT", "TIME", "DETAIL"];
        print(table::with_header(&header, rows.iter().map(Row::cells)));
    }
    Ok(Exit::success_if(rows.iter().all(Row::has_succeeded)))
}

fn is_selected(machine: &Machine, spec: &UnitSpec) -> Result<bool> {
    let presence = Presence { metadata: machine.metadata.clone(), ..Presence::default() };
    let mut known = fleet_model::Machine::new(machine.id.parse()?, &presence, None);
    // The listing does not say which metadata an admin has granted. Placement checks that.
    known.granted_metadata = presence.metadata;
    Ok(known.is_selected_by(spec))
}

async fn run_on(
    follower: &Follower<'_>,
    source: &JobSource,
    machine: &Machine,
    stream: Stream,
) -> MachineResult {
    if follower.interrupts.has_any() {
        return MachineResult::NotRun("the command was interrupted");
    }
    if machine.availability() != Availability::Open {
        return MachineResult::NotRun("the machine is cordoned");
    }
    let pinned = source.with_options(&[format!("MachineID={}", machine.id)]);
    let sink = Sink { stream, prefix: format!("{}: ", machine.hostname) };
    let last = async {
        let (job, request) = pinned.start(follower.client).await?;
        follower.follow(&job, request, &sink).await
    };
    match last.await {
        Ok(last) => MachineResult::Ran(last.into()),
        Err(error) => MachineResult::Unknown(describe(&error)),
    }
}

impl Row {
    fn run(&self) -> Option<&ListedRun> {
        match &self.result {
            MachineResult::Ran(listed) => Some(listed),
            MachineResult::NotRun(_) | MachineResult::Unknown(_) => None,
        }
    }

    fn has_succeeded(&self) -> bool {
        self.run().is_some_and(|it| it.run.outcome() == Some(RunOutcome::Succeeded))
    }

    fn state(&self) -> &'static str {
        match &self.result {
            MachineResult::Ran(listed) => listed.run.state(),
            MachineResult::NotRun(_) => "not-run",
            MachineResult::Unknown(_) => "unknown",
        }
    }

    fn detail(&self) -> &str {
        match &self.result {
            MachineResult::Ran(listed) => runs::detail(listed),
            MachineResult::NotRun(why) => why,
            MachineResult::Unknown(why) => why,
        }
    }

    fn cells(&self) -> Vec<String> {
        let run = self.run().map(|listed| &listed.run);
        let cells = [
            format::machine_id(&self.machine, Length::Short),
            self.hostname.clone(),
            self.state().to_owned(),
            format::or_empty(run.and_then(runs::exit_status)),
            run.map(runs::duration).unwrap_or_default(),
            self.detail().to_owned(),
        ];
        cells.iter().map(|cell| format::or_dash(cell)).collect()
    }

    fn json(&self) -> Value {
        json!({
            "machine": self.machine,
            "hostname": format::non_empty(&self.hostname),
            "state": self.state(),
            "detail": format::non_empty(self.detail()),
            "run": self.run().map(runs::listed_json),
        })
    }
}
