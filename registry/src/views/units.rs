//! Units with their text. A unit's records hold only the digest of that text.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::{DesiredState, History, Intent, TextId, Unit, UnitName, UnitSpec};

use crate::error::{Error, Unreadable};
use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::global::GlobalRecord;
use crate::kinds::staged::StagedRecord;
use crate::kinds::text::TextRecord;
use crate::kinds::unit::UnitRecord;
use crate::records::Records;

impl Records {
    pub fn unit(&self, name: &UnitName) -> Result<Option<Unit>, Error> {
        let stored = self.table::<UnitRecord>().try_get(name)?;
        stored.map(|stored| self.resolve(name, &stored.intent)).transpose()
    }

    /// The text that the shared record of an active global has.
    pub(crate) fn global_spec(&self, name: &UnitName) -> Result<Option<Arc<UnitSpec>>, Error> {
        let stored = self.table::<GlobalRecord>().try_get(name)?;
        stored.map(|stored| Ok(self.resolve(name, &stored.intent)?.spec)).transpose()
    }

    /// The unit that an intent asks for, with its text parsed under the unit's name.
    pub(super) fn resolve(&self, name: &UnitName, intent: &Intent) -> Result<Unit, Error> {
        let parsed = self.specs.get(name).filter(|spec| spec.file.id() == intent.text);
        let spec = match parsed {
            Some(spec) => spec.clone(),
            None => Arc::new(self.parse_spec(name, &intent.text)?),
        };
        Ok(Unit { spec, intent: *intent })
    }

    fn parse_spec(&self, name: &UnitName, text: &TextId) -> Result<UnitSpec, Unreadable> {
        let texts = self.table::<TextRecord>();
        if let Some(damage) = texts.damaged.get(text) {
            return Err(Unreadable::DamagedText(name.clone(), damage.value.clone()));
        }
        let file = texts.get(text).ok_or_else(|| Unreadable::MissingText(name.clone()))?;
        UnitSpec::new(name.clone(), file.clone())
            .map_err(|problem| Unreadable::InvalidText(name.clone(), problem.into()))
    }

    /// The inactive units that can be read.
    pub(super) fn inactive_units(&self) -> impl Iterator<Item = Unit> {
        let all = self.table::<UnitRecord>().iter();
        let inactive = all.filter(|(_, unit)| unit.intent.state == DesiredState::Inactive);
        inactive.filter_map(|(name, unit)| self.resolve(name, &unit.intent).ok())
    }

    /// The unit's history, if machines report anything that its placement does not have yet.
    pub fn newer_history(&self, name: &UnitName) -> Option<History> {
        let placement = self.placement(name)?;
        let mut history = placement.history;
        // An old copy may report an earlier run, so the unit's own machine has the last word.
        let mut at_home = None;
        for (machine, status) in self.statuses_of(name) {
            if placement.machine() == Some(machine) {
                at_home = Some(status);
            } else {
                history = history.after(status);
            }
        }
        if let Some(status) = at_home {
            history = history.after(status);
        }
        (history != placement.history).then_some(history)
    }

    /// The texts that readable records refer to, with repeats.
    pub(crate) fn texts_in_use(&self) -> impl Iterator<Item = TextId> {
        let units = self.table::<UnitRecord>().iter().map(|(_, unit)| unit.intent);
        let assigned =
            self.table::<AssignmentRecord>().iter().map(|(_, assignment)| assignment.intent);
        let globals = self.table::<GlobalRecord>().iter().map(|(_, global)| global.intent);
        let staged = self.table::<StagedRecord>().iter().map(|(_, global)| global.intent);
        units.chain(assigned).chain(globals).chain(staged).map(|intent| intent.text)
    }

    /// Takes over those texts of `other` that these records use.
    pub(crate) fn inherit_texts(&mut self, other: &Self) {
        let theirs = other.table::<TextRecord>();
        let ours = self.table::<TextRecord>();
        let lacking = self.texts_in_use().filter(|id| !ours.exists(id));
        let found: Vec<_> = lacking.filter(|id| theirs.get(id).is_some()).collect();
        self.edit::<TextRecord>(|texts| found.iter().for_each(|id| texts.copy_record(theirs, id)));
    }

    /// Takes over the options that an earlier listing has parsed from texts that these records have.
    pub(crate) fn inherit_specs(&mut self, earlier: &Self) {
        let texts = self.table::<TextRecord>();
        let kept = earlier.specs.iter().filter(|(_, spec)| texts.get(&spec.file.id()).is_some());
        self.specs = kept.map(|(name, spec)| (name.clone(), spec.clone())).collect();
    }

    pub(crate) fn drop_unused_texts(&mut self) {
        let in_use: BTreeSet<_> = self.texts_in_use().collect();
        let stored = self.table::<TextRecord>().ids();
        let unused: Vec<_> = stored.filter(|id| !in_use.contains(id)).copied().collect();
        self.edit::<TextRecord>(|texts| {
            unused.iter().for_each(|id| drop(texts.entries.remove(id)))
        });
    }
}
