//! This host's own copy of the revocations, which outlasts the loss of etcd's data.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use fleet_link::ClusterId;
use fleet_model::Revocations;
use serde::{Deserialize, Serialize};

const NAME: &str = "revocations";
const FORMAT: u32 = 1;
/// A host notes that it is in touch only at each resync, so its last note may be this much behind.
const SLACK_SECONDS: u64 = 5 * 60;

/// Requests and the task that follows etcd both change the file.
static CHANGING: Mutex<()> = Mutex::new(());

/// Times are in seconds since 1970. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RevocationsFile {
    format: u32,
    revoked: BTreeMap<String, u64>,
    /// By the cluster's ID. An etcd that was emptied has another until it is restored.
    followed: BTreeMap<String, Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Span {
    from: u64,
    until: u64,
}

impl RevocationsFile {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let file: Self = match std::fs::read(folder.join(NAME)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Self::default(),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        match file.format {
            ..=FORMAT => Ok(file),
            newer => Err(io::Error::other(format!("format {newer} is new; upgrade fleetd"))),
        }
    }

    /// Gives the file as it is once the change is on disk.
    pub fn change(folder: &Path, change: impl FnOnce(&mut Self)) -> io::Result<Self> {
        let _only_writer = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
        let before = Self::read(folder)?;
        let mut after = Self { format: FORMAT, ..before.clone() };
        change(&mut after);
        if after != before {
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&serde_json::to_vec(&after)?)?;
            draft.as_file().sync_all()?;
            draft.persist(folder.join(NAME))?;
        }
        Ok(after)
    }

    pub fn revocations(&self) -> io::Result<Revocations> {
        let entries = self.revoked.iter().map(|(subject, at)| Ok((subject.parse()?, *at)));
        let entries: Result<_, fleet_model::InvalidName> = entries.collect();
        Ok(Revocations(entries.map_err(io::Error::other)?))
    }

    pub fn add(&mut self, revocations: &Revocations) {
        for (subject, at) in &revocations.0 {
            let known = self.revoked.entry(subject.to_string()).or_default();
            *known = (*known).max(*at);
        }
    }

    /// Notes that this host has all of the cluster's revocations up to now.
    pub fn note_contact(&mut self, cluster: &ClusterId, now: u64) {
        let span = self.followed.entry(cluster.0.clone()).or_insert(Span { from: now, until: now });
        span.until = span.until.max(now);
    }

    /// Whether this host was following the cluster when a backup was made. If it began later, a
    /// release that kept no revocations may have made some. If it ended earlier, it knows too little.
    pub fn was_following(&self, cluster: &ClusterId, at: u64) -> bool {
        let span = self.followed.get(&cluster.0);
        span.is_some_and(|span| span.from <= at && at <= span.until.saturating_add(SLACK_SECONDS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_vouches_only_for_the_time_that_it_covers() {
        let folder = tempfile::tempdir().unwrap();
        let text = format!(
            r#"{{"format":1,"revoked":{{"{}":7}},"followed":{{"c1":{{"from":1000,"until":2000}}}}}}"#,
            "ab".repeat(32)
        );
        std::fs::write(folder.path().join(NAME), text).unwrap();
        let file = RevocationsFile::read(folder.path()).unwrap();
        assert_eq!(Vec::from_iter(file.revocations().unwrap().0.into_values()), [7]);
        let was_following = |id: &str, at| file.was_following(&ClusterId(id.into()), at);
        assert_eq!(
            [999, 1000, 2100, 9000].map(|at| was_following("c1", at)),
            [false, true, true, false]
        );
        assert!(!was_following("c2", 1500));
    }
}
