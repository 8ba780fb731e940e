//! The JSON in which the agent's state is stored: an object with a `format` number.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::disk::{DiskContext, DiskError, read_if_present, write_atomically};

/// The format that this daemon writes, and the newest that it reads.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

/// Reads a file. A missing file stands for the default value.
pub(super) fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T, DiskError> {
    match read_if_present(path)? {
        Some(text) => decode(&text).context("read", path),
        None => Ok(T::default()),
    }
}

/// Replaces a file that need not outlast a reboot.
pub(super) fn write(path: &Path, contents: &impl Serialize) -> Result<(), DiskError> {
    let bytes = encode(contents).context("write", path)?;
    write_atomically(path, &bytes)
}

/// Replaces a file that must outlast a power cut, and that only its owner may read.
pub(super) fn write_lasting(path: &Path, contents: &impl Serialize) -> Result<(), DiskError> {
    let write = || -> io::Result<()> {
        std::fs::create_dir_all(path.with_file_name(""))?;
        let mut file = AtomicWriteFile::options().mode(0o600).preserve_mode(false).open(path)?;
        file.write_all(&encode(contents)?)?;
        file.commit()
    };
    write().context("write", path)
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
