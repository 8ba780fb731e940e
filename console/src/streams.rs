//! What the browser's scripts ask for: logs and events as they come, and samples of usage.
//!
//! All is JSON. A stream ends with an `error` that says why, and the script then asks again from the
//! last `position` that it was sent.

use std::convert::Infallible;

use axum::extract::Query;
use axum::http::header;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use fleet_client::{Client, Streaming};
use fleet_model::{Resource, printable};
use fleet_proto::v1::{self as pb, Amounts};
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Error;
use crate::links;
use crate::viewer::Viewer;
use crate::widgets::Subject;

const PAST_LINES: u32 = 200;
const LINES_AFTER_BREAK: u32 = 2000;
const PAST_EVENTS: u32 = 200;
/// syslog's priorities up to this one are warnings and worse.
const WARNING_PRIORITY: u32 = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Resume {
    after: u64,
    grep: String,
}

pub(crate) async fn logs(
    viewer: Viewer,
    Query(subject): Query<Subject>,
    Query(resume): Query<Resume>,
) -> Response {
    let Resume { after, grep } = resume;
    let query = match after {
        0 => pb::LogQuery { lines: PAST_LINES, grep, ..Default::default() },
        _ => pb::LogQuery {
            lines: LINES_AFTER_BREAK,
            since: after.saturating_add(1),
            grep,
            all_fields: false,
        },
    };
    let request =
        pb::LogsRequest { filter: Some(subject.filter()), query: Some(query), follow: true };
    let client = viewer.client;
    let batches = async move { Ok(messages(client.logs(request).await?, client)) };
    respond(batches.try_flatten_stream().map_ok(|batch| {
        let position = batch.entries.iter().map(|entry| entry.time).fold(batch.read_at, u64::max);
        json!({
            "position": position,
            "items": batch.entries.iter().map(log_line).collect::<Value>(),
            "notes": batch.gaps.iter().map(|gap| gap.detail.as_str()).collect::<Value>(),
        })
    }))
}

fn log_line(entry: &pb::LogEntry) -> Value {
    json!({
        "time": entry.time / 1000,
        "unit": entry.unit.trim_end_matches(".service"),
        "host": printable::line(&entry.hostname),
        "text": printable::text(&String::from_utf8_lossy(&entry.message)),
        "isWarning": entry.priority <= WARNING_PRIORITY,
    })
}

pub(crate) async fn events(
    viewer: Viewer,
    Query(subject): Query<Subject>,
    Query(resume): Query<Resume>,
) -> Response {
    let Subject { units, stack, machine, user } = subject;
    let after = resume.after.try_into().unwrap_or_default();
    let request = pb::EventsRequest {
        unit: units,
        stack,
        machine,
        user,
        after,
        latest: PAST_EVENTS,
        follow: true,
    };
    let client = viewer.client;
    let pages = async move { Ok(messages(client.events(request).await?, client)) };
    respond(pages.try_flatten_stream().map_ok(|page| {
        json!({"position": page.position, "items": page.events.iter().map(event).collect::<Value>(), "notes": []})
    }))
}

fn event(event: &pb::Event) -> Value {
    let link = |name: &str, address: String| {
        (!name.is_empty()).then(|| json!({"text": name, "href": address}))
    };
    let machine =
        event.machine.get(..fleet_model::MachineId::SHORT_CHARS).unwrap_or(&event.machine);
    let subjects = [
        link(&event.unit, links::unit(&event.unit)),
        link(machine, links::machine(&event.machine)),
    ];
    json!({
        "time": event.time.saturating_mul(1000),
        "actor": printable::line(&event.actor),
        "links": subjects.into_iter().flatten().collect::<Value>(),
        "text": printable::line(&event.text),
    })
}

/// The messages of a call that never ends by itself.
fn messages<T>(call: Streaming<T>, client: Client) -> impl Stream<Item = Result<T, Error>> {
    stream::try_unfold((client, call), |(client, mut call)| async move {
        Ok(Some((client.next(&mut call).await?, (client, call))))
    })
}

fn respond(messages: impl Stream<Item = Result<Value, Error>> + Send + 'static) -> Response {
    let events = messages.map(|message| {
        let message = message.unwrap_or_else(|error| json!({"error": error.to_string()}));
        Ok::<_, Infallible>(Event::default().data(message.to_string()))
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

/// One sample: of a machine against what it offers, or of the sum of units against what they reserve.
pub(crate) async fn usage(viewer: Viewer, Query(subject): Query<Subject>) -> Response {
    let request = pb::UsageRequest { filter: Some(subject.filter()), with_reserved: false };
    let body = match viewer.client.usage(request).await {
        Ok(usage) => sample(&usage, !subject.machine.is_empty()),
        Err(error) => json!({"note": error.to_string()}),
    };
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

fn sample(usage: &pb::UsageResponse, is_of_machine: bool) -> Value {
    let (used, limits, limit_word): (Vec<_>, Vec<_>, _) = if is_of_machine {
        let (used, offered) = usage.machines.iter().map(|it| (it.used, it.offered)).unzip();
        (used, offered, "offered")
    } else {
        let (used, reserved) = usage.units.iter().map(|it| (it.used, it.reserved)).unzip();
        (used, reserved, "reserved")
    };
    let series = |resource: Resource, part: fn(&Amounts) -> Option<u64>| {
        let sum = |all: &[Option<Amounts>]| {
            all.iter().flatten().filter_map(part).reduce(u64::saturating_add)
        };
        let unit = if resource == Resource::Cpu { " cores" } else { "" };
        let text = |amount| format!("{}{unit}", resource.format_rounded(amount));
        json!({
            "value": sum(&used),
            "text": sum(&used).map(text),
            "limit": sum(&limits),
            "limitText": sum(&limits).map(|amount| format!("of {} {limit_word}", text(amount))),
        })
    };
    let failed = usage.machines.iter().filter(|machine| !machine.error.is_empty());
    let mut notes: Vec<_> =
        failed.map(|it| format!("{} is not measured: {}.", it.hostname, it.error)).collect();
    if notes.is_empty() && used.is_empty() {
        notes.push("No process is running.".into());
    }
    json!({
        "cpu": series(Resource::Cpu, |it| it.cpu),
        "memory": series(Resource::Memory, |it| it.memory),
        "note": notes.join(" "),
    })
}
