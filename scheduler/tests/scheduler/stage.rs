//! A cluster with stacks, whose leader and agents take one step a second.
//!
//! A unit's `Description=` is its version, and says how it behaves: `bad` fails, `hang` never gets
//! ready, `slow` is unhealthy at first, `crash` fails once it has been ready, and `flap` restarts
//! then without a report between.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fleet_model::stack::{
    Catalog, Edit, Outline, Ownership, Rendered, Renderer, Source, Stack, StackError, StackName,
    StackWrite, State, Vars, render,
};
use fleet_model::{
    Availability, Cluster, DesiredState, Global, MachineId, Nonce, Obstacle, Operation,
    OperationId, Pace, Phase, RefusalKind, Request, Unit, UnitName, UnitStatus, Write,
};
use fleet_scheduler::rollout::{
    Clock, Control, EarlierValues, FinishedRender, FinishedRenders, Need, RolloutInput,
    RolloutOptions, RolloutPlan, RolloutRequest, Stamp, control, draft, need, roll,
};

use crate::world::{World, id, name, short, status};

pub struct Stage {
    pub world: World,
    pub catalog: Catalog,
    pub processes: BTreeMap<(MachineId, UnitName), Process>,
    /// Every start and every stop for good, as in `+web@1=v2:m1` and `-web@1:m1`.
    pub log: Vec<String>,
    /// On these, version `picky` fails.
    pub hostile: BTreeSet<MachineId>,
    pub terms: RolloutOptions,
    pub seconds: u64,
    epoch: Instant,
    clock: Clock,
    renders: FinishedRenders,
    stamps: u64,
}

pub struct Process {
    unit: Unit,
    phase: Phase,
    started: u64,
}

impl Process {
    pub fn version(&self) -> &str {
        self.unit.spec.file.description().unwrap_or_default()
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Running
    }
}

/// The templates of these tests are harmless, so they need no child process.
struct InProcess;

impl Renderer for InProcess {
    fn outline(&self, source: &Source) -> Result<Outline, StackError> {
        Ok(source.outline()?)
    }

    fn render(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError> {
        Ok(render(source, inherited, &|_| {})?)
    }
}

pub fn stack(text: &str) -> StackName {
    text.parse().unwrap()
}

/// Lines are apart by `;`. Each `NAME.service.j2` is made up: it has the variable `v` as its version
/// and `x` as its `[X-Fleet]`, or else `v_NAME` and `x_NAME`.
pub fn source(toml: &str, overrides: &str) -> Source {
    let overrides = overrides
        .split(';')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.into(), value.into()));
    let mut source = Source {
        origin: "s.toml".into(),
        text: toml.replace(';', "\n"),
        files: [].into(),
        overrides: overrides.collect(),
    };
    for (file, _) in source.outline().unwrap().files {
        let own = file.split(['@', '.']).next().unwrap();
        let text = "[Unit]\nDescription={{ v_OWN | default(v) }}\n[X-Fleet]\n{{ x_OWN | default(x | default('')) }}\n".replace("OWN", own);
        source.files.insert(file, text);
    }
    source
}

impl Stage {
    pub fn of(machines: &[&str]) -> Self {
        let (catalog, processes, log, hostile) = Default::default();
        let terms =
            RolloutOptions { earlier_values: EarlierValues::Drop, ..RolloutOptions::default() };
        let epoch = Instant::now();
        Self {
            world: World::of(machines),
            catalog,
            processes,
            log,
            hostile,
            terms,
            seconds: 0,
            epoch,
            clock: Clock::new(epoch),
            renders: FinishedRenders::new(),
            stamps: 0,
        }
    }

    fn stamp(&mut self) -> Stamp {
        self.stamps += 1;
        Stamp { nonce: Nonce(self.stamps << 32), created: self.seconds }
    }

    /// Says whether there was anything to do.
    pub fn try_order(&mut self, order: RolloutRequest) -> Result<bool, String> {
        let stamp = self.stamp();
        let scene = RolloutInput { cluster: &self.world.cluster, catalog: &self.catalog };
        let write = draft(scene, &order, &self.terms, stamp, &InProcess)
            .map_err(|refusal| refusal.to_string())?
            .write;
        Ok(write.map(|write| self.store(write)).is_some())
    }

    #[track_caller]
    pub fn order(&mut self, order: RolloutRequest) -> &mut Self {
        assert_eq!(self.try_order(order), Ok(true));
        self
    }

    #[track_caller]
    pub fn apply(&mut self, toml: &str, overrides: &str) -> &mut Self {
        self.order(RolloutRequest::Apply(source(toml, overrides)))
    }

    /// Applies it to the end, and forgets the log.
    #[track_caller]
    pub fn deploy(&mut self, toml: &str) -> &mut Self {
        self.apply(toml, "").finish().log.clear();
        assert!(
            self.catalog.stacks.values().all(|stack| stack.rollout.state == State::Done),
            "{:#?}",
            self.catalog.stacks
        );
        self
    }

    pub fn control(&mut self, name: &str, asked: Control) -> &mut Self {
        let (head, name) = (self.head(name), stack(name));
        let revision =
            self.catalog.revision(&name, head.rollout.revision).map(|revision| &**revision);
        let next = control(&name, head, revision, asked).unwrap();
        self.store(StackWrite::of(name, next));
        self
    }

    pub fn head(&self, name: &str) -> &Stack {
        &self.catalog.stacks[&stack(name)]
    }

    pub fn ignore(&mut self, unit: &str, ignored: bool) -> &mut Self {
        self.catalog.tags.entry(name(unit)).or_default().ignored = ignored;
        self
    }

    pub fn drain(&mut self, machine: &str) -> &mut Self {
        let request = Request::Drain { machines: [id(machine)].into(), force: false };
        let (nonce, pace) = (Nonce(0), Pace::default());
        let operation = Operation {
            request,
            pace,
            nonce,
            created: 0,
            planned: 0,
            cancelled: false,
            outcome: None,
        };
        let number = OperationId(self.stamp().nonce.0);
        self.world
            .set(machine, Availability::Cordoned)
            .cluster
            .operations
            .insert(number, (operation, [].into()));
        self
    }

    pub fn lose(&mut self, machine: &str) -> &mut Self {
        self.world.lose(machine);
        self.processes.retain(|(at, _), _| *at != id(machine));
        self
    }

    pub fn kill(&mut self, unit: &str) -> &mut Self {
        let copies = self.processes.iter_mut().filter(|((_, other), _)| *other == name(unit));
        copies.for_each(|(_, process)| process.phase = Phase::Failed);
        self
    }

    pub fn change_leader(&mut self) {
        self.clock = Clock::new(self.epoch);
    }

    fn store(&mut self, StackWrite { name, stack, revision, edits, staged }: StackWrite) {
        assert!(edits.len() + staged.len() <= StackWrite::MAX_UNITS);
        let (Catalog { stacks, revisions, inactive, tags, .. }, cluster) =
            (&mut self.catalog, &mut self.world.cluster);
        let kept = stack.as_ref().map(Stack::kept).unwrap_or_default();
        revisions.retain(|(of, id), _| *of != name || kept.contains(id));
        revisions.extend(revision.map(|(id, revision)| ((name.clone(), id), revision)));
        stacks.remove(&name);
        stacks.extend(stack.map(|stack| (name, stack)));
        for Edit { name, write, tags: new } in edits {
            _ = (
                cluster.units.remove(&name),
                cluster.globals.remove(&name),
                inactive.remove(&name),
                tags.remove(&name),
            );
            let Write::Put(unit, rank) = write else { continue };
            tags.extend((new != Ownership::default()).then(|| (name.clone(), new)));
            match rank {
                Some(rank) => drop(cluster.globals.insert(name, Global { unit, rank })),
                None if unit.intent.state == DesiredState::Inactive => {
                    drop(inactive.insert(name, unit))
                }
                None => drop(cluster.units.insert(name, unit)),
            }
        }
        for (machine, global) in staged {
            cluster
                .staged
                .entry(machine)
                .or_default()
                .insert(global.unit.spec.name.clone(), global);
        }
    }

    /// What the leader's view of the cluster gives must be what the whole gives.
    fn roll(&mut self, stamp: Stamp) -> RolloutPlan {
        let (World { cluster, shadow, .. }, catalog) = (&mut self.world, &self.catalog);
        let open = catalog.stacks.iter().filter(|(_, stack)| stack.rollout.state.is_open());
        let revisions =
            open.filter_map(|(name, stack)| catalog.revision(name, stack.rollout.revision));
        cluster.rolling = revisions
            .flat_map(|revision| revision.changes())
            .map(|change| change.name.clone())
            .collect();
        cluster.removed = catalog.stacks.values().flat_map(|it| &it.removed).cloned().collect();
        shadow.refresh(cluster);
        let rolled = roll(RolloutInput { cluster, catalog }, &self.renders, &mut self.clock, stamp);
        match need(catalog.stacks.iter()) {
            Need::Nothing if cluster.staged.is_empty() => {
                assert_eq!(rolled, RolloutPlan::default())
            }
            Need::Everything => {}
            _ => assert_eq!(
                rolled,
                roll(
                    RolloutInput { cluster: &shadow.view, catalog },
                    &self.renders,
                    &mut self.clock,
                    stamp
                )
            ),
        }
        rolled
    }

    /// One pass. Either half may be lost, as when the leader dies between the two.
    pub fn lead(&mut self, stores_plan: bool, stores_rollouts: bool) {
        let stamp = self.stamp();
        self.clock.set(self.epoch + Duration::from_secs(self.seconds));
        let RolloutPlan { writes, holds, stale, renders } = self.roll(stamp);
        // As with the real leader, a render's result comes in time for a later pass.
        self.renders.clear();
        for (child, input) in renders {
            let rendered = render(&input.source, &input.inherited, &|_| {});
            let outcome = rendered.map(|rendered| rendered.revision);
            self.renders.insert(child, FinishedRender { input, outcome });
        }
        let Cluster { operations, overdue, .. } = &mut self.world.cluster;
        // Only a move that will never end is still under way so late.
        let late = operations.iter().filter(|_| self.seconds > 2_000);
        *overdue =
            late.flat_map(|(id, (_, steps))| steps.keys().map(|index| (*id, *index))).collect();
        self.world.cluster.holds = holds;
        if stores_plan {
            let plan = self.world.plan();
            self.world.store(&plan);
        }
        if stores_rollouts {
            stale.iter().for_each(|(machine, unit)| {
                _ = self.world.cluster.staged.get_mut(machine).unwrap().remove(unit)
            });
            writes.into_iter().for_each(|write| self.store(write));
        }
    }

    pub fn serve(&mut self, machine: &MachineId) {
        let cluster = &self.world.cluster;
        let assigned = cluster.assignments.values().filter_map(|on| on.get(machine));
        let fates = cluster.admission(&cluster.machines[machine], assigned);
        let here = self.processes.keys().filter(|(at, _)| at == machine).map(|(_, name)| name);
        let names: BTreeSet<_> = here.chain(fates.keys().copied()).cloned().collect();
        let fates: BTreeMap<_, _> = fates
            .into_iter()
            .map(|(name, (unit, fate))| (name.clone(), (unit.clone(), fate)))
            .collect();
        let mut reports = BTreeMap::new();
        for name in names {
            let fate = fates.get(&name);
            self.step(machine, &name, fate.filter(|(_, fate)| fate.is_ok()).map(|(unit, _)| unit));
            let request = fate.map_or(Nonce::NONE, |(unit, _)| unit.intent.request);
            let report = match (self.processes.get(&(machine.clone(), name.clone())), fate) {
                (Some(process), _) => UnitStatus {
                    request,
                    started: process.is_serving().then_some(process.started),
                    ..status(&process.unit, process.phase)
                },
                (None, Some((unit, Err(Obstacle::Conflict(_))))) => UnitStatus {
                    installed: None,
                    ..status(unit, Phase::Refused(RefusalKind::NotAdmitted))
                },
                (None, _) => continue,
            };
            reports.insert(name, report);
        }
        let cluster = &mut self.world.cluster;
        if reports.is_empty() && cluster.machines[machine].availability == Availability::Drained {
            cluster.vacant.insert(machine.clone());
        }
        cluster.reports.insert(machine.clone(), reports);
    }

    fn step(&mut self, machine: &MachineId, name: &UnitName, wanted: Option<&Unit>) {
        let (key, now) = ((machine.clone(), name.clone()), self.seconds);
        let old = self.processes.remove(&key);
        let is_wanted = |old: &Process| {
            wanted.is_some_and(|unit| {
                (unit.spec.version(), unit.intent.run)
                    == (old.unit.spec.version(), old.unit.intent.run)
            })
        };
        let (unit, old) = match (wanted, old) {
            (_, Some(old)) if old.phase != Phase::Stopping && !is_wanted(&old) => {
                self.processes.insert(key, Process { phase: Phase::Stopping, ..old });
                return;
            }
            (None, old) => {
                return self.log.extend(old.map(|_| format!("-{}:{machine}", short(name))));
            }
            (Some(unit), old) => (unit.clone(), old.filter(|old| old.phase != Phase::Stopping)),
        };
        if unit.spec.is_fenced() && self.processes.keys().any(|(_, other)| other == name) {
            return;
        }
        let is_asked_anew =
            old.as_ref().is_none_or(|old| old.unit.intent.request != unit.intent.request);
        let (phase, started) = old.map_or((Phase::Loaded, now), |old| (old.phase, old.started));
        let mut process = Process { unit, phase, started };
        let version = process.version().to_owned();
        match (phase, &*version) {
            (Phase::Loaded | Phase::Failed, _)
                if is_asked_anew && process.unit.intent.state == DesiredState::Launched =>
            {
                self.log.push(format!("+{}={version}:{machine}", short(name)));
                (process.phase, process.started) = (Phase::Starting, now);
            }
            (Phase::Starting, "hang") => {}
            (Phase::Starting | Phase::Unhealthy, "slow") if now < started + 4 => {
                process.phase = Phase::Unhealthy
            }
            (Phase::Unhealthy, _) => process.phase = Phase::Running,
            (Phase::Starting, "bad") => process.phase = Phase::Failed,
            (Phase::Starting, "picky") if self.hostile.contains(machine) => {
                process.phase = Phase::Failed
            }
            (Phase::Starting, _) => process.phase = Phase::Running,
            (Phase::Running, "crash") if now > started + 5 => process.phase = Phase::Failed,
            (Phase::Running, "flap") if now > started + 5 => process.started = now,
            _ => {}
        }
        self.processes.insert(key, process);
    }

    pub fn machines(&self) -> Vec<MachineId> {
        self.world.cluster.machines.keys().cloned().collect()
    }

    pub fn tick(&mut self) -> &mut Self {
        self.seconds += 1;
        self.lead(true, true);
        self.machines().iter().for_each(|machine| self.serve(machine));
        self
    }

    #[track_caller]
    pub fn until(&mut self, is_reached: impl Fn(&Self) -> bool) -> &mut Self {
        let limit = self.seconds + 5_000;
        while !is_reached(self) {
            assert!(
                self.tick().seconds < limit,
                "it hangs: {:?}\n{:#?}",
                self.log,
                self.catalog.stacks
            );
        }
        self
    }

    /// Whether only an operator could change anything more.
    pub fn is_at_rest(&self) -> bool {
        let stacks = &self.catalog.stacks;
        let is_due = |stack: &Stack| {
            stack.parent.as_ref().is_some_and(|parent| stack.is_due(&stacks[parent]))
        };
        let is_rolling = |Stack { rollout, .. }: &Stack| {
            rollout.state == State::Rolling && !rollout.awaits_promotion()
        };
        self.world.cluster.operations.is_empty()
            && !stacks.values().any(|stack| is_rolling(stack) || is_due(stack))
    }

    #[track_caller]
    pub fn finish(&mut self) -> &mut Self {
        self.until(Self::is_at_rest).wait(5)
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        (0..seconds).fold(self, |stage, _| stage.tick())
    }

    /// Checks the log since the last check.
    #[track_caller]
    pub fn expect_log(&mut self, log: &str) -> &mut Self {
        assert_eq!(std::mem::take(&mut self.log).join(" "), log);
        self
    }

    /// `problem` is part of the last one, or empty if there is none.
    #[track_caller]
    pub fn expect(&mut self, name: &str, status: &str, problem: &str) -> &mut Self {
        let rollout = &self.head(name).rollout;
        let is_told = rollout
            .problems
            .last()
            .map_or(problem.is_empty(), |told| !problem.is_empty() && told.contains(problem));
        assert!(rollout.status() == status && is_told, "{rollout:#?}");
        self
    }
}
