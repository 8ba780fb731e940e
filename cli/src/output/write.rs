//! Printing lines and files.
//!
//! A reader that has gone, as `head` does, is no reason to leave a command half done, so these
//! ignore that.

use std::fmt::Arguments;

use super::safe_text::SafeText;
use super::stream::{Content, Stream};

/// Like `println!`, with the text escaped.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::output::print_line($crate::output::Stream::Stdout, format_args!($($format)*))
    };
}

/// Like `eprintln!`, with the text escaped.
macro_rules! complain {
    ($($format:tt)*) => {
        $crate::output::print_line($crate::output::Stream::Stderr, format_args!($($format)*))
    };
}

pub(crate) use {complain, say};

/// Prints the text, escaped, and a line ending.
pub(crate) fn print_line(stream: Stream, text: Arguments) {
    stream.write(&format!("{text}\n").as_str().into());
}

/// Prints the text to standard output, and adds nothing.
pub(crate) fn print(text: impl Into<SafeText>) {
    Stream::Stdout.write(&text.into());
}

/// Prints a file's contents: exactly into a pipe or a file, and escaped on a terminal.
pub(crate) fn print_file(contents: &str) {
    Stream::Stdout.relay(contents.as_bytes(), Content::Data);
}
