//! The work of preparing one version of one unit.

use std::pin::Pin;
use std::sync::Arc;

use fleet_link::ClusterLink;
use fleet_model::UnitSpec;
use tokio::task::JoinError;

use crate::inputs::error::InputError;
use crate::inputs::gather::Gatherer;
use crate::inputs::install::StagedInputs;
use crate::storage::disk::DiskError;
use crate::storage::{StagedFile, StagingArea};

/// Does all that can be done for a new version without touching the installed one.
pub(crate) trait Preparer: Send + Sync {
    /// The preparation of this version. It may take any time. The agent cancels it by dropping it,
    /// and discards its result by dropping that, so both must clean up when they are dropped.
    fn prepare(&self, spec: Arc<UnitSpec>, tell: Tell) -> Preparation;
}

/// Takes a few words on what a preparation is doing, for the unit's status.
pub(crate) type Tell = Box<dyn Fn(String) + Send + Sync>;

/// A preparation that is yet to be run.
pub(crate) type Preparation = Pin<Box<dyn Future<Output = Result<Prepared, PrepareError>> + Send>>;

/// A version that takes only renames to install.
pub(crate) struct Prepared {
    pub file: StagedFile,
    pub inputs: StagedInputs,
}

/// Why a version could not be prepared.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PrepareError {
    /// The unit's own file could not be written.
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Inputs(#[from] InputError),
    /// The task has panicked. That is a bug, but it is this unit's trouble alone.
    #[error(transparent)]
    Crashed(#[from] JoinError),
}

/// Prepares only the unit's own file, by writing it in the staging area.
#[derive(Clone)]
pub(crate) struct FileStager(pub StagingArea);

impl Preparer for FileStager {
    fn prepare(&self, spec: Arc<UnitSpec>, _: Tell) -> Preparation {
        let staging_area = self.0.clone();
        // This is one small write to `/run`, like those of the loop itself. Handing it to a blocking
        // thread costs more than the write, and a large batch would start hundreds of threads.
        Box::pin(async move {
            Ok(Prepared { file: staging_area.stage(&spec)?, inputs: StagedInputs::default() })
        })
    }
}

/// The daemon's preparer. It also gathers the unit's files, artifacts and secrets.
pub(crate) struct InputPreparer<L> {
    pub stager: FileStager,
    pub gatherer: Arc<Gatherer<L>>,
}

impl<L: ClusterLink> Preparer for InputPreparer<L> {
    fn prepare(&self, spec: Arc<UnitSpec>, tell: Tell) -> Preparation {
        if !spec.has_inputs() {
            return self.stager.prepare(spec, tell);
        }
        let FileStager(staging_area) = self.stager.clone();
        let gatherer = self.gatherer.clone();
        Box::pin(async move {
            let file = staging_area.stage(&spec)?;
            Ok(Prepared { file, inputs: gatherer.gather(&spec, &tell).await? })
        })
    }
}
