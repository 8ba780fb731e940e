//! Finds the word for "did you mean …?".

/// The most edits that a typo is taken to have.
const MAX_EDITS: usize = 2;
/// A word up to this long is allowed one edit only, as two would make it a different word.
const SHORT_WORD_BYTES: usize = 7;

/// The known word that `typed` is most likely a typo for, if any is near. Case does not count.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let candidates = known.into_iter().filter_map(|word| Some((edits_to(&typed, word)?, word)));
    let (_, word) = candidates.min()?;
    Some(word)
}

/// How many edits turn `typed` into `word`, if they are few enough for a typo.
fn edits_to(typed: &str, word: &str) -> Option<usize> {
    if word.len().abs_diff(typed.len()) > MAX_EDITS {
        return None;
    }
    let allowed = if word.len() > SHORT_WORD_BYTES { MAX_EDITS } else { 1 };
    let edits = strsim::osa_distance(typed, &word.to_lowercase());
    (edits <= allowed).then_some(edits)
}
