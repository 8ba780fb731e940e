//! Shared text that is quick to compare, for the names that key every table.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// An immutable string that is ordered as its text is. Hashing, and most comparisons, follow no
/// pointer.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Label {
    /// These are the text's first bytes, filled up with zeros. They decide most comparisons.
    head: u64,
    /// This is the hash of the text, worked out once.
    digest: u64,
    text: Arc<str>,
}

impl<T: Into<Arc<str>> + AsRef<str>> From<T> for Label {
    fn from(text: T) -> Self {
        let mut head = [0; 8];
        for (slot, byte) in head.iter_mut().zip(text.as_ref().bytes()) {
            *slot = byte;
        }
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(text.as_ref());
        Self { head: u64::from_be_bytes(head), digest, text: text.into() }
    }
}

impl Deref for Label {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Ord for Label {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let by_text = || {
            if Arc::ptr_eq(&self.text, &other.text) {
                Ordering::Equal
            } else {
                self.text.cmp(&other.text)
            }
        };
        self.head.cmp(&other.head).then_with(by_text)
    }
}

impl PartialOrd for Label {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Label {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn labels_are_ordered_as_their_texts(one in "[ab\0é]{0,12}", other in "[ab\0é]{0,12}") {
            assert_eq!(Label::from(&*one).cmp(&Label::from(&*other)), one.cmp(&other));
        }
    }
}
