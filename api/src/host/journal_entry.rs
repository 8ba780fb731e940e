//! Turns a line of journalctl's JSON into an entry of one of the cluster's units. This is pure.

use std::collections::BTreeMap;

use fleet_model::{MachineId, UnitName};
use fleet_proto::v1::LogEntry;
use serde_json::{Map, Value};

/// The fields that can tie an entry to a unit. Those that a process cannot forge come first.
const UNIT_FIELDS: [&str; 7] = [
    "_SYSTEMD_USER_UNIT",
    "_SYSTEMD_UNIT",
    "UNIT",
    "USER_UNIT",
    "OBJECT_SYSTEMD_UNIT",
    "COREDUMP_UNIT",
    "_SYSTEMD_SLICE",
];
const OTHER_FIELDS: &str = "MESSAGE,PRIORITY,SYSLOG_IDENTIFIER,_COMM,_PID,_HOSTNAME";
const INFO_PRIORITY: u32 = 6;

/// Reads the entries of some units.
pub(super) struct EntryParser {
    /// Each unit, by every name that it has in the journal.
    units: BTreeMap<String, UnitName>,
    machine: MachineId,
    has_all_fields: bool,
}

impl EntryParser {
    pub fn new(units: &[UnitName], machine: MachineId, has_all_fields: bool) -> Self {
        let names = units.iter().flat_map(|unit| {
            [unit.in_systemd().to_string(), unit.validation_service()].map(|it| (it, unit.clone()))
        });
        Self { units: names.collect(), machine, has_all_fields }
    }

    /// The arguments that have journalctl print what [`Self::parse`] reads.
    pub fn arguments(&self) -> Vec<String> {
        let mut arguments = Vec::from(["--quiet", "--all", "--output=json"].map(String::from));
        if !self.has_all_fields {
            arguments.push(format!("--output-fields={OTHER_FIELDS},{}", UNIT_FIELDS.join(",")));
        }
        arguments.extend(self.units.keys().map(|name| format!("--unit={name}")));
        arguments
    }

    /// It gives no entry for one that is of none of the units.
    pub fn parse(&self, line: &[u8]) -> serde_json::Result<Option<LogEntry>> {
        let mut fields: Map<String, Value> = serde_json::from_slice(line)?;
        let text = |name: &str| fields.get(name).and_then(Value::as_str);
        let unit = UNIT_FIELDS.iter().find_map(|field| self.units.get(text(field)?));
        let Some(unit) = unit else { return Ok(None) };

        let program = text("SYSLOG_IDENTIFIER").or(text("_COMM")).unwrap_or("unknown");
        let mut entry = LogEntry {
            time: text("__REALTIME_TIMESTAMP").and_then(|it| it.parse().ok()).unwrap_or_default(),
            unit: unit.to_string(),
            machine: self.machine.to_string(),
            hostname: text("_HOSTNAME").unwrap_or_default().into(),
            source: text("_PID").map_or(program.into(), |pid| format!("{program}[{pid}]")),
            priority: text("PRIORITY").and_then(|it| it.parse().ok()).unwrap_or(INFO_PRIORITY),
            message: fields.get("MESSAGE").map(bytes_of).unwrap_or_default(),
            json: String::new(),
        };
        if self.has_all_fields {
            fields.insert("FLEET_UNIT".into(), entry.unit.as_str().into());
            fields.insert("FLEET_MACHINE".into(), entry.machine.as_str().into());
            entry.json = Value::Object(fields).to_string();
        }
        Ok(Some(entry))
    }
}

/// journalctl gives what is not printable as an array of bytes, and a repeated field as an array too.
fn bytes_of(value: &Value) -> Vec<u8> {
    match value {
        Value::String(text) => text.clone().into_bytes(),
        Value::Array(parts) => parts.iter().flat_map(bytes_of).collect(),
        Value::Number(byte) => Vec::from_iter(byte.as_u64().and_then(|it| it.try_into().ok())),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_belongs_to_the_unit_that_wrote_it_whatever_it_claims() {
        let units = ["web.container", "db.service"].map(|name| name.parse().unwrap());
        let parser = EntryParser::new(&units, "m1".parse().unwrap(), false);
        let parse = |line: &str| parser.parse(line.as_bytes()).unwrap();

        let forged = r#"{"_SYSTEMD_UNIT":"web.service","UNIT":"db.service","MESSAGE":[255,65]}"#;
        let entry = parse(forged).unwrap();
        assert_eq!((&*entry.unit, &*entry.message), ("web.container", &[255, 65][..]));
        let by_systemd =
            r#"{"_SYSTEMD_UNIT":"init.scope","UNIT":"db.service","_COMM":"a","_PID":"1"}"#;
        let entry = parse(by_systemd).unwrap();
        assert_eq!((&*entry.unit, &*entry.source), ("db.service", "a[1]"));
        assert_eq!(parse(r#"{"_SYSTEMD_UNIT":"ssh.service"}"#), None);
    }
}
