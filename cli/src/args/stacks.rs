//! The arguments of `apply`, `diff`, `scale` and `stack`.

use clap::{Args, Subcommand};

use super::common::{Format, Listing};
use super::rollouts::RolloutOptions;

/// The subcommands of `stack`.
#[derive(Subcommand)]
pub(crate) enum StackCommand {
    /// List the stacks
    List(Listing),
    /// Remove a stack and its units, the last group first
    Delete(Box<Delete>),
}

/// What `apply` and `diff` read.
#[derive(Args)]
pub(crate) struct ApplyInput {
    /// A stack file, which ends in .toml, a folder for all the stacks in it, or a unit file
    pub file: String,
    /// Override a variable of the stack
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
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
    /// Confine the stack to workers with this metadata, as a deployer's apply does. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub machines: Vec<String>,
    /// Confine the stack no longer
    #[arg(long, conflicts_with = "machines")]
    pub unconfined: bool,
}

/// The arguments of `apply`.
#[derive(Args)]
pub(crate) struct Apply {
    #[command(flatten)]
    pub input: ApplyInput,
    /// Take the place of a rollout that is under way
    #[arg(long)]
    pub supersede: bool,
    /// Why this is applied. Every role can read it in `rollout history`
    #[arg(long, short = 'm', value_name = "TEXT")]
    pub message: Option<String>,
    /// The commit to record [default: that of the git repository that the file is in]
    #[arg(long, value_name = "ID")]
    pub commit: Option<String>,
    #[command(flatten)]
    pub options: RolloutOptions,
}

/// The arguments of `diff`.
#[derive(Args)]
pub(crate) struct Diff {
    #[command(flatten)]
    pub input: ApplyInput,
    /// Exit 0 if apply would do nothing, 1 if it would do something, and 2 for an error
    #[arg(long)]
    pub exit_code: bool,
    #[command(flatten)]
    pub format: Format,
}

/// The arguments of `scale`.
#[derive(Args)]
pub(crate) struct Scale {
    /// A template, such as web@.service
    pub template: String,
    /// How many instances to have. Unless a pace is given, all come or go at once
    pub count: u32,
    #[command(flatten)]
    pub options: RolloutOptions,
}

/// The arguments of `stack delete`.
#[derive(Args)]
pub(crate) struct Delete {
    /// The stack, or its file
    pub name: String,
    /// Delete its children too, before it
    #[arg(long)]
    pub cascade: bool,
    #[command(flatten)]
    pub options: RolloutOptions,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
