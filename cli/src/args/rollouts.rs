//! The arguments of `rollout`, `ignore` and `unignore`, and the flags that pace a rollout.

use std::time::Duration;

use clap::{Args, Subcommand};
use fleet_model::parse_duration;
use fleet_model::stack::{Policy, PolicyValues};

use super::common::{Format, Listing, Wait};

/// The subcommands of `rollout`.
#[derive(Subcommand)]
pub(crate) enum RolloutCommand {
    /// Show a rollout's progress, or with no name list the latest of each
    Status(RolloutStatus),
    /// Begin no more instances
    Pause(RolloutName),
    /// Go on with a paused rollout, trying again what has failed
    Resume(Proceed),
    /// Let a rollout go on past its canaries
    Promote(Proceed),
    /// Take back the rollout that is under way, or else the latest release. Each undo goes further back
    Undo(Undo),
    /// Make a change again that was rolled back, or catch up with the parent
    Retry(Retry),
    /// List the last 10 rollouts
    History(History),
}

/// The rollout that a subcommand acts on.
#[derive(Args)]
pub(crate) struct RolloutName {
    /// A stack, or a template or unit that was rolled without one
    pub name: String,
}

/// The arguments of `rollout status`.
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

/// The arguments of `rollout resume` and `rollout promote`.
#[derive(Args)]
pub(crate) struct Proceed {
    #[command(flatten)]
    pub subject: RolloutName,
    #[command(flatten)]
    pub wait: Wait,
}

/// The arguments of `rollout retry`.
#[derive(Args)]
pub(crate) struct Retry {
    #[command(flatten)]
    pub subject: RolloutName,
    #[command(flatten)]
    pub options: RolloutOptions,
}

/// The arguments of `rollout undo`.
#[derive(Args)]
pub(crate) struct Undo {
    #[command(flatten)]
    pub subject: RolloutName,
    /// Go to this revision of a stack, from `rollout history`
    #[arg(long, value_name = "REVISION")]
    pub to: Option<u32>,
    #[command(flatten)]
    pub options: RolloutOptions,
}

/// The arguments of `rollout history`.
#[derive(Args)]
pub(crate) struct History {
    #[command(flatten)]
    pub subject: RolloutName,
    #[command(flatten)]
    pub listing: Listing,
}

/// The arguments of `ignore` and `unignore`.
#[derive(Args)]
pub(crate) struct Ignore {
    /// Names of units; .service is implied
    #[arg(value_name = "UNIT", required = true)]
    pub units: Vec<String>,
}

/// What every command that begins a rollout takes.
#[derive(Args)]
pub(crate) struct RolloutOptions {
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

/// Flags that override a stack's `[update]` table for one rollout.
#[derive(Args)]
#[command(next_help_heading = "Pace, in place of [update]")]
pub(crate) struct Pacing {
    /// How many go first and are watched, or a percentage [default: 1]
    #[arg(long, value_name = "N", value_parser = policy_key("canaries"))]
    canaries: Option<PolicyValues>,
    /// How many may be down at once, or a percentage [default: 1]
    #[arg(long, value_name = "N", value_parser = policy_key("max_in_flight"))]
    max_in_flight: Option<PolicyValues>,
    /// Update one value of this metadata key at a time
    #[arg(long, value_name = "KEY", value_parser = policy_key("zone_key"))]
    zone_key: Option<PolicyValues>,
    /// How long each instance must stay ready [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = policy_key("min_healthy"))]
    min_healthy: Option<PolicyValues>,
    /// How long an instance has to get ready [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = policy_key("healthy_deadline"))]
    healthy_deadline: Option<PolicyValues>,
    /// Whether to go on past the canaries unasked [default: auto]
    #[arg(long, value_name = "auto|manual", value_parser = policy_key("promote"))]
    promote: Option<PolicyValues>,
    /// What the first failure leads to [default: rollback]
    #[arg(long, value_name = "rollback|pause", value_parser = policy_key("on_failure"))]
    on_failure: Option<PolicyValues>,
}

impl Pacing {
    /// The keys of `[update]` that were given, with their values.
    pub fn policy(&self) -> PolicyValues {
        // Every field is named, so that a new flag cannot be forgotten here.
        let Self {
            canaries,
            max_in_flight,
            zone_key,
            min_healthy,
            healthy_deadline,
            promote,
            on_failure,
        } = self;
        let flags =
            [canaries, max_in_flight, zone_key, min_healthy, healthy_deadline, promote, on_failure];
        flags.into_iter().flatten().flat_map(PolicyValues::clone).collect()
    }
}

/// A parser that checks a flag's value as the model would check that key of `[update]`.
fn policy_key(key: &'static str) -> impl Fn(&str) -> Result<PolicyValues, String> + Clone {
    move |value| {
        let values = PolicyValues::from([(key.to_owned(), value.to_owned())]);
        match Policy::default().with(&values) {
            Ok(_) => Ok(values),
            Err(error) => Err(error.to_string()),
        }
    }
}
