//! systemd's signals, drained by a task of their own, because an unread stream stalls the connection.

use std::collections::HashMap;

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use zbus::{Connection, Message, MessageStream, OwnedObjectPath, Variant};

use super::object_path::unit_at;
use crate::manager::{Signal, Signals};

/// systemd's name on the bus, which also begins the names of its interfaces.
pub(super) const SERVICE: &str = "org.freedesktop.systemd1";
/// The property that says when a unit last became active.
pub(super) const ACTIVE_SINCE: &str = "ActiveEnterTimestampMonotonic";

pub(super) async fn listen(connection: &Connection) -> zbus::Result<Signals> {
    let mut streams = Vec::new();
    for rule in [
        format!("sender='{SERVICE}',member='JobRemoved'"),
        format!("sender='{SERVICE}',member='Reloading'"),
        format!("sender='{SERVICE}',member='PropertiesChanged',arg0='{SERVICE}.Unit'"),
        format!("sender='org.freedesktop.DBus',member='NameOwnerChanged',arg0='{SERVICE}'"),
    ] {
        let rule = format!("type='signal',{rule}");
        streams.push(MessageStream::for_match_rule(rule.as_str(), connection, None).await?);
    }
    let (sender, signals) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        tokio::select! {
            () = forward(stream::select_all(streams), &sender) => {}
            () = sender.closed() => {}
        }
    });
    Ok(signals)
}

/// It ends when signals may have been lost, or when nobody wants them.
async fn forward(
    mut messages: impl Stream<Item = zbus::Result<Message>> + Unpin,
    sender: &mpsc::UnboundedSender<Signal>,
) {
    while let Some(Ok(message)) = messages.next().await {
        let signal = match message.header().member().map(|member| member.as_str()) {
            Some("JobRemoved") => job_ended(&message),
            Some("Reloading") => reloaded(&message),
            Some("PropertiesChanged") => state_changed(&message),
            // This is `NameOwnerChanged`: systemd has left the bus, as when it re-executes.
            _ => return,
        };
        if let Some(signal) = signal
            && sender.send(signal).is_err()
        {
            return;
        }
    }
}

fn job_ended(message: &Message) -> Option<Signal> {
    let (id, _, unit, result): (u32, OwnedObjectPath, String, String) =
        message.body().deserialize().ok()?;
    Some(Signal::JobEnded { unit: unit.parse().ok()?, id, result })
}

fn reloaded(message: &Message) -> Option<Signal> {
    let is_under_way: bool = message.body().deserialize().ok()?;
    (!is_under_way).then_some(Signal::Reloaded)
}

fn state_changed(message: &Message) -> Option<Signal> {
    let unit = unit_at(message.header().path()?.as_str())?;
    let body = message.body();
    let (_, changed, _): (&str, HashMap<&str, Variant>, Vec<&str>) = body.deserialize().ok()?;
    let text = |property| String::try_from(changed.get(property)?).ok();
    Some(Signal::StateChanged {
        unit,
        active: text("ActiveState")?,
        sub: text("SubState")?,
        active_since: changed.get(ACTIVE_SINCE).and_then(|time| u64::try_from(time).ok()),
    })
}
