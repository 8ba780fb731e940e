//! The JSON in which the agent's state is stored: an object with a `format` number.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::disk::{DiskContext, DiskError, read_if_present, write_atomically, write_durably};

/// The format that this daemon writes, and the newest that it reads.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

/// Reads a file. A missing file stands for the default value.
pub(crate) fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T, DiskError> {
    match read_if_present(path)? {
        Some(text) => decode(&text).context("read", path),
        None => Ok(T::default()),
    }
}

/// Replaces a file that need not outlast a reboot.
pub(crate) fn write(path: &Path, contents: &impl Serialize) -> Result<(), DiskError> {
    let bytes = encode(contents).context("write", path)?;
    write_atomically(path, &bytes)
}

/// Replaces a file that must outlast a power cut, and that only its owner may read.
pub(crate) fn write_lasting(path: &Path, contents: &impl Serialize) -> Result<(), DiskError> {
    write_durably(path, &encode(contents).context("write", path)?)
}

/// The bytes that a file with these contents holds.
fn encode(contents: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { format: FORMAT, contents })?)
}

fn decode<T: DeserializeOwned>(text: &str) -> io::Result<T> {
    let Versioned { format, contents } = serde_json::from_str(text)?;
    if format > FORMAT {
        return Err(io::Error::other(format!("format {format} is new")));
    }
    Ok(contents)
}
