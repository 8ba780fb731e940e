//! The backup file: a line of JSON for its header, for each record, and for the checksum of those.

use std::collections::BTreeMap;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::codec::Damage;
use crate::key::Key;
use crate::records::Raw;
use crate::{ClusterId, Records};

/// The newest that this version reads, and the one that it writes.
const FORMAT: u32 = 1;

pub struct Backup {
    pub cluster: ClusterId,
    /// In seconds since 1970.
    pub created: u64,
    pub(crate) values: BTreeMap<Key, Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidBackup(String);

impl From<Damage> for InvalidBackup {
    fn from(Damage(cause): Damage) -> Self {
        Self(cause)
    }
}

#[derive(Deserialize)]
struct Version {
    #[serde(rename = "fleetBackup")]
    format: u32,
}

#[derive(Deserialize)]
struct Header {
    cluster: String,
    created: u64,
}

#[derive(Serialize, Deserialize)]
struct Line<T> {
    key: String,
    value: T,
}

/// The message under the key, if backups hold such records. Running daemons make the others again.
pub(crate) fn message_of(key: &Key) -> Option<&'static str> {
    Some(match key {
        Key::Text(_) => "fleet.records.Text",
        Key::Unit(_) => "fleet.records.Unit",
        Key::Global(_) | Key::Staged(..) => "fleet.records.Global",
        Key::Placement(_) => "fleet.records.Placement",
        Key::Assignment(..) => "fleet.records.Assignment",
        Key::Settings(_) => "fleet.records.MachineSettings",
        Key::Imported(_) => "fleet.records.Mark",
        Key::Credential(_) => "fleet.records.Credential",
        Key::Enrolment(_) => "fleet.records.Enrolment",
        Key::Revocation(_) => "fleet.records.Revocation",
        Key::Policy => "fleet.records.Policy",
        Key::Operation(_) => "fleet.v1.Operation",
        Key::Step(..) => "fleet.v1.Step",
        Key::Stack(_) => "fleet.v1.Stack",
        Key::Revision(..) => "fleet.v1.Revision",
        Key::Cluster
        | Key::Leader
        | Key::UnitWrites
        | Key::StackWrites
        | Key::Status(..)
        | Key::Presence(_)
        | Key::Roster(_)
        | Key::Lost(_)
        | Key::Fence(_)
        | Key::Vacancy(_)
        | Key::Trouble(_)
        | Key::Control(_)
        | Key::Events(_) => return None,
    })
}

struct Schema(DescriptorPool);

impl Schema {
    fn load() -> Result<Self, Damage> {
        Ok(Self(DescriptorPool::decode(fleet_proto::DESCRIPTORS)?))
    }

    fn of(&self, key: &Key) -> Result<MessageDescriptor, Damage> {
        Ok(message_of(key)
            .and_then(|name| self.0.get_message_by_name(name))
            .ok_or("no backup holds such a record")?)
    }

    fn write(&self, key: &Key, stored: &[u8]) -> Result<String, Damage> {
        let value = DynamicMessage::decode(self.of(key)?, stored)?;
        let size = value.encoded_len();
        // As a `Value` its maps are sorted, so that two backups can be compared.
        let line = serde_json::to_string(&Line {
            key: key.to_string(),
            value: serde_json::to_value(value)?,
        })?;
        // JSON leaves out the fields that this version does not know.
        if self.read(&line)?.1.len() != size {
            return Err("a newer fleetd has written it; ask that one".into());
        }
        Ok(line)
    }

    fn read(&self, line: &str) -> Result<(Key, Vec<u8>), Damage> {
        let Line::<Value> { key, value } = serde_json::from_str(line)?;
        let key =
            Key::parse(&key).ok_or_else(|| format!("{key:?} is no key that this fleetd knows"))?;
        let stored = DynamicMessage::deserialize(self.of(&key)?, value)?.encode_to_vec();
        Ok((key, stored))
    }
}

/// Line ends do not count, so a file survives a trip through Windows.
fn checksum<'a>(lines: impl IntoIterator<Item = &'a str>) -> Value {
    let hash = lines
        .into_iter()
        .fold(Sha256::new(), |hash, line| hash.chain_update(line).chain_update("\n"));
    json!({"sha256": hex::encode(hash.finalize())})
}

impl Backup {
    pub fn to_text(&self) -> Result<String, InvalidBackup> {
        self.records()?;
        let schema = Schema::load()?;
        let mut text = format!(
            "{}\n",
            json!({"fleetBackup": FORMAT, "cluster": self.cluster.0, "created": self.created})
        );
        for (key, stored) in &self.values {
            text += &schema.write(key, stored).map_err(|Damage(cause)| {
                InvalidBackup(format!("the record {key} cannot be saved: {cause}"))
            })?;
            text.push('\n');
        }
        text += &format!("{}\n", checksum(text.lines()));
        Ok(text)
    }

    pub fn parse(file: &[u8]) -> Result<Self, InvalidBackup> {
        let refuse = |cause: &str| InvalidBackup(cause.to_owned());
        let text = String::from_utf8_lossy(file);
        let lines: Vec<_> = text.trim_start_matches('\u{feff}').trim_end().lines().collect();
        let first = lines.first().copied().unwrap_or_default();
        let Version { format } = serde_json::from_str(first)
            .map_err(|_| refuse("it is not a file that `fleetctl backup` wrote"))?;
        if format > FORMAT {
            return Err(refuse(&format!(
                "it has format {format}, and this fleetd knows only up to {FORMAT}; upgrade it"
            )));
        }
        let is_whole = |(last, rest): &(&&str, &[&str])| {
            serde_json::from_str::<Value>(last)
                .is_ok_and(|sum| sum == checksum(rest.iter().copied()))
        };
        let (_, lines) = lines.split_last().filter(is_whole).ok_or_else(|| {
            refuse("it does not match its checksum, so it has been cut short or altered")
        })?;

        let Header { cluster, created } = serde_json::from_str(first).map_err(Damage::from)?;
        let schema = Schema::load()?;
        let values = lines.iter().zip(1..).skip(1).map(|(line, number)| {
            schema.read(line).map_err(|Damage(cause)| refuse(&format!("line {number}: {cause}")))
        });
        Ok(Self { cluster: ClusterId(cluster), created, values: values.collect::<Result<_, _>>()? })
    }

    /// It fails unless every record can be read, and every text that they name is there.
    pub fn records(&self) -> Result<Records, InvalidBackup> {
        let mut records = Records::default();
        for (key, value) in &self.values {
            records.absorb_raw(key.clone(), Some(Raw { value, ..Raw::default() }));
        }
        let missing = records.texts_in_use().find(|id| !records.texts.contains_key(id));
        let fault =
            records.damage().pop().or(missing.map(|id| format!("the text {id} is missing")));
        fault.map_or(Ok(records), |fault| Err(InvalidBackup(fault)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never write this file again: it stands for the backups that users have.
    const SAMPLE: &str = include_str!("../../tests/samples/backup-1.jsonl");

    fn refusal(text: &str) -> String {
        Backup::parse(text.as_bytes()).and_then(|backup| backup.records()).err().unwrap().0
    }

    /// The sample with other records, under a checksum that is right.
    fn resealed(change: impl Fn(&str) -> Option<String>) -> String {
        let mut lines: Vec<_> = SAMPLE.lines().filter_map(change).collect();
        lines.pop();
        format!("{}\n{}", lines.join("\n"), checksum(lines.iter().map(String::as_str)))
    }

    #[test]
    fn format_1_opens_whole_however_it_was_saved() {
        for text in [SAMPLE.to_owned(), format!("\u{feff}{}\r\n", SAMPLE.replace('\n', "\r\n"))] {
            let backup = Backup::parse(text.as_bytes()).unwrap();
            let records = backup.records().unwrap();
            let web = "web@1.service".parse().unwrap();
            assert_eq!(
                records.unit(&web).unwrap().unwrap().spec.file.text(),
                "[Service]\nExecStart=/bin/sleep infinity\n"
            );
            assert!(records.placement(&web).unwrap().machine().is_some());
            assert_eq!(
                (
                    records.stacks().count(),
                    records.operations().count(),
                    records.cordoned().count()
                ),
                (1, 1, 1)
            );
            assert_eq!(backup.values.len(), SAMPLE.lines().count() - 2);
            let parsed = |text: &str| {
                let lines = text.lines().filter(|line| line.starts_with("{\"key"));
                let mut lines: Vec<_> =
                    lines.map(|line| line.parse::<Value>().unwrap().to_string()).collect();
                lines.sort();
                lines
            };
            assert_eq!(parsed(&backup.to_text().unwrap()), parsed(SAMPLE));
        }
    }

    #[test]
    fn a_file_that_is_not_whole_is_refused_with_the_cause() {
        for (text, cause) in [
            (String::new(), "not a file that"),
            ("{\"machines\": []}".into(), "not a file that"),
            ("{\"fleetBackup\": 2}".into(), "upgrade it"),
            (SAMPLE.lines().next().unwrap().into(), "checksum"),
            (SAMPLE[..SAMPLE.len() / 2].into(), "checksum"),
            (SAMPLE.replacen("sleep", "slurp", 1), "checksum"),
            (resealed(|line| Some(line.replace("sleep", "slurp"))), "does not match its checksum"),
            (resealed(|line| (!line.contains("\"text/")).then(|| line.into())), "is missing"),
            (resealed(|line| Some(line.replace("\"policy\",", "\"leader\","))), "no backup holds"),
            (resealed(|line| Some(line.replace("\"cordoned\"", "\"novel\""))), "novel"),
        ] {
            let refusal = refusal(&text);
            assert!(refusal.contains(cause), "{cause}: {refusal}");
        }
    }

    #[test]
    fn a_record_with_a_field_from_a_newer_version_is_not_saved_in_part() {
        let mut backup = Backup::parse(SAMPLE.as_bytes()).unwrap();
        const FIELD_15_IS_1: [u8; 2] = [15 << 3, 1];
        backup.values.get_mut(&Key::Policy).unwrap().extend(FIELD_15_IS_1);
        assert!(backup.to_text().unwrap_err().0.contains("a newer fleetd"));
    }
}
