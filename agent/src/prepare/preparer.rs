//! The work of preparing one version of one unit.

use std::pin::Pin;
use std::sync::Arc;

use fleet_model::UnitSpec;
use tokio::task::JoinError;

use crate::storage::disk::DiskError;
use crate::storage::{StagedFile, StagingArea};

/// Does all that can be done for a new version without touching the installed one.
pub(crate) trait Preparer: Send + Sync {
    /// The preparation of this version. It may take any time. The agent cancels it by dropping it,
    /// and discards its result by dropping that, so both must clean up when they are dropped.
    fn prepare(&self, spec: Arc<UnitSpec>) -> Preparation;
}

/// A preparation that is yet to be run.
pub(crate) type Preparation =
    Pin<Box<dyn Future<Output = Result<StagedFile, PrepareError>> + Send>>;

/// Why a version could not be prepared.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PrepareError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The task has panicked. That is a bug, but it is this unit's trouble alone.
    #[error(transparent)]
    Crashed(#[from] JoinError),
}

/// The daemon's preparer. It writes the new unit file in the staging area.
pub(crate) struct FileStager(pub StagingArea);

impl Preparer for FileStager {
    fn prepare(&self, spec: Arc<UnitSpec>) -> Preparation {
        let staging_area = self.0.clone();
        // This is one small write to `/run`, like those of the loop itself. Handing it to a blocking
        // thread costs more than the write, and a large batch would start hundreds of threads.
        Box::pin(async move { Ok(staging_area.stage(&spec)?) })
    }
}
