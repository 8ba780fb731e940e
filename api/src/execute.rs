//! Commands: check them all, decide each, and store them together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::{
    Checker, Command, Decision, Event, FileOutcome, Machine, Nonce, Replace, Unit, UnitName,
    UnitSpec, Verb, Write, decide,
};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope};

use crate::Service;
use crate::error::ApiError;
use crate::service::state;

/// Each round loses only to another client's write to the same unit.
pub(crate) const ROUNDS: usize = 20;

/// Reads and checks the commands of one request.
pub(crate) fn parse_commands(commands: Vec<pb::Command>) -> Result<Vec<Command>, ApiError> {
    let mut checker = Checker::default();
    commands.into_iter().map(|command| parse_command(command, &mut checker)).collect()
}

fn parse_command(command: pb::Command, checker: &mut Checker) -> Result<Command, ApiError> {
    use pb::command::Verb as Wire;
    let name: UnitName = command.name.parse()?;
    let verb = match command.verb() {
        Wire::Submit => Verb::Submit,
        Wire::Load => Verb::Load,
        Wire::Start => Verb::Start,
        Wire::Stop => Verb::Stop,
        Wire::Restart => Verb::Restart,
        Wire::Unload => Verb::Unload,
        Wire::Destroy => Verb::Destroy,
        Wire::Unspecified => return Err(ApiError::Invalid(format!("{name}: the verb is unknown"))),
    };
    let spec = command.contents.map(|text| checked_by(checker, &name, &text));
    let replace = if command.replace { Replace::UnlessFurther } else { Replace::Never };
    Ok(Command { spec: spec.transpose()?, name, verb, replace })
}

pub(crate) fn checked_spec(name: &UnitName, text: &str) -> Result<Arc<UnitSpec>, ApiError> {
    checked_by(&mut Checker::default(), name, text)
}

fn checked_by(
    checker: &mut Checker,
    name: &UnitName,
    text: &str,
) -> Result<Arc<UnitSpec>, ApiError> {
    let spec = checker.check(name, text).accept(text);
    spec.map(Arc::new).map_err(|errors| ApiError::Invalid(format!("{name}: {errors}")))
}

impl Service {
    pub(crate) async fn execute(&self, commands: &[Command]) -> Result<Vec<pb::Outcome>, ApiError> {
        let mut names = BTreeSet::new();
        if let Some(twice) = commands.iter().find(|command| !names.insert(&command.name)) {
            return Err(ApiError::Invalid(format!("{} has more than one command", twice.name)));
        }
        let registry = self.registry().await?;
        let nonce = Nonce(fastrand::u64(Nonce::IMPORTED.0 + 1..));
        let (mut outcomes, mut written) = (BTreeMap::new(), BTreeSet::new());
        let mut pending: Vec<_> = commands.iter().collect();
        for _ in 0..ROUNDS {
            let names = pending.iter().map(|command| command.name.clone()).collect();
            let records = registry.read(&Scope::Units(names)).await?;
            // A write that seemed to fail may have been our own, repeated after a timeout.
            pending.retain(|command| match records.intent(&command.name) {
                Some(intent) => intent.request != nonce,
                None => command.verb != Verb::Destroy || !outcomes.contains_key(&command.name),
            });
            let mut writes = Vec::new();
            for (command, turn) in pending.iter().zip(records.next_turn()..) {
                let (write, outcome) = decide_one(&records, command, nonce, turn)?;
                outcomes.insert(&command.name, outcome);
                writes.extend((write != Write::Nothing).then_some((*command, write)));
            }
            self.refuse_ambiguity(&records, writes.iter().map(|(_, write)| write)).await?;
            let named: Vec<_> =
                writes.iter().map(|(command, write)| (&command.name, write)).collect();
            let only_destroys = named.iter().all(|(_, write)| **write == Write::Delete);
            let stored = match registry.store_units(&records, &named).await {
                Err(error) if error.is_out_of_space() && only_destroys => {
                    let names: Vec<_> = named.iter().map(|(name, _)| (*name).clone()).collect();
                    registry.purge_units(&names).await?;
                    vec![fleet_registry::WriteOutcome::Stored; names.len()]
                }
                stored => stored?,
            };
            let lost = writes.iter().zip(stored).filter(|(_, stored)| !stored.is_stored());
            pending = lost.map(|((command, _), _)| *command).collect();
            written.extend(writes.iter().map(|(command, _)| &command.name));
            if pending.is_empty() {
                let done = commands.iter().filter(|command| written.contains(&command.name));
                self.note(
                    done.filter_map(|command| Some(event(command, outcomes.get(&command.name)?)))
                        .collect::<Vec<_>>(),
                )
                .await;
                let changed = outcomes.iter_mut().filter(|(name, _)| written.contains(*name));
                self.name_absent_machines(
                    changed.map(|(name, outcome)| (*name, outcome)).collect(),
                )
                .await;
                return Ok(commands.iter().filter_map(|c| outcomes.remove(&c.name)).collect());
            }
        }
        let names: Vec<_> = pending.iter().map(|command| command.name.as_str()).collect();
        Err(ApiError::Conflict(format!("others keep changing {}; try again", names.join(", "))))
    }

    /// Fails for a new text whose `MachineMetadata=` could be read either way on a live machine.
    async fn refuse_ambiguity(
        &self,
        stored: &Records,
        writes: impl Iterator<Item = &Write>,
    ) -> Result<(), ApiError> {
        let new_texts = writes.filter_map(|write| {
            let Write::Put(Unit { spec, intent }, _) = write else { return None };
            let is_new = stored.intent(&spec.name).is_none_or(|old| old.text != intent.text);
            (is_new && !spec.placement.comparisons.is_empty()).then_some(spec)
        });
        let specs: Vec<_> = new_texts.collect();
        if specs.is_empty() {
            return Ok(());
        }
        let records = self.registry.read(&Scope::Machines).await?;
        let ambiguity = |machine: Machine| specs.iter().find_map(|spec| machine.ambiguity(spec));
        records.machines().find_map(ambiguity).map_or(Ok(()), |why| Err(ApiError::Invalid(why)))
    }

    /// Warns of the machines that a change to an active global has not reached.
    async fn name_absent_machines(&self, mut changed: Vec<(&UnitName, &mut pb::Outcome)>) {
        changed.retain(|(_, outcome)| outcome.global && outcome.before() > pb::State::Inactive);
        if changed.is_empty() {
            return;
        }
        let machines = self.registry.read(&Scope::Machines).await;
        for (name, outcome) in changed {
            outcome.warnings = match &machines {
                Ok(records) => missed_by(records, name),
                // The command is stored, so this must not make it fail.
                Err(error) => vec![format!("cannot tell whether any machine is away: {error}")],
            };
        }
    }
}

/// A line for each machine that is away, and so has not heard of a change to the global.
fn missed_by(records: &Records, global: &UnitName) -> Vec<String> {
    const MOST_NAMED: usize = 10;
    let mut absent = records.awaited().chain(records.lost());
    let named = absent.by_ref().take(MOST_NAMED);
    let mut lines: Vec<_> = named.map(|machine| machine.missed_change_to(global)).collect();
    if let more @ 1.. = absent.count() {
        lines.push(format!("{more} more machines are away"));
    }
    lines
}

fn event(command: &Command, outcome: &pb::Outcome) -> Event {
    let verb = match command.verb {
        Verb::Submit => "submitted",
        Verb::Load => "loaded",
        Verb::Start => "started",
        Verb::Stop => "stopped",
        Verb::Restart => "restarted",
        Verb::Unload => "unloaded",
        Verb::Destroy => "destroyed",
    };
    let is_new = matches!(outcome.file(), pb::outcome::File::Created | pb::outcome::File::Replaced);
    let file = command
        .spec
        .as_ref()
        .filter(|_| is_new)
        .map(|spec| format!(", with the new file {:.7}", spec.version().to_string()));
    Event::new(format!("{verb}{}", file.unwrap_or_default())).of(&command.name)
}

fn decide_one(
    records: &Records,
    command: &Command,
    nonce: Nonce,
    turn: u64,
) -> Result<(Write, pb::Outcome), ApiError> {
    let name = &command.name;
    let mut outcome = pb::Outcome { name: name.to_string(), ..Default::default() };
    let stored = match records.unit(name) {
        // Destroying is the way to be rid of a record that cannot be read.
        Err(_) if command.verb == Verb::Destroy => {
            outcome.set_before(pb::State::Inactive);
            return Ok((Write::Delete, outcome));
        }
        stored => stored?,
    };
    let decision = decide(command, stored.as_ref(), records.rank(name), nonce, turn)?;
    records.ownership(name).permit(name, &decision)?;
    let Decision { file, write } = decision;
    let after = match &write {
        Write::Nothing => stored.as_ref(),
        Write::Put(unit, _) => Some(unit),
        Write::Delete => None,
    };
    outcome.set_before(stored.as_ref().map(|unit| state(unit.intent.state)).unwrap_or_default());
    outcome.set_after(after.map(|unit| state(unit.intent.state)).unwrap_or_default());
    outcome.global = after.or(stored.as_ref()).is_some_and(|unit| unit.spec.placement.global);
    outcome.set_file(match file {
        FileOutcome::NotGiven => pb::outcome::File::Unspecified,
        FileOutcome::Created => pb::outcome::File::Created,
        FileOutcome::Replaced => pb::outcome::File::Replaced,
        FileOutcome::Same => pb::outcome::File::Same,
        FileOutcome::Kept => pb::outcome::File::Kept,
    });
    Ok((write, outcome))
}
