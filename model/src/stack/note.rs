//! What a rollout records of where it has come from.

/// Nothing is decided by it. Each part is empty if it is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RevisionNote {
    /// The credential or the local user that has asked for the rollout.
    pub author: String,
    /// The git commit of its files. It ends in `-dirty` if they had changes that were not committed.
    pub commit: String,
    pub message: String,
}

impl RevisionNote {
    /// A stack's record holds the notes of all the rollouts that it remembers.
    pub const MAX_CHARS: usize = 1000;

    /// The commit as git abbreviates it.
    pub fn short_commit(&self) -> String {
        const SHORT_CHARS: usize = 7;
        let (id, rest) = self.commit.split_at(self.commit.find('-').unwrap_or(self.commit.len()));
        let is_hash = id.chars().all(|c| c.is_ascii_hexdigit());
        if is_hash { format!("{id:.SHORT_CHARS$}{rest}") } else { self.commit.clone() }
    }
}
