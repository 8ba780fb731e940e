//! What each instance of a group needs, and how it is doing.

use fleet_model::stack::{Change, Instance, InstanceId, Policy, Purpose, UnitTarget};
use fleet_model::{DesiredState, Global, Machine, MachineId, Unit, UnitName};

use super::condition::{Condition, Health};
use super::run::{Run, Trouble};

/// In the order in which they are met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// A write that no machine acts on.
    Refresh,
    Remove,
    Update,
    Create,
    /// An update after which nothing runs there, so that it can prove nothing.
    Retire,
    Nothing,
    /// It is not the rollout's to touch, or to wait for.
    Exempt,
}

pub(super) struct Seat<'a> {
    pub slot: InstanceId,
    pub instance: &'a Instance,
    pub need: Need,
    pub condition: Condition,
    pub zone: String,
    /// The rollout has written it.
    pub is_touched: bool,
    /// It has work to do there, or has had.
    pub is_concerned: bool,
}

impl Need {
    pub fn takes_a_flight(self) -> bool {
        matches!(self, Self::Remove | Self::Update | Self::Create | Self::Retire)
    }
}

impl<'a> Run<'a> {
    /// What the instance's own records need. For a global, machines have theirs besides.
    pub fn need(&self, instance: &Instance) -> Result<Need, Trouble> {
        let (scene, rollout) = (self.scene, self.rollout());
        if instance.changes().any(|change| scene.catalog.tags(&change.name).ignored) {
            return match self.is_staged(instance) {
                true => Err(Trouble::Stuck(format!(
                    "{} is partly rolled out, so it cannot be passed by; unignore it",
                    instance.main.name
                ))),
                false => Ok(Need::Exempt),
            };
        }
        match instance.changes().find_map(|change| self.trespass(change)) {
            Some(_) if rollout.back => return Ok(Need::Exempt),
            Some(why) => return Err(Trouble::Stuck(why)),
            None => {}
        }
        let (main, unit) = (&instance.main, scene.unit(&instance.main.name));
        let is_wanted = self.target(main).is_some_and(UnitTarget::is_active);
        let is_active = unit.is_some_and(|unit| unit.intent.state != DesiredState::Inactive);
        let is_unfinished = self.is_staged(instance) || self.is_unverified(instance);
        if instance.changes().all(|change| self.is_met(change)) {
            let needs_run = |change: &Change| {
                rollout.restarts()
                    && scene.unit(&change.name).is_some_and(|unit| unit.intent.run != rollout.nonce)
            };
            return Ok(match () {
                () if is_wanted && (is_unfinished || instance.changes().any(needs_run)) => {
                    Need::Update
                }
                () if is_unfinished && unit.is_none() => Need::Remove,
                () if instance.changes().any(|change| self.is_stale(change)) => Need::Refresh,
                () => Need::Nothing,
            });
        }
        if let Some(change) =
            instance.changes().find(|change| !self.is_as_left(change)).filter(|_| !is_unfinished)
        {
            return match rollout.back || !instance.has_effect() {
                true => Ok(Need::Nothing),
                false => Err(Trouble::Stuck(format!(
                    "another command has changed {}; put it back or `fleetctl ignore` it before you resume, or apply with --supersede",
                    change.name
                ))),
            };
        }
        Ok(match (is_active, is_wanted) {
            (true, true) => Need::Update,
            (false, true) => Need::Create,
            (false, false) if self.target(main).is_some() => Need::Refresh,
            (_, false) => Need::Remove,
        })
    }

    /// Why the unit's record is not ours to write, if it is not.
    fn trespass(&self, Change { name, before, .. }: &Change) -> Option<String> {
        let tags = self.scene.catalog.tags(name);
        if self.scene.cluster.unreadable.contains(name) {
            return Some(format!("a record of {name} cannot be read"));
        }
        if let Some(other) =
            tags.owner.iter().chain(&tags.rolling).find(|other| *other != self.name)
        {
            return Some(format!("{name} has been taken by {other}"));
        }
        let is_new = self.name.is_declared() && tags.owner.is_none() && before.is_none();
        (is_new && self.scene.unit(name).is_some())
            .then(|| format!("another command has created {name}; destroy it and resume"))
    }

    fn stored(&self, name: &UnitName) -> Option<UnitTarget> {
        self.scene.unit(name).map(UnitTarget::of)
    }

    fn is_met(&self, change: &Change) -> bool {
        self.stored(&change.name).as_ref().map(UnitTarget::effect)
            == self.target(change).map(UnitTarget::effect)
    }

    /// Whether the record is one of the two that the rollout knows. A new text that an operator
    /// has stopped is still to be taken back.
    fn is_as_left(&self, change: &Change) -> bool {
        let [stored, origin] = [self.stored(&change.name).as_ref(), self.origin(change)]
            .map(|version| version.map(UnitTarget::effect));
        let has_new_text =
            stored.map(|(hash, _)| hash) == origin.map(|(hash, _)| hash) && change.has_effect();
        self.is_met(change) || stored == origin || (self.rollout().back && has_new_text)
    }

    fn is_stale(&self, change: &Change) -> bool {
        let Some((unit, target)) = self.scene.unit(&change.name).zip(self.target(change)) else {
            return false;
        };
        unit.intent.text != target.file.id()
            || self.scene.catalog.tags(&change.name).owner.as_ref() != self.owner(change)
    }

    pub fn is_staged(&self, instance: &Instance) -> bool {
        instance.changes().any(|change| self.scene.catalog.tags(&change.name).rolling.is_some())
    }

    fn is_unverified(&self, instance: &Instance) -> bool {
        let mut from = self.stack.unverified.range(whole(instance)..);
        from.next().is_some_and(|slot| slot.unit == instance.main.name) && self.verifies(instance)
    }

    /// Going back, there is nothing to learn from an instance that was to stay as it was. One that
    /// a restart has left down is different: it is put back only once it runs again.
    fn verifies(&self, instance: &Instance) -> bool {
        !self.rollout().back || instance.has_effect() || self.rollout().purpose == Purpose::Restart
    }

    /// The instance as one, wherever it is.
    pub fn seat(&self, policy: &Policy, instance: &'a Instance, need: Need) -> Seat<'a> {
        let (cluster, slot) = (self.scene.cluster, whole(instance));
        let is_in_flight = self.rollout().in_flight.contains_key(&slot);
        let condition = |change: &Change| match cluster.units.get(&change.name) {
            Some(unit) => {
                let condition = as_it_concerns(change, Condition::of_regular(cluster, unit));
                self.unless_stopped(change, unit, condition)
            }
            None if is_in_flight => Condition::of_removed(cluster, &change.name),
            None => Condition::default(),
        };
        let condition =
            instance.changes().map(condition).fold(Condition::default(), Condition::and);
        let is_written = self
            .scene
            .unit(&instance.main.name)
            .is_some_and(|unit| self.rollout().has_made(unit.intent.request));
        let is_touched =
            is_written || (need == Need::Nothing && instance.has_effect() && !self.rollout().back);
        let will_run = instance.changes().any(|change| {
            self.target(change).is_some_and(|target| target.state == DesiredState::Launched)
        });
        let need = if need == Need::Update && !will_run { Need::Retire } else { need };
        let is_run =
            instance.main.before.iter().chain(&instance.main.after).any(UnitTarget::is_active);
        let is_concerned =
            is_touched || need.takes_a_flight() || (instance.has_effect() && !self.rollout().back);
        let machine = condition.machine.as_ref().and_then(|id| cluster.machines.get(id));
        let zone = zone(policy, machine.filter(|_| need != Need::Remove));
        Seat {
            slot,
            instance,
            need,
            condition,
            zone,
            is_touched,
            is_concerned: is_run && is_concerned && need != Need::Exempt,
        }
    }

    /// A global on each machine. `wanted` are its units as they are to be, if they are rolling.
    pub fn machine_seats(
        &self,
        policy: &Policy,
        instance: &'a Instance,
        wanted: &[Global],
    ) -> Vec<Seat<'a>> {
        let cluster = self.scene.cluster;
        let slot =
            |machine: &MachineId| InstanceId { machine: Some(machine.clone()), ..whole(instance) };
        let live = cluster.machines.values().map(|machine| {
            let has = |name| cluster.global_on(name, &machine.id).map(|global| &global.unit);
            let suits = |unit: &Unit| machine.suits(&unit.spec).is_ok();
            let (slot, main) = (slot(&machine.id), has(&instance.main.name));
            let is_unverified = self.stack.unverified.contains(&slot) && self.verifies(instance);
            let is_due = wanted.iter().any(|Global { unit: wanted, .. }| {
                has(&wanted.spec.name).is_some_and(|unit| {
                    (is_unverified || !runs_alike(unit, wanted)) && (suits(unit) || suits(wanted))
                })
            });
            let kept = instance
                .changes()
                .filter(|change| self.target(change).is_some_and(UnitTarget::is_active));
            let conditions = kept.filter_map(|change| {
                let unit = has(&change.name)?;
                let condition =
                    as_it_concerns(change, Condition::of_global(cluster, unit, machine));
                // A companion that is new is only loaded until its machine's turn.
                Some(if change.name == slot.unit {
                    self.unless_stopped(change, unit, condition)
                } else {
                    condition
                })
            });
            let condition = conditions.fold(Condition::default(), Condition::and);
            let is_touched = main
                .is_some_and(|unit| self.rollout().has_made(unit.intent.request) && suits(unit));
            let will_run = wanted.iter().any(|Global { unit, .. }| {
                suits(unit) && unit.intent.state == DesiredState::Launched
            });
            let need = match (is_due, will_run) {
                (true, true) => Need::Update,
                (true, false) => Need::Retire,
                (false, _) => Need::Nothing,
            };
            Seat {
                slot,
                instance,
                need,
                condition,
                zone: zone(policy, Some(machine)),
                is_touched,
                is_concerned: is_due || is_touched,
            }
        });
        let in_flight = self
            .rollout()
            .in_flight
            .range(whole(instance)..)
            .take_while(|(slot, _)| slot.unit == instance.main.name);
        let lost = in_flight.filter_map(|(slot, flight)| {
            let machine = slot.machine.as_ref().filter(|id| !cluster.machines.contains_key(id))?;
            let detail = format!(
                "machine {} was lost while {} was being updated there",
                machine.short(),
                slot.unit
            );
            let (condition, zone) = (Condition::new(Health::Lost, detail), flight.zone.clone());
            Some(Seat {
                slot: slot.clone(),
                instance,
                need: Need::Nothing,
                condition,
                zone,
                is_touched: false,
                is_concerned: false,
            })
        });
        live.chain(lost).collect()
    }

    fn unless_stopped(&self, change: &Change, unit: &Unit, condition: Condition) -> Condition {
        let is_stopped = self.target(change).is_some_and(|target| target.state > unit.intent.state);
        match is_stopped && matches!(condition.health, Health::Ready | Health::Pending) {
            true => condition
                .and(Condition::new(Health::Stopped, format!("{} is stopped", change.name))),
            false => condition,
        }
    }
}

pub(super) fn whole(instance: &Instance) -> InstanceId {
    InstanceId { unit: instance.main.name.clone(), machine: None }
}

fn as_it_concerns(change: &Change, condition: Condition) -> Condition {
    if change.has_effect() { condition } else { condition.excusing_failed_run() }
}

/// Whether a machine could be given one for the other, and do nothing.
pub(super) fn runs_alike(one: &Unit, other: &Unit) -> bool {
    UnitTarget::of(one).effect() == UnitTarget::of(other).effect()
        && one.intent.run == other.intent.run
}

fn zone(policy: &Policy, machine: Option<&Machine>) -> String {
    let value = policy
        .zone_key
        .as_ref()
        .and_then(|key| Some(format!("{key}={}", machine?.metadata.get(key)?)));
    value.unwrap_or_default()
}
