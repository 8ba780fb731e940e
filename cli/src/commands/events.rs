//! `events`.

use anyhow::{Result, ensure};
use fleet_client::{Client, Subscription};
use fleet_model::{MachineId, is_done_by, printable};
use fleet_proto::v1::{Event, EventsRequest};

use crate::args::Format;
use crate::args::events::Events;
use crate::exit::Exit;
use crate::input::UnitArg;
use crate::lookup::KnownMachines;
use crate::output::{Reader, Stream, format, json};

/// Prints the latest events, and with `--follow` each new one.
pub(super) async fn events(client: &Client, args: &Events) -> Result<Exit> {
    let request = request(client, args).await?;
    // The first page is not retried, so that a wrong endpoint fails at once.
    let mut stream = client.events(request.clone()).await?;
    let mut page = client.next(&mut stream).await?;
    check_filtered(&page.events, &request)?;
    if args.format.json && !args.follow {
        json::print_list(&page.events, json::event);
        return Ok(Exit::SUCCESS);
    }
    let mut subscription = Subscription::from_stream(client, stream);
    loop {
        let reader = print_lines(&page.events, args.format);
        if reader == Reader::Gone || !args.follow {
            return Ok(Exit::SUCCESS);
        }
        // After an outage, all that was missed is asked for, however much that is.
        let resume = EventsRequest { after: page.position, latest: u32::MAX, ..request.clone() };
        page = subscription.next(|| client.events(resume.clone()), |_| {}).await?;
    }
}

async fn request(client: &Client, args: &Events) -> Result<EventsRequest> {
    let mut request =
        EventsRequest { latest: args.lines, follow: args.follow, ..EventsRequest::default() };
    request.user = args.user.clone().unwrap_or_default();
    if let Some(unit) = &args.unit {
        request.unit = UnitArg::parse(unit)?.name.to_string();
    }
    if let Some(word) = &args.machine {
        request.machine = match KnownMachines::fetch(client).await?.find(word) {
            Ok(id) => id.to_string(),
            // A machine that is long gone is known only by its ID.
            Err(_) if word.chars().all(|character| character.is_ascii_hexdigit()) => word.clone(),
            Err(error) => return Err(error),
        };
    }
    Ok(request)
}

/// An older fleetd ignores the filter, and others' doings must not pass for the user's.
fn check_filtered(events: &[Event], request: &EventsRequest) -> Result<()> {
    let user = &request.user;
    let is_filtered = user.is_empty() || events.iter().all(|event| is_done_by(&event.actor, user));
    ensure!(is_filtered, "this fleetd is too old for --user; upgrade it");
    Ok(())
}

fn print_lines(events: &[Event], format: Format) -> Reader {
    let mut lines = String::new();
    for event in events {
        let line = if format.json { json::event(event).to_string() } else { line(event) };
        lines.push_str(&line);
        lines.push('\n');
    }
    Stream::Stdout.write(&lines.as_str().into())
}

/// An event in words. Its line breaks become blanks, so that it cannot pass for several events.
fn line(Event { time, actor, unit, machine, text, .. }: &Event) -> String {
    let machine = machine.get(..MachineId::SHORT_CHARS).unwrap_or(machine);
    let subject = match (unit.as_str(), machine) {
        ("", "") => String::new(),
        (unit, "") => format!("{unit} "),
        ("", machine) => format!("machine {machine} "),
        (unit, machine) => format!("{unit} on {machine} "),
    };
    printable::line(&format!("{} [{actor}] {subject}{text}", format::time(*time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_that_names_what_it_has() {
        let event = |unit: &str, machine: &str| Event {
            time: 86_400,
            actor: "ann".into(),
            unit: unit.into(),
            machine: machine.into(),
            text: "one\ntwo".into(),
            stack: String::new(),
        };
        let id = "2c250b5a0123";
        let events = [event("", ""), event("a.service", ""), event("", id), event("a.service", id)];
        insta::assert_snapshot!(events.map(|event| line(&event)).join("\n"), @r"
        1970-01-02T00:00:00Z [ann] one two
        1970-01-02T00:00:00Z [ann] a.service one two
        1970-01-02T00:00:00Z [ann] machine 2c250b5a one two
        1970-01-02T00:00:00Z [ann] a.service on 2c250b5a one two
        ");
    }
}
