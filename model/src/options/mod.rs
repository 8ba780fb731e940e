//! A unit's `[X-Fleet]` section: the options that fleetd acts on, and systemd ignores.
//!
//! | File | Holds |
//! |---|---|
//! | [`table`] | The name of every option, with the feature that it belongs to. |
//! | [`placement`] | Where a unit may run. Only the scheduler and admission act on these. |
//! | [`runtime`] | How it runs there. Only the agent acts on these. |
//! | [`reader`] | Fills in those two from a unit file. |
//! | [`terms`] | Splits an option's value into terms for the reader. |
//! | [`inputs`] | Reads the options that give a unit files, artifacts and secrets. |
//! | [`discovery`] | Reads those for ports and services. |
//! | [`job`] | Reads those for jobs, and `MoveAfter=`. |
//! | [`contradictions`] | The combinations of options that are refused. |
//! | [`comparison`], [`confinement`], [`glob`], [`health`] | The values that have a syntax of their own. |
//!
//! # Adding an option
//!
//! 1. Add a [`Feature`](crate::Feature) for it in `feature_level.rs`. An older daemon cannot read
//!    a unit that has the option, and the feature keeps such a unit away from it. Its level is
//!    one above the last release's, and goes into the table in `docs/how-to/upgrade.md`.
//! 2. In `table.rs`, add a variant to `Key`, and a row to `OPTIONS` that names the feature. If
//!    other tools may use that name too, add it to `is_common_word`, because
//!    `lint/lost_options.rs` refuses the table's other names outside `[X-Fleet]`.
//! 3. Add a field to [`PlacementOptions`](placement::PlacementOptions) if the option decides where
//!    or when the unit is placed, and otherwise to [`RuntimeOptions`](runtime::RuntimeOptions).
//!    If a change to a placement option should not make a running unit compete for its machine
//!    again, have `PlacementOptions::has_same_constraints` ignore the field.
//! 4. In `reader/assignments.rs`, fill in the field from `Reader::read_term`. The compiler asks for
//!    the new arm. If the value is not a list of words, say so in `terms.rs`.
//! 5. If it cannot be used with some other option, refuse the pair in `contradictions.rs`.
//! 6. Act on the field in `scheduler/` or in `agent/`. `scheduler/src/placement/mod.rs` and
//!    `agent/src/lib.rs` say which file decides what.
//! 7. Test the option in `model/tests/unit_options.rs` and in a scenario, and describe it in
//!    `docs/reference/unit-options.md`.
//!
//! Stored units go through the same reader, so a value that it has once accepted must stay valid.

pub(crate) mod comparison;
pub(crate) mod confinement;
mod contradictions;
mod discovery;
pub(crate) mod glob;
pub(crate) mod health;
mod inputs;
pub(crate) mod job;
pub(crate) mod placement;
pub(crate) mod reader;
pub(crate) mod runtime;
pub(crate) mod table;
mod terms;
