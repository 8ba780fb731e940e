//! The arguments of `submit`, `load`, `start`, `stop`, `restart`, `unload`, `destroy`, `cat` and
//! `explain`.

use clap::Args;
use fleet_model::Replace;

use super::common::{Format, Simulation, Wait};
use super::rollouts::Pacing;

/// The arguments of `submit`.
#[derive(Args)]
pub(crate) struct Submit {
    /// Unit files, names of stored units, or instances of a template
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    /// Replace the stored unit if the local file differs
    #[arg(long)]
    pub replace: bool,
}

impl Submit {
    /// What `--replace` means to the model.
    pub fn replace_policy(&self) -> Replace {
        if self.replace { Replace::UnlessFurther } else { Replace::Never }
    }
}

/// The arguments of `load` and `start`.
#[derive(Args)]
pub(crate) struct Activate {
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub simulation: Simulation,
}

/// The arguments of `stop`, `unload` and `destroy`.
#[derive(Args)]
pub(crate) struct UnitNames {
    /// Names of units; .service is implied
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    #[command(flatten)]
    pub wait: Wait,
}

/// The arguments of `restart`.
#[derive(Args)]
#[command(mut_group("Pacing", |group| group.requires("rolling")))]
pub(crate) struct Restart {
    #[command(flatten)]
    pub targets: UnitNames,
    /// Have the leader do it as a rollout. A template stands for its instances
    #[arg(long)]
    pub rolling: bool,
    #[command(flatten)]
    pub pacing: Pacing,
}

/// The arguments of `cat` and `explain`.
#[derive(Args)]
pub(crate) struct OneUnit {
    /// The unit's name; .service is implied
    pub unit: String,
    #[command(flatten)]
    pub format: Format,
}
