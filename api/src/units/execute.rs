//! Executes commands: it decides each, checks the new texts, and stores them together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::stack::Secrets;
use fleet_model::{
    Command, Decision, Event, FileContents, FileOutcome, Nonce, Replace, Unit, UnitName, UnitSpec,
    Verb, Write, decide,
};
use fleet_proto::v1 as pb;
use fleet_registry::{Audit, Records, Scope, WriteOutcome};

use crate::access::Caller;
use crate::conflict::MAX_ATTEMPTS;
use crate::convert::encode_state;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::feature_level::{FeatureGate, host_levels};
use crate::service::Service;

/// How many absent machines a warning names before it counts the rest.
const MAX_MACHINES_NAMED: usize = 10;

/// What a command has to store.
struct CommandWrite<'a> {
    command: &'a Command,
    write: Write,
}

/// The commands of one request, on their way into the registry.
///
/// Each unit's write is conditional by itself, so an attempt may store some and lose others. Only
/// those that were lost are decided again.
struct Batch<'a> {
    /// It marks every intent that this request writes.
    nonce: Nonce,
    pending: Vec<&'a Command>,
    /// The latest decision on each command.
    outcomes: BTreeMap<&'a UnitName, pb::Outcome>,
    /// The units for which a write has been sent.
    written: BTreeSet<&'a UnitName>,
}

impl<'a> Batch<'a> {
    fn new(commands: &'a [Command]) -> Self {
        Self {
            nonce: Nonce(fastrand::u64(Nonce::IMPORTED.0 + 1..)),
            pending: commands.iter().collect(),
            outcomes: BTreeMap::new(),
            written: BTreeSet::new(),
        }
    }

    /// The records that the pending commands are decided from.
    fn scope(&self) -> Scope {
        Scope::Units(self.pending.iter().map(|command| command.name.clone()).collect())
    }

    /// Drops the pending commands that have taken effect after all. A write that seemed to lose may
    /// have lost to itself, when it was repeated after a timeout.
    fn drop_applied(&mut self, records: &Records) {
        self.pending.retain(|command| {
            let is_applied = match records.intent(&command.name) {
                Some(intent) => intent.request == self.nonce,
                None => command.verb == Verb::Destroy && self.outcomes.contains_key(&command.name),
            };
            !is_applied
        });
    }

    /// Decides each pending command, and returns those that have something to store.
    fn decide(
        &mut self,
        records: &Records,
        secrets: &Secrets,
    ) -> Result<Vec<CommandWrite<'a>>, ApiError> {
        let mut writes = Vec::new();
        for (&command, turn) in self.pending.iter().zip(records.next_turn()..) {
            let bound = with_secrets(records, secrets, command)?;
            let (write, outcome) = decide_command(records, &bound, self.nonce, turn)?;
            self.outcomes.insert(&command.name, outcome);
            if write != Write::Nothing {
                writes.push(CommandWrite { command, write });
            }
        }
        Ok(writes)
    }

    /// Leaves pending only the commands whose writes were lost. There is an outcome for each write.
    fn settle(&mut self, writes: &[CommandWrite<'a>], outcomes: &[WriteOutcome]) {
        self.pending.clear();
        for (&CommandWrite { command, .. }, outcome) in writes.iter().zip(outcomes) {
            self.written.insert(&command.name);
            if !outcome.is_stored() {
                self.pending.push(command);
            }
        }
    }

    /// Describes these commands as they were last decided.
    fn audit(&self, commands: impl Iterator<Item = &'a Command>) -> Audit {
        audit(
            commands.filter_map(|command| {
                Some(command_event(command, self.outcomes.get(&command.name)?))
            }),
        )
    }
}

impl Service {
    /// Stores the commands, and returns their outcomes in the same order. `files` are the contents of
    /// the files that have come with them.
    pub(crate) async fn execute(
        &self,
        commands: &[Command],
        files: &FileContents,
    ) -> Result<Vec<pb::Outcome>, ApiError> {
        check_one_command_per_unit(commands)?;
        let registry = self.joined_registry().await?;
        let mut batch = Batch::new(commands);
        for attempt in 0..MAX_ATTEMPTS {
            // Each write is conditional, so a cache that is wrong costs only an attempt.
            let records = match attempt {
                0 => self.view(&batch.scope()).await?,
                _ => registry.read(&batch.scope()).await?,
            };
            batch.drop_applied(&records);
            check_rights(&Caller::current(), &records, &batch.pending)?;
            let secrets = self.read_secrets_for(&batch.pending).await?;
            let writes = batch.decide(&records, &secrets)?;

            let new_specs = specs_with_new_text(&records, &writes);
            self.check_features(&new_specs).await?;
            self.check_unambiguous(&new_specs).await?;
            self.check_waits(&new_specs).await?;

            let audit = batch.audit(writes.iter().map(|each| each.command));
            let outcomes = self.store_writes(&records, &writes, files, &audit).await?;
            batch.settle(&writes, &outcomes);
            if batch.pending.is_empty() {
                log(batch.audit(commands.iter().filter(|it| batch.written.contains(&it.name))));
                self.warn_of_absent_machines(&mut batch).await;
                let in_order = commands.iter().map(|command| &command.name);
                return Ok(in_order.filter_map(|name| batch.outcomes.remove(name)).collect());
            }
        }
        let names: Vec<_> = batch.pending.iter().map(|command| command.name.as_str()).collect();
        let names = names.join(", ");
        Err(ApiError::WriteConflict(format!("others keep changing {names}; try again")))
    }

    /// It reads nothing unless a command's text names a secret.
    async fn read_secrets_for(&self, commands: &[&Command]) -> Result<Secrets, ApiError> {
        let specs = commands.iter().flat_map(|command| &command.spec);
        if specs.flat_map(|spec| spec.secret_names()).next().is_none() {
            return Ok(Secrets::new());
        }
        Ok(self.registry.read(&Scope::Secrets).await?.copy_secrets())
    }

    /// Stores each write whose unit is still as `seen`, and says for each whether it was.
    async fn store_writes(
        &self,
        seen: &Records,
        writes: &[CommandWrite<'_>],
        files: &FileContents,
        audit: &Audit,
    ) -> Result<Vec<WriteOutcome>, ApiError> {
        let by_name: Vec<_> = writes.iter().map(|each| (&each.command.name, &each.write)).collect();
        let only_deletes = writes.iter().all(|each| each.write == Write::Delete);
        match self.registry.store_units(seen, &by_name, files, audit).await {
            // A full etcd takes only deletions, so the leader cannot clean up after these units.
            Err(error) if error.is_out_of_space() && only_deletes => {
                let names: Vec<_> = writes.iter().map(|each| each.command.name.clone()).collect();
                self.registry.purge_units(&names).await?;
                Ok(vec![WriteOutcome::Stored; names.len()])
            }
            outcome => Ok(outcome?),
        }
    }

    /// Fails for a new text that the cluster's feature level does not allow. It reads nothing unless
    /// a text uses a feature, and the whole cluster only if the level is too low for that.
    pub(crate) async fn check_features(&self, specs: &[&UnitSpec]) -> Result<(), ApiError> {
        let with_feature = specs.iter().filter_map(|spec| spec.placement.newest_feature);
        let Some(newest) = with_feature.max() else { return Ok(()) };
        let (access, machines) =
            tokio::try_join!(self.view(&Scope::Access), self.view(&Scope::Machines))?;
        if host_levels(&access, &machines).cluster_level().allows(newest) {
            return Ok(());
        }
        // The text may be stored already under another name, as an instance's is by its template.
        let records = self.view(&Scope::Everything).await?;
        let gate = FeatureGate::new(&records);
        for spec in specs {
            gate.check(spec)?;
        }
        Ok(())
    }

    /// Fails for a new text whose `MachineMetadata=` could be read either way on a live machine.
    pub(crate) async fn check_unambiguous(&self, specs: &[&UnitSpec]) -> Result<(), ApiError> {
        let comparing: Vec<_> =
            specs.iter().filter(|spec| !spec.placement.comparisons.is_empty()).collect();
        if comparing.is_empty() {
            return Ok(());
        }
        let records = self.view(&Scope::Machines).await?;
        for machine in records.machines() {
            if let Some(ambiguity) = comparing.iter().find_map(|spec| machine.ambiguity(spec)) {
                return Err(ApiError::InvalidArgument(ambiguity));
            }
        }
        Ok(())
    }

    /// Adds a warning for each machine that a change to an active global has not reached.
    async fn warn_of_absent_machines(&self, batch: &mut Batch<'_>) {
        let mut changed_globals = Vec::new();
        for (&name, outcome) in &mut batch.outcomes {
            let was_active = outcome.before() > pb::State::Inactive;
            if outcome.global && was_active && batch.written.contains(name) {
                changed_globals.push((name, outcome));
            }
        }
        if changed_globals.is_empty() {
            return;
        }
        let machines = self.view(&Scope::Machines).await;
        for (name, outcome) in changed_globals {
            outcome.warnings = match &machines {
                Ok(records) => absence_warnings(records, name),
                // The command is stored, so this must not make it fail.
                Err(error) => vec![format!("cannot tell whether any machine is away: {error}")],
            };
        }
    }
}

/// A deployer may start and stop its stacks' units as they are. Their texts come from `apply` alone.
fn check_rights(caller: &Caller, records: &Records, commands: &[&Command]) -> Result<(), ApiError> {
    if caller.team().is_none() {
        return caller.require_admin();
    }
    for Command { name, verb, replace, .. } in commands {
        caller.require_change(name, records.ownership(name).owner.as_ref())?;
        if !matches!(verb, Verb::Start | Verb::Stop | Verb::Restart) || *replace != Replace::Never {
            return Err(ApiError::PermissionDenied(format!(
                "a deployer can only start, stop and restart {name}; for anything else, apply its stack's file"
            )));
        }
    }
    Ok(())
}

fn check_one_command_per_unit(commands: &[Command]) -> Result<(), ApiError> {
    let mut names = BTreeSet::new();
    for Command { name, .. } in commands {
        if !names.insert(name) {
            return Err(ApiError::InvalidArgument(format!("{name} has more than one command")));
        }
    }
    Ok(())
}

/// The specs of the units that the writes create, or give another text.
fn specs_with_new_text<'a>(records: &Records, writes: &'a [CommandWrite]) -> Vec<&'a UnitSpec> {
    let mut specs = Vec::new();
    for CommandWrite { write, .. } in writes {
        if let Write::Put(Unit { spec, intent }, _) = write
            && records.intent(&spec.name).is_none_or(|stored| stored.text != intent.text)
        {
            specs.push(&**spec);
        }
    }
    specs
}

/// The command, with its text given the values of its secrets.
fn with_secrets(
    records: &Records,
    secrets: &Secrets,
    command: &Command,
) -> Result<Command, ApiError> {
    let name = &command.name;
    let Some(spec) = command.spec.as_ref().filter(|spec| spec.secret_names().next().is_some())
    else {
        return Ok(command.clone());
    };
    match spec.with_secrets(secrets, &records.ownership(name).stack_of(name)) {
        Ok(bound) => Ok(Command { spec: Some(Arc::new(bound)), ..command.clone() }),
        // The text is not going to be used, so it must not keep the stored one from starting.
        Err(_) if command.replace == Replace::Never && records.intent(name).is_some() => {
            Ok(command.clone())
        }
        Err(unusable) => Err(unusable.into()),
    }
}

/// Decides what one command stores, and what its client is told.
fn decide_command(
    records: &Records,
    command: &Command,
    nonce: Nonce,
    turn: u64,
) -> Result<(Write, pb::Outcome), ApiError> {
    let name = &command.name;
    let mut outcome = pb::Outcome { name: name.to_string(), ..Default::default() };
    let stored = match records.unit(name) {
        Ok(stored) => stored,
        // Destroying is the way to be rid of a record that cannot be read.
        Err(_) if command.verb == Verb::Destroy => {
            outcome.set_before(pb::State::Inactive);
            return Ok((Write::Delete, outcome));
        }
        Err(error) => return Err(error.into()),
    };
    let before = stored.as_ref();
    let decision = decide(command, before, records.rank(name), nonce, turn)?;
    records.ownership(name).permit(name, &decision)?;

    let Decision { file, write } = decision;
    let after = match &write {
        Write::Nothing => before,
        Write::Put(unit, _) => Some(unit),
        Write::Delete => None,
    };
    outcome.set_before(desired_state(before));
    outcome.set_after(desired_state(after));
    outcome.set_file(encode_file_outcome(file));
    outcome.global = after.or(before).is_some_and(|unit| unit.spec.placement.global);
    Ok((write, outcome))
}

fn desired_state(unit: Option<&Unit>) -> pb::State {
    unit.map_or(pb::State::Unspecified, |unit| encode_state(unit.intent.state))
}

fn encode_file_outcome(file: FileOutcome) -> pb::outcome::File {
    match file {
        FileOutcome::NotGiven => pb::outcome::File::Unspecified,
        FileOutcome::Created => pb::outcome::File::Created,
        FileOutcome::Replaced => pb::outcome::File::Replaced,
        FileOutcome::Same => pb::outcome::File::Same,
        FileOutcome::Kept => pb::outcome::File::Kept,
    }
}

fn command_event(command: &Command, outcome: &pb::Outcome) -> Event {
    let done = match command.verb {
        Verb::Submit => "submitted",
        Verb::Load => "loaded",
        Verb::Start => "started",
        Verb::Stop => "stopped",
        Verb::Restart => "restarted",
        Verb::Unload => "unloaded",
        Verb::Destroy => "destroyed",
    };
    let has_new_file =
        matches!(outcome.file(), pb::outcome::File::Created | pb::outcome::File::Replaced);
    let text = match &command.spec {
        Some(spec) if has_new_file => {
            let version = spec.version().to_string();
            format!("{done}, with the new file {version:.7}")
        }
        _ => done.to_owned(),
    };
    Event::new(text).of(&command.name)
}

/// A line for each machine that is away, and so has not heard of a change to the global.
fn absence_warnings(records: &Records, global: &UnitName) -> Vec<String> {
    let mut absent = records.awaited().chain(records.lost());
    let named = absent.by_ref().take(MAX_MACHINES_NAMED);
    let mut lines: Vec<_> = named.map(|machine| machine.missed_change_to(global)).collect();
    let unnamed = absent.count();
    if unnamed > 0 {
        lines.push(format!("{unnamed} more machines are away"));
    }
    lines
}
