//! `run`.

use anyhow::{Context, Result};
use fleet_client::{Client, Subscription, decode};
use fleet_model::{Run, RunEnd, RunOutcome};
use fleet_proto::v1::CancelRunRequest;

use super::all::run_on_all;
use super::follow::Follower;
use super::interrupt::Interrupts;
use super::output::Sink;
use super::source::JobSource;
use crate::args::jobs;
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::output::{Stream, complain, json, runs, say};

/// These are the codes that a shell gives for Ctrl-C, and that ssh gives when it knows no other.
const INTERRUPTED: Exit = Exit(130);
const LOST: Exit = Exit(255);

pub(crate) async fn run(client: &Client, args: &jobs::Run) -> Result<Exit> {
    if args.cancel {
        return cancel(client, args).await;
    }
    let source = JobSource::find(client, args).await?;
    if args.no_block {
        say!("{}", source.start(client).await?.0);
        return Ok(Exit::SUCCESS);
    }

    let interrupts = Interrupts::listen()?;
    let follower = Follower { client, interrupts: &interrupts, timeout: args.timeout };
    // With --json, standard output is kept for the document.
    let stream = if args.format.json { Stream::Stderr } else { Stream::Stdout };
    let work = async {
        if args.all {
            run_on_all(&follower, &source, args, stream).await
        } else {
            run_once(&follower, &source, args, stream).await
        }
    };
    let exit = tokio::select! {
        exit = work => exit?,
        () = interrupts.reach(2) => {
            complain!("The cancellation is not confirmed; see `fleetctl runs {}`", source.name);
            INTERRUPTED
        }
    };
    Ok(if interrupts.has_any() && exit.is_failure() { INTERRUPTED } else { exit })
}

async fn run_once(
    follower: &Follower<'_>,
    source: &JobSource,
    args: &jobs::Run,
    stream: Stream,
) -> Result<Exit> {
    let (job, request) = source.start(follower.client).await?;
    let last = follower.follow(&job, request, &Sink { stream, prefix: String::new() }).await?;
    if args.format.json {
        json::print(&runs::listed_json(&last));
    }
    let exit = exit_of(&last.run);
    if exit.is_failure() {
        complain!("Error: {job}: {}", last.run);
    }
    Ok(exit)
}

fn exit_of(run: &Run) -> Exit {
    match &run.end {
        Some(RunEnd { outcome: RunOutcome::Succeeded, .. }) => Exit::SUCCESS,
        Some(RunEnd { outcome: RunOutcome::Lost, .. }) => LOST,
        Some(RunEnd { exit: Some(exit), .. }) if exit.status() != 0 => Exit(exit.status()),
        _ => Exit::FAILURE,
    }
}

/// Cancels the job's run, and unless told not to, waits until that has ended.
async fn cancel(client: &Client, args: &jobs::Run) -> Result<Exit> {
    let job = UnitArg::parse(args.job.as_deref().unwrap_or_default())?.name;
    let request = CancelRunRequest { name: job.to_string(), ..Default::default() };
    let Some(number) = client.cancel_run(request).await? else {
        say!("{job} has no run to cancel");
        return Ok(Exit::SUCCESS);
    };
    if args.no_block {
        return Ok(Exit::SUCCESS);
    }

    let mut subscription = Subscription::new(client);
    loop {
        let listing = subscription.next(|| client.follow_runs(&job), |_| {}).await;
        let runs = decode::runs(listing.context("the cancellation stands")?.runs)?;
        let run = runs.into_iter().map(|it| it.run).find(|run| run.number == number);
        let run = run.context("the run's record is gone")?;
        if let Some(outcome) = run.outcome() {
            say!("{job}: {run}");
            // Nobody has seen a lost run stop.
            return Ok(Exit::success_if(outcome != RunOutcome::Lost));
        }
    }
}
