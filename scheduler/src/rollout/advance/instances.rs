//! The state of each instance of a group: what it needs, how it is doing, and which zone it is in.

use fleet_model::stack::{Change, Instance, InstanceId, Policy, UnitTarget};
use fleet_model::{DesiredState, Global, Machine, Unit};

use super::action::{Action, instance_id};
use super::pass::RolloutPass;
use super::readiness::{Condition, Readiness};

/// One instance, or a global on one machine, as the stored records and reports show it.
pub(super) struct InstanceState<'a> {
    pub id: InstanceId,
    /// Its units, as the revision has them.
    pub units: &'a Instance,
    pub action: Action,
    pub condition: Condition,
    /// Its machine's `zone_key` and value, as in `az=a`. It is empty if there is no such value.
    pub zone: String,
    /// Whether this rollout has changed it, in an earlier pass.
    pub is_updated: bool,
    /// Whether this rollout has work to do on its machine, or has had.
    pub is_affected: bool,
}

impl InstanceState<'_> {
    /// Whether it should be ready, and is not.
    pub fn is_down(&self) -> bool {
        self.condition.readiness.is_down() && !matches!(self.action, Action::Remove | Action::Skip)
    }

    /// Whether stopping it could take something away from its users.
    pub fn may_be_serving(&self) -> bool {
        matches!(self.condition.readiness, Readiness::Ready | Readiness::Pending)
    }
}

impl<'a> RolloutPass<'a> {
    /// The state of the instance as a whole, wherever it is.
    pub fn instance_state(
        &self,
        policy: &Policy,
        units: &'a Instance,
        mut action: Action,
    ) -> InstanceState<'a> {
        let id = instance_id(units);
        let condition = self.instance_condition(&id, units);

        let will_run = units.changes().any(|change| {
            self.target(change).is_some_and(|target| target.state == DesiredState::Launched)
        });
        if action == Action::Update && !will_run {
            action = Action::UpdateIdle;
        }

        let is_changing = units.has_effect() && !self.is_rolling_back();
        let main = self.input.unit(&units.main.name);
        let has_our_request = main.is_some_and(|unit| self.rollout().has_made(unit.intent.request));
        // A plain command replaces the request, and must not hide that the instance has the new text.
        let is_updated = has_our_request || (is_changing && action == Action::Nothing);
        let is_ever_active =
            units.main.before.iter().chain(&units.main.after).any(UnitTarget::is_active);
        let is_affected = is_ever_active
            && action != Action::Skip
            && (is_updated || is_changing || action.affects_machine());

        // Removals go by number, and not zone by zone.
        let machine_id = condition.machine.as_ref().filter(|_| action != Action::Remove);
        let machine = machine_id.and_then(|id| self.input.cluster.machines.get(id));
        let zone = machine.map(|machine| zone_of(machine, policy)).unwrap_or_default();
        InstanceState { id, units, action, condition, zone, is_updated, is_affected }
    }

    fn instance_condition(&self, id: &InstanceId, units: &Instance) -> Condition {
        let cluster = self.input.cluster;
        let is_in_flight = self.rollout().in_flight.contains_key(id);
        let conditions = units.changes().map(|change| match cluster.units.get(&change.name) {
            Some(unit) => {
                let reported = excuse_failed_run(change, Condition::of_regular(cluster, unit));
                self.count_stop_as_down(change, unit, reported)
            }
            // This searches every machine's reports, so it is kept for the removals in flight.
            None if is_in_flight => Condition::of_removed(cluster, &change.name),
            None => Condition::default(),
        });
        conditions.fold(Condition::default(), Condition::merge)
    }

    /// The state of a global on each machine. `versions` are its units as they are to be, and is
    /// empty if it is not rolling.
    pub fn states_by_machine(
        &self,
        policy: &Policy,
        units: &'a Instance,
        versions: &[Global],
    ) -> Vec<InstanceState<'a>> {
        let machines = self.input.cluster.machines.values();
        let live = machines.map(|machine| self.state_on(machine, policy, units, versions));
        live.chain(self.states_on_lost_machines(units)).collect()
    }

    fn state_on(
        &self,
        machine: &Machine,
        policy: &Policy,
        units: &'a Instance,
        versions: &[Global],
    ) -> InstanceState<'a> {
        let id = InstanceId { unit: units.main.name.clone(), machine: Some(machine.id.clone()) };
        let suits = |unit: &Unit| machine.suits(&unit.spec).is_ok();
        let given = |name| self.input.cluster.global_on(name, &machine.id).map(|it| &it.unit);

        let must_verify = self.stack.unverified.contains(&id) && self.is_worth_verifying(units);
        let is_due = versions.iter().any(|Global { unit: new, .. }| {
            let Some(old) = given(&new.spec.name) else { return false };
            (must_verify || !runs_alike(old, new)) && (suits(old) || suits(new))
        });
        let will_run =
            |new: &Global| suits(&new.unit) && new.unit.intent.state == DesiredState::Launched;
        let action = if !is_due {
            Action::Nothing
        } else if versions.iter().any(will_run) {
            Action::Update
        } else {
            Action::UpdateIdle
        };
        let is_updated = given(&units.main.name)
            .is_some_and(|unit| self.rollout().has_made(unit.intent.request) && suits(unit));
        InstanceState {
            id,
            units,
            action,
            condition: self.condition_on(machine, units),
            zone: zone_of(machine, policy),
            is_updated,
            is_affected: is_due || is_updated,
        }
    }

    /// How those of a global's units that are to stay are doing on one machine.
    fn condition_on(&self, machine: &Machine, units: &Instance) -> Condition {
        let cluster = self.input.cluster;
        let mut merged = Condition::default();
        for change in units.changes().filter(|change| self.active_target(change).is_some()) {
            let Some(Global { unit, .. }) = cluster.global_on(&change.name, &machine.id) else {
                continue;
            };
            let mut condition =
                excuse_failed_run(change, Condition::of_global(cluster, unit, machine));
            // A companion that is new is only loaded until its machine's turn, which is no fault.
            if change.name == units.main.name {
                condition = self.count_stop_as_down(change, unit, condition);
            }
            merged = merged.merge(condition);
        }
        merged
    }

    /// A state for each of the global's updates in flight whose machine is gone.
    fn states_on_lost_machines(
        &self,
        units: &'a Instance,
    ) -> impl Iterator<Item = InstanceState<'a>> {
        let from_first = self.rollout().in_flight.range(instance_id(units)..);
        let updates = from_first.take_while(|(id, _)| id.unit == units.main.name);
        updates.filter_map(move |(id, update)| {
            let machine = id.machine.as_ref()?;
            if self.input.cluster.machines.contains_key(machine) {
                return None;
            }
            let detail = format!(
                "machine {} was lost while {} was being updated there",
                machine.short(),
                id.unit
            );
            Some(InstanceState {
                id: id.clone(),
                units,
                action: Action::Nothing,
                condition: Condition::new(Readiness::Lost, detail),
                zone: update.zone.clone(),
                is_updated: false,
                is_affected: false,
            })
        })
    }

    /// A unit that was asked to stop and has done so reports as ready. If the rollout wants it to
    /// run, it is down.
    fn count_stop_as_down(&self, change: &Change, unit: &Unit, condition: Condition) -> Condition {
        let is_stopped = self.target(change).is_some_and(|target| target.state > unit.intent.state);
        if is_stopped && matches!(condition.readiness, Readiness::Ready | Readiness::Pending) {
            let detail = format!("{} is stopped", change.name);
            return condition.merge(Condition::new(Readiness::Stopped, detail));
        }
        condition
    }
}

/// Last night's failed backup says nothing of a rollout that leaves the backup's unit as it is.
fn excuse_failed_run(change: &Change, condition: Condition) -> Condition {
    if condition.is_failed_run && !change.has_effect() {
        return Condition { readiness: Readiness::Ready, detail: String::new(), ..condition };
    }
    condition
}

/// Whether a machine could be given one unit for the other, and do nothing.
pub(super) fn runs_alike(one: &Unit, other: &Unit) -> bool {
    UnitTarget::of(one).effect() == UnitTarget::of(other).effect()
        && one.intent.run == other.intent.run
}

fn zone_of(machine: &Machine, policy: &Policy) -> String {
    let Some(key) = &policy.zone_key else { return String::new() };
    machine.metadata.get(key).map(|value| format!("{key}={value}")).unwrap_or_default()
}
