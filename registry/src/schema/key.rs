//! Keys and ranges of keys, and where they are in etcd.
//!
//! A *path* is a key without the cluster's prefix, such as `unit/web.service`.

use std::fmt;
use std::sync::Arc;

/// The path of one record. [`Kind::key`](super::kind::Kind::key) makes one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(String);

impl Key {
    pub fn new(path: impl Into<String>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The start of a path, up to and including its first slash.
pub(crate) fn folder_of(path: &str) -> &str {
    path.split_inclusive('/').next().unwrap_or_default()
}

/// A set of keys that etcd can read or watch as one range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    One(Key),
    /// The keys that begin with this, which ends in a slash. If it is empty, they are all keys.
    Under(String),
    /// The keys that sort before this folder.
    Before(&'static str),
}

impl Selection {
    pub const ALL: Self = Self::Under(String::new());

    /// The keys in a folder. A name that does not end in a slash is a key by itself.
    pub fn folder(name: &str) -> Self {
        if name.ends_with('/') { Self::Under(name.to_owned()) } else { Self::One(Key::new(name)) }
    }

    pub fn contains(&self, path: &str) -> bool {
        match self {
            Self::One(key) => key.path() == path,
            Self::Under(folder) => path.starts_with(folder),
            Self::Before(folder) => path < *folder,
        }
    }

    /// Whether every key of `other` is one of these.
    pub fn covers(&self, other: &Self) -> bool {
        match other {
            Self::One(key) => self.contains(key.path()),
            Self::Under(folder) => !matches!(self, Self::One(_)) && self.contains(folder),
            Self::Before(_) => self == other,
        }
    }
}

/// The keys from `start` up to `end`, as etcd spells them. With an empty `end`, `start` alone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Range {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

/// The part of etcd that belongs to one cluster.
#[derive(Clone, Debug)]
pub(crate) struct Keyspace {
    prefix: Arc<str>,
}

impl Keyspace {
    pub fn new(prefix: &str) -> Self {
        Self { prefix: format!("{}/", prefix.trim_end_matches('/')).into() }
    }

    /// The key as etcd spells it.
    pub fn of(&self, key: &Key) -> Vec<u8> {
        format!("{}{key}", self.prefix).into_bytes()
    }

    /// The path in one of etcd's keys, unless that key is not this cluster's.
    pub fn path_in<'a>(&self, key: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(key).ok()?.strip_prefix(&*self.prefix)
    }

    pub fn range(&self, selection: &Selection) -> Range {
        match selection {
            Selection::One(key) => Range { start: self.of(key), end: Vec::new() },
            Selection::Under(folder) => {
                let start = format!("{}{folder}", self.prefix);
                // `0` is the byte after `/`.
                let end = format!("{}0", start.strip_suffix('/').unwrap_or(&start));
                Range { start: start.into_bytes(), end: end.into_bytes() }
            }
            Selection::Before(folder) => {
                Range { start: self.prefix.as_bytes().into(), end: self.of(&Key::new(*folder)) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_another_cluster_has_no_path() {
        let keys = Keyspace::new("/fleet");
        assert_eq!(keys.path_in(b"/fleet/unit/a.service"), Some("unit/a.service"));
        assert_eq!(keys.path_in(b"/fleet2/cluster"), None);
    }

    #[test]
    fn a_selection_covers_only_what_lies_wholly_inside_it() {
        let everything = Selection::Before("~event/");
        let operations = Selection::folder("operation/");
        let seventh = Selection::folder("operation/7/");
        let head = Selection::folder("operation/7/head");
        let nested = [everything, operations, seventh, head];
        for (i, outer) in nested.iter().enumerate() {
            for (j, inner) in nested.iter().enumerate() {
                assert_eq!(outer.covers(inner), i <= j, "{outer:?} and {inner:?}");
            }
        }
        assert!(!nested[0].covers(&Selection::folder("~event/")));
        assert!(!nested[2].covers(&Selection::folder("operation/70/")));
    }
}
