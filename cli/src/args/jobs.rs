//! The arguments of `run` and `runs`.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::{ArgGroup, Args};
use fleet_model::parse_duration;

use super::common::{Format, Listing};

/// The arguments of `run`.
#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["job", "command"])))]
pub(crate) struct Run {
    /// A stored job, or a unit file. A path with a / always means the file
    pub job: Option<String>,
    /// A program and its arguments, to run as root with no shell
    #[arg(last = true)]
    pub command: Vec<String>,

    /// Run it on each machine, and print a table of the results
    #[arg(long, conflicts_with_all = ["machine", "no_block"])]
    pub all: bool,
    /// With --all, how many machines run it at once
    #[arg(long, value_name = "N", default_value = "5", requires = "all")]
    pub max_in_flight: NonZeroU32,
    /// Use only machines with this metadata, as in role=db. May be repeated
    #[arg(long, value_name = "TERM")]
    pub metadata: Vec<String>,
    /// Run it on this machine
    #[arg(long, value_name = "MACHINE")]
    pub machine: Option<String>,
    /// Add an [X-Fleet] option, as in Secret=db-password or Retries=2. May be repeated
    #[arg(long = "option", value_name = "NAME=VALUE")]
    pub options: Vec<String>,

    /// Cancel the run after this long, as in 90s or 5m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "no_block")]
    pub timeout: Option<Duration>,
    /// Print the job's name and return at once
    #[arg(long, conflicts_with = "json")]
    pub no_block: bool,
    /// Cancel the job's run, and start none
    #[arg(long, conflicts_with_all = ["command", "all", "machine", "metadata", "options", "timeout", "json"])]
    pub cancel: bool,
    #[command(flatten)]
    pub format: Format,
}

/// The arguments of `runs`.
#[derive(Args)]
pub(crate) struct Runs {
    /// List only the runs of this job, of its copies, or of this template's instances
    pub job: Option<String>,
    /// Show the run with this number, or "last", with the end of its output
    #[arg(value_parser = parse_choice, conflicts_with = "fields")]
    pub run: Option<RunChoice>,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Clone, Copy)]
pub(crate) enum RunChoice {
    Number(u64),
    /// The latest that has ended, and was not skipped.
    Last,
}

fn parse_choice(word: &str) -> Result<RunChoice, &'static str> {
    match word {
        "last" => Ok(RunChoice::Last),
        _ => word.parse().map(RunChoice::Number).map_err(|_| "give a run's number, or last"),
    }
}
