//! Downloads on one thread while unpacking on another, as `curl | tar` does.

use std::io::{self, PipeReader};
use std::path::Path;

use fleet_model::Artifact;
use nix::fcntl::{FcntlArg, fcntl};

use crate::download::{Progress, download};
use crate::error::FetchError;
use crate::tree::{Limits, Tree};
use crate::unpack::unpack;

const MAX_ENTRIES: u64 = 500_000;
/// With the default of 64 KiB, the two threads spend their time waking each other.
const PIPE_BYTES: i32 = 1 << 20;

/// Makes `folder`, with the artifact in it. The digest is known only at the end, so after an error
/// the caller must remove the folder unused.
pub(crate) fn fetch(
    artifact: &Artifact,
    authorization: Option<&str>,
    folder: &Path,
    on_progress: impl FnMut(Progress),
) -> Result<(), FetchError> {
    let mut tree =
        Tree::create(folder, Limits { bytes: artifact.max_bytes, entries: MAX_ENTRIES })?;
    let (reader, writer) = io::pipe().map_err(|error| FetchError::Process(error.to_string()))?;
    // A host may allow less. The pipe then works as it is, so a refusal needs no answer.
    fcntl(&writer, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES)).unwrap_or_default();
    let (downloaded, unpacked) = std::thread::scope(|scope| {
        let unpacking = scope.spawn(|| unpack_and_drain(artifact, reader, &mut tree));
        let downloaded =
            download(&artifact.url, authorization, artifact.max_bytes, writer, on_progress);
        let crashed = |_| Err(FetchError::BadArchive("the unpacker has crashed".into()));
        (downloaded, unpacking.join().unwrap_or_else(crashed))
    });

    // Each side's failure makes the other fail too, so the one that is the cause must be found.
    match (downloaded, unpacked) {
        (_, Err(error)) if error.is_of_disk() => Err(error),
        (Err(error), _) => Err(error),
        (Ok(digest), _) if digest != artifact.digest => Err(FetchError::WrongDigest(digest)),
        (Ok(_), unpacked) => unpacked,
    }
}

/// Reads to the end, so that the whole digest is known. An archive may end in padding, and what is no
/// archive at all is more likely the wrong file.
fn unpack_and_drain(
    artifact: &Artifact,
    mut input: PipeReader,
    tree: &mut Tree,
) -> Result<(), FetchError> {
    let outcome = unpack(artifact, &mut input, tree);
    if !outcome.as_ref().is_err_and(FetchError::is_of_disk) {
        io::copy(&mut input, &mut io::sink()).map_err(FetchError::of_disk)?;
    }
    outcome
}
