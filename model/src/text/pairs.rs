//! Lists of `key=value` pairs, as people write them in files and on command lines.

use std::collections::BTreeMap;

/// A key that one list gives two different values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} is given twice, as {key}={earlier} and {key}={later}, and a key has one value")]
pub struct RepeatedKey {
    pub key: String,
    pub earlier: String,
    pub later: String,
}

/// Every place where a value would overwrite another. Repeating the same value loses nothing.
pub fn repeated_keys<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<RepeatedKey> {
    let mut seen = BTreeMap::new();
    let mut repeats = Vec::new();
    for (key, value) in pairs {
        let overwritten = seen.insert(key, value);
        if let Some(earlier) = overwritten
            && earlier != value
        {
            repeats.push(RepeatedKey {
                key: key.into(),
                earlier: earlier.into(),
                later: value.into(),
            });
        }
    }
    repeats
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_with_two_different_values_is_a_repeat() {
        let repeats = repeated_keys([("role", "a"), ("az", "x"), ("az", "x"), ("role", "b")]);
        let messages: Vec<_> = repeats.iter().map(ToString::to_string).collect();
        assert_eq!(
            messages,
            ["role is given twice, as role=a and role=b, and a key has one value"]
        );
    }
}
