//! The writes that take an instance to its target.

use std::sync::Arc;

use fleet_model::stack::{Change, Edit, Instance, Ownership, StackName, StackWrite, UnitTarget};
use fleet_model::{
    Command, DesiredState, Global, Nonce, Rank, Replace, Unit, UnitName, UnitSpec, Verb, Write,
    decide,
};

use super::run::{Run, Trouble};
use crate::settle;

impl Run<'_> {
    /// Whether this pass's write can carry the instance too. If not, the next one will.
    pub fn has_room_for(&self, instance: &Instance) -> bool {
        self.edits.len() + self.staged.len() + instance.changes().count() <= StackWrite::MAX_UNITS
    }

    /// The records that a command to become `version` would leave.
    fn decided(
        &self,
        change: &Change,
        version: &UnitTarget,
        request: Nonce,
    ) -> Result<(Unit, Option<Rank>), Trouble> {
        let (name, globals) = (&change.name, &self.scene.cluster.globals);
        let stuck = |why: &dyn std::fmt::Display| {
            Trouble::Stuck(format!("{name} cannot be written: {why}"))
        };
        let spec = Arc::new(
            UnitSpec::new(name.clone(), version.file.clone()).map_err(|problem| stuck(&problem))?,
        );
        let command = Command {
            name: name.clone(),
            verb: Verb::towards(version.state),
            spec: Some(spec),
            replace: Replace::Always,
        };
        let (stored, rank) = (self.scene.unit(name), globals.get(name).map(|global| global.rank));
        let turn = globals.values().map(|global| global.rank.turn + 1).max().unwrap_or_default();
        match decide(&command, stored, rank, request, turn)
            .map_err(|rejection| stuck(&rejection))?
            .write
        {
            Write::Put(unit, rank) => Ok((unit, rank)),
            _ => Ok((stored.ok_or_else(|| stuck(&"it does not exist"))?.clone(), rank)),
        }
    }

    fn wanted(
        &self,
        change: &Change,
        target: &UnitTarget,
    ) -> Result<(Unit, Option<Rank>), Trouble> {
        let (mut unit, rank) = self.decided(change, target, self.rollout().request())?;
        // Unlike a command's, the run is the same in every attempt, so nothing is restarted twice.
        if self.rollout().restarts()
            || self.origin(change).is_some_and(|origin| origin.state > target.state)
        {
            unit.intent.run = self.rollout().nonce;
        }
        if let Some(run) = self.finished_run(&unit.spec) {
            unit.intent.run = run;
            return Ok((unit, rank));
        }
        // An earlier migration must not run against the data that a later one has left.
        if self.is_rollback() && unit.spec.runs_once() && target.state == DesiredState::Launched {
            let stored = self.scene.unit(&change.name);
            match stored.filter(|stored| UnitTarget::of(stored).effect() == target.effect()) {
                Some(unchanged) => unit.intent.request = unchanged.intent.request,
                None => unit.intent.is_put_back = true,
            }
        }
        Ok((unit, rank))
    }

    /// Whoever rolls a migration back should learn that its effects stay.
    fn warn_if_not_run(&mut self, Unit { spec, intent }: &Unit) {
        let name = &spec.name;
        let is_required =
            || self.scene.cluster.units.values().any(|unit| unit.spec.requires().contains(name));
        if intent.is_put_back && !is_required() {
            self.stack.rollout.warn(format!(
                "{name} is put back but not run, and what its newer version did is not undone; `fleetctl restart {name}` runs it"
            ));
        }
    }

    pub fn owner(&self, change: &Change) -> Option<&StackName> {
        Some(self.name).filter(|name| name.is_declared() && !(change.adopts && self.rollout().back))
    }

    fn put(&mut self, change: &Change, (unit, rank): (Unit, Option<Rank>), is_rolling: bool) {
        let owner = self.owner(change).cloned();
        let tags =
            Ownership { owner, ignored: false, rolling: is_rolling.then(|| self.name.clone()) };
        self.edits.push(Edit { name: unit.spec.name.clone(), write: Write::Put(unit, rank), tags });
    }

    /// Writes every unit, so that each must answer anew.
    pub fn write(&mut self, instance: &Instance) -> Result<(), Trouble> {
        for change in instance.changes() {
            match self.target(change) {
                Some(target) => {
                    let (unit, rank) = self.wanted(change, target)?;
                    self.warn_if_not_run(&unit);
                    self.stack.removed.remove(&change.name);
                    self.put(change, (unit, rank), false);
                }
                None => self.delete(&change.name),
            }
        }
        Ok(())
    }

    /// The stack remembers where a unit's data is and what it has finished, in case it comes back.
    fn delete(&mut self, name: &UnitName) {
        self.edits.push(Edit {
            name: name.clone(),
            write: Write::Delete,
            tags: Ownership::default(),
        });
        let Some(Unit { spec, .. }) = self.scene.unit(name) else { return };
        // To scale a job's template down and up again is a way to run it again.
        if spec.is_stateful() || (spec.runs_once() && self.name.is_declared()) {
            self.stack.removed.insert(name.clone());
        }
        let placement = self.scene.cluster.placements.get(name).filter(|_| spec.is_stateful());
        if let Some(machine) = placement.and_then(|placement| placement.tied_to.as_ref()) {
            let warning = format!("the data of {name} is left on machine {}", machine.short());
            self.stack.rollout.warn(warning);
        }
    }

    /// The run that a removed oneshot had finished, if it now comes back with the same text.
    fn finished_run(&self, unit: &UnitSpec) -> Option<Nonce> {
        let finished = self.scene.cluster.history(unit).finished?;
        let comes_back = self.scene.unit(&unit.name).is_none() && finished.hash == unit.version();
        (comes_back && self.stack.removed.contains(&unit.name)).then_some(finished.run)
    }

    /// Stores new comments, a new owner or an inactive unit, and asks nothing of any machine.
    pub fn refresh(&mut self, instance: &Instance) -> Result<(), Trouble> {
        for change in instance.changes() {
            let Some(target) = self.target(change) else { continue };
            self.put(change, self.decided(change, target, self.standing_request(change))?, false);
        }
        Ok(())
    }

    fn standing_request(&self, change: &Change) -> Nonce {
        self.scene.unit(&change.name).map_or(self.rollout().nonce, |unit| unit.intent.request)
    }

    /// A global's units as each machine is to be given them.
    pub fn versions_to_stage(&self, instance: &Instance) -> Result<Vec<Global>, Trouble> {
        let mut versions = Vec::new();
        for change in instance.changes() {
            let Some(target) = self.target(change) else { continue };
            let (unit, rank) = self.wanted(change, target)?;
            versions.extend(rank.map(|rank| Global { unit, rank }));
        }
        Ok(versions)
    }

    /// Marks a global's units as rolling, and loads new ones everywhere, so that machines can be
    /// given their own versions. Says whether that was still to be done.
    pub fn open_stage(&mut self, instance: &Instance) -> Result<bool, Trouble> {
        let is_closed = |change: &&Change| self.scene.catalog.tags(&change.name).rolling.is_none();
        let closed = instance.changes().filter(is_closed);
        let closed: Vec<_> = closed
            .filter_map(|change| {
                Some((change, self.target(change).filter(|target| target.is_active())?))
            })
            .collect();
        if self.has_room_for(instance) {
            for (change, target) in &closed {
                let records = match self.scene.cluster.globals.get(&change.name) {
                    Some(Global { unit, rank }) => (unit.clone(), Some(*rank)),
                    None => {
                        let loaded =
                            UnitTarget { state: DesiredState::Loaded, file: target.file.clone() };
                        self.decided(change, &loaded, self.rollout().nonce)?
                    }
                };
                self.put(change, records, true);
            }
        }
        Ok(!closed.is_empty())
    }

    /// Fails if a global that runs would be left with no machine at all, as by a slip in its metadata.
    pub fn check_reach(&self, versions: &[Global]) -> Result<(), Trouble> {
        let cluster = self.scene.cluster;
        let suits_any = |global: &Global| {
            cluster.machines.values().any(|machine| machine.suits(&global.unit.spec).is_ok())
        };
        let is_cut_off = |new: &&Global| {
            !suits_any(new) && cluster.globals.get(&new.unit.spec.name).is_some_and(suits_any)
        };
        match versions.iter().find(is_cut_off).filter(|_| !self.rollout().back) {
            Some(Global { unit, .. }) => Err(Trouble::Failed(
                None,
                format!(
                    "{} is left as it is, because no machine matches its new MachineMetadata",
                    unit.spec.name
                ),
            )),
            None => Ok(()),
        }
    }

    /// Fails if the instance, as this pass's edits leave it, would lose its machine and find no other.
    pub fn check_fit(&self, instance: &Instance) -> Result<(), Trouble> {
        let cluster = self.scene.cluster;
        let is_ours = |edit: &&Edit| instance.changes().any(|change| change.name == edit.name);
        let is_newcomer = |Edit { name, write, .. }: &Edit| match write {
            Write::Put(unit, _) => {
                cluster.units.get(name).is_none_or(|old| old.spec.placement != unit.spec.placement)
            }
            _ => false,
        };
        if !self.edits.iter().filter(is_ours).any(is_newcomer) {
            return Ok(());
        }
        let mut trial = cluster.clone();
        for Edit { name, write, .. } in &self.edits {
            match write {
                Write::Put(unit, None) if unit.intent.state != DesiredState::Inactive => {
                    trial.units.insert(name.clone(), unit.clone())
                }
                _ => trial.units.remove(name),
            };
        }
        let placements = settle(trial).placements;
        let homeless = instance.changes().find_map(|Change { name, .. }| {
            let placement =
                placements.get(name).filter(|placement| placement.machine().is_none())?;
            Some(format!(
                "{name} is left as it is, because it would find no machine: {}",
                placement.reason
            ))
        });
        homeless.map_or(Ok(()), |why| Err(Trouble::Failed(None, why)))
    }
}
