//! Whether a group can go to a machine, and if not, why.

use fleet_model::{
    Availability, FailureDomain, MachineCondition, MachineId, Obstacle, Occupancy, RefusalKind,
    Shortage, UnitName, UnitSpec,
};

use super::board::{Board, Host, admitted_globals};
use super::cost::needs;

/// A name that this many hosts own is surely the distribution's; asking 1,000 would only churn.
const HOSTS_ASKED_FOR_A_NAME: usize = 16;

pub(super) struct Veto<'a> {
    /// The member of the group that cannot go there.
    pub unit: &'a UnitName,
    pub cause: Cause<'a>,
}

pub(super) enum Cause<'a> {
    Unsuited(Obstacle),
    Crowded(Obstacle),
    Cordoned,
    InTrouble(MachineCondition),
    KeptFor(&'a UnitName),
    /// What the members need together.
    NoRoom(Shortage),
    Headroom(&'a FailureDomain),
    NameTaken(&'a str),
    TiedTo(&'a MachineId),
    DataOn(&'a MachineId),
    TargetElsewhere(&'a UnitName),
    WouldStopGlobal(&'a UnitName),
    WouldStrand {
        global: &'a UnitName,
        follower: &'a UnitName,
    },
}

impl Veto<'_> {
    /// The veto in words, for someone who asked about `subject`.
    pub fn describe(&self, subject: &UnitName) -> String {
        let cause = match &self.cause {
            Cause::Unsuited(obstacle) | Cause::Crowded(obstacle) => obstacle.to_string(),
            Cause::Cordoned => return "the machine is cordoned".into(),
            Cause::InTrouble(trouble) => {
                return format!("the machine gets no new units: {trouble}");
            }
            Cause::KeptFor(absent) => {
                format!("its place is kept for {absent}, in case that cannot move")
            }
            Cause::NoRoom(shortage) => return shortage.to_string(),
            Cause::Headroom(by) => {
                return format!("it would use the headroom kept for the loss of one {by}");
            }
            Cause::NameTaken(detail) => (*detail).to_owned(),
            Cause::TiedTo(machine) => {
                format!(
                    "OnMachineLoss=wait keeps it with machine {} until it is moved or unloaded",
                    machine.short()
                )
            }
            Cause::DataOn(machine) => format!("its data is on machine {}", machine.short()),
            Cause::TargetElsewhere(target) => format!("MachineOf={target} is not there"),
            Cause::WouldStopGlobal(global) => {
                format!("Conflicts would stop the global {global}, which does not yield")
            }
            Cause::WouldStrand { global, follower } => {
                format!("Conflicts would stop the global {global}, which {follower} follows")
            }
        };
        if self.unit == subject {
            cause
        } else {
            format!("for {} in its group, {cause}", self.unit)
        }
    }
}

impl<'a> Board<'a> {
    pub fn check(&self, host: &Host<'a>, group: &[&'a UnitSpec]) -> Result<(), Veto<'a>> {
        for unit in group {
            if let Some(machine) = self.tie(unit).filter(|tie| **tie != host.machine.id) {
                let cause = match self.cluster.has_data(unit) {
                    true => Cause::DataOn(machine),
                    false => Cause::TiedTo(machine),
                };
                return Err(Veto { unit: &unit.name, cause });
            }
        }
        for (_, absent) in self
            .away
            .iter()
            .filter(|(machine, absent)| *machine == host.machine.id && !holds(group, &absent.name))
        {
            let competes = |unit: &&&UnitSpec| {
                unit.conflicts_with(absent) || (unit.reserves() && absent.reserves())
            };
            if let Some(unit) = group.iter().find(competes) {
                return Err(Veto { unit: &unit.name, cause: Cause::KeptFor(&absent.name) });
            }
        }
        self.check_move(host, group)
    }

    /// For a group that an operator sends away, which no tie holds.
    pub fn check_move(&self, host: &Host<'a>, group: &[&'a UnitSpec]) -> Result<(), Veto<'a>> {
        let stays = || {
            group.iter().all(|unit| self.is_assigned_to(&unit.name, &host.machine.id))
                && self.check_fit(host, &host.globals, group).is_ok()
        };
        let closure = match host.machine.availability {
            Availability::Open => host.machine.trouble.map(Cause::InTrouble),
            Availability::Cordoned | Availability::Drained => Some(Cause::Cordoned),
        };
        match group.first().zip(closure) {
            Some((unit, cause)) if !stays() => Err(Veto { unit: &unit.name, cause }),
            _ => self.check_fit(host, &host.globals, group),
        }
    }

    /// For a group that no cordon keeps out. Of the globals, those in `running` have a claim.
    pub fn check_fit(
        &self,
        host: &Host<'a>,
        running: &[&'a UnitSpec],
        group: &[&'a UnitSpec],
    ) -> Result<(), Veto<'a>> {
        let mut members = Occupancy::default();
        for unit in group {
            let veto = |cause| Veto { unit: &unit.name, cause };
            host.machine.suits(unit).map_err(|obstacle| veto(Cause::Unsuited(obstacle)))?;
            self.check_targets(host, unit, group).map_err(veto)?;
            self.check_name(host, unit).map_err(veto)?;
            for others in [&host.regular, &members] {
                others.check(host.machine, unit).map_err(|o| veto(Cause::Crowded(o)))?;
            }
            members.add(unit);
        }
        let globals = self.globals_after_arrival(host, running, group)?;
        for unit in group {
            let mut targets = unit.placement.machine_of.iter();
            let missing =
                |t: &&UnitName| self.cluster.globals.contains_key(t) && !holds(&globals, t);
            if let Some(target) = targets.find(missing) {
                return Err(Veto { unit: &unit.name, cause: Cause::TargetElsewhere(target) });
            }
        }
        Ok(())
    }

    fn check_name(&self, host: &Host, unit: &UnitSpec) -> Result<(), Cause<'a>> {
        let mut owners = self.refusals(&unit.name);
        owners.retain(|_, refusal| refusal.kind == RefusalKind::NameTaken);
        match owners.get(&host.machine.id) {
            Some(refusal) => Err(Cause::NameTaken(&refusal.detail)),
            None if owners.len() >= HOSTS_ASKED_FOR_A_NAME => {
                Err(Cause::NameTaken("not tried, as so many hosts own the name"))
            }
            None => Ok(()),
        }
    }

    fn check_targets(
        &self,
        host: &Host,
        unit: &'a UnitSpec,
        group: &[&UnitSpec],
    ) -> Result<(), Cause<'a>> {
        let elsewhere = unit.placement.machine_of.iter().find(|target| {
            let here = self.home(target) == Some(&host.machine.id) || holds(group, target);
            !here && !self.cluster.globals.contains_key(target)
        });
        elsewhere.map_or(Ok(()), |target| Err(Cause::TargetElsewhere(target)))
    }

    /// The globals that the host admits once the group is there, unless that costs one of
    /// `running` a place that it has not offered to give up.
    pub fn globals_after_arrival(
        &self,
        host: &Host<'a>,
        running: &[&'a UnitSpec],
        group: &[&'a UnitSpec],
    ) -> Result<Vec<&'a UnitSpec>, Veto<'a>> {
        let intrudes = |unit: &&&UnitSpec| host.globals.iter().any(|g| g.conflicts_with(unit));
        let intruder = group.iter().find(intrudes);
        // A global that has yet to start makes way, whether for a rival or for room.
        let Some(first) = intruder.or(group.first().filter(|_| running.len() < host.globals.len()))
        else {
            return check_room(host, &host.globals, group).map(|()| host.globals.clone());
        };
        let mut regular = host.regular.clone();
        group.iter().for_each(|unit| regular.add(unit));
        let fates = self.cluster.fates_of_globals(host.machine, &regular);
        let has_a_rival = |global: &&UnitSpec| {
            fates.iter().any(|(unit, fate)| {
                unit.spec.name == global.name && matches!(fate, Err(Obstacle::Conflict(_)))
            })
        };
        let (ousted, staying): (Vec<_>, Vec<_>) = running.iter().copied().partition(has_a_rival);
        let after = admitted_globals(self.cluster, host.machine, &regular);
        let veto = |cause| Veto { unit: &first.name, cause };
        loss(&ousted, &after, &host.regular).map_or(Ok(()), |cause| Err(veto(cause)))?;
        check_room(host, &staying, group)?;
        match staying.iter().find(|global| !holds(&after, &global.name)) {
            Some(crowded_out) => Err(veto(Cause::WouldStopGlobal(&crowded_out.name))),
            None => Ok(after),
        }
    }

    /// Leaving can free a global that in turn pushes out another.
    pub fn can_leave(&self, host: &Host<'a>, group: &[&'a UnitSpec]) -> bool {
        let mut regular = host.regular.clone();
        group.iter().for_each(|unit| regular.remove(&unit.name));
        let after = admitted_globals(self.cluster, host.machine, &regular);
        loss(&host.globals, &after, &regular).is_none()
    }
}

fn check_room<'a>(
    host: &Host,
    globals: &[&UnitSpec],
    group: &[&'a UnitSpec],
) -> Result<(), Veto<'a>> {
    let Some(unit) = group.iter().find(|unit| unit.reserves()) else { return Ok(()) };
    let (machine, needed) = (host.machine, needs(group));
    // What the machine could never hold is the better explanation.
    let room = machine
        .has_room(&[], &needed)
        .and_then(|()| machine.has_room(&[host.regular.reserved(), &needs(globals)], &needed));
    room.map_err(|shortage| Veto { unit: &unit.name, cause: Cause::NoRoom(shortage) })
}

/// The harm, if any, in a machine's globals changing from `before` to `after`.
fn loss<'a>(
    before: &[&'a UnitSpec],
    after: &[&UnitSpec],
    residents: &Occupancy<'a>,
) -> Option<Cause<'a>> {
    before.iter().filter(|global| !holds(after, &global.name)).find_map(|lost| {
        let global = &lost.name;
        if !lost.placement.yields {
            return Some(Cause::WouldStopGlobal(global));
        }
        let followers =
            residents.units().iter().filter(|u| u.placement.machine_of.contains(global));
        followers
            .map(|unit| &unit.name)
            .min()
            .map(|follower| Cause::WouldStrand { global, follower })
    })
}

pub(super) fn holds(units: &[&UnitSpec], name: &UnitName) -> bool {
    units.iter().any(|unit| unit.name == *name)
}
