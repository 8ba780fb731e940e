//! Unit files on disk, and the links that show them to systemd.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fleet_model::{MAX_FILE_BYTES, UnitName, UnitSpec};
use tempfile::TempPath;

use super::disk::{self, DiskContext, DiskError};
use super::unit_text::{ADDITION_MARK, file_text, without_addition};
use crate::fence::unit_text::{GUARD_UNIT, binding_options};
use crate::inputs::layout::Layout;

/// The folder, among the unit files, in which new versions wait to be installed.
const STAGING_FOLDER: &str = ".prepared";
/// The longest name that a file or folder can have.
const NAME_MAX: usize = 255;
/// With less room than this, the agent does not rely on being able to install a unit.
const MIN_FREE_BYTES: u64 = 2 * MAX_FILE_BYTES as u64;
/// systemd refuses to reload unless this much of `/run` is free.
const MIN_FREE_BYTES_TO_RELOAD: u64 = 16 * 1024 * 1024;

/// The agent's folder of unit files, and systemd's folder of links to them.
pub(crate) struct UnitFiles {
    units: PathBuf,
    /// systemd's folder for runtime units, which is emptied at boot.
    links: PathBuf,
    /// This knows where the service of a Quadlet file is.
    inputs: Layout,
    /// The text of the fence's own unit.
    guard_text: String,
}

/// A file in the folder of unit files.
pub(crate) struct FoundFile {
    pub spec: UnitSpec,
    /// Whether systemd's folder has the agent's link to it.
    pub is_linked: bool,
}

/// Where new versions' files are written while the old versions run. It is on the file system of
/// the unit files, so that installing one takes a rename and no more room.
#[derive(Clone)]
pub(crate) struct StagingArea {
    units: PathBuf,
}

/// A unit file that is written and not yet installed. Dropping it removes the file.
pub(crate) struct StagedFile(TempPath);

impl StagingArea {
    /// Writes the unit's file where systemd does not look. This blocks.
    pub fn stage(&self, spec: &UnitSpec) -> Result<StagedFile, DiskError> {
        let folder = self.units.join(STAGING_FOLDER);
        let written = disk::write_temporary(&folder, file_text(spec).as_bytes());
        // The error names the file that the user knows.
        written.map(StagedFile).context("write", &self.units.join(spec.name.as_str()))
    }
}

impl UnitFiles {
    /// Makes both folders, and clears away what an earlier daemon had staged or half written.
    pub fn open(
        units: &Path,
        links: &Path,
        inputs: Layout,
        guard_text: String,
    ) -> Result<Self, DiskError> {
        let units = create_folder(units)?;
        let links = create_folder(links)?;
        disk::log_failure(disk::remove_temporaries(&units));
        disk::log_failure(disk::remove_temporaries(&units.join(STAGING_FOLDER)));
        Ok(Self { units, links, inputs, guard_text })
    }

    pub fn staging_area(&self) -> StagingArea {
        StagingArea { units: self.units.clone() }
    }

    /// The files that an earlier daemon has left.
    pub fn list(&self) -> Result<Vec<FoundFile>, DiskError> {
        let mut found = Vec::new();
        for path in disk::list(&self.units)? {
            let name = disk::file_name(&path).and_then(|name| name.parse::<UnitName>().ok());
            let Some(name) = name.filter(|_| path.is_file()) else { continue };
            let bytes = fs::read(&path).context("read", &path)?;
            let text = String::from_utf8_lossy(&bytes);
            let submitted = without_addition(&name, &text);
            let is_linked = self.is_linked(&name);
            found.push(FoundFile { spec: UnitSpec::best_effort(name, submitted), is_linked });
        }
        Ok(found)
    }

    /// Puts the unit's file in place, from `staged` if that is given, and links it.
    pub fn install(&self, spec: &UnitSpec, staged: Option<StagedFile>) -> Result<(), DiskError> {
        let name = &spec.name;
        self.place_file(spec, staged)?;
        if spec.is_fenced() {
            disk::write_if_changed(&self.links.join(GUARD_UNIT), self.guard_text.as_bytes())?;
            if let Some(drop_in) = self.drop_in_path(name) {
                disk::write_atomically(&drop_in, binding_options(spec).as_bytes())?;
            }
        }
        for link in self.install_section_links(spec) {
            self.make_link(&link, &self.link_path(name), name)?;
        }
        // The unit's own link comes last, because with it the unit counts as installed.
        self.make_link(&self.link_path(name), &self.definition_path(name), name)
    }

    fn place_file(&self, spec: &UnitSpec, staged: Option<StagedFile>) -> Result<(), DiskError> {
        let path = self.file_path(&spec.name);
        if let Some(StagedFile(staged)) = staged {
            match staged.persist(&path) {
                Ok(()) => return Ok(()),
                // Someone may have removed it. The old version has gone, so writing is worth a try.
                Err(error) => tracing::debug!("the staged file of {} is lost: {error}", spec.name),
            }
        }
        disk::write_atomically(&path, file_text(spec).as_bytes())
    }

    /// Writes the text of a unit's next version over that of the installed one, and does nothing else.
    pub fn overwrite(&self, spec: &UnitSpec) -> Result<(), DiskError> {
        self.place_file(spec, None)
    }

    /// Gives systemd a template, with the agent's options at its end. A drop-in would also reach
    /// the template's instances that are fleet units.
    pub fn install_template(&self, template: &UnitSpec, options: &str) -> Result<(), DiskError> {
        let name = &template.name;
        let text = format!("{}{ADDITION_MARK}{options}", template.file.installed_text());
        disk::write_if_changed(&self.file_path(name), text.as_bytes())?;
        self.make_link(&self.link_path(name), &self.file_path(name), name)
    }

    /// Removes all that [`install`](Self::install) has made for the unit.
    pub fn remove(&self, spec: &UnitSpec) -> Result<(), DiskError> {
        let name = &spec.name;
        for link in self.install_section_links(spec) {
            self.remove_link(&link, name)?;
        }
        if spec.is_fenced()
            && let Some(drop_in) = self.drop_in_path(name)
        {
            disk::remove_if_present(&drop_in)?;
        }
        self.remove_file_and_link(name)
    }

    /// Removes the file and its own link, which is all that a template has.
    pub fn remove_file_and_link(&self, name: &UnitName) -> Result<(), DiskError> {
        self.remove_link(&self.link_path(name), name)?;
        disk::remove_if_present(&self.file_path(name))
    }

    /// Makes systemd notice new files. It rescans the folder when the folder's time changes, and
    /// the kernel's own stamps are too coarse to differ between two quick batches.
    pub fn announce_changes(&self) -> Result<(), DiskError> {
        let folder = fs::File::open(&self.links).context("touch", &self.links)?;
        folder.set_modified(SystemTime::now()).context("touch", &self.links)
    }

    /// Whether the unit's files are as they were installed. A link that the host has replaced with
    /// its own counts as intact, because the agent must not put that one back.
    pub fn is_intact(&self, spec: &UnitSpec) -> bool {
        let name = &spec.name;
        self.link_path(name).symlink_metadata().is_ok()
            && disk::has_contents(&self.file_path(name), file_text(spec).as_bytes())
            && (!spec.is_fenced() || self.has_fence_files(name))
    }

    fn has_fence_files(&self, name: &UnitName) -> bool {
        self.links.join(GUARD_UNIT).exists()
            && self.drop_in_path(name).is_none_or(|path| path.exists())
    }

    /// Whether a definition that systemd has read from `fragment` is the agent's.
    pub fn owns(&self, name: &UnitName, fragment: &Path) -> bool {
        let is_installed_template =
            |template: UnitName| self.is_file_of(&template, fragment) && self.is_linked(&template);
        let is_agents_file =
            self.is_file_of(name, fragment) || name.template().is_some_and(is_installed_template);
        is_agents_file && self.foreign_link(name).is_none()
    }

    /// What the host has put where the agent's link would go.
    pub fn foreign_link(&self, name: &UnitName) -> Option<PathBuf> {
        let link = self.link_path(name);
        let is_foreign = link.symlink_metadata().is_ok() && !self.leads_to(&link, name);
        is_foreign.then_some(link)
    }

    /// Whether there is too little room to rely on being able to install a unit.
    pub fn is_full(&self) -> bool {
        disk::free_bytes(&self.units) < MIN_FREE_BYTES
            || disk::free_bytes(&self.links) < MIN_FREE_BYTES
    }

    /// Whether `/run` has the room that systemd wants before it reloads.
    pub fn has_room_to_reload(&self) -> bool {
        disk::free_bytes(&self.links) >= MIN_FREE_BYTES_TO_RELOAD
    }

    fn file_path(&self, name: &UnitName) -> PathBuf {
        self.units.join(name.as_str())
    }

    /// The file that systemd reads. A Quadlet file is kept only so that the unit can be adopted.
    fn definition_path(&self, name: &UnitName) -> PathBuf {
        self.inputs.service_of(name).unwrap_or_else(|| self.file_path(name))
    }

    fn link_path(&self, name: &UnitName) -> PathBuf {
        self.links.join(name.in_systemd().as_str())
    }

    /// Where the options go that bind a fenced unit, unless its name leaves no room for the `.d`.
    fn drop_in_path(&self, name: &UnitName) -> Option<PathBuf> {
        let folder = format!("{}.d", name.in_systemd());
        (folder.len() <= NAME_MAX).then(|| self.links.join(folder).join("fleet-fence.conf"))
    }

    /// The links that the unit's `[Install]` section asks for. They are made here and not by
    /// systemd's enable call, which fails a batch for one bad unit, and through `Also=` would
    /// disable the host's own units.
    fn install_section_links(&self, spec: &UnitSpec) -> impl Iterator<Item = PathBuf> {
        let name = spec.name.in_systemd();
        let dependents = spec.install.dependents.iter().map(move |(dependent, folder)| {
            self.links.join(format!("{dependent}.{folder}")).join(name.as_str())
        });
        let aliases = spec.install.aliases.iter().map(|alias| self.link_path(alias));
        dependents.chain(aliases)
    }

    fn is_linked(&self, name: &UnitName) -> bool {
        self.leads_to(&self.link_path(name), name)
    }

    /// Whether the path is the unit's file or any link to it. `systemctl enable` and
    /// `systemctl link` make systemd read the file through a link of their own in `/etc`.
    fn is_file_of(&self, name: &UnitName, path: &Path) -> bool {
        self.is_own_path(name, path) || self.leads_to(path, name)
    }

    fn is_own_path(&self, name: &UnitName, path: &Path) -> bool {
        path == self.definition_path(name) || path == self.link_path(name)
    }

    /// Whether `link` is a link to the unit's file. The file itself may be missing.
    fn leads_to(&self, link: &Path, name: &UnitName) -> bool {
        let is_own = |target: PathBuf| self.is_own_path(name, &target);
        link.is_symlink()
            && (fs::read_link(link).is_ok_and(is_own) || link.canonicalize().is_ok_and(is_own))
    }

    /// Makes a link for the unit. It fails, and replaces nothing, if the host has a file there.
    fn make_link(&self, link: &Path, target: &Path, name: &UnitName) -> Result<(), DiskError> {
        if self.leads_to(link, name) {
            return Ok(());
        }
        let folder = link.parent().unwrap_or(&self.links);
        fs::create_dir_all(folder).context("create", folder)?;
        std::os::unix::fs::symlink(target, link).context("link", link)
    }

    /// Removes a link, unless it is the host's.
    fn remove_link(&self, link: &Path, name: &UnitName) -> Result<(), DiskError> {
        if self.leads_to(link, name) { disk::remove_if_present(link) } else { Ok(()) }
    }
}

/// Makes the folder, and returns its path with no links in it, as systemd would report it.
fn create_folder(folder: &Path) -> Result<PathBuf, DiskError> {
    fs::create_dir_all(folder).context("create", folder)?;
    folder.canonicalize().context("create", folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "[Install]\nWantedBy=multi-user.target\nAlias=www.service\n";

    fn open(dir: &tempfile::TempDir) -> UnitFiles {
        let inputs = Layout::at(dir.path(), dir.path());
        UnitFiles::open(&dir.path().join("units"), &dir.path().join("links"), inputs, String::new())
            .unwrap()
    }

    fn web() -> UnitSpec {
        UnitSpec::best_effort("web.service".parse().unwrap(), TEXT)
    }

    fn linked(files: &UnitFiles) -> Vec<UnitSpec> {
        let found = files.list().unwrap().into_iter();
        found.filter(|found| found.is_linked).map(|found| found.spec).collect()
    }

    fn staged_count(files: &UnitFiles) -> usize {
        disk::list(&files.units.join(STAGING_FOLDER)).unwrap().len()
    }

    #[test]
    fn a_fenced_unit_whose_name_leaves_no_room_for_a_drop_in_is_bound_in_its_own_file() {
        let dir = tempfile::tempdir().unwrap();
        let files = open(&dir);
        let name: UnitName = format!("{}.service", "a".repeat(247)).parse().unwrap();
        let spec = UnitSpec::best_effort(name.clone(), "[X-Fleet]\nOnMachineLoss=fence\n");
        let staged = files.staging_area().stage(&spec).unwrap();
        files.install(&spec, Some(staged)).unwrap();

        let text = fs::read_to_string(files.link_path(&name)).unwrap();
        assert!(text.contains("BindsTo=fleet-fence"));
        assert_eq!(linked(&files), [spec]);
    }

    #[test]
    fn what_is_installed_is_found_again_and_removed_whole() {
        let dir = tempfile::tempdir().unwrap();
        let files = open(&dir);
        let links = ["web.service", "www.service", "multi-user.target.wants/web.service"];
        files.install(&web(), None).unwrap();
        assert_eq!(linked(&files), [web()]);
        for link in links {
            assert_eq!(fs::read_to_string(files.links.join(link)).unwrap(), TEXT);
        }

        files.remove(&web()).unwrap();
        assert_eq!(linked(&files), []);
        assert!(links.iter().all(|link| !files.links.join(link).is_symlink()));
    }

    #[test]
    fn a_file_of_the_hosts_is_neither_replaced_nor_removed() {
        let dir = tempfile::tempdir().unwrap();
        let files = open(&dir);
        let spec = web();
        let link = files.link_path(&spec.name);
        fs::write(&link, "the host's").unwrap();
        assert!(!files.owns(&spec.name, &link));
        assert!(files.install(&spec, None).is_err());
        assert_eq!(linked(&files), []);

        files.remove(&spec).unwrap();
        assert_eq!(fs::read_to_string(link).unwrap(), "the host's");
    }

    #[test]
    fn a_staged_file_is_no_unit_until_it_is_installed() {
        let dir = tempfile::tempdir().unwrap();
        let files = open(&dir);
        let staged = files.staging_area().stage(&web()).unwrap();
        assert!(files.list().unwrap().is_empty());

        files.install(&web(), Some(staged)).unwrap();
        assert!(files.is_intact(&web()));
        assert_eq!(staged_count(&files), 0);
    }

    #[test]
    fn a_staged_file_that_someone_has_removed_is_written_again() {
        let dir = tempfile::tempdir().unwrap();
        let files = open(&dir);
        let staged = files.staging_area().stage(&web()).unwrap();
        fs::remove_dir_all(files.units.join(STAGING_FOLDER)).unwrap();
        files.install(&web(), Some(staged)).unwrap();
        assert!(files.is_intact(&web()));
    }

    #[test]
    fn what_a_killed_daemon_has_staged_is_removed_by_the_next() {
        let dir = tempfile::tempdir().unwrap();
        let files = open(&dir);
        let StagedFile(staged) = files.staging_area().stage(&web()).unwrap();
        staged.keep().unwrap();
        assert_eq!(staged_count(&files), 1);
        assert_eq!(staged_count(&open(&dir)), 0);
    }
}
