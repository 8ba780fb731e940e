//! The command line of the commands that move units, or ask where they would go.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use fleet_model::{FailureDomain, parse_duration};

use super::{Format, Listing, Wait, examples};

#[derive(Subcommand)]
pub(crate) enum Allocator {
    /// Close machines to new units. What is there stays
    #[command(after_help = examples!("cordon 2c250b5a"))]
    Cordon(Machines),
    /// Open machines again. Their globals return; nothing else moves
    #[command(after_help = examples!("uncordon 2c250b5a"))]
    Uncordon(Machines),
    /// Cordon machines and move their units off them. Stateful units are stopped in place
    #[command(after_help = examples!("drain $(hostname) && reboot", "drain --dry-run 2c250b5a 7f01c3de"))]
    Drain(Drain),
    /// Move units, with their MachineOf groups, to other machines
    #[command(after_help = examples!("move web@1", "move db --to 2c250b5a", "move web@1 --to az=b --exclude 7f01c3de"))]
    Move(Move),
    /// Move units to even out the cluster
    #[command(after_help = examples!("rebalance --dry-run", "rebalance --max-moves 10 --max-in-flight 1"))]
    Rebalance(Rebalance),
    /// List drains, moves and rebalances: those under way, and the last 20
    #[command(after_help = examples!("list-operations --fields=id,state,progress,created,request"))]
    ListOperations(Listing),
    /// Show an operation's steps
    #[command(after_help = examples!("operation 7", "operation 7 --follow"))]
    Operation(Show),
    /// Call off an operation. What has moved stays moved
    #[command(after_help = examples!("cancel 7"))]
    Cancel(Cancel),
    /// Say how many more copies of a unit fit, and what runs out first
    #[command(after_help = examples!("capacity web@.service"))]
    Capacity(Capacity),
    /// Say whether every unit would find a place after any one loss
    #[command(after_help = examples!("check", "check --by az"))]
    Check(Check),
    /// Print or set the loss that new units must leave room for
    #[command(after_help = examples!("headroom", "headroom machine", "headroom az", "headroom off"))]
    Headroom(Headroom),
    /// Print the cluster as JSON, for --snapshot
    #[command(after_help = examples!("snapshot >now.json", "drain 2c250b5a --snapshot now.json --save next.json"))]
    Snapshot(WhatIf),
}

#[derive(Args, Default)]
#[command(next_help_heading = "What if")]
pub(crate) struct WhatIf {
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Work on this file, with no cluster
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
    /// Write the cluster as it would then be, for the next --snapshot
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
}

impl WhatIf {
    /// Whether a command that changes the cluster is only to say what it would do.
    pub fn is_asked(&self) -> anyhow::Result<bool> {
        let asked = self.dry_run || self.snapshot.is_some();
        anyhow::ensure!(
            asked || self.save.is_none(),
            "--save needs --dry-run or --snapshot; nothing was changed"
        );
        Ok(asked)
    }
}

#[derive(Args)]
pub(crate) struct Machines {
    /// A hostname, an ID or the start of one
    #[arg(value_name = "MACHINE", required = true)]
    pub machines: Vec<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub what_if: WhatIf,
}

#[derive(Args, Default)]
pub(crate) struct Moving {
    /// How many groups may be moving at once [default: 3]
    #[arg(long, value_name = "N")]
    pub max_in_flight: Option<NonZeroU32>,
    /// How long a new copy has to get ready before its move is undone [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub ready_timeout: Option<Duration>,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub what_if: WhatIf,
}

#[derive(Args)]
pub(crate) struct Drain {
    /// A hostname, an ID or the start of one
    #[arg(value_name = "MACHINE", required = true)]
    pub machines: Vec<String>,
    /// Stop what cannot move. It starts again when it has a place
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub moving: Moving,
}

#[derive(Args)]
pub(crate) struct Move {
    /// Names of units; .service is implied
    #[arg(value_name = "UNIT", required = true)]
    pub units: Vec<String>,
    /// To this machine, or to the best with this metadata
    #[arg(long, value_name = "MACHINE|KEY=VALUE")]
    pub to: Option<String>,
    /// Not to these machines
    #[arg(long, value_name = "MACHINE", num_args = 1.., value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// Also move stateful units. Their data stays behind, and they start without it
    #[arg(long)]
    pub leave_data: bool,
    #[command(flatten)]
    pub moving: Moving,
}

#[derive(Args)]
pub(crate) struct Rebalance {
    /// Move no more than so many groups
    #[arg(long, value_name = "N")]
    pub max_moves: Option<u32>,
    /// Also move fenced units, which are down while they move
    #[arg(long)]
    pub fenced: bool,
    #[command(flatten)]
    pub moving: Moving,
}

#[derive(Args)]
pub(crate) struct Show {
    pub id: u64,
    /// Report until it ends, and exit as its command would have
    #[arg(long, short = 'f')]
    pub follow: bool,
    /// Stop following after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "follow")]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub(crate) struct Cancel {
    pub id: u64,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
pub(crate) struct Capacity {
    /// A unit file, or the name of a stored unit or template
    #[arg(value_name = "UNIT_FILE")]
    pub unit: String,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub what_if: WhatIf,
}

#[derive(Args)]
pub(crate) struct Check {
    /// Lose together the machines that share a value of this metadata key
    #[arg(long, value_name = "KEY", default_value = "machine")]
    pub by: FailureDomain,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub what_if: WhatIf,
}

#[derive(Args)]
pub(crate) struct Headroom {
    /// Any one machine, all that share a value of a metadata key, or none
    #[arg(value_name = "machine|KEY|off")]
    pub by: Option<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub what_if: WhatIf,
}
