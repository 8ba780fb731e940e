//! Refuses new unit text that uses a feature which the cluster's level does not allow.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::Revision;
use fleet_model::{FeatureLevel, TextId, UnitSpec};
use fleet_registry::Records;

use super::levels::{FeatureNotAllowed, HostLevels};

/// Reads the levels from records of `Scope::Access` and of `Scope::Machines`. The records of
/// `Scope::Everything` serve as both.
pub(crate) fn host_levels(access: &Records, machines: &Records) -> HostLevels {
    // `Records::machines` would leave out a live machine whose settings cannot be read.
    let known = machines.known_machines();
    let presences = known.filter_map(|(id, _)| Some((id, machines.presence(id)?)));
    let presences: BTreeMap<_, _> = presences.collect();
    HostLevels::new(access.enrolments(), presences)
}

/// Decides whether unit texts may be stored. It does no work until it meets a text that uses a
/// feature.
pub(crate) struct FeatureGate<'a> {
    records: &'a Records,
    levels: OnceCell<HostLevels>,
    stored_texts: OnceCell<BTreeSet<TextId>>,
}

impl<'a> FeatureGate<'a> {
    /// The records must be those of `Scope::Everything`.
    pub fn new(records: &'a Records) -> Self {
        Self { records, levels: OnceCell::new(), stored_texts: OnceCell::new() }
    }

    /// Fails if the unit's text is new, and uses a feature that the cluster's level does not allow.
    pub fn check(&self, spec: &UnitSpec) -> Result<(), FeatureNotAllowed> {
        let is_stored = |text| self.stored_texts().contains(&text);
        check_unit(spec, || self.levels(), is_stored)
    }

    fn levels(&self) -> &HostLevels {
        self.levels.get_or_init(|| host_levels(self.records, self.records))
    }

    /// The texts of all units, and those that a rollback or an undo could put back.
    fn stored_texts(&self) -> &BTreeSet<TextId> {
        self.stored_texts.get_or_init(|| {
            let records = self.records;
            let intents = records.unit_names().filter_map(|name| records.intent(name));
            let mut texts: BTreeSet<_> = intents.map(|intent| intent.text).collect();
            for revision in records.catalog().revisions.values() {
                for change in revision.changes() {
                    let targets = change.before.iter().chain(&change.after);
                    texts.extend(targets.map(|target| target.file.id()));
                }
            }
            texts
        })
    }
}

/// The rule for one unit. The two lookups are made only when the answer depends on them.
///
/// Text that is stored already is never refused, under whatever name. The cluster holds it either
/// way, and an operator must still be able to scale, restart and undo after a host is downgraded.
fn check_unit<'a>(
    spec: &UnitSpec,
    levels: impl FnOnce() -> &'a HostLevels,
    is_stored: impl FnOnce(TextId) -> bool,
) -> Result<(), FeatureNotAllowed> {
    let Some(feature) = spec.placement.newest_feature else { return Ok(()) };
    match levels().check(&spec.name, feature) {
        Err(_) if is_stored(spec.file.id()) => Ok(()),
        outcome => outcome,
    }
}

/// Checks every text that the revisions would give a unit, against the records of
/// `Scope::Everything`.
pub(crate) fn check_revisions<'a>(
    records: &Records,
    revisions: impl IntoIterator<Item = &'a Revision>,
) -> Result<(), FeatureNotAllowed> {
    let gate = FeatureGate::new(records);
    // A revision holds files, whose options would have to be read. That is seldom needed.
    if gate.levels().cluster_level() >= FeatureLevel::CURRENT {
        return Ok(());
    }
    let mut checked = BTreeSet::new();
    for change in revisions.into_iter().flat_map(Revision::changes) {
        let Some(target) = &change.after else { continue };
        let is_first_use = checked.insert(target.file.id());
        // New text has passed stricter checks by now, so one that fails here is a stored one.
        if is_first_use && let Ok(spec) = UnitSpec::new(change.name.clone(), target.file.clone()) {
            gate.check(&spec)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fleet_model::{MachineId, Presence, UnitFile};

    use super::*;

    const PLAIN: &str = "[Service]\nExecStart=/bin/true\n";

    fn spec(text: &str) -> UnitSpec {
        let file = Arc::new(UnitFile::parse(text).unwrap());
        UnitSpec::new("db.service".parse().unwrap(), file).unwrap()
    }

    fn spec_with(option: &str) -> UnitSpec {
        spec(&format!("{PLAIN}[X-Fleet]\n{option}\n"))
    }

    fn cluster_at(feature_level: FeatureLevel) -> HostLevels {
        let id: MachineId = "m1".parse().unwrap();
        HostLevels::new([], [(&id, &Presence { feature_level, ..Presence::default() })])
    }

    #[test]
    fn a_unit_that_uses_no_feature_needs_no_lookup() {
        let outcome = check_unit(&spec(PLAIN), || unreachable!(), |_| unreachable!());
        assert_eq!(outcome, Ok(()));
    }

    #[test]
    fn new_text_is_refused_until_the_level_allows_its_feature() {
        let old = cluster_at(FeatureLevel::FIRST);
        let current = cluster_at(FeatureLevel::CURRENT);
        for option in ["Stateful=", "Overlap="] {
            let spec = spec_with(&format!("{option}true"));
            let refusal = check_unit(&spec, || &old, |_| false).unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("db.service uses {option},")), "{refusal}");
            assert_eq!(check_unit(&spec, || &current, |_| false), Ok(()));
        }
    }

    #[test]
    fn stored_text_is_never_refused() {
        let old = cluster_at(FeatureLevel::FIRST);
        let spec = spec_with("Stateful=true");
        assert_eq!(check_unit(&spec, || &old, |text| text == spec.file.id()), Ok(()));
    }
}
