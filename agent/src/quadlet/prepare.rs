//! The steps that make a service of one version of a Quadlet file, while any old version runs.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fleet_link::ClusterLink;
use fleet_model::{
    Container, ImageRef, ImageSource, PinId, QuadletKind, UnitFile, UnitName, UnitSpec,
    generator_source, source_of_peer,
};

use super::arguments;
use super::error::QuadletError;
use super::generate::{Generated, generate};
use super::pins::Pin;
use super::podman::Podman;
use super::pull::{Login, Puller};
use crate::inputs::cluster::current_value;
use crate::inputs::draft::Draft;
use crate::inputs::layout::{Access, IMAGE_VARIABLE_FILE, Layout};
use crate::settings::SystemdScope;
use crate::storage::disk::DiskContext;
use crate::storage::unit_text::addition;

/// The preparation of one version.
pub(crate) struct Quadlet<'a, L> {
    pub link: &'a L,
    pub layout: &'a Layout,
    pub scope: SystemdScope,
    pub spec: &'a UnitSpec,
    pub tell: &'a (dyn Fn(String) + Sync),
}

/// The Quadlet files that have come with a unit.
type References = BTreeMap<UnitName, UnitFile>;

/// The image that a unit names.
struct Image {
    reference: ImageRef,
    /// The `.image` file that names it, if the unit's own file is none and does not.
    file: Option<UnitName>,
}

impl<L: ClusterLink> Quadlet<'_, L> {
    /// Returns a folder that holds the service. `files` is the version's folder of files.
    pub async fn prepare(&self, files: Option<&Path>) -> Result<Draft, QuadletError> {
        let podman = &Podman::find()?;
        let references = &self.read_references(files)?;
        let Some(image) = self.image(references)? else {
            let service = self.make_service(podman, references, None);
            return Ok(tokio::try_join!(service, self.check_name_is_free(podman))?.0);
        };

        let reference = self.pinned(podman, references, &image).await?;
        let image = &Image { reference, ..image };
        let (service, (), ()) = tokio::try_join!(
            self.make_service(podman, references, Some(image)),
            self.make_present(podman, references, image),
            self.check_name_is_free(podman),
        )?;
        Ok(service)
    }

    fn read_references(&self, files: Option<&Path>) -> Result<References, QuadletError> {
        let mut references = References::new();
        let Some(folder) = files else { return Ok(references) };
        for (name, path) in self.spec.quadlet_references() {
            let unreadable = |why: String| QuadletError::BadReference(name.clone(), why);
            let text = fs::read_to_string(folder.join(path.as_str()));
            let text = text.map_err(|error| unreadable(error.to_string()))?;
            let file = UnitFile::parse(text).map_err(|problem| unreadable(problem.to_string()))?;
            references.insert(name, file);
        }
        Ok(references)
    }

    fn image(&self, references: &References) -> Result<Option<Image>, QuadletError> {
        let name = match ImageSource::of(&self.spec.name, &self.spec.file) {
            None | Some(ImageSource::AtStart) => return Ok(None),
            Some(ImageSource::Direct(reference)) => {
                return Ok(Some(Image { reference, file: None }));
            }
            Some(ImageSource::File(name)) => name,
        };
        match references.get(&name).and_then(|file| ImageSource::of(&name, file)) {
            Some(ImageSource::Direct(reference)) => Ok(Some(Image { reference, file: Some(name) })),
            Some(ImageSource::AtStart) => Ok(None),
            _ => Err(QuadletError::BadReference(name, "it has no Image=".into())),
        }
    }

    fn container(&self) -> Option<Container<'_>> {
        Container::of(&self.spec.name, &self.spec.file)
    }

    fn is_never_pulled(&self, image: &ImageRef) -> bool {
        image.is_local() || self.container().is_some_and(|it| it.last("Pull") == Some("never"))
    }

    /// The image by the digest that every instance of this version runs.
    async fn pinned(
        &self,
        podman: &Podman,
        references: &References,
        image: &Image,
    ) -> Result<ImageRef, QuadletError> {
        let reference = &image.reference;
        let id = PinId::of(&self.spec.name, &self.spec.file);
        let Some(id) = id.filter(|_| reference.can_move() && !self.is_never_pulled(reference))
        else {
            return Ok(reference.clone());
        };
        let pin = Pin { link: self.link, layout: self.layout, unit: &self.spec.name, id };
        let digest = match pin.read().await? {
            Some(digest) => digest,
            None => {
                let puller = self.begin_pull(podman, references, image).await?;
                pin.propose(puller.resolve(reference).await?).await?
            }
        };
        pin.remember(digest);
        Ok(reference.at(digest))
    }

    async fn make_present(
        &self,
        podman: &Podman,
        references: &References,
        image: &Image,
    ) -> Result<(), QuadletError> {
        let reference = &image.reference;
        if podman.ask(&["image", "exists", "--", reference.as_str()]).await?.is_some() {
            return Ok(());
        }
        if self.is_never_pulled(reference) {
            return Err(QuadletError::NotPresent(reference.clone()));
        }
        self.begin_pull(podman, references, image).await?.pull(reference).await
    }

    async fn begin_pull<'p>(
        &self,
        podman: &'p Podman,
        references: &References,
        image: &Image,
    ) -> Result<Puller<'p>, QuadletError> {
        (self.tell)(format!("pulling {}", image.reference));
        let mut login = None;
        if let Some(name) = &self.spec.runtime.pull_secret {
            let value = current_value(self.link, &self.spec.name, name).await?;
            let value = value.filter(|text| text.contains(':'));
            let value = value.ok_or_else(|| QuadletError::NotALogin(name.clone()))?;
            login = Some(Login::write(self.layout, &image.reference, &value)?);
        }
        let arguments = self.pull_arguments(podman, references, image).await?;
        Ok(Puller { podman, arguments, login })
    }

    /// An `.image` file has keys such as `TLSVerify=`, and the generator knows their flags.
    async fn pull_arguments(
        &self,
        podman: &Podman,
        references: &References,
        image: &Image,
    ) -> Result<Vec<String>, QuadletError> {
        let own = (&self.spec.name, &*self.spec.file);
        let referenced = image.file.as_ref().and_then(|name| references.get_key_value(name));
        let (name, file) = referenced.unwrap_or(own);
        if name.quadlet_kind() != Some(QuadletKind::Image) {
            return Ok(vec!["image".into(), "pull".into()]);
        }
        let sources = BTreeMap::from([(name.clone(), generator_source(name, file))]);
        let service = self.generate(podman, &sources).await?.service_of(name)?;
        match service.command().and_then(shlex::split).as_deref() {
            Some([_podman, arguments @ .., _image]) => Ok(arguments.to_vec()),
            _ => Err(QuadletError::BadReference(name.clone(), "it gives no command".into())),
        }
    }

    async fn make_service(
        &self,
        podman: &Podman,
        references: &References,
        image: Option<&Image>,
    ) -> Result<Draft, QuadletError> {
        let name = &self.spec.name;
        let is_pulled = |other: &UnitName| image.is_some_and(|it| it.file.as_ref() == Some(other));
        let mut sources = BTreeMap::from([(name.clone(), self.own_source(image))]);
        for (other, file) in references.iter().filter(|(other, _)| !is_pulled(other)) {
            let source =
                if other.is_container_or_pod() { source_of_peer } else { generator_source };
            sources.insert(other.clone(), source(other, file));
        }
        let generated = self.generate(podman, &sources).await?;

        let mut absorbed = BTreeMap::new();
        for other in references.keys().filter(|other| !other.is_container_or_pod()) {
            let service = (!is_pulled(other)).then(|| generated.service_of(other)).transpose()?;
            absorbed.insert(other.in_systemd(), service);
        }
        let mut text = generated.service_of(name)?.absorb(&absorbed);
        if let Some(image) = image.filter(|_| !name.is_container()) {
            // The image is here by now, and the service would have no login to pull it with.
            let check = format!("{} image exists {}", podman.program().display(), image.reference);
            text += &format!("[Service]\nExecStart=\nExecStart={check}\n");
        }
        self.stage(&(text + &addition(self.spec)), image)
    }

    fn own_source(&self, image: Option<&Image>) -> String {
        let mut text = generator_source(&self.spec.name, &self.spec.file);
        if let Some(container) = self.container() {
            text += &arguments::options(self.spec, container, self.layout);
            text.extend(image.map(|image| format!("[Container]\nImage={}\n", image.reference)));
        }
        text
    }

    fn stage(&self, service: &str, image: Option<&Image>) -> Result<Draft, QuadletError> {
        let folder = Draft::create(&self.layout.all_services(), Access::Everyone)?;
        let write = |name: &str, text: &str| {
            // The error names the folder that stays, so that it reads the same at every try.
            fs::write(folder.path().join(name), text)
                .context("write", &self.layout.service_folder_of(&self.spec.name))
        };
        write(self.spec.name.in_systemd().as_str(), service)?;
        let variable = image.map(|image| format!("FLEET_IMAGE={}\n", image.reference));
        write(IMAGE_VARIABLE_FILE, &variable.unwrap_or_default())?;
        Ok(folder)
    }

    async fn generate(
        &self,
        podman: &Podman,
        sources: &BTreeMap<UnitName, String>,
    ) -> Result<Generated, QuadletError> {
        generate(podman, self.scope, self.layout, sources).await
    }

    /// A start removes whatever has the container's name. The default name follows from the unit's,
    /// which is known to be free, but one that the file gives may be anyone's.
    async fn check_name_is_free(&self, podman: &Podman) -> Result<(), QuadletError> {
        let Some(container) = self.container().filter(|it| it.given_name().is_some()) else {
            return Ok(());
        };
        let mut subject = container.name();
        if container.is_pod() {
            let ask = ["pod", "inspect", "--format={{.InfraContainerID}}", "--", &subject];
            let Some(infra) = podman.ask(&ask).await? else { return Ok(()) };
            subject = infra;
        }
        let format = r#"--format={{index .Config.Labels "PODMAN_SYSTEMD_UNIT"}}"#;
        match podman.ask(&["container", "inspect", format, "--", &subject]).await? {
            Some(owner) if owner != self.spec.name.in_systemd().as_str() => {
                Err(QuadletError::NameTaken(container.name()))
            }
            _ => Ok(()),
        }
    }
}
