//! This host's own copy of the revocations, which outlasts the loss of etcd's data.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use fleet_link::ClusterId;
use fleet_model::Revocations;
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "revocations";
const FILE_MODE: u32 = 0o600;
const FORMAT: u32 = 1;
/// A host records that it is in touch only at each resync, so the record may be this much behind.
const CONTACT_SLACK_SECONDS: u64 = 5 * 60;

/// Requests and the task that follows etcd both update the file, so they take turns.
static UPDATE_LOCK: Mutex<()> = Mutex::new(());

/// The contents of the file, which is a stored format. Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RevocationsFile {
    format: u32,
    /// When each fingerprint was revoked.
    revoked: BTreeMap<String, u64>,
    /// When this host has followed each cluster, by its ID. An etcd that was emptied has another ID
    /// until it is restored.
    followed: BTreeMap<String, Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Period {
    from: u64,
    until: u64,
}

impl RevocationsFile {
    /// Applies `update` to the file in `directory`, and returns its contents once they are on disk.
    pub fn update(directory: &Path, update: impl FnOnce(&mut Self)) -> io::Result<Self> {
        let _guard = UPDATE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let before = Self::read(directory)?;
        let mut after = Self { format: FORMAT, ..before.clone() };
        update(&mut after);
        if after != before {
            after.write(directory)?;
        }
        Ok(after)
    }

    /// A file that does not exist reads as empty.
    fn read(directory: &Path) -> io::Result<Self> {
        let bytes = match std::fs::read(directory.join(FILE_NAME)) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            Err(error) => return Err(error),
        };
        let file: Self = serde_json::from_slice(&bytes)?;
        if file.format > FORMAT {
            return Err(io::Error::other(format!("format {} is new; upgrade fleetd", file.format)));
        }
        Ok(file)
    }

    /// Replaces the file whole, and syncs it and its directory to disk.
    fn write(&self, directory: &Path) -> io::Result<()> {
        std::fs::create_dir_all(directory)?;
        let mut options = AtomicWriteFile::options();
        options.mode(FILE_MODE).preserve_mode(false).preserve_owner(false);
        let mut file = options.open(directory.join(FILE_NAME))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.commit()
    }

    pub fn revocations(&self) -> io::Result<Revocations> {
        let parsed = self.revoked.iter().map(|(fingerprint, time)| {
            let fingerprint = fingerprint.parse().map_err(io::Error::other)?;
            Ok((fingerprint, *time))
        });
        Ok(Revocations(parsed.collect::<io::Result<_>>()?))
    }

    /// Of two revocations of one fingerprint, the later counts.
    pub fn add(&mut self, revocations: &Revocations) {
        for (fingerprint, time) in &revocations.0 {
            let latest = self.revoked.entry(fingerprint.to_string()).or_default();
            *latest = (*latest).max(*time);
        }
    }

    /// Records that this host has all of the cluster's revocations up to `now`.
    pub fn record_contact(&mut self, cluster: &ClusterId, now: u64) {
        let first_contact = Period { from: now, until: now };
        let period = self.followed.entry(cluster.0.clone()).or_insert(first_contact);
        period.until = period.until.max(now);
    }

    /// Whether this host was following the cluster when a backup was made. If not, something
    /// may have been revoked since the backup without this host hearing of it.
    pub fn was_following(&self, cluster: &ClusterId, time: u64) -> bool {
        let Some(period) = self.followed.get(&cluster.0) else { return false };
        let until = period.until.saturating_add(CONTACT_SLACK_SECONDS);
        (period.from..=until).contains(&time)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn cluster(id: &str) -> ClusterId {
        ClusterId(id.into())
    }

    #[test]
    fn format_1_opens_and_vouches_only_for_the_time_that_it_covers() {
        let directory = tempfile::tempdir().unwrap();
        let text = format!(
            r#"{{"format":1,"revoked":{{"{}":7}},"followed":{{"c1":{{"from":1000,"until":2000}}}}}}"#,
            "ab".repeat(32)
        );
        fs::write(directory.path().join(FILE_NAME), text).unwrap();

        let file = RevocationsFile::read(directory.path()).unwrap();
        assert_eq!(Vec::from_iter(file.revocations().unwrap().0.into_values()), [7]);
        assert!(!file.was_following(&cluster("c1"), 999));
        assert!(file.was_following(&cluster("c1"), 1000));
        assert!(file.was_following(&cluster("c1"), 2100));
        assert!(!file.was_following(&cluster("c1"), 9000));
        assert!(!file.was_following(&cluster("c2"), 1500));
    }

    #[test]
    fn an_update_leaves_one_file_that_only_its_owner_can_read() {
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("new");
        let path = directory.join(FILE_NAME);
        for now in [1000, 2000] {
            let update = |file: &mut RevocationsFile| file.record_contact(&cluster("c1"), now);
            let written = RevocationsFile::update(&directory, update).unwrap();
            assert_eq!(RevocationsFile::read(&directory).unwrap(), written);
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, FILE_MODE);
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
            // The next update must not inherit this mode.
            fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        }
    }
}
