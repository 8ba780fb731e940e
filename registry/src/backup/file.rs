//! The backup file. It has one line of JSON for its header, one for each record, and one for the
//! checksum of those lines.

use std::collections::BTreeMap;

use fleet_link::ClusterId;
use fleet_model::{Credential, CredentialName, MachineId, SealedValue, TextId, ValueId};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::kinds::credential::CredentialRecord;
use crate::kinds::enrolment::EnrolmentRecord;
use crate::kinds::file::FileRecord;
use crate::kinds::secret_value::SecretValueRecord;
use crate::kinds::text::TextRecord;
use crate::records::Records;
use crate::schema::catalog::kind_of;
use crate::schema::key::Key;
use crate::schema::kind::Kind;
use crate::schema::table::RawRecord;

/// The newest format that this version reads, and the one that it writes.
const FORMAT: u32 = 1;

/// The records of one moment that running daemons could not write again.
pub struct Backup {
    pub cluster: ClusterId,
    /// When it was taken, in seconds since 1970.
    pub created: u64,
    /// Each record's bytes, as etcd stores them.
    pub(crate) values: BTreeMap<Key, Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidBackup {
    #[error("it is not a file that `fleetctl backup` wrote")]
    NotABackup,
    #[error("it has format {0}, and this fleetd knows only up to {FORMAT}; upgrade it")]
    NewerFormat(u32),
    #[error("it does not match its checksum, so it has been cut short or altered")]
    Checksum,
    #[error(transparent)]
    BadHeader(serde_json::Error),
    #[error("line {number}: {cause}")]
    BadLine { number: usize, cause: InvalidRecord },
    #[error("the record {key} cannot be saved: {cause}")]
    Unsavable { key: String, cause: InvalidRecord },
    /// It holds the line that [`Records::damage`] gives.
    #[error("{0}")]
    Damaged(String),
    #[error("the text {0} is missing")]
    MissingText(TextId),
    #[error("the record {0} is missing")]
    MissingInput(String),
    #[error(transparent)]
    Descriptors(#[from] prost_reflect::DescriptorError),
}

/// Why one record cannot be turned into a line, or a line into a record.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRecord {
    #[error("{0:?} is no key that this fleetd knows")]
    UnknownKey(String),
    #[error("no backup holds such a record")]
    NotBackedUp,
    #[error("a newer fleetd has written it; ask that one")]
    UnknownField,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
}

/// The part of the first line that every format has.
#[derive(Deserialize)]
struct Signature {
    #[serde(rename = "fleetBackup")]
    format: u32,
}

#[derive(Deserialize)]
struct Header {
    cluster: String,
    created: u64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    key: String,
    value: Value,
}

/// Translates between stored bytes and JSON, by the definitions in the `.proto` files.
struct Messages(DescriptorPool);

impl Messages {
    fn load() -> Result<Self, InvalidBackup> {
        Ok(Self(DescriptorPool::decode(fleet_proto::DESCRIPTORS)?))
    }

    fn at(&self, path: &str) -> Result<MessageDescriptor, InvalidRecord> {
        let kind = kind_of(path).ok_or_else(|| InvalidRecord::UnknownKey(path.to_owned()))?;
        let message = kind.backup.message().and_then(|name| self.0.get_message_by_name(name));
        message.ok_or(InvalidRecord::NotBackedUp)
    }

    fn to_line(&self, key: &Key, bytes: &[u8]) -> Result<String, InvalidRecord> {
        let message = DynamicMessage::decode(self.at(key.path())?, bytes)?;
        let size = message.encoded_len();
        // A `Value` has its maps sorted, so that two backups can be compared.
        let value = serde_json::to_value(message)?;
        let line = serde_json::to_string(&Line { key: key.to_string(), value })?;
        // JSON leaves out the fields that this version does not know, and they must not be lost.
        let (_, read_back) = self.to_record(&line)?;
        if read_back.len() == size { Ok(line) } else { Err(InvalidRecord::UnknownField) }
    }

    fn to_record(&self, line: &str) -> Result<(Key, Vec<u8>), InvalidRecord> {
        let Line { key, value } = serde_json::from_str(line)?;
        let bytes = DynamicMessage::deserialize(self.at(&key)?, value)?.encode_to_vec();
        Ok((Key::new(key), bytes))
    }
}

/// Line ends do not count, so a file survives a trip through Windows.
fn checksum<'a>(lines: impl IntoIterator<Item = &'a str>) -> Value {
    let mut hash = Sha256::new();
    for line in lines {
        hash.update(line);
        hash.update("\n");
    }
    json!({"sha256": hex::encode(hash.finalize())})
}

impl Backup {
    /// The file's text. It fails rather than write a backup that could not be restored.
    pub fn to_text(&self) -> Result<String, InvalidBackup> {
        self.records()?;
        let messages = Messages::load()?;
        let header =
            json!({"fleetBackup": FORMAT, "cluster": self.cluster.0, "created": self.created});
        let mut text = format!("{header}\n");
        for (key, bytes) in &self.values {
            let unsavable = |cause| InvalidBackup::Unsavable { key: key.to_string(), cause };
            text += &messages.to_line(key, bytes).map_err(unsavable)?;
            text.push('\n');
        }
        text += &format!("{}\n", checksum(text.lines()));
        Ok(text)
    }

    pub fn parse(file: &[u8]) -> Result<Self, InvalidBackup> {
        let text = String::from_utf8_lossy(file);
        let mut lines: Vec<_> = text.trim_start_matches('\u{feff}').trim_end().lines().collect();
        let first = lines.first().copied().unwrap_or_default();
        let Signature { format } =
            serde_json::from_str(first).map_err(|_| InvalidBackup::NotABackup)?;
        if format > FORMAT {
            return Err(InvalidBackup::NewerFormat(format));
        }
        let stated = lines.pop().and_then(|last| serde_json::from_str::<Value>(last).ok());
        if stated != Some(checksum(lines.iter().copied())) {
            return Err(InvalidBackup::Checksum);
        }

        let Header { cluster, created } =
            serde_json::from_str(first).map_err(InvalidBackup::BadHeader)?;
        let messages = Messages::load()?;
        let mut values = BTreeMap::new();
        for (number, line) in (1..).zip(lines).skip(1) {
            let bad_line = |cause| InvalidBackup::BadLine { number, cause };
            let (key, bytes) = messages.to_record(line).map_err(bad_line)?;
            values.insert(key, bytes);
        }
        Ok(Self { cluster: ClusterId(cluster), created, values })
    }

    /// It fails unless every record can be read, and every text, file and value that they name is there.
    pub fn records(&self) -> Result<Records, InvalidBackup> {
        let mut records = Records::default();
        for (key, bytes) in &self.values {
            records.insert(key.path(), RawRecord { bytes, ..RawRecord::default() });
        }
        if let Some(damage) = records.damage().pop() {
            return Err(InvalidBackup::Damaged(damage));
        }
        let missing = records.texts_in_use().find(|id| !records.table::<TextRecord>().exists(id));
        if let Some(id) = missing {
            return Err(InvalidBackup::MissingText(id));
        }
        let files = records.files_in_use().into_iter().map(|digest| FileRecord::key(&digest));
        let values = records.values_in_use().into_iter().map(|id| SecretValueRecord::key(&id));
        match files.chain(values).find(|key| !self.values.contains_key(key)) {
            Some(key) => Err(InvalidBackup::MissingInput(key.to_string())),
            None => Ok(records),
        }
    }

    /// The values of its secrets, as they are encrypted.
    pub fn sealed_values(&self) -> impl Iterator<Item = (ValueId, SealedValue)> {
        self.values.iter().filter_map(|(key, bytes)| {
            let id = SecretValueRecord::id_in(key.path())?;
            let sealed = SecretValueRecord::decode(&id, bytes).ok()?;
            Some((id, sealed))
        })
    }

    /// For a restore, which must not bring back access that has been taken away since.
    pub fn remove_credential(&mut self, name: &CredentialName) {
        self.values.remove(&CredentialRecord::key(name));
    }

    pub fn set_credential(&mut self, name: &CredentialName, credential: &Credential) {
        self.values.insert(CredentialRecord::key(name), CredentialRecord::encode(credential));
    }

    pub fn remove_enrolment(&mut self, machine: &MachineId) {
        self.values.remove(&EnrolmentRecord::key(machine));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never write this file again: it stands for the backups that users have.
    const SAMPLE: &str = include_str!("../../../tests/samples/backup-1.jsonl");

    fn refusal(text: &str) -> String {
        Backup::parse(text.as_bytes())
            .and_then(|backup| backup.records())
            .err()
            .unwrap()
            .to_string()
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
        backup.values.get_mut(&Key::new("policy")).unwrap().extend(FIELD_15_IS_1);
        assert!(backup.to_text().unwrap_err().to_string().contains("a newer fleetd"));
    }
}
