//! systemd's signals, drained by a task of their own: an unread stream stalls the connection.

use std::collections::HashMap;

use fleet_model::UnitName;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use zbus::{Connection, Message, MessageStream, OwnedObjectPath, Variant};

use super::SERVICE;
use crate::manager::{Signal, Signals};

pub(super) const STARTED: &str = "ActiveEnterTimestampMonotonic";
const UNIT_PATHS: &str = "/org/freedesktop/systemd1/unit/";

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
    let mut messages = stream::select_all(streams);
    let (sender, signals) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let forward = async {
            while let Some(Ok(message)) = messages.next().await {
                let signal = match message.header().member().map(|member| member.as_str()) {
                    Some("JobRemoved") => job_ended(&message),
                    Some("Reloading") => reloaded(&message),
                    Some("PropertiesChanged") => state_changed(&message),
                    _ => return,
                };
                if signal.is_some_and(|signal| sender.send(signal).is_err()) {
                    return;
                }
            }
        };
        tokio::select! {
            () = forward => {}
            () = sender.closed() => {}
        }
    });
    Ok(signals)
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
    let started = changed.get(STARTED).and_then(|time| u64::try_from(time).ok());
    Some(Signal::State { unit, active: text("ActiveState")?, sub: text("SubState")?, started })
}

/// In an object path, systemd writes all but letters and non-leading digits as `_` and hex.
pub(super) fn unit_path(name: &UnitName) -> String {
    let label = name.as_str().bytes().enumerate().map(|(index, byte)| {
        let plain = byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && index > 0);
        if plain { char::from(byte).to_string() } else { format!("_{byte:02x}") }
    });
    format!("{UNIT_PATHS}{}", label.collect::<String>())
}

fn unit_at(path: &str) -> Option<UnitName> {
    let mut pieces = path.strip_prefix(UNIT_PATHS)?.split('_');
    let mut name = pieces.next()?.to_owned();
    for piece in pieces {
        let (hex, rest) = piece.split_at_checked(2)?;
        name.push(u8::from_str_radix(hex, 16).ok()?.into());
        name.push_str(rest);
    }
    name.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_object_paths_convert_both_ways() {
        let name: UnitName = "9a_b@1.service".parse().unwrap();
        assert_eq!(unit_path(&name), format!("{UNIT_PATHS}_39a_5fb_401_2eservice"));
        assert_eq!(unit_at(&unit_path(&name)), Some(name));
    }
}
