//! A person's sign-in to the console, and the one-time link that can lead to one.

use std::time::Duration;

/// What the secret in a browser's cookie, or in a link, stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsoleSession {
    pub kind: SessionKind,
    /// The name of the credential, or of the local user, that it acts as.
    pub user: String,
    /// The hash of that credential's token, so that a new credential of the same name does not
    /// revive it. A local user has none, and is an admin.
    pub credential: Option<Vec<u8>>,
    /// This is in seconds since 1970.
    pub expires: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionKind {
    /// It is good for nothing but to be exchanged for a session, once.
    Link,
    SignedIn,
}

impl SessionKind {
    pub const fn lifetime(self) -> Duration {
        match self {
            Self::Link => Duration::from_secs(5 * 60),
            Self::SignedIn => Duration::from_secs(12 * 60 * 60),
        }
    }
}

impl ConsoleSession {
    /// How many sessions and links one user may have. A further one ends the oldest.
    pub const MAX_PER_USER: usize = 20;

    pub fn has_expired(&self, now: u64) -> bool {
        now >= self.expires
    }
}
