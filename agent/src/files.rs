//! Unit files on disk, and the links that show them to systemd.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fleet_model::{UnitName, UnitSpec};

use crate::fence::{self, GUARD};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub(crate) trait OnDisk<T> {
    fn to(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T> OnDisk<T> for io::Result<T> {
    fn to(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|cause| DiskError { action, path: path.to_owned(), cause })
    }
}

/// Readers see the old contents or the new, never a part.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> Result<(), DiskError> {
    let draft = path.with_file_name(".draft");
    fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path)).to("write", path)
}

pub(crate) fn remove_if_present(path: &Path) -> Result<(), DiskError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.to("remove", path),
    }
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

    fn drop_in(&self, name: &UnitName) -> PathBuf {
        self.links.join(format!("{name}.d/fleet-fence.conf"))
    }

    fn leads_to(&self, link: &Path, name: &UnitName) -> bool {
        let direct = |target: PathBuf| target == self.file(name) || target == self.link(name);
        link.is_symlink()
            && (fs::read_link(link).is_ok_and(direct) || link.canonicalize().is_ok_and(direct))
    }

    /// Whether a definition that systemd has read from `fragment` is ours.
    pub fn owns(&self, name: &UnitName, fragment: &Path) -> bool {
        let ours = fragment == self.file(name) || fragment == self.link(name);
        ours && self.foreign_link(name).is_none()
    }

    /// What the host has put where our link would go.
    pub fn foreign_link(&self, name: &UnitName) -> Option<PathBuf> {
        let link = self.link(name);
        (link.symlink_metadata().is_ok() && !self.leads_to(&link, name)).then_some(link)
    }

    /// The units that an earlier daemon left installed.
    pub fn installed(&self) -> Result<Vec<UnitSpec>, DiskError> {
        let mut specs = Vec::new();
        for entry in fs::read_dir(&self.units).to("list", &self.units)? {
            let file_name = entry.to("list", &self.units)?.file_name();
            let Some(name) = file_name.to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            if self.leads_to(&self.link(&name), &name) {
                let text = fs::read(self.file(&name)).to("read", &self.file(&name))?;
                specs.push(UnitSpec::best_effort(name, &String::from_utf8_lossy(&text)));
            }
        }
        Ok(specs)
    }

    /// The unit's own link comes last: with it, the unit counts as installed.
    pub fn install(&self, spec: &UnitSpec) -> Result<(), DiskError> {
        let name = &spec.name;
        write_whole(&self.file(name), spec.file.canonical().as_bytes())?;
        if spec.is_fenced() {
            let guard = self.links.join(GUARD);
            if fs::read_to_string(&guard).ok().as_ref() != Some(&self.guard) {
                write_whole(&guard, self.guard.as_bytes())?;
            }
            let drop_in = self.drop_in(name);
            let folder = drop_in.parent().unwrap_or(&self.links);
            fs::create_dir_all(folder).to("create", folder)?;
            write_whole(&drop_in, fence::drop_in(spec).as_bytes())?;
        }
        let extra = self.install_links(spec).map(|link| (link, self.link(name)));
        for (link, target) in extra.chain([(self.link(name), self.file(name))]) {
            if !self.leads_to(&link, name) {
                let folder = link.parent().unwrap_or(&self.links);
                fs::create_dir_all(folder).to("create", folder)?;
                std::os::unix::fs::symlink(target, &link).to("link", &link)?;
            }
        }
        Ok(())
    }

    pub fn remove(&self, spec: &UnitSpec) -> Result<(), DiskError> {
        let name = &spec.name;
        for link in self.install_links(spec).chain([self.link(name)]) {
            if self.leads_to(&link, name) {
                remove_if_present(&link)?;
            }
        }
        if spec.is_fenced() {
            remove_if_present(&self.drop_in(name))?;
        }
        remove_if_present(&self.file(name))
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

    #[test]
    fn what_is_installed_is_found_again_and_removed_whole() {
        let (_dir, files, spec) = setup();
        let links = ["web.service", "www.service", "multi-user.target.wants/web.service"];
        files.install(&spec).unwrap();
        assert_eq!(files.installed().unwrap(), std::slice::from_ref(&spec));
        for link in links {
            assert_eq!(fs::read_to_string(files.links.join(link)).unwrap(), TEXT);
        }
        files.remove(&spec).unwrap();
        assert_eq!(files.installed().unwrap(), []);
        assert!(links.iter().all(|link| !files.links.join(link).is_symlink()));
    }

    #[test]
    fn a_file_of_the_hosts_is_neither_replaced_nor_removed() {
        let (_dir, files, spec) = setup();
        let link = files.link(&spec.name);
        fs::write(&link, "the host's").unwrap();
        assert!(!files.owns(&spec.name, &link));
        assert!(files.install(&spec).is_err());
        assert_eq!(files.installed().unwrap(), []);
        files.remove(&spec).unwrap();
        assert_eq!(fs::read_to_string(link).unwrap(), "the host's");
    }
}
