//! `submit`, `load`, `start`, `restart`, `stop`, `unload` and `destroy`.
//!
//! Each stores a command for every unit, and then waits for the hosts to report the result. Most
//! of the messages are fleet's, word for word, because scripts read them.

use anyhow::{Result, anyhow};
use fleet_client::Client;
use fleet_model::{FileContents, Replace, UnitName, UnsupportedType};
use fleet_proto::encode_files;
use fleet_proto::v1::command::Verb;
use fleet_proto::v1::outcome::File;
use fleet_proto::v1::{Command, Outcome, Progress, State};

use super::dry_run;
use super::wait::{IfUnplaced, Waiter};
use crate::args::units::{Activate, Submit, UnitNames};
use crate::args::{Connection, Mode, Wait};
use crate::connect;
use crate::exit::Exit;
use crate::input::{Store, UnitArg, UnitSource, resolve, warn_differs};
use crate::output::format::{self, Length};
use crate::output::{self, complain, say};

/// Stores units, and leaves them inactive.
pub(crate) async fn submit(client: &Client, args: &Submit) -> Result<Exit> {
    if args.units.is_empty() {
        return Ok(no_units_given());
    }
    store(client, Verb::Submit, args).await?;
    Ok(Exit::SUCCESS)
}

/// Places units on machines, and does not start them.
pub(crate) async fn load(connection: &Connection, args: &Activate) -> Result<Exit> {
    match args.simulation.mode()? {
        Mode::Live => activate(connect::client(connection)?, Verb::Load, args).await,
        Mode::DryRun => dry_run::activate(connection, fleet_model::Verb::Load, args).await,
    }
}

/// Places and starts units.
pub(crate) async fn start(connection: &Connection, args: &Activate) -> Result<Exit> {
    match args.simulation.mode()? {
        Mode::Live => activate(connect::client(connection)?, Verb::Start, args).await,
        Mode::DryRun => dry_run::activate(connection, fleet_model::Verb::Start, args).await,
    }
}

/// Restarts one unit at a time, and ends at the first failure, so that a fault takes down no more.
pub(crate) async fn restart(mut client: Client, args: &UnitNames) -> Result<Exit> {
    if args.units.is_empty() {
        return Ok(no_units_given());
    }
    client.set_time_limit(args.wait.limit());
    let units = UnitArg::parse_all(&args.units)?;
    for source in resolve(Store::Cluster(&client), &units, Replace::Never).await? {
        let mut outcomes = execute(&client, Verb::Restart, &[source], Replace::Never).await?;
        for inactive in outcomes.extract_if(.., |outcome| outcome.after() == State::Inactive) {
            let name = inactive.name;
            complain!("WARNING: unit {name} is inactive, so it was not restarted; use start");
        }
        let exit = report_and_wait(&client, Verb::Restart, &outcomes, &args.wait).await?;
        if exit.is_failure() {
            return Ok(exit);
        }
    }
    Ok(Exit::SUCCESS)
}

/// Stops units, and leaves them on their machines.
pub(crate) async fn stop(client: Client, args: &UnitNames) -> Result<Exit> {
    deactivate(client, Verb::Stop, args).await
}

/// Stops units, and takes them off their machines.
pub(crate) async fn unload(client: Client, args: &UnitNames) -> Result<Exit> {
    deactivate(client, Verb::Unload, args).await
}

/// Stops units, and deletes them.
pub(crate) async fn destroy(client: Client, args: &UnitNames) -> Result<Exit> {
    deactivate(client, Verb::Destroy, args).await
}

/// Scripts rely on this being no error.
fn no_units_given() -> Exit {
    complain!("No units given");
    Exit::SUCCESS
}

async fn activate(mut client: Client, verb: Verb, args: &Activate) -> Result<Exit> {
    if args.submit.units.is_empty() {
        return Ok(no_units_given());
    }
    client.set_time_limit(args.wait.limit());
    let outcomes = store(&client, verb, &args.submit).await?;
    report_and_wait(&client, verb, &outcomes, &args.wait).await
}

/// Finds and checks each unit's text, and stores it with the verb.
async fn store(client: &Client, verb: Verb, args: &Submit) -> Result<Vec<Outcome>> {
    let units = UnitArg::parse_all(&args.units)?;
    let sources = resolve(Store::Cluster(client), &units, args.replace_policy()).await?;
    execute(client, verb, &sources, args.replace_policy()).await
}

async fn deactivate(mut client: Client, verb: Verb, args: &UnitNames) -> Result<Exit> {
    // `destroy *` also names files that are no units, so the others are still acted on.
    let mut exit = Exit::SUCCESS;
    let mut words = Vec::new();
    for word in &args.units {
        match UnitArg::parse(word) {
            Ok(_) => words.push(word.clone()),
            Err(error) if error.is::<UnsupportedType>() => {
                output::print_error(&error);
                exit = Exit::FAILURE;
            }
            Err(error) => complain!("WARNING: {error}"),
        }
    }
    if words.is_empty() {
        return Ok(if exit.is_failure() { exit } else { no_units_given() });
    }

    client.set_time_limit(args.wait.limit());
    let units = UnitArg::parse_all(&words)?;
    let sources: Vec<_> = units.into_iter().map(|unit| UnitSource { unit, text: None }).collect();
    let outcomes = execute(&client, verb, &sources, Replace::Never).await?;
    let (unknown, known): (Vec<_>, Vec<_>) =
        outcomes.into_iter().partition(|outcome| outcome.before() == State::Unspecified);

    for mistake in mistaken_names(&client, &unknown).await? {
        output::print_error(&mistake);
        exit = Exit::FAILURE;
    }
    if known.is_empty() {
        complain!("Units not found in registry");
        return Ok(exit);
    }
    for outcome in &unknown {
        complain!("Unit {} not found in registry", outcome.name);
    }

    let waited = report_and_wait(&client, verb, &known, &args.wait).await?;
    if waited == Exit::SUCCESS {
        print_summary(verb, &known);
    }
    Ok(exit.and(waited))
}

/// The last line of `stop` and `unload`.
fn print_summary(verb: Verb, outcomes: &[Outcome]) {
    let done = match verb {
        Verb::Stop => "stopped",
        Verb::Unload => "unloaded",
        _ => return,
    };
    let changed = outcomes.iter().filter(|outcome| !outcome.global && has_changed(outcome, verb));
    let names: Vec<_> = changed.map(|outcome| outcome.name.as_str()).collect();
    complain!("Successfully {done} units [{}].", names.join(" "));
}

/// Scripts rely on an unknown name being no error. These are errors all the same, because the user
/// would believe that something has been stopped.
async fn mistaken_names(client: &Client, unknown: &[Outcome]) -> Result<Vec<anyhow::Error>> {
    let mut mistakes = Vec::new();
    let mut candidates: Vec<UnitName> = Vec::new();
    for Outcome { name, .. } in unknown {
        if let Err(unsupported) = UnsupportedType::check(name) {
            mistakes.push(unsupported.into());
        }
        // `web` is completed to `web.service`, but may be meant for `web.container`.
        candidates.extend(name.parse::<UnitName>().ok().and_then(|name| name.as_container()));
        // Earlier versions added `.service` to `app.target`, and stored the unit under that name.
        if !name.ends_with(".service")
            && let Ok(as_service) = format!("{name}.service").parse()
        {
            candidates.push(as_service);
        }
    }
    for stored in client.find_units(&candidates).await? {
        let name = stored.name;
        let given = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
        mistakes
            .push(anyhow!("there is no unit {given}, but there is {name}; give that name in full"));
    }
    Ok(mistakes)
}

/// Sends the verb for all the units at once, and prints what became of their files.
async fn execute(
    client: &Client,
    verb: Verb,
    sources: &[UnitSource],
    replace: Replace,
) -> Result<Vec<Outcome>> {
    let replace = !matches!(replace, Replace::Never);
    let commands = sources.iter().map(|source| Command {
        name: source.unit.name.to_string(),
        verb: verb.into(),
        contents: source.text.as_ref().map(|text| text.contents.clone()),
        files: source
            .text
            .as_ref()
            .map(|text| encode_files(&text.attachments.files))
            .unwrap_or_default(),
        replace,
    });
    let mut files = FileContents::default();
    for text in sources.iter().flat_map(|source| &source.text) {
        files.merge(&text.attachments.contents);
    }
    let outcomes = client.execute(commands.collect(), &files).await?;
    for (outcome, source) in outcomes.iter().zip(sources) {
        let name = &outcome.name;
        for warning in &outcome.warnings {
            complain!("WARNING: {warning}");
        }
        match outcome.file() {
            // A global has no current state, so the place for one stays empty.
            File::Created | File::Replaced if outcome.global => say!("Unit {name} "),
            File::Created | File::Replaced => say!("Unit {name} inactive"),
            File::Same if replace => say!("Found same Unit({name}) in Registry, nothing to do"),
            File::Kept if replace => complain!(
                "WARNING: Unit {name} differs, but was not replaced, as it is {}. Use `start --replace`.",
                format::state(outcome.before())
            ),
            File::Kept => {
                if let Some(text) = &source.text {
                    warn_differs(name, &text.origin);
                }
            }
            File::Same | File::Unspecified => {}
        }
    }
    Ok(outcomes)
}

/// A unit that was already as asked is still waited for, but nothing is printed of it.
fn has_changed(outcome: &Outcome, verb: Verb) -> bool {
    outcome.before != outcome.after || outcome.file() == File::Replaced || verb == Verb::Restart
}

/// The state to which the verb takes a unit.
fn target_state(verb: Verb) -> State {
    match verb {
        Verb::Load | Verb::Stop => State::Loaded,
        Verb::Start | Verb::Restart => State::Launched,
        _ => State::Inactive,
    }
}

/// Says what has been asked for, and unless told not to, waits for the hosts to have done it.
async fn report_and_wait(
    client: &Client,
    verb: Verb,
    outcomes: &[Outcome],
    wait: &Wait,
) -> Result<Exit> {
    for outcome in outcomes.iter().filter(|outcome| has_changed(outcome, verb)) {
        print_triggered(outcome, verb, wait);
    }
    if !wait.blocks() {
        return Ok(Exit::SUCCESS);
    }
    let if_unplaced = if verb == Verb::Stop { IfUnplaced::Succeed } else { IfUnplaced::Wait };
    let waiter = Waiter::new(client, outcomes, target_state(verb), if_unplaced);
    waiter.run(|outcome, progress| print_reached(outcome, verb, progress)).await
}

fn print_triggered(outcome: &Outcome, verb: Verb, wait: &Wait) {
    let name = &outcome.name;
    let action = match verb {
        Verb::Load => "load",
        Verb::Stop => "stop",
        Verb::Start => "start",
        Verb::Restart => "restart",
        _ => "unload",
    };
    match verb {
        Verb::Destroy if wait.blocks() => {}
        Verb::Destroy => say!("Destroyed {name}"),
        _ if outcome.global => say!("Triggered global unit {name} {action}"),
        _ if wait.blocks() => {}
        _ => say!("Triggered unit {name} {action}"),
    }
}

fn print_reached(outcome: &Outcome, verb: Verb, progress: &Progress) {
    let name = &outcome.name;
    if verb == Verb::Destroy {
        say!("Destroyed {name}");
        return;
    }
    if !has_changed(outcome, verb) {
        return;
    }
    let target = target_state(verb);
    let state = format::state(target);
    match &progress.machine {
        Some(machine) => say!("Unit {name} {state} on {}", format::machine(machine, Length::Short)),
        // No machine admits the global, and the wait has said so.
        None if outcome.global && target != State::Inactive => {}
        None => say!("Unit {name} {state}"),
    }
}
