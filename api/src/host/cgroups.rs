//! Reads the kernel's counters of CPU and memory, for this machine and for its units.
//!
//! The files are read directly. Asking systemd would cost it a few milliseconds for each unit, at
//! every scrape.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use fleet_model::UnitName;

/// Where the unified hierarchy is mounted: alone, or beside the old ones.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// What one cgroup has used.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counters {
    pub read_at: Instant,
    /// This is all that it has used since it was made.
    pub cpu: Option<Duration>,
    pub memory_bytes: Option<u64>,
}

pub(super) struct Sample {
    pub machine: Counters,
    /// A unit that has no cgroup, as when it is stopped, is left out.
    pub units: BTreeMap<UnitName, Counters>,
}

/// Reads the counters of the machine and of these units. This blocks.
pub(super) fn sample(units: &[UnitName], is_user_systemd: bool) -> io::Result<Sample> {
    let mount = MOUNTS.map(Path::new).into_iter().find(|it| it.join("cgroup.controllers").exists());
    let mount = mount.ok_or_else(|| io::Error::other("the host has no cgroup v2 hierarchy"))?;
    let root = if is_user_systemd { mount.join(own_user_manager()?) } else { mount.to_owned() };
    let mut folders = BTreeMap::new();
    find_units(&root, &mut folders)?;

    let counters = units.iter().filter_map(|unit| {
        let folder = folders.get(unit.in_systemd().as_str())?;
        Some((unit.clone(), read_counters(folder, || Some(memory_of_processes(folder)))))
    });
    Ok(Sample { units: counters.collect(), machine: read_counters(mount, memory_of_machine) })
}

/// The cgroup of the user's systemd that the daemon runs under, from the hierarchy's root.
fn own_user_manager() -> io::Result<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let path = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let is_manager =
        |it: &&Path| it.file_name().is_some_and(|it| it.to_string_lossy().starts_with("user@"));
    let manager = Path::new(path).ancestors().find(is_manager);
    manager
        .map(Path::to_owned)
        .ok_or_else(|| io::Error::other("fleetd runs under no user's systemd"))
}

/// Finds the cgroup of each unit by its name. Only slices hold other units.
fn find_units(slice: &Path, found: &mut BTreeMap<String, PathBuf>) -> io::Result<()> {
    for folder in subfolders(slice)? {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        // systemd puts a `_` before a name that could be taken for one of the kernel's files.
        let name = name.strip_prefix('_').unwrap_or(&name).to_owned();
        if name.ends_with(".slice") {
            match find_units(&folder, found) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                outcome => outcome?,
            }
        }
        found.insert(name, folder);
    }
    Ok(())
}

fn subfolders(folder: &Path) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()))
}

/// `other_memory` is for a cgroup without the memory controller, which the root always is.
fn read_counters(folder: &Path, other_memory: impl FnOnce() -> Option<u64>) -> Counters {
    Counters {
        read_at: Instant::now(),
        cpu: keyed_value(&folder.join("cpu.stat"), "usage_usec").map(Duration::from_micros),
        memory_bytes: working_set(folder).or_else(other_memory),
    }
}

/// The memory that is charged to the cgroup, less the file cache that the kernel would drop first.
fn working_set(folder: &Path) -> Option<u64> {
    let charged: u64 =
        fs::read_to_string(folder.join("memory.current")).ok()?.trim().parse().ok()?;
    Some(charged.saturating_sub(keyed_value(&folder.join("memory.stat"), "inactive_file")?))
}

/// The resident memory of the cgroup's processes, and of those below it. Each has its share of what
/// several use. A process that has just ended counts for nothing.
fn memory_of_processes(folder: &Path) -> u64 {
    let pids = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let files = pids.lines().map(|pid| Path::new("/proc").join(pid).join("smaps_rollup"));
    let own_kibibytes: u64 = files.filter_map(|file| keyed_value(&file, "Pss:")).sum();
    let below = subfolders(folder).into_iter().flatten().map(|it| memory_of_processes(&it));
    own_kibibytes * 1024 + below.sum::<u64>()
}

fn memory_of_machine() -> Option<u64> {
    let kibibytes = |key| keyed_value(Path::new("/proc/meminfo"), key);
    Some(kibibytes("MemTotal:")?.saturating_sub(kibibytes("MemAvailable:")?) * 1024)
}

/// The number after `key`, in a file with one key and number on each line.
fn keyed_value(file: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_found_in_its_slice_and_its_idle_file_cache_does_not_count() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("system.slice/_cpu.service");
        fs::create_dir_all(folder.join("other.service")).unwrap();
        fs::write(folder.join("cpu.stat"), "usage_usec 1500\nuser_usec 1000\n").unwrap();
        fs::write(folder.join("memory.current"), "9000\n").unwrap();
        fs::write(folder.join("memory.stat"), "file 4000\ninactive_file 3000\n").unwrap();

        let mut found = BTreeMap::new();
        find_units(root.path(), &mut found).unwrap();
        assert_eq!(Vec::from_iter(found.keys()), ["cpu.service", "system.slice"]);
        let Counters { cpu, memory_bytes, .. } = read_counters(&found["cpu.service"], || None);
        assert_eq!((cpu, memory_bytes), (Some(Duration::from_micros(1500)), Some(6000)));
    }
}
