//! Measures what this machine and its units use, from two samples of their counters.

use std::time::Duration;

use fleet_proto::v1::{Amounts, UsageResponse, usage_response};

use super::cgroups::{self, Counters, Sample};
use crate::blocking::run_blocking;
use crate::daemon::Daemon;
use crate::error::ApiError;

const WINDOW: Duration = Duration::from_secs(1);

pub(super) async fn sample(daemon: &Daemon) -> Result<Sample, ApiError> {
    let units = daemon.installed_units();
    let is_user_systemd = daemon.systemd_user;
    run_blocking(move || cgroups::sample(&units, is_user_systemd).map_err(ApiError::Cgroups)).await
}

pub(super) async fn measure(daemon: &Daemon) -> Result<UsageResponse, ApiError> {
    let before = sample(daemon).await?;
    tokio::time::sleep(WINDOW).await;
    let after = sample(daemon).await?;

    let id = daemon.machine.to_string();
    let units = after.units.iter().map(|(name, counters)| usage_response::Unit {
        name: name.to_string(),
        machine: id.clone(),
        used: Some(used(before.units.get(name), counters)),
        reserved: None,
    });
    let units = units.collect();
    let used = Some(used(Some(&before.machine), &after.machine));
    let machine = usage_response::Machine { id, used, ..Default::default() };
    Ok(UsageResponse { machines: vec![machine], units })
}

/// The CPU is not known if the unit has started or restarted between the samples.
fn used(before: Option<&Counters>, after: &Counters) -> Amounts {
    let millicores = before.and_then(|before| {
        let spent = after.cpu?.checked_sub(before.cpu?)?;
        let cores = spent.div_duration_f64(after.read_at - before.read_at);
        Some((cores * 1000.0).round() as u64)
    });
    Amounts { cpu: millicores, memory: after.memory_bytes }
}
