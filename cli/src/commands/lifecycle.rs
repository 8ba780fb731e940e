//! submit, load, start, restart, stop, unload and destroy. Each says whether it succeeded.

use anyhow::{Result, anyhow};
use fleet_model::{UnitName, UnsupportedType};
use fleet_proto::v1::command::Verb;
use fleet_proto::v1::outcome::File;
use fleet_proto::v1::{Command, Outcome, Progress, State};

use crate::args::{Named, Submit, Wait};
use crate::client::Client;
use crate::output::{self, complain, say};
use crate::sources::{Argument, Source, Store, resolve, warn_differs};
use crate::wait::{Unplaced, Waiter};

pub(crate) async fn activate(
    client: &mut Client,
    verb: Verb,
    args: &Submit,
    wait: &Wait,
) -> Result<bool> {
    let Some(arguments) = begin(client, &args.units, wait)? else { return Ok(true) };
    let sources = resolve(Store::Cluster(client), &arguments, args.replace).await?;
    let outcomes = send(client, verb, &sources, args.replace).await?;
    if verb == Verb::Submit {
        return Ok(true);
    }
    conclude(client, verb, &outcomes, wait).await
}

/// One at a time, stopping at the first failure, so that a bad unit takes down no more.
pub(crate) async fn restart(client: &mut Client, args: &Named) -> Result<bool> {
    let Some(arguments) = begin(client, &args.units, &args.wait)? else { return Ok(true) };
    for source in resolve(Store::Cluster(client), &arguments, false).await?.chunks(1) {
        let mut outcomes = send(client, Verb::Restart, source, false).await?;
        for Outcome { name, .. } in outcomes.extract_if(.., |o| o.after() == State::Inactive) {
            complain!("WARNING: unit {name} is inactive, so it was not restarted; use start");
        }
        if !conclude(client, Verb::Restart, &outcomes, &args.wait).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) async fn withdraw(client: &mut Client, verb: Verb, args: &Named) -> Result<bool> {
    // `destroy *` also names files that are no units, so the others are still acted on.
    let mut units = Vec::new();
    let mut all_understood = true;
    for unit in &args.units {
        match Argument::parse(unit) {
            Ok(_) => units.push(unit.clone()),
            Err(error) if error.is::<UnsupportedType>() => {
                output::print_failure(&error);
                all_understood = false;
            }
            Err(error) => complain!("WARNING: {error}"),
        }
    }
    if units.is_empty() && !all_understood {
        return Ok(false);
    }
    let Some(arguments) = begin(client, &units, &args.wait)? else { return Ok(true) };
    let sources = arguments.into_iter().map(|argument| Source { argument, text: None });
    let outcomes = send(client, verb, &sources.collect::<Vec<_>>(), false).await?;
    let (unknown, outcomes): (Vec<_>, Vec<_>) =
        outcomes.into_iter().partition(|outcome| outcome.before() == State::Unspecified);
    let mistakes = mistaken_names(client, &unknown).await?;
    mistakes.iter().for_each(output::print_failure);
    all_understood &= mistakes.is_empty();
    if outcomes.is_empty() {
        complain!("Units not found in registry");
        return Ok(all_understood);
    }
    unknown.iter().for_each(|Outcome { name, .. }| complain!("Unit {name} not found in registry"));
    let succeeded = conclude(client, verb, &outcomes, &args.wait).await?;
    let waited_for = outcomes.iter().filter(|outcome| !outcome.global && is_news(outcome, verb));
    let names = waited_for.map(|outcome| outcome.name.as_str()).collect::<Vec<_>>().join(" ");
    match verb {
        Verb::Stop if succeeded => complain!("Successfully stopped units [{names}]."),
        Verb::Unload if succeeded => complain!("Successfully unloaded units [{names}]."),
        _ => {}
    }
    Ok(succeeded && all_understood)
}

/// Scripts rely on an unknown name being no error. These are errors all the same, because the user
/// would believe that something has been stopped.
async fn mistaken_names(client: &Client, unknown: &[Outcome]) -> Result<Vec<anyhow::Error>> {
    // Earlier versions added `.service` to `app.target`, and stored the unit under that name.
    let as_service = |outcome: &Outcome| format!("{}.service", outcome.name).parse().ok();
    let candidates = unknown.iter().filter(|outcome| !outcome.name.ends_with(".service"));
    let candidates: Vec<UnitName> = candidates.filter_map(as_service).collect();
    let stored = client.units(&candidates).await?;
    let misnamed = stored.iter().map(|unit| {
        let given = unit.name.trim_end_matches(".service");
        anyhow!("there is no unit {given}, but there is {}; give that name in full", unit.name)
    });
    let unsupported =
        unknown.iter().filter_map(|outcome| UnsupportedType::check(&outcome.name).err());
    Ok(unsupported.map(anyhow::Error::from).chain(misnamed).collect())
}

/// Waits until no machine has these destroyed units, and says whether all have gone.
pub(super) async fn await_destroyed(client: &Client, names: &[String]) -> Result<bool> {
    if names.is_empty() {
        return Ok(true);
    }
    let outcome = |name: &String| Outcome { name: name.clone(), ..Outcome::default() };
    let outcomes: Vec<_> = names.iter().map(outcome).collect();
    let awaited: Vec<_> = outcomes.iter().collect();
    Waiter::new(client, &awaited, State::Inactive, Unplaced::Wait).run(|_, _| {}).await
}

/// Starts the clock. `None` if there is nothing to do, which scripts rely on being no error.
fn begin(client: &mut Client, units: &[String], wait: &Wait) -> Result<Option<Vec<Argument>>> {
    client.limit_to(wait.limit());
    if units.is_empty() {
        complain!("No units given");
        return Ok(None);
    }
    Argument::parse_all(units).map(Some)
}

async fn send(
    client: &Client,
    verb: Verb,
    sources: &[Source],
    replace: bool,
) -> Result<Vec<Outcome>> {
    let commands = sources.iter().map(|Source { argument, text }| Command {
        name: argument.name.to_string(),
        verb: verb.into(),
        contents: text.as_ref().map(|text| text.contents.clone()),
        replace,
    });
    let outcomes = client.execute(commands.collect()).await?;
    for (outcome, source) in outcomes.iter().zip(sources) {
        let name = &outcome.name;
        outcome.warnings.iter().for_each(|warning| complain!("WARNING: {warning}"));
        match outcome.file() {
            File::Created | File::Replaced if outcome.global => say!("Unit {name} "),
            File::Created | File::Replaced => say!("Unit {name} inactive"),
            File::Same if replace => say!("Found same Unit({name}) in Registry, nothing to do"),
            File::Kept if replace => complain!(
                "WARNING: Unit {name} differs, but was not replaced, as it is {}. Use `start --replace`.",
                output::state(outcome.before())
            ),
            File::Kept => source.text.iter().for_each(|text| warn_differs(name, &text.origin)),
            File::Same | File::Unspecified => {}
        }
    }
    Ok(outcomes)
}

/// A unit that was already as asked is still checked, but prints nothing.
fn is_news(outcome: &Outcome, verb: Verb) -> bool {
    outcome.before != outcome.after || outcome.file() == File::Replaced || verb == Verb::Restart
}

async fn conclude(client: &Client, verb: Verb, outcomes: &[Outcome], wait: &Wait) -> Result<bool> {
    let (word, target) = match verb {
        Verb::Load => ("load", State::Loaded),
        Verb::Stop => ("stop", State::Loaded),
        Verb::Start => ("start", State::Launched),
        Verb::Restart => ("restart", State::Launched),
        _ => ("unload", State::Inactive),
    };
    for outcome in outcomes.iter().filter(|outcome| is_news(outcome, verb)) {
        let name = &outcome.name;
        match verb {
            Verb::Destroy if !wait.blocks() => say!("Destroyed {name}"),
            Verb::Destroy => {}
            _ if outcome.global => say!("Triggered global unit {name} {word}"),
            _ if !wait.blocks() => say!("Triggered unit {name} {word}"),
            _ => {}
        }
    }
    if !wait.blocks() {
        return Ok(true);
    }
    let awaited: Vec<_> = outcomes.iter().collect();
    let unplaced = if verb == Verb::Stop { Unplaced::IsDone } else { Unplaced::Wait };
    let reached = |outcome: &Outcome, progress: &Progress| {
        let (name, state) = (&outcome.name, output::state(target));
        match &progress.machine {
            _ if verb == Verb::Destroy => say!("Destroyed {name}"),
            _ if !is_news(outcome, verb) => {}
            Some(at) => say!("Unit {name} {state} on {}", output::machine(at, false)),
            // No machine admits the global, and the wait has said so.
            None if outcome.global && target != State::Inactive => {}
            None => say!("Unit {name} {state}"),
        }
    };
    Waiter::new(client, &awaited, target, unplaced).run(reached).await
}
