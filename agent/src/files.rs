//! Unit files on disk, and the links that show them to systemd.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fleet_model::{UnitName, UnitSpec};

use crate::disk::{
    DiskError, OnDisk, free_bytes, has_contents, remove_if_present, write_if_changed, write_whole,
};
use crate::fence::{self, GUARD};

/// What follows this line in a file is the agent's own.
const ADDITION: &str = "\n\n# fleetd has added the rest of this file.\n";
/// The longest name that a file or folder can have.
const NAME_MAX: usize = 255;

/// A file in the folder of unit files.
pub(crate) struct Found {
    pub spec: UnitSpec,
    /// Whether systemd's folder has our link to it.
    pub is_linked: bool,
}

pub(crate) struct Files {
    units: PathBuf,
    /// systemd's folder for runtime units, which is emptied at boot.
    links: PathBuf,
    /// The text of the fence's own unit.
    guard: String,
}

impl Files {
    pub fn open(units: &Path, links: &Path, guard: String) -> Result<Self, DiskError> {
        let prepare = |dir: &Path| fs::create_dir_all(dir).and_then(|()| dir.canonicalize());
        Ok(Self {
            units: prepare(units).to("create", units)?,
            links: prepare(links).to("create", links)?,
            guard,
        })
    }

    fn file(&self, name: &UnitName) -> PathBuf {
        self.units.join(name.as_str())
    }

    fn link(&self, name: &UnitName) -> PathBuf {
        self.links.join(name.as_str())
    }

    /// Where the options go that bind a fenced unit, unless its name leaves no room for the `.d`.
    fn drop_in(&self, name: &UnitName) -> Option<PathBuf> {
        let folder = format!("{name}.d");
        (folder.len() <= NAME_MAX).then(|| self.links.join(folder).join("fleet-fence.conf"))
    }

    /// What the unit's file holds.
    fn text(&self, spec: &UnitSpec) -> String {
        let text = spec.file.installed_text();
        // `systemctl revert` deletes the drop-in, and a file in `/etc` hides this one, so both bind it.
        if spec.is_fenced() {
            return format!("{text}{ADDITION}{}", fence::drop_in(spec));
        }
        text.to_owned()
    }

    fn leads_to(&self, link: &Path, name: &UnitName) -> bool {
        let direct = |target: PathBuf| target == self.file(name) || target == self.link(name);
        link.is_symlink()
            && (fs::read_link(link).is_ok_and(direct) || link.canonicalize().is_ok_and(direct))
    }

    /// Whether a definition that systemd has read from `fragment` is ours. `systemctl enable` and
    /// `systemctl link` make systemd read our file through a link of their own in `/etc`.
    pub fn owns(&self, name: &UnitName, fragment: &Path) -> bool {
        let is_file_of = |name: &UnitName| {
            fragment == self.file(name)
                || fragment == self.link(name)
                || self.leads_to(fragment, name)
        };
        let ours = is_file_of(name)
            || name.template().is_some_and(|template| {
                is_file_of(&template) && self.leads_to(&self.link(&template), &template)
            });
        ours && self.foreign_link(name).is_none()
    }

    /// What the host has put where our link would go.
    pub fn foreign_link(&self, name: &UnitName) -> Option<PathBuf> {
        let link = self.link(name);
        (link.symlink_metadata().is_ok() && !self.leads_to(&link, name)).then_some(link)
    }

    /// The files that an earlier daemon has left.
    pub fn list(&self) -> Result<Vec<Found>, DiskError> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.units).to("list", &self.units)? {
            let path = entry.to("list", &self.units)?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.parse::<UnitName>().ok());
            let Some(name) = name.filter(|_| path.is_file()) else { continue };
            let bytes = fs::read(&path).to("read", &path)?;
            let text = String::from_utf8_lossy(&bytes);
            let has_addition = |submitted| {
                name.is_template() || UnitSpec::best_effort(name.clone(), submitted).is_fenced()
            };
            let split = text.rsplit_once(ADDITION).filter(|(submitted, _)| has_addition(submitted));
            let is_linked = self.leads_to(&self.link(&name), &name);
            let spec = UnitSpec::best_effort(name, split.map_or(&text, |(submitted, _)| submitted));
            found.push(Found { spec, is_linked });
        }
        Ok(found)
    }

    /// The unit's own link comes last: with it, the unit counts as installed.
    pub fn install(&self, spec: &UnitSpec) -> Result<(), DiskError> {
        let name = &spec.name;
        write_whole(&self.file(name), self.text(spec).as_bytes())?;
        if spec.is_fenced() {
            write_if_changed(&self.links.join(GUARD), self.guard.as_bytes())?;
            if let Some(drop_in) = self.drop_in(name) {
                write_whole(&drop_in, fence::drop_in(spec).as_bytes())?;
            }
        }
        for link in self.install_links(spec) {
            self.make_link(&link, &self.link(name), name)?;
        }
        self.make_link(&self.link(name), &self.file(name), name)
    }

    /// Gives systemd a template, with options of ours at its end. A drop-in would also reach the
    /// template's instances that are fleet units.
    pub fn install_template(&self, template: &UnitSpec, options: &str) -> Result<(), DiskError> {
        let name = &template.name;
        let text = format!("{}{ADDITION}{options}", template.file.installed_text());
        write_if_changed(&self.file(name), text.as_bytes())?;
        self.make_link(&self.link(name), &self.file(name), name)
    }

    fn make_link(&self, link: &Path, target: &Path, name: &UnitName) -> Result<(), DiskError> {
        if self.leads_to(link, name) {
            return Ok(());
        }
        let folder = link.parent().unwrap_or(&self.links);
        fs::create_dir_all(folder).to("create", folder)?;
        std::os::unix::fs::symlink(target, link).to("link", link)
    }

    /// Whether the unit's files are as they were installed, or the host has taken its name.
    pub fn is_intact(&self, spec: &UnitSpec) -> bool {
        let name = &spec.name;
        let is_bound = || {
            self.links.join(GUARD).exists() && self.drop_in(name).is_none_or(|path| path.exists())
        };
        self.link(name).symlink_metadata().is_ok()
            && has_contents(&self.file(name), self.text(spec).as_bytes())
            && (!spec.is_fenced() || is_bound())
    }

    pub fn remove(&self, spec: &UnitSpec) -> Result<(), DiskError> {
        let name = &spec.name;
        for link in self.install_links(spec) {
            self.remove_link(&link, name)?;
        }
        if let Some(drop_in) = self.drop_in(name).filter(|_| spec.is_fenced()) {
            remove_if_present(&drop_in)?;
        }
        self.remove_file(name)
    }

    pub fn remove_file(&self, name: &UnitName) -> Result<(), DiskError> {
        self.remove_link(&self.link(name), name)?;
        remove_if_present(&self.file(name))
    }

    fn remove_link(&self, link: &Path, name: &UnitName) -> Result<(), DiskError> {
        if self.leads_to(link, name) { remove_if_present(link) } else { Ok(()) }
    }

    /// Whether there is too little room to rely on being able to install a unit.
    pub fn is_full(&self) -> bool {
        const LEAST_BYTES: u64 = 2 * fleet_model::MAX_FILE_BYTES as u64;
        [&self.units, &self.links].into_iter().any(|folder| free_bytes(folder) < LEAST_BYTES)
    }

    /// systemd refuses to reload unless this much of `/run` is free.
    pub fn has_room_to_reload(&self) -> bool {
        const RELOAD_BYTES: u64 = 16 * 1024 * 1024;
        free_bytes(&self.links) >= RELOAD_BYTES
    }

    /// Made here and not by systemd's enable call, which fails a batch for one bad unit, and
    /// through `Also=` would disable the host's own units.
    fn install_links(&self, spec: &UnitSpec) -> impl Iterator<Item = PathBuf> {
        let dependents = spec.install.dependents.iter().map(|(dependent, folder)| {
            self.links.join(format!("{dependent}.{folder}")).join(spec.name.as_str())
        });
        dependents.chain(spec.install.aliases.iter().map(|alias| self.link(alias)))
    }

    /// systemd rescans the folder when its time changes, and the kernel's own stamps are too
    /// coarse to differ between two quick batches.
    pub fn announce_changes(&self) -> Result<(), DiskError> {
        let touch = fs::File::open(&self.links).and_then(|dir| dir.set_modified(SystemTime::now()));
        touch.to("touch", &self.links)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "[Install]\nWantedBy=multi-user.target\nAlias=www.service\n";

    fn setup() -> (tempfile::TempDir, Files, UnitSpec) {
        let dir = tempfile::tempdir().unwrap();
        let files =
            Files::open(&dir.path().join("units"), &dir.path().join("links"), String::new())
                .unwrap();
        (dir, files, UnitSpec::best_effort("web.service".parse().unwrap(), TEXT))
    }

    fn linked(files: &Files) -> Vec<UnitSpec> {
        let found = files.list().unwrap().into_iter();
        found.filter(|found| found.is_linked).map(|found| found.spec).collect()
    }

    #[test]
    fn a_fenced_unit_whose_name_leaves_no_room_for_a_drop_in_is_bound_in_its_own_file() {
        let (_dir, files, _) = setup();
        let name: UnitName = format!("{}.service", "a".repeat(247)).parse().unwrap();
        let spec = UnitSpec::best_effort(name.clone(), "[X-Fleet]\nOnMachineLoss=fence\n");
        files.install(&spec).unwrap();
        assert!(fs::read_to_string(files.link(&name)).unwrap().contains("BindsTo=fleet-fence"));
        assert_eq!(linked(&files), [spec]);
    }

    #[test]
    fn what_is_installed_is_found_again_and_removed_whole() {
        let (_dir, files, spec) = setup();
        let links = ["web.service", "www.service", "multi-user.target.wants/web.service"];
        files.install(&spec).unwrap();
        assert_eq!(linked(&files), std::slice::from_ref(&spec));
        for link in links {
            assert_eq!(fs::read_to_string(files.links.join(link)).unwrap(), TEXT);
        }
        files.remove(&spec).unwrap();
        assert_eq!(linked(&files), []);
        assert!(links.iter().all(|link| !files.links.join(link).is_symlink()));
    }

    #[test]
    fn a_file_of_the_hosts_is_neither_replaced_nor_removed() {
        let (_dir, files, spec) = setup();
        let link = files.link(&spec.name);
        fs::write(&link, "the host's").unwrap();
        assert!(!files.owns(&spec.name, &link));
        assert!(files.install(&spec).is_err());
        assert_eq!(linked(&files), []);
        files.remove(&spec).unwrap();
        assert_eq!(fs::read_to_string(link).unwrap(), "the host's");
    }
}
