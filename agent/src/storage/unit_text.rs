//! What a unit's file holds: the text as it was submitted, and the options that the agent adds.

use fleet_model::{UnitName, UnitSpec};

use crate::fence::unit_text::binding_options;
use crate::inputs::credentials;
use crate::inputs::environment::discovery_options;

/// What follows this line in a file is the agent's own.
pub(super) const ADDITION_MARK: &str = "\n\n# fleetd has added the rest of this file.\n";
/// What the unit's file holds.
pub(crate) fn file_text(spec: &UnitSpec) -> String {
    let text = spec.file.installed_text();
    let addition = addition(spec);
    if addition.is_empty() { text.to_owned() } else { format!("{text}{ADDITION_MARK}{addition}") }
}

/// The options that the agent adds to the unit's own. Most units have none.
pub(crate) fn addition(spec: &UnitSpec) -> String {
    // A fenced unit is bound both here and in a drop-in, because `systemctl revert` deletes the
    // drop-in, and a file in `/etc` hides this one.
    let for_fence = if spec.is_fenced() { binding_options(spec) } else { String::new() };
    let for_job = if spec.is_job() { "[Service]\nType=oneshot\n" } else { "" };
    for_fence + for_job + &credentials::unit_options(spec) + &discovery_options(spec)
}

/// The text as it was submitted. In a file that the agent adds nothing to, the mark is the user's own.
pub(super) fn without_addition<'a>(name: &UnitName, text: &'a str) -> &'a str {
    let Some((submitted, _addition)) = text.rsplit_once(ADDITION_MARK) else { return text };
    let has_addition =
        name.is_template() || !addition(&UnitSpec::best_effort(name.clone(), submitted)).is_empty();
    if has_addition { submitted } else { text }
}
