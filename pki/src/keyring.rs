//! The keys that encrypt secrets, and the file that holds them.
//!
//! A value is encrypted with the newest key. Older keys stay in the file, because they open older
//! backups. Keys are only ever added, so two hosts agree once each has merged in the other's.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::UNIX_EPOCH;

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use fleet_model::{ContentDigest, SealedValue, SecretValue};

use crate::error::{Error, KeyringError};
use crate::files::{PRIVATE, read_if_present, write_atomically};

/// Each line is this, the time at which the key was made, a colon, and the key in hexadecimal.
const LINE_PREFIX: &str = "fleet-secret-key:";
const KEY_BYTES: usize = 32;
const ID_CHARS: usize = 12;

/// Any number of keys. It cannot be printed by accident.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Keyring(BTreeSet<Key>);

/// Keys sort from oldest to newest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// This is in seconds since 1970.
    created: u64,
    bytes: [u8; KEY_BYTES],
}

impl Key {
    fn id(&self) -> String {
        let digest = ContentDigest::of_bytes(&[LINE_PREFIX.as_bytes(), &self.bytes].concat());
        digest.to_string()[..ID_CHARS].to_owned()
    }

    fn cipher(&self) -> Result<RandomizedNonceKey, aws_lc_rs::error::Unspecified> {
        RandomizedNonceKey::new(&AES_256_GCM, &self.bytes)
    }

    fn parse(line: &str) -> Option<Self> {
        let (created, digits) = line.strip_prefix(LINE_PREFIX)?.split_once(':')?;
        let mut bytes = [0; KEY_BYTES];
        hex::decode_to_slice(digits, &mut bytes).ok()?;
        Some(Self { created: created.parse().ok()?, bytes })
    }
}

impl Keyring {
    /// Reads a key file. If there is none, there are no keys.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = read_if_present(path)?.unwrap_or_default();
        text.parse().map_err(|cause| Error::Keyring { path: path.into(), cause })
    }

    /// Replaces a key file, which only its owner may read.
    pub fn store(&self, path: &Path) -> Result<(), Error> {
        write_atomically(path, &self.expose(), PRIVATE)
    }

    /// The text of a key file.
    pub fn expose(&self) -> String {
        let line = |key: &Key| format!("{LINE_PREFIX}{}:{}\n", key.created, hex::encode(key.bytes));
        self.0.iter().map(line).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a random key, which is the newest whatever the clock says.
    pub fn add_new_key(&mut self) -> Result<(), KeyringError> {
        let mut bytes = [0; KEY_BYTES];
        aws_lc_rs::rand::fill(&mut bytes).map_err(|_| KeyringError::NoRandomness)?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let after_newest = self.0.last().map_or(0, |key| key.created.saturating_add(1));
        self.0.insert(Key { created: now.max(after_newest), bytes });
        Ok(())
    }

    /// Adds all of another keyring's keys.
    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// The ID of the key that [`Self::seal`] uses. An ID says nothing of its key.
    pub fn newest_id(&self) -> Option<String> {
        self.0.last().map(Key::id)
    }

    /// Whether it has the key of that value.
    pub fn can_open(&self, sealed: &SealedValue) -> bool {
        self.0.iter().any(|key| key.id() == sealed.key)
    }

    /// Encrypts a value. It opens only under the same `label`, so whoever can write to etcd cannot
    /// pass one secret off as another.
    pub fn seal(
        &self,
        label: impl fmt::Display,
        value: &SecretValue,
    ) -> Result<SealedValue, KeyringError> {
        let key = self.0.last().ok_or(KeyringError::Empty)?;
        let mut ciphertext = value.expose().to_vec();
        let aad = Aad::from(label.to_string());
        let sealed = key.cipher().and_then(|it| it.seal_in_place_append_tag(aad, &mut ciphertext));
        let nonce = sealed.map_err(|_| KeyringError::NoRandomness)?;
        Ok(SealedValue { key: key.id(), nonce: nonce.as_ref().to_vec(), ciphertext })
    }

    /// The reverse of [`Self::seal`].
    pub fn open(
        &self,
        label: impl fmt::Display,
        sealed: &SealedValue,
    ) -> Result<SecretValue, KeyringError> {
        let key = self.0.iter().find(|key| key.id() == sealed.key);
        let key = key.ok_or_else(|| KeyringError::UnknownKey(sealed.key.clone()))?;
        let mut buffer = sealed.ciphertext.clone();
        let opened = Nonce::try_assume_unique_for_key(&sealed.nonce).and_then(|nonce| {
            key.cipher()?.open_in_place(nonce, Aad::from(label.to_string()), &mut buffer)
        });
        Ok(SecretValue::new(&*opened.map_err(|_| KeyringError::Forged)?))
    }
}

impl FromStr for Keyring {
    type Err = KeyringError;

    /// The file may have been through an editor or a password manager.
    fn from_str(text: &str) -> Result<Self, KeyringError> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let keys =
            lines.map(|(number, line)| Key::parse(line).ok_or(KeyringError::BadLine(number)));
        keys.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyring() -> Keyring {
        let mut keyring = Keyring::default();
        keyring.add_new_key().unwrap();
        keyring
    }

    #[test]
    fn a_value_opens_only_with_its_key_and_under_its_name() {
        let value = SecretValue::new(*b"hunter2");
        let keys = keyring();
        let sealed = keys.seal("db/1", &value).unwrap();
        assert_eq!(keys.open("db/1", &sealed).unwrap(), value);
        assert!(matches!(keys.open("mail/1", &sealed), Err(KeyringError::Forged)));
        assert!(matches!(keyring().open("db/1", &sealed), Err(KeyringError::UnknownKey(_))));
    }

    #[test]
    fn a_new_key_seals_and_the_old_one_still_opens() {
        let value = SecretValue::new(*b"hunter2");
        let mut keys = keyring();
        let old = keys.seal("db/1", &value).unwrap();
        keys.add_new_key().unwrap();
        assert_ne!(keys.seal("db/1", &value).unwrap().key, old.key);
        assert_eq!(keys.open("db/1", &old).unwrap(), value);
    }

    #[test]
    fn a_file_means_the_same_after_a_trip_through_an_editor() {
        let keys = keyring();
        let saved = format!("\u{feff}# production\r\n\r\n  {} \r\n", keys.expose().trim());
        assert!(saved.parse::<Keyring>().unwrap() == keys);
        assert!(matches!("\nhunter2".parse::<Keyring>(), Err(KeyringError::BadLine(2))));
    }

    /// What one release has sealed must open in every later one.
    #[test]
    fn the_stored_format_opens() {
        let keys: Keyring = format!("fleet-secret-key:1:{}", "07".repeat(32)).parse().unwrap();
        let sealed = SealedValue {
            key: "93086a5d1563".into(),
            nonce: vec![9; 12],
            ciphertext: hex::decode("4ff0eae0db82f326b8341f7496145ac6c6d921e7224b3b").unwrap(),
        };
        assert_eq!(keys.open("db/1", &sealed).unwrap().expose(), b"hunter2");
    }
}
