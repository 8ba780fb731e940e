//! Gets all that one version of a unit needs, and checks it, while any old version runs.
//!
//! The caches are asked first. So a version that has been here before needs neither the cluster nor
//! the artifact's server.

use std::path::Path;
use std::sync::Arc;

use fleet_artifact::{Limits, Tree};
use fleet_link::{ClusterLink, InputRequest, Inputs};
use fleet_model::{Artifact, MachineId, UnitSpec};
use tokio::sync::Semaphore;

use super::artifacts::{self, Downloads};
use super::cluster::{current_value, with_retries};
use super::draft::Draft;
use super::error::InputError;
use super::install::StagedInputs;
use super::layout::Layout;
use super::validate::Candidate;
use super::{credentials, file_cache, live_files, sealed_secrets};
use crate::discovery::renderer::LiveContext;
use crate::quadlet::prepare::Quadlet;
use crate::settings::{AgentSettings, SystemdScope};

/// A large batch of units must not start a thread for each.
const THREADS: usize = 4;
/// All that the preparations of one agent share.
pub(crate) struct Gatherer<L> {
    link: L,
    layout: Layout,
    machine: MachineId,
    live: LiveContext,
    scope: SystemdScope,
    downloads: Downloads,
    threads: Semaphore,
}

impl<L: ClusterLink> Gatherer<L> {
    pub fn new(link: L, settings: &AgentSettings, live: LiveContext) -> Self {
        Self {
            link,
            layout: Layout::new(settings),
            machine: settings.machine.clone(),
            live,
            scope: settings.systemd_scope,
            downloads: Downloads::default(),
            threads: Semaphore::new(THREADS),
        }
    }

    /// `tell` is given a few words whenever there is news of what is being done.
    pub async fn gather(
        &self,
        spec: &Arc<UnitSpec>,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<StagedInputs, InputError> {
        let inputs = self.files_and_secrets(spec).await?;
        for artifact in &spec.runtime.artifacts {
            self.cache_artifact(spec, artifact, tell).await?;
        }
        let mut staged = self.on_disk(spec, move |host| host.stage(&inputs)).await?;
        let folder = staged.folder.as_ref().map(Draft::path);
        if spec.name.quadlet_kind().is_some() {
            let Self { link, layout, scope, .. } = self;
            let quadlet = Quadlet { link, layout, scope: *scope, spec, tell };
            staged.service = Some(quadlet.prepare(folder).await?);
        }
        if let Some(folder) = folder.filter(|_| !spec.discovery().live_files.is_empty()) {
            let texts = self.live.renderer(spec, folder)?.render_when_possible(tell).await;
            live_files::write(&texts.map_err(InputError::NotRendered)?, folder)?;
        }
        if !spec.runtime.validations.is_empty() {
            tell("running Validate=".into());
        }
        let secrets = staged.secrets.as_ref().map(Draft::path);
        let service = staged.service.as_ref().map(Draft::path);
        let candidate = Candidate { folder, secrets, service, ports: &self.live.ports(spec) };
        self.live.validator.validate(spec, candidate).await?;
        Ok(staged)
    }

    async fn files_and_secrets(&self, spec: &Arc<UnitSpec>) -> Result<Inputs, InputError> {
        let mut inputs = self.on_disk(spec, |host| host.read_caches()).await?;
        let manifest = spec.file.manifest();
        let secrets = manifest.values().filter(|id| !inputs.secrets.contains_key(&id.name));
        let request = InputRequest {
            unit: spec.name.clone(),
            files: manifest.digests().filter(|digest| inputs.files.get(digest).is_none()).collect(),
            secrets: secrets.map(|id| (id.name, Some(id.generation))).collect(),
        };
        if request.is_empty() {
            return Ok(inputs);
        }
        let fetched = with_retries(|| self.link.fetch_inputs(&request)).await?;
        inputs.files.merge(&fetched.files);
        inputs.secrets.extend(fetched.secrets.clone());
        self.on_disk(spec, move |host| host.fill_caches(&fetched)).await?;
        Ok(inputs)
    }

    async fn cache_artifact(
        &self,
        spec: &UnitSpec,
        artifact: &Artifact,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<(), InputError> {
        if artifacts::is_cached(&self.layout, artifact) {
            return Ok(());
        }
        let name = artifact.describe();
        tell(format!("downloading {name}"));
        let authorization = self.authorization(spec, artifact).await?;
        let on_progress = |progress| tell(format!("downloading {name}, {progress}"));
        let fetched =
            self.downloads.fetch(&self.layout, artifact, authorization, on_progress).await;
        fetched.map_err(|cause| InputError::Artifact { artifact: name, cause })
    }

    async fn authorization(
        &self,
        spec: &UnitSpec,
        artifact: &Artifact,
    ) -> Result<Option<String>, InputError> {
        let Some(name) = &artifact.secret else { return Ok(None) };
        let value = current_value(&self.link, &spec.name, name).await?;
        value.map(Some).ok_or_else(|| InputError::NotText(name.clone()))
    }

    /// Does work that blocks, on a thread of its own.
    async fn on_disk<T: Send + 'static>(
        &self,
        spec: &Arc<UnitSpec>,
        work: impl FnOnce(UnitOnDisk) -> Result<T, InputError> + Send + 'static,
    ) -> Result<T, InputError> {
        let host = UnitOnDisk {
            layout: self.layout.clone(),
            machine: self.machine.clone(),
            spec: spec.clone(),
        };
        // The semaphore is never closed, so this is always a permit.
        let _permit = self.threads.acquire().await;
        tokio::task::spawn_blocking(move || work(host)).await?
    }
}

/// The steps of one preparation that read and write this machine's disk.
struct UnitOnDisk {
    layout: Layout,
    machine: MachineId,
    spec: Arc<UnitSpec>,
}

impl UnitOnDisk {
    fn read_caches(&self) -> Result<Inputs, InputError> {
        self.layout.create()?;
        let manifest = self.spec.file.manifest();
        let secrets = manifest.values().filter_map(|id| {
            let value = sealed_secrets::read(&self.layout, &self.machine, &id)?;
            Some((id.name, value))
        });
        Ok(Inputs {
            files: file_cache::read(&self.layout, manifest.digests()),
            secrets: secrets.collect(),
        })
    }

    fn fill_caches(&self, fetched: &Inputs) -> Result<(), InputError> {
        file_cache::store(&self.layout, &fetched.files)?;
        for id in self.spec.file.manifest().values() {
            if let Some(value) = fetched.secrets.get(&id.name) {
                sealed_secrets::store(&self.layout, &self.machine, &id, value)?;
            }
        }
        Ok(())
    }

    fn stage(&self, inputs: &Inputs) -> Result<StagedInputs, InputError> {
        let mut staged = StagedInputs::default();
        if self.spec.has_folder() {
            staged.folder = Some(self.assemble_folder(inputs)?);
        }
        if !self.spec.runtime.secrets.is_empty() {
            staged.secrets = Some(credentials::stage(&self.layout, &self.spec, &inputs.secrets)?);
        }
        Ok(staged)
    }

    /// Stored files come last, so that one can take the place of an archive's default.
    fn assemble_folder(&self, inputs: &Inputs) -> Result<Draft, InputError> {
        let files = &self.spec.file.manifest().files;
        if files.is_empty() && !self.spec.runtime.files.is_empty() {
            return Err(InputError::NotStored("its files".into()));
        }
        let draft = Draft::reserve(&self.layout.all_folders());
        let mut tree = Tree::create(draft.path(), Limits::NONE).map_err(InputError::Folder)?;
        for artifact in &self.spec.runtime.artifacts {
            tree.add_all_of(&artifacts::tree_of(&self.layout, artifact))
                .map_err(InputError::Folder)?;
        }
        for (path, file) in files {
            let contents = inputs.files.get(&file.digest);
            let contents = contents.ok_or_else(|| InputError::NotStored(path.to_string()))?;
            let added = tree.add_file(Path::new(path.as_str()), file.is_executable, &contents[..]);
            added.map_err(InputError::Folder)?;
        }
        Ok(draft)
    }
}
