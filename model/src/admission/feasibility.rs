//! Whether a machine itself suits a unit, and whether it has room for one.

use super::obstacle::{Obstacle, Shortage};
use crate::machine::live::Machine;
use crate::machine::records::Availability;
use crate::options::placement::PlacementOptions;
use crate::resources::amounts::Resources;
use crate::resources::resource::Resource;
use crate::unit::spec::UnitSpec;

impl Machine {
    /// Whether the machine itself suits the unit, whatever else runs on it.
    pub fn suits(&self, spec: &UnitSpec) -> Result<(), Obstacle> {
        let options = &spec.placement;
        if let Some(wanted) = &options.machine_id
            && !self.id.is_named_by(wanted)
        {
            return Err(Obstacle::OtherMachine(wanted.clone()));
        }
        if let Some(feature) = options.newest_feature
            && !self.feature_level.allows(feature)
        {
            return Err(Obstacle::LacksFeature(feature));
        }
        if let Some(oldest) = options.oldest_podman
            && self.podman.is_none_or(|found| found < oldest)
        {
            return Err(Obstacle::NeedsPodman { oldest, found: self.podman });
        }
        self.check_confinement(spec)?;
        self.check_metadata(options)?;
        if options.global && self.availability == Availability::Drained {
            return Err(Obstacle::Drained);
        }
        Ok(())
    }

    /// Whether the machine has the metadata that the unit asks for.
    pub fn is_selected_by(&self, spec: &UnitSpec) -> bool {
        self.check_confinement(spec).is_ok() && self.check_metadata(&spec.placement).is_ok()
    }

    /// Fails if `Confine=` keeps the unit off this machine.
    pub fn check_confinement(&self, spec: &UnitSpec) -> Result<(), Obstacle> {
        match &spec.placement.confinement {
            Some(bounds) if !bounds.machines.matches(&self.granted_metadata) => {
                Err(Obstacle::Confined(bounds.machines.clone()))
            }
            _ => Ok(()),
        }
    }

    fn check_metadata(&self, options: &PlacementOptions) -> Result<(), Obstacle> {
        for (key, allowed) in &options.metadata {
            let has_allowed_value =
                self.metadata.get(key).is_some_and(|value| allowed.contains(value));
            if !has_allowed_value {
                let terms: Vec<_> = allowed.iter().map(|value| format!("{key}={value}")).collect();
                return Err(self.metadata_mismatch(key, terms.join(" or ")));
            }
        }
        for term in &options.comparisons {
            if !term.holds_for(&self.metadata) {
                let wanted = if term.is_ambiguous_for(&self.metadata) {
                    format!("{term} as a number ({})", term.how_to_disambiguate())
                } else {
                    term.to_string()
                };
                return Err(self.metadata_mismatch(&term.key, wanted));
            }
        }
        Ok(())
    }

    fn metadata_mismatch(&self, key: &str, wanted: String) -> Obstacle {
        Obstacle::Metadata { wanted, key: key.to_owned(), actual: self.metadata.get(key).cloned() }
    }

    /// Why it is unclear whether the machine suits the unit, if it is.
    pub fn ambiguity(&self, unit: &UnitSpec) -> Option<String> {
        let mut terms = unit.placement.comparisons.iter();
        let term = terms.find(|term| term.is_ambiguous_for(&self.metadata))?;
        let actual = self.metadata.get(&term.key)?;
        Some(format!(
            "{unit}: MachineMetadata={term} gives one answer as a number and another as a version \
             for machine {machine}, which has {key}={actual}; {advice}",
            unit = unit.name,
            machine = self.id.short(),
            key = term.key,
            advice = term.how_to_disambiguate(),
        ))
    }

    /// How much of the resource is left beside all that is `reserved`.
    pub fn free(&self, reserved: &[&Resources], resource: &Resource) -> u64 {
        let mut free = self.resources.get(resource);
        for taken in reserved {
            free = free.saturating_sub(taken.get(resource));
        }
        free
    }

    /// Whether `needed` fits beside all that is `reserved`. An exact fit does.
    pub fn has_room(&self, reserved: &[&Resources], needed: &Resources) -> Result<(), Shortage> {
        for (resource, needed) in needed.iter() {
            let free = self.free(reserved, resource);
            if needed > free {
                let offered = self.resources.get(resource);
                return Err(Shortage { resource: resource.clone(), needed, free, offered });
            }
        }
        Ok(())
    }
}
