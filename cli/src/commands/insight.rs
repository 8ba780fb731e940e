//! events and doctor.

use std::time::Duration;

use anyhow::Result;
use fleet_model::{MachineId, printable};
use fleet_proto::v1::finding::Level;
use fleet_proto::v1::{self as pb, Event, Finding};
use serde_json::json;

use crate::args::{Events, Format};
use crate::client::Client;
use crate::output::stream::{Reader, Stream};
use crate::output::table::align;
use crate::output::{self, json, time};
use crate::sources::Argument;
use crate::what_if::Directory;

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

fn line(Event { time: at, actor, unit, machine, text }: &Event) -> String {
    let machine = machine.get(..MachineId::SHORT_CHARS).unwrap_or(machine);
    let subject = match (unit.as_str(), machine) {
        ("", "") => String::new(),
        (unit, "") => format!("{unit} "),
        ("", machine) => format!("machine {machine} "),
        (unit, machine) => format!("{unit} on {machine} "),
    };
    printable::line(&format!("{} [{actor}] {subject}{text}", time(*at)))
}

pub(crate) async fn events(client: &Client, args: &Events) -> Result<bool> {
    let unit =
        args.unit.as_deref().map(Argument::parse).transpose()?.map(|unit| unit.name.to_string());
    // A machine that is long gone is known only by its ID.
    let machine = match &args.machine {
        Some(wanted) => match Directory::fetch(client).await?.find(wanted) {
            Err(_) if wanted.chars().all(|c| c.is_ascii_hexdigit()) => wanted.clone(),
            found => found?.to_string(),
        },
        None => String::new(),
    };
    let mut request = pb::EventsRequest {
        unit: unit.unwrap_or_default(),
        machine,
        latest: args.lines,
        follow: args.follow,
        after: 0,
    };
    let mut outage = None;
    loop {
        let listen = async {
            let mut pages = client.call(client.api().events(request.clone())).await?;
            loop {
                let pb::EventsResponse { events, position } = client.next(&mut pages).await?;
                (request.after, request.latest, outage) = (position, u32::MAX, None);
                if args.format.json && !args.follow {
                    json::print(&events.iter().map(json::event).collect());
                    return anyhow::Ok(());
                }
                let mut lines = String::new();
                for event in &events {
                    let is_json = args.format.json;
                    lines += &if is_json { json::event(event).to_string() } else { line(event) };
                    lines += "\n";
                }
                if Stream::Stdout.write(&lines.as_str().into()) == Reader::Gone || !args.follow {
                    return Ok(());
                }
            }
        };
        match listen.await {
            Err(error) if request.after > 0 && client.may_recover(&error, &mut outage) => {
                tokio::time::sleep(RECONNECT_PAUSE).await
            }
            outcome => return outcome.map(|()| true),
        }
    }
}

fn level(finding: &Finding) -> &'static str {
    match finding.level() {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem | Level::Unspecified => "problem",
    }
}

/// Says whether there is no problem. A warning is none.
pub(crate) async fn doctor(client: &Client, format: &Format) -> Result<bool> {
    let findings = client.call(client.api().diagnose(pb::DiagnoseRequest {})).await?.findings;
    if format.json {
        let to_json = |finding: &Finding| {
            json!({
                "check": finding.check,
                "level": level(finding),
                "detail": finding.detail,
                "advice": json::text(&finding.advice),
            })
        };
        json::print(&findings.iter().map(to_json).collect());
    } else {
        let rows = findings.iter().flat_map(|finding| {
            let advice = (!finding.advice.is_empty())
                .then(|| vec![String::new(), String::new(), format!("{}.", finding.advice)]);
            [vec![level(finding).into(), finding.check.clone(), finding.detail.clone()]]
                .into_iter()
                .chain(advice)
        });
        output::print(align(&rows.collect::<Vec<_>>()));
    }
    Ok(findings.iter().all(|finding| level(finding) != "problem"))
}
