//! Reads an artifact into a tree, by how it is packed.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use fleet_model::{Artifact, Compression, Packing};
use tar::EntryType;

use crate::error::FetchError;
use crate::tree::{Tree, bad_entry};

const BUFFER_BYTES: usize = 256 * 1024;
/// This is enough for `xz -9`, and keeps a forged header from asking for gigabytes.
const MAX_XZ_MEMORY: u64 = 128 << 20;
const MAX_LINK_BYTES: u64 = 4096;
const ANY_EXECUTE_BIT: u32 = 0o111;

pub(crate) fn unpack(
    artifact: &Artifact,
    input: impl Read,
    tree: &mut Tree,
) -> Result<(), FetchError> {
    match artifact.packing() {
        Packing::None => tree.add_file(Path::new(artifact.name.as_str()), true, input).map(drop),
        Packing::Tar(compression) => unpack_tar(decompress(compression, input)?, tree),
        Packing::Zip => unpack_zip(input, tree),
    }
}

/// Parallel compressors write several streams in a row, which all count.
fn decompress<'a>(
    compression: Compression,
    input: impl Read + 'a,
) -> Result<Box<dyn Read + 'a>, FetchError> {
    let input = BufReader::with_capacity(BUFFER_BYTES, input);
    Ok(match compression {
        Compression::None => Box::new(input),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Compression::Zstd => {
            Box::new(zstd::Decoder::with_buffer(input).map_err(FetchError::of_archive)?)
        }
        Compression::Xz => {
            use liblzma::stream::{CONCATENATED, Stream};
            let stream = Stream::new_stream_decoder(MAX_XZ_MEMORY, CONCATENATED);
            let stream = stream.map_err(FetchError::of_archive)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
        }
    })
}

fn unpack_tar(input: impl Read, tree: &mut Tree) -> Result<(), FetchError> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(BUFFER_BYTES, input));
    for entry in archive.entries().map_err(FetchError::of_archive)? {
        let mut entry = entry.map_err(FetchError::of_archive)?;
        let name = entry.path().map_err(FetchError::of_archive)?.into_owned();
        let target =
            entry.link_name().map_err(FetchError::of_archive)?.unwrap_or_default().into_owned();
        let header = entry.header().clone();
        match header.entry_type() {
            EntryType::Directory => tree.add_folder(&name)?,
            EntryType::Symlink => tree.add_symlink(&name, &target)?,
            EntryType::Link => tree.add_hard_link(&name, &target)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = header.mode().map_err(FetchError::of_archive)?;
                let file = tree.add_file(&name, mode & ANY_EXECUTE_BIT != 0, &mut entry)?;
                // Web servers and Python go by a file's time, which is then the same on every host.
                let seconds = header.mtime().ok();
                if let Some(time) =
                    seconds.and_then(|it| UNIX_EPOCH.checked_add(Duration::from_secs(it)))
                {
                    file.set_modified(time).map_err(FetchError::of_disk)?;
                }
            }
            // `git archive` notes the commit in one of these.
            EntryType::XGlobalHeader => {}
            _ => return Err(bad_entry(&name, "is no file, folder or link")),
        }
    }
    Ok(())
}

/// A zip archive's index is at its end, so the whole is saved first, in a file with no name.
fn unpack_zip(input: impl Read, tree: &mut Tree) -> Result<(), FetchError> {
    let mut saved = tempfile::tempfile_in(tree.root()).map_err(FetchError::of_disk)?;
    tree.copy(input, &mut saved)?;
    tree.reset_bytes();

    let mut archive =
        zip::ZipArchive::new(BufReader::new(saved)).map_err(FetchError::of_archive)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(FetchError::of_archive)?;
        // Some programs on Windows write their own separator.
        let name = entry.name().map_err(FetchError::of_archive)?;
        let name = PathBuf::from(name.replace('\\', "/"));
        if entry.is_dir() {
            tree.add_folder(&name)?;
        } else if entry.is_symlink() {
            let target = std::io::read_to_string(entry.take(MAX_LINK_BYTES));
            tree.add_symlink(&name, Path::new(&target.map_err(FetchError::of_archive)?))?;
        } else {
            let is_executable = entry.unix_mode().is_some_and(|mode| mode & ANY_EXECUTE_BIT != 0);
            tree.add_file(&name, is_executable, &mut entry)?;
        }
    }
    Ok(())
}
