//! A cluster with stacks, whose leader and agents take one step a second.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fleet_model::stack::{
    Catalog, Edit, InvalidStack, Ownership, Stack, StackError, StackName, StackWrite, State, render,
};
use fleet_model::{
    Availability, DesiredState, Generation, Global, MachineId, Nonce, Operation, OperationId, Pace,
    Request, Write,
};
use fleet_scheduler::rollout::{
    Clock, Control, FinishedRender, FinishedRenders, RenderInput, RolloutInput, RolloutOptions,
    RolloutPlan, RolloutRequest, RolloutScope, SecretWrite, SetSecret, Stamp,
    check_secret_is_unused, control, draft, roll, scope, set_secret,
};

use super::agents::Agents;
use super::stack_files::InProcessRenderer;
use crate::world::{World, id};

/// Only a move that will never end is still under way after so many seconds.
const MOVES_OVERDUE_AFTER: u64 = 2_000;
/// A rollout that takes more seconds than this is taken to hang.
pub const HANGS_AFTER: u64 = 5_000;
/// For how many seconds a cluster at rest runs on, to show that nothing more happens.
pub const QUIET_SECONDS: u64 = 5;

pub struct Simulation {
    pub world: World,
    pub catalog: Catalog,
    pub agents: Agents,
    /// The machines whose agents do nothing and report nothing, though they are not lost.
    pub frozen_machines: BTreeSet<MachineId>,
    /// The time since the simulation began.
    pub seconds: u64,
    epoch: Instant,
    clock: Clock,
    renders: FinishedRenders,
    stamps: u64,
}

/// What a request has come to, if it was not refused.
#[derive(Debug, PartialEq, Eq)]
pub enum Accepted {
    Begun,
    NothingToDo,
}

/// Which of a pass's two writes are stored. Either may be lost, as when the leader dies between them.
#[derive(Clone, Copy)]
pub struct Stored {
    pub placements: bool,
    pub rollouts: bool,
}

pub fn stack_name(text: &str) -> StackName {
    text.parse().unwrap()
}

impl Simulation {
    /// A cluster with no machines.
    pub fn new() -> Self {
        let epoch = Instant::now();
        Self {
            world: World::default(),
            catalog: Catalog::default(),
            agents: Agents::default(),
            frozen_machines: BTreeSet::new(),
            seconds: 0,
            epoch,
            clock: Clock::new(epoch),
            renders: FinishedRenders::new(),
            stamps: 0,
        }
    }

    pub fn stack(&self, name: &str) -> &Stack {
        &self.catalog.stacks[&stack_name(name)]
    }

    pub fn machines(&self) -> Vec<MachineId> {
        self.world.cluster.machines.keys().cloned().collect()
    }

    /// Does what the API does with an operator's request.
    pub fn request(
        &mut self,
        request: &RolloutRequest,
        options: &RolloutOptions,
    ) -> Result<Accepted, StackError> {
        let stamp = self.next_stamp();
        let input = RolloutInput { cluster: &self.world.cluster, catalog: &self.catalog };
        let draft = draft(input, request, options, stamp, &InProcessRenderer)?;
        let Some(write) = draft.write else { return Ok(Accepted::NothingToDo) };
        self.store(write);
        Ok(Accepted::Begun)
    }

    /// Does what the API does with `secret set`. The value is known by its number.
    pub fn set_secret(&mut self, name: &str, value: u64) -> Result<(), StackError> {
        let request = SetSecret {
            name: name.parse().unwrap(),
            stacks: BTreeSet::new(),
            pace: BTreeMap::new(),
            team: None,
        };
        let input = RolloutInput { cluster: &self.world.cluster, catalog: &self.catalog };
        let secret = set_secret(input, &request, &BTreeSet::new(), Generation(value))?;
        self.catalog.secrets.insert(request.name, secret);
        Ok(())
    }

    pub fn delete_secret(&mut self, name: &str) -> Result<(), StackError> {
        let name = name.parse().unwrap();
        let input = RolloutInput { cluster: &self.world.cluster, catalog: &self.catalog };
        check_secret_is_unused(input, &name, None)?;
        self.catalog.secrets.remove(&name);
        Ok(())
    }

    /// Pauses, resumes, promotes or reverses the stack's rollout.
    pub fn control(&mut self, name: &str, command: Control) -> Result<(), InvalidStack> {
        let stack = self.stack(name);
        let name = stack_name(name);
        let revision = self.catalog.revision(&name, stack.rollout.revision);
        let stack = control(&name, stack, revision.map(|revision| &**revision), command)?;
        self.store(StackWrite::of(name, stack));
        Ok(())
    }

    pub fn drain(&mut self, machine: &str) {
        let operation = Operation {
            request: Request::Drain { machines: [id(machine)].into(), force: false },
            pace: Pace::default(),
            nonce: Nonce(0),
            created: 0,
            planned: 0,
            cancelled: false,
            outcome: None,
        };
        let operation_id = OperationId(self.next_stamp().nonce.0);
        self.world.set_availability(machine, Availability::Cordoned);
        self.world.cluster.operations.insert(operation_id, (operation, [].into()));
    }

    pub fn lose(&mut self, machine: &str) {
        self.world.lose(machine);
        self.agents.processes.retain(|(on, _), _| *on != id(machine));
    }

    /// A new leader has none of the old one's timers.
    pub fn change_leader(&mut self) {
        self.clock = Clock::new(self.epoch);
    }

    /// Whether only an operator could change anything more.
    pub fn is_at_rest(&self) -> bool {
        let stacks = &self.catalog.stacks;
        let is_busy = |stack: &Stack| {
            let rollout = &stack.rollout;
            let is_rolling = rollout.state == State::Rolling && !rollout.awaits_promotion();
            is_rolling || stack.parent.as_ref().is_some_and(|parent| stack.is_due(&stacks[parent]))
        };
        let is_open =
            |name: &StackName| stacks.get(name).is_some_and(|it| it.rollout.state.is_open());
        let is_changing =
            self.catalog.secrets.values().flat_map(|secret| &secret.change).any(|change| {
                let is_held_up = change.obstacle.is_some() && stacks.keys().any(is_open);
                !is_held_up && change.rollout.as_ref().is_none_or(|it| !is_open(&it.stack))
            });
        self.world.cluster.operations.is_empty() && !stacks.values().any(is_busy) && !is_changing
    }

    /// Runs for one second: the leader makes a pass, and then each agent takes a step.
    pub fn tick(&mut self) {
        self.seconds += 1;
        self.leader_pass(Stored { placements: true, rollouts: true });
        for machine in self.machines() {
            if !self.frozen_machines.contains(&machine) {
                self.agent_step(&machine);
            }
        }
    }

    pub fn run_for(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.tick();
        }
    }

    #[track_caller]
    pub fn run_to_rest(&mut self) {
        let limit = self.seconds + HANGS_AFTER;
        while !self.is_at_rest() {
            self.tick();
            assert!(self.seconds < limit, "it hangs: {:#?}", self.catalog.stacks);
        }
        self.run_for(QUIET_SECONDS);
    }

    pub fn agent_step(&mut self, machine: &MachineId) {
        self.agents.step(&mut self.world.cluster, machine, self.seconds);
    }

    /// Advances the rollouts and plans the placements, as the leader does.
    pub fn leader_pass(&mut self, stored: Stored) {
        let stamp = self.next_stamp();
        self.clock.set(self.epoch + Duration::from_secs(self.seconds));
        self.mark_units_of_stacks();
        let RolloutPlan { writes, secrets, holds, stale, renders } = self.checked_roll(stamp);
        self.render_children(renders);
        self.mark_overdue_moves();
        self.world.cluster.holds = holds;

        if stored.placements {
            let plan = self.world.plan();
            self.world.store(&plan);
        }
        if stored.rollouts {
            for (machine, unit) in stale {
                self.world.cluster.staged.get_mut(&machine).unwrap().remove(&unit);
            }
            let mut written: BTreeSet<_> = writes.iter().map(|write| write.name.clone()).collect();
            for write in writes {
                self.store(write);
            }
            for SecretWrite { name, secret, rollout } in secrets {
                // As in etcd, the second write to a stack in one pass loses.
                if rollout.as_ref().is_none_or(|write| written.insert(write.name.clone())) {
                    self.catalog.secrets.insert(name, secret);
                    rollout.into_iter().for_each(|write| self.store(write));
                }
            }
        }
    }

    fn next_stamp(&mut self) -> Stamp {
        self.stamps += 1;
        Stamp { nonce: Nonce(self.stamps << 32), created: self.seconds }
    }

    /// Tells placement which units are rolling and which are removed, as the registry does.
    fn mark_units_of_stacks(&mut self) {
        let catalog = &self.catalog;
        let cluster = &mut self.world.cluster;
        let open = catalog.stacks.iter().filter(|(_, stack)| stack.rollout.state.is_open());
        let revisions =
            open.filter_map(|(name, stack)| catalog.revision(name, stack.rollout.revision));
        cluster.rolling = revisions.flat_map(|revision| revision.rolling_units()).collect();
        cluster.removed = catalog.stacks.values().flat_map(|it| &it.removed).cloned().collect();
    }

    /// Calls `roll` on the whole cluster, and checks that the part of it which `need` asks for gives
    /// the same plan.
    fn checked_roll(&mut self, stamp: Stamp) -> RolloutPlan {
        let World { cluster, shadow, .. } = &mut self.world;
        let catalog = &self.catalog;
        shadow.refresh(cluster);
        let plan = roll(RolloutInput { cluster, catalog }, &self.renders, &mut self.clock, stamp);
        match scope(catalog.stacks.iter(), catalog.secrets.values()) {
            RolloutScope::Nothing if cluster.staged.is_empty() => {
                assert_eq!(plan, RolloutPlan::default())
            }
            RolloutScope::Nothing | RolloutScope::RollingUnits => {
                let partial = RolloutInput { cluster: &shadow.view, catalog };
                assert_eq!(plan, roll(partial, &self.renders, &mut self.clock, stamp));
            }
            RolloutScope::Everything => {}
        }
        plan
    }

    /// As with the real leader, a render's result comes in time for a later pass.
    fn render_children(&mut self, wanted: BTreeMap<StackName, RenderInput>) {
        self.renders.clear();
        for (child, input) in wanted {
            let outcome = render(&input.source, &input.inherited, &|_| {});
            self.renders.insert(child, FinishedRender { input, outcome });
        }
    }

    fn mark_overdue_moves(&mut self) {
        let cluster = &mut self.world.cluster;
        cluster.overdue.clear();
        if self.seconds > MOVES_OVERDUE_AFTER {
            for (operation, (_, steps)) in &cluster.operations {
                cluster.overdue.extend(steps.keys().map(|step| (*operation, *step)));
            }
        }
    }

    /// Does what the registry does with a stack's write.
    fn store(&mut self, StackWrite { name, stack, revision, edits, staged, .. }: StackWrite) {
        assert!(edits.len() + staged.len() <= StackWrite::MAX_UNITS);
        let kept = stack.as_ref().map(Stack::kept).unwrap_or_default();
        self.catalog.revisions.retain(|(of, id), _| *of != name || kept.contains(id));
        if let Some((id, revision)) = revision {
            self.catalog.revisions.insert((name.clone(), id), revision);
        }
        match stack {
            Some(stack) => self.catalog.stacks.insert(name, stack),
            None => self.catalog.stacks.remove(&name),
        };
        for edit in edits {
            self.store_unit(edit);
        }
        for (machine, global) in staged {
            let on_machine = self.world.cluster.staged.entry(machine).or_default();
            on_machine.insert(global.unit.spec.name.clone(), global);
        }
    }

    fn store_unit(&mut self, Edit { name, write, ownership }: Edit) {
        let cluster = &mut self.world.cluster;
        cluster.units.remove(&name);
        cluster.globals.remove(&name);
        self.catalog.inactive.remove(&name);
        self.catalog.ownerships.remove(&name);

        let Write::Put(unit, rank) = write else { return };
        if ownership != Ownership::default() {
            self.catalog.ownerships.insert(name.clone(), ownership);
        }
        if let Some(rank) = rank {
            cluster.globals.insert(name, Global { unit, rank });
        } else if unit.intent.state == DesiredState::Inactive {
            self.catalog.inactive.insert(name, unit);
        } else {
            cluster.units.insert(name, unit);
        }
    }
}
