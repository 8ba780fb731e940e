//! How many instances of each template are on each machine, and in each zone.
//!
//! A *zone* is the set of machines that share a value of a metadata key that `Spread=` names.

use fleet_model::{Machine, MachineId, UnitName, UnitSpec};
use foldhash::{HashMap, HashSet};

/// A template's prefix and unit type, as `UnitName::family` gives them.
type Template<'a> = (&'a str, &'a str);

/// The number of one template's instances, by machine.
pub(super) type CountByMachine<'a> = HashMap<&'a MachineId, i64>;

/// The number of one template's instances, by the value of one metadata key.
pub(super) type CountByZone<'a> = HashMap<&'a str, i64>;

/// Where the placed instances of each template are. Units that are not instances are not counted.
#[derive(Clone, Default)]
pub(super) struct SpreadCounts<'a> {
    by_machine: HashMap<Template<'a>, CountByMachine<'a>>,
    /// The second part of the key is the metadata key.
    by_zone: HashMap<(Template<'a>, &'a str), CountByZone<'a>>,
    /// The templates whose instances on settled machines are included.
    counted: HashSet<Template<'a>>,
}

impl<'a> SpreadCounts<'a> {
    /// Whether the unit has a template for which this has not been called before.
    pub fn begin_to_count(&mut self, name: &'a UnitName) -> bool {
        name.family().is_some_and(|template| self.counted.insert(template))
    }

    /// Whether the template's instances on settled machines are included.
    pub fn is_counted(&self, template: Template<'a>) -> bool {
        self.counted.contains(&template)
    }

    pub fn add(&mut self, machine: &'a Machine, unit: &'a UnitSpec) {
        self.change(machine, unit, 1);
    }

    pub fn remove(&mut self, machine: &'a Machine, unit: &'a UnitSpec) {
        self.change(machine, unit, -1);
    }

    fn change(&mut self, machine: &'a Machine, unit: &'a UnitSpec, by: i64) {
        let Some(template) = unit.name.family() else { return };
        let by_machine = self.by_machine.entry(template).or_default();
        *by_machine.entry(&machine.id).or_default() += by;
        for key in &unit.placement.spread {
            if let Some(zone) = machine.metadata.get(key) {
                let by_zone = self.by_zone.entry((template, key)).or_default();
                *by_zone.entry(zone).or_default() += by;
            }
        }
    }

    pub fn by_machine(&self, template: Template<'a>) -> Option<&CountByMachine<'a>> {
        self.by_machine.get(&template)
    }

    pub fn by_zone(&self, template: Template<'a>, key: &'a str) -> Option<&CountByZone<'a>> {
        self.by_zone.get(&(template, key))
    }

    /// The machines that have an instance of the unit's template, in no particular order.
    pub fn machines_with_siblings<'b>(
        &'b self,
        unit: &'b UnitSpec,
    ) -> impl Iterator<Item = &'a MachineId> {
        let counts = unit.name.family().and_then(|template| self.by_machine.get(&template));
        let occupied = counts.into_iter().flatten().filter(|(_, count)| **count > 0);
        occupied.map(|(machine, _)| *machine)
    }

    /// Whether any instance of the unit's template is placed.
    pub fn has_siblings(&self, unit: &UnitSpec) -> bool {
        self.machines_with_siblings(unit).next().is_some()
    }
}
