//! `runs` and `jobs`.

use anyhow::{Context, Result, ensure};
use fleet_client::Client;
use fleet_client::decode::{self, ListedRun};
use fleet_model::{Run, RunOutcome, UnitName, WallTime};
use fleet_proto::v1::list_jobs_response::Entry;
use serde_json::{Value, json};

use crate::args::Listing;
use crate::args::jobs::{RunChoice, Runs};
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::output::format::{self, non_empty, or_empty};
use crate::output::table::{Field, Table, field};
use crate::output::{Stream, json, runs, say};

const RUN_FIELDS: &[Field<ListedRun>] = &[
    field("job", |it, _| it.job.to_string()),
    field("run", |it, _| it.run.number.to_string()),
    field("slot", |it, _| or_empty(it.run.slot())),
    field("attempt", |it, _| it.run.attempt.to_string()),
    field("machine", |it, length| {
        or_empty(it.run.machine().map(|id| format::machine_id(id.as_str(), length)))
    }),
    field("hash", |it, length| format::hash(&it.run.version.to_string(), length)),
    field("state", |it, _| it.run.state().into()),
    field("exit", |it, _| or_empty(runs::exit_status(&it.run))),
    field("started", |it, _| or_empty(it.run.started)),
    field("ended", |it, _| or_empty(it.run.end.as_ref().map(|end| end.at))),
    field("time", |it, _| runs::duration(&it.run)),
    field("detail", |it, _| runs::detail(it).into()),
];

const JOB_FIELDS: &[Field<JobRow>] = &[
    field("job", |row, _| row.name.to_string()),
    field("schedule", |row, _| row.schedule.clone()),
    field("state", |row, _| row.state().into()),
    field("last", |row, _| or_empty(row.last.as_ref().map(|run| run.started.unwrap_or(run.due)))),
    field("result", |row, _| or_empty(row.last.as_ref().map(Run::state))),
    field("next", |row, _| or_empty(row.next)),
    field("problem", |row, _| row.problem.clone()),
];

pub(crate) async fn runs(client: &Client, args: &Runs) -> Result<Exit> {
    let default_fields = "job,run,slot,attempt,machine,state,exit,started,time,detail";
    let table = Table::new(RUN_FIELDS, default_fields, &args.listing)?;
    let name = args.job.as_deref().map(UnitArg::parse).transpose()?.map(|arg| arg.name);
    let listing = client.list_runs(name.as_ref()).await?;
    let listed = decode::runs(listing.runs)?;

    let Some(name) = name else {
        return Ok(table.print(&listed, runs::listed_json, &listing.unreadable));
    };
    if listed.is_empty() {
        let is_stored = !client.find_units([&name]).await?.is_empty();
        ensure!(is_stored, "there is no job {name}, and no run of one; see `fleetctl jobs`");
    }
    let Some(choice) = args.run else {
        return Ok(table.print(&listed, runs::listed_json, &listing.unreadable));
    };

    let chosen = choose(&listed, &name, choice).with_context(|| {
        format!("{name} has no such run, or it is no longer kept; see `fleetctl runs {name}`")
    })?;
    if args.listing.format.json {
        json::print(&runs::listed_json(chosen));
    } else {
        say!("{}: {}", chosen.job, chosen.run);
        runs::print_output(Stream::Stdout, chosen);
    }
    Ok(Exit::SUCCESS)
}

/// Copies count their runs from 1 too, so a number means the job's own run if it has one.
fn choose<'a>(
    listed: &'a [ListedRun],
    name: &UnitName,
    choice: RunChoice,
) -> Option<&'a ListedRun> {
    match choice {
        RunChoice::Number(number) => {
            listed.iter().filter(|it| it.run.number == number).max_by_key(|it| it.job == *name)
        }
        RunChoice::Last => {
            listed.iter().rfind(|it| it.run.outcome().is_some_and(|it| it != RunOutcome::Skipped))
        }
    }
}

pub(crate) async fn jobs(client: &Client, args: &Listing) -> Result<Exit> {
    let table = Table::new(JOB_FIELDS, "job,schedule,state,last,result,next,problem", args)?;
    let listing = client.list_jobs().await?;
    let rows = listing.jobs.into_iter().map(JobRow::decode).collect::<Result<Vec<_>>>()?;
    Ok(table.print(&rows, JobRow::json, &listing.unreadable))
}

struct JobRow {
    name: UnitName,
    schedule: String,
    is_enabled: bool,
    active: Option<Run>,
    last: Option<Run>,
    next: Option<WallTime>,
    problem: String,
}

impl JobRow {
    fn decode(entry: Entry) -> Result<Self> {
        Ok(Self {
            name: entry.name.parse()?,
            schedule: entry.schedule,
            is_enabled: entry.enabled,
            active: entry.active.map(TryInto::try_into).transpose()?,
            last: entry.last.map(TryInto::try_into).transpose()?,
            next: entry.next.map(WallTime),
            problem: entry.problem,
        })
    }

    fn state(&self) -> &'static str {
        match &self.active {
            Some(run) => run.state(),
            None if self.schedule.is_empty() => "idle",
            None if self.is_enabled => "scheduled",
            None => "suspended",
        }
    }

    fn json(&self) -> Value {
        let run = |run: &Option<Run>| run.as_ref().map(|run| runs::json(&self.name, run));
        json!({
            "job": self.name,
            "schedule": non_empty(&self.schedule),
            "enabled": self.is_enabled,
            "state": self.state(),
            "active": run(&self.active),
            "last": run(&self.last),
            "next": self.next.map(|time| time.to_string()),
            "problem": non_empty(&self.problem),
        })
    }
}
