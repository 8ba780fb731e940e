//! Passing on another program's output as it comes, escaped if need be.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::stream::{Content, Reader, Stream};

/// Copies until the program's output ends or our reader has gone.
///
/// It does not wait for whole lines, as sudo's prompt for a password is not one.
pub(crate) async fn copy(
    mut from: impl AsyncRead + Unpin,
    to: Stream,
    content: Content,
) -> std::io::Result<Reader> {
    const BUFFER_BYTES: usize = 16 * 1024;
    let mut pending = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut pending).await? > 0 {
        let ready = pending.len() - unfinished_bytes(&pending);
        if to.relay(&pending[..ready], content) == Reader::Gone {
            return Ok(Reader::Gone);
        }
        pending.drain(..ready);
    }
    Ok(to.relay(&pending, content))
}

/// How many bytes at the end may be the first part of a character, or of CR LF.
fn unfinished_bytes(bytes: &[u8]) -> usize {
    if bytes.ends_with(b"\r") {
        return 1;
    }
    bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_or_line_ending_that_is_cut_in_two_is_held_back() {
        assert_eq!(unfinished_bytes("a●".as_bytes()), 0);
        assert_eq!(unfinished_bytes(&"a●".as_bytes()[..3]), 2);
        assert_eq!(unfinished_bytes(b"a\r"), 1);
        assert_eq!(unfinished_bytes(b"a\r\n"), 0);
    }
}
