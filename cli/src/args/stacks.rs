//! The command line of stacks and rollouts.

use std::time::Duration;

use clap::{Args, Subcommand};
use fleet_model::parse_duration;
use fleet_model::stack::{Policy, PolicyValues};

use super::{Format, Listing, Named, Wait, examples};

#[derive(Subcommand)]
pub(crate) enum Stacks {
    /// Roll out a stack file, or a changed unit file or template
    #[command(after_help = examples!("apply stack.toml", "apply stack.toml --set version=2.2", "apply web@.service --max-in-flight 25% --zone-key az"))]
    Apply(Apply),
    /// Show what apply would create, change, remove and leave alone
    #[command(after_help = examples!("diff stack.toml --set version=2.2", "diff web@.service"))]
    Diff(Diff),
    /// Set the number of a template's instances
    #[command(after_help = examples!("scale web@.service 5"))]
    Scale(Scale),
    /// Have rollouts pass units by
    #[command(after_help = examples!("ignore db@2"))]
    Ignore(Units),
    /// Let the next rollout update units again
    #[command(after_help = examples!("unignore db@2"))]
    Unignore(Units),
    /// See and steer rollouts
    #[command(subcommand, after_help = examples!("rollout status", "rollout status db --follow", "rollout undo web@.service"))]
    Rollout(Rollout),
    /// List and delete stacks
    #[command(subcommand, after_help = examples!("stack list", "stack delete platform --cascade"))]
    Stack(Stack),
}

#[derive(Subcommand)]
pub(crate) enum Rollout {
    /// Show a rollout's progress, or with no name list the latest of each
    Status(RolloutStatus),
    /// Begin no more instances
    Pause(Subject),
    /// Go on with a paused rollout, trying again what has failed
    Resume(Steer),
    /// Let a rollout go on past its canaries
    Promote(Steer),
    /// Take back the rollout that is under way, or else the latest release. Each undo goes further back
    Undo(Undo),
    /// Make a change again that was rolled back, or catch up with the parent
    Retry(Retry),
    /// List the last 10 rollouts
    History(History),
}

#[derive(Subcommand)]
pub(crate) enum Stack {
    /// List the stacks
    List(Listing),
    /// Remove a stack and its units, the last group first
    Delete(Box<Delete>),
}

#[derive(Args)]
pub(crate) struct Input {
    /// A stack file, which ends in .toml, or a unit file
    pub file: String,
    /// Override a variable of the stack
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Keep the values that earlier applies gave with --set
    #[arg(long)]
    pub reuse_values: bool,
    /// Drop those values, and go back to the file's
    #[arg(long, conflicts_with = "reuse_values")]
    pub reset_values: bool,
    /// Take over units that exist and belong to no stack
    #[arg(long)]
    pub adopt: bool,
}

#[derive(Args)]
pub(crate) struct Apply {
    #[command(flatten)]
    pub input: Input,
    /// Take the place of a rollout that is under way
    #[arg(long)]
    pub supersede: bool,
    #[command(flatten)]
    pub rolling: Rolling,
}

#[derive(Args)]
pub(crate) struct Diff {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub(crate) struct Scale {
    /// A template, such as web@.service
    pub template: String,
    /// How many instances to have. Unless a pace is given, all come or go at once
    pub count: u32,
    #[command(flatten)]
    pub rolling: Rolling,
}

#[derive(Args)]
#[command(mut_group("Pacing", |group| group.requires("rolling")))]
pub(crate) struct Restart {
    #[command(flatten)]
    pub named: Named,
    /// Have the leader do it as a rollout. A template stands for its instances
    #[arg(long)]
    pub rolling: bool,
    #[command(flatten)]
    pub pacing: Pacing,
}

#[derive(Args)]
pub(crate) struct Units {
    /// Names of units; .service is implied
    #[arg(value_name = "UNIT", required = true)]
    pub units: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Subject {
    /// A stack, or a template or unit that was rolled without one
    pub name: String,
}

#[derive(Args)]
pub(crate) struct RolloutStatus {
    /// A stack, or a template or unit that was rolled without one
    pub name: Option<String>,
    /// Report until it ends, and fail unless it is done
    #[arg(long, short = 'f', requires = "name")]
    pub follow: bool,
    /// Stop following after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "follow")]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub(crate) struct Steer {
    #[command(flatten)]
    pub subject: Subject,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
pub(crate) struct Retry {
    #[command(flatten)]
    pub subject: Subject,
    #[command(flatten)]
    pub rolling: Rolling,
}

#[derive(Args)]
pub(crate) struct Undo {
    #[command(flatten)]
    pub subject: Subject,
    /// Go to this revision of a stack, from `rollout history`
    #[arg(long, value_name = "REVISION")]
    pub to: Option<u32>,
    #[command(flatten)]
    pub rolling: Rolling,
}

#[derive(Args)]
pub(crate) struct History {
    #[command(flatten)]
    pub subject: Subject,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub(crate) struct Delete {
    /// The stack, or its file
    pub name: String,
    /// Delete its children too, before it
    #[arg(long)]
    pub cascade: bool,
    #[command(flatten)]
    pub rolling: Rolling,
}

/// What every command that begins a rollout takes.
#[derive(Args)]
pub(crate) struct Rolling {
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub pacing: Pacing,
}

#[derive(Args)]
#[command(next_help_heading = "Pace, in place of [update]")]
pub(crate) struct Pacing {
    /// How many go first and are watched, or a percentage [default: 1]
    #[arg(long, value_name = "N", value_parser = setting("canaries"))]
    canaries: Option<PolicyValues>,
    /// How many may be down at once, or a percentage [default: 1]
    #[arg(long, value_name = "N", value_parser = setting("max_in_flight"))]
    max_in_flight: Option<PolicyValues>,
    /// Update one value of this metadata key at a time
    #[arg(long, value_name = "KEY", value_parser = setting("zone_key"))]
    zone_key: Option<PolicyValues>,
    /// How long canaries must stay ready [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = setting("min_healthy"))]
    min_healthy: Option<PolicyValues>,
    /// How long an instance has to get ready [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = setting("healthy_deadline"))]
    healthy_deadline: Option<PolicyValues>,
    /// Whether to go on past the canaries unasked [default: auto]
    #[arg(long, value_name = "auto|manual", value_parser = setting("promote"))]
    promote: Option<PolicyValues>,
    /// What the first failure leads to [default: rollback]
    #[arg(long, value_name = "rollback|pause", value_parser = setting("on_failure"))]
    on_failure: Option<PolicyValues>,
}

impl Pacing {
    pub fn settings(&self) -> PolicyValues {
        let Self {
            canaries,
            max_in_flight,
            zone_key,
            min_healthy,
            healthy_deadline,
            promote,
            on_failure,
        } = self;
        let given =
            [canaries, max_in_flight, zone_key, min_healthy, healthy_deadline, promote, on_failure];
        given.into_iter().flatten().flat_map(PolicyValues::clone).collect()
    }
}

fn setting(key: &'static str) -> impl Fn(&str) -> Result<PolicyValues, String> + Clone {
    move |value| {
        let settings = PolicyValues::from([(key.to_owned(), value.to_owned())]);
        Policy::default().with(&settings).map(|_| settings).map_err(|error| error.to_string())
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
