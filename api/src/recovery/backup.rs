//! Makes a backup, unless what etcd holds is only what a disaster has left.

use fleet_model::MachineCondition;
use fleet_registry::{Error, Records, Scope};

use crate::blocking::run_blocking;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    /// Returns the text of a backup file.
    pub(crate) async fn backup(&self) -> Result<String, ApiError> {
        let registry = self.joined_registry().await?;
        check_machines_trust_etcd(&registry.read(&Scope::Machines).await?)?;
        let backup = match registry.backup().await {
            Ok(backup) => backup,
            Err(error @ Error::Emptied) => return Err(ApiError::NothingToBackUp(error)),
            Err(error) => return Err(error.into()),
        };
        run_blocking(move || backup.to_text().map_err(ApiError::BackupFailed)).await
    }
}

/// Fails if a machine has found etcd rewound or replaced. A nightly job would otherwise put what is
/// left after a disaster in place of a good backup.
fn check_machines_trust_etcd(records: &Records) -> Result<(), ApiError> {
    for (machine, condition) in records.conditions() {
        if matches!(condition, MachineCondition::OtherCluster | MachineCondition::Rewound) {
            return Err(ApiError::FailedPrecondition(format!(
                "no backup is made while machine {} says that {condition}. {}",
                machine.short(),
                condition.advice()
            )));
        }
    }
    Ok(())
}
