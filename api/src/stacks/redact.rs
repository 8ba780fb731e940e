//! Hides stacks' variables from a caller who may see their states and not their text.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use fleet_model::stack::{Stacks, Vars};
use fleet_model::{Grant, Rights};

/// Replaces each value that the caller may not read.
pub(super) fn hide_variables(stacks: &mut Stacks, rights: &Rights) {
    let may_read = |name| rights.may_read(Grant::Text, Some(name));
    // A stack has its parent's variables, so whoever reads it can read those too.
    let readable = stacks.iter().filter(|(name, _)| may_read(name));
    let parents = readable.clone().filter_map(|(_, stack)| stack.parent.clone());
    let shown: BTreeSet<_> = readable.map(|(name, _)| name.clone()).chain(parents).collect();

    for (name, stack) in stacks {
        if !shown.contains(name) {
            hide(&mut stack.vars);
        }
        if rights.may_read(Grant::Text, Some(name)) {
            continue;
        }
        if stack.parent.as_ref().is_none_or(|parent| !shown.contains(parent)) {
            hide(&mut stack.inherited);
            hide(&mut stack.tried);
        }
        // A template's error may quote what it has rendered.
        if let Some(error) = &mut stack.follow_error {
            *error = "the reason is shown only to those who may read the stack".into();
        }
    }
}

/// Equal values stay equal, because a client compares them to tell whether a child is behind its
/// parent. The hash has a secret key, so that it cannot be used to test guesses.
fn hide(vars: &mut Vars) {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    for (key, value) in vars {
        let digest = HASHER.hash_one((key, value.to_string()));
        *value = format!("(hidden {digest:016x})").into();
    }
}
