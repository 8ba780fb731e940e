//! Has the kernel write an artifact to the disk a little at a time.
//!
//! To flush a gigabyte at once keeps the disk busy for seconds. Every database on it, and etcd, would
//! wait that long for each commit.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use walkdir::WalkDir;

/// These make 80 MiB a second, which a spinning disk keeps up with.
const PIECE_BYTES: i64 = 4 << 20;
const PAUSE: Duration = Duration::from_millis(50);

/// Begins the write of every file in the folder, so that a flush then has little to do. This blocks.
pub fn write_back_slowly(folder: &Path) -> io::Result<()> {
    let mut bytes_since_pause = 0;
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        let file = File::open(entry.path())?;
        let size = i64::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
        for offset in (0..size).step_by(PIECE_BYTES as usize) {
            // Linux answers this advice by writing out the pages that are dirty.
            posix_fadvise(&file, offset, PIECE_BYTES, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
            bytes_since_pause += PIECE_BYTES.min(size - offset);
            if bytes_since_pause >= PIECE_BYTES {
                bytes_since_pause = 0;
                std::thread::sleep(PAUSE);
            }
        }
    }
    Ok(())
}
