//! What the leader needs to know of jobs, from the records of `Scope::Everything`.

use std::collections::BTreeSet;

use fleet_model::{DesiredState, Job, JobFacts, MachineId, Placement, SiteState, UnitName};

use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::job::JobRecord;
use crate::kinds::roster::RosterRecord;
use crate::kinds::text::TextRecord;
use crate::records::Records;
use crate::schema::ids::UnitOnMachine;

impl Records {
    /// Whether the unit may be a job, or has been one. This is much quicker than reading its
    /// options, which matters when thousands of units change at once.
    pub fn may_be_job(&self, name: &UnitName) -> bool {
        let text = || self.table::<TextRecord>().get(&self.intent(name)?.text);
        self.table::<JobRecord>().exists(name)
            || (!name.is_template() && text().is_some_and(|file| file.may_be_job()))
    }

    /// The names of which [`Self::may_be_job`] holds.
    pub fn job_names(&self) -> BTreeSet<&UnitName> {
        let units = self.unit_names().filter(|name| self.may_be_job(name));
        units.chain(self.table::<JobRecord>().ids()).collect()
    }

    /// The units that operations are moving now.
    pub fn moving_units(&self) -> BTreeSet<UnitName> {
        let steps = self.running_operations().flat_map(|(id, _)| self.steps(id).into_values());
        steps.filter(|step| step.stage.is_in_flight()).flat_map(|step| step.units).collect()
    }

    /// It is `None` if a record that it needs cannot be read. Nothing may be concluded then.
    pub fn job_facts(&self, name: &UnitName, moving: &BTreeSet<UnitName>) -> Option<JobFacts<'_>> {
        let stored = self.job(name).ok()?;
        let unit = self.unit(name).ok()?;
        let is_stored_job = unit.as_ref().is_some_and(|unit| unit.spec.is_job());
        Some(JobFacts {
            unit: unit.filter(|unit| unit.intent.state != DesiredState::Inactive),
            stored,
            last_number: self.last_run_number(name),
            may_run_again: is_stored_job || self.removed_by_stacks().any(|other| other == name),
            home: self.placement(name).and_then(Placement::machine),
            is_settled: self.count_assignments(name) == 1 && !moving.contains(name),
            statuses: self.statuses_of(name).collect(),
            site: stored
                .and_then(Job::running_on)
                .map(|it| self.site_state(name, it))
                .unwrap_or_default(),
        })
    }

    fn site_state(&self, name: &UnitName, machine: &MachineId) -> SiteState {
        if !self.is_alive(machine) {
            let is_awaited = self.table::<RosterRecord>().exists(machine);
            return if is_awaited { SiteState::Expected } else { SiteState::Gone };
        }
        let is_assigned =
            self.table::<AssignmentRecord>().exists(&UnitOnMachine::new(name, machine));
        let is_installed = self.status(name, machine).is_some_and(|it| it.installed.is_some());
        if is_assigned || is_installed { SiteState::Expected } else { SiteState::Withdrawn }
    }
}
