//! The one place where fleetctl writes to standard output and standard error.
#![allow(clippy::disallowed_methods, reason = "this is the module that the rule points to")]

use std::io::{self, ErrorKind, IsTerminal, Write};

use super::safe_text::SafeText;
use super::spinner::above_spinner;

/// Standard output or standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

/// Whether anyone still reads a stream. `head`, for one, leaves early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reader {
    Present,
    Gone,
}

/// What some bytes are for, which decides whether a pipe or a file gets them unchanged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// It is for people, who may well read it through `head` or `grep`, so it is always escaped.
    Report,
    /// It is to be saved or processed, as a unit file is, so only a terminal gets it escaped.
    Data,
    /// It comes from a program that the user has asked to drive the terminal, so it is never escaped.
    Interactive,
}

impl Stream {
    /// Whether it leads to a terminal.
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }

    /// Writes the text, with its colours if this stream shows any.
    pub fn write(self, text: &SafeText) -> Reader {
        if self.shows_colour() {
            self.write_unescaped(text.with_colours().as_bytes())
        } else {
            self.write_unescaped(text.without_colours().as_bytes())
        }
    }

    /// Writes bytes that came from elsewhere, and need not be UTF-8.
    pub fn relay(self, bytes: &[u8], content: Content) -> Reader {
        if content == Content::Interactive || (content == Content::Data && !self.is_terminal()) {
            return self.write_unescaped(bytes);
        }
        self.write(&String::from_utf8_lossy(bytes).as_ref().into())
    }

    /// Empties a terminal, and puts the cursor at its top.
    pub fn clear_screen(self) {
        self.write_unescaped(b"\x1b[H\x1b[J");
    }

    /// anstream has a rule of its own for this, but by that `CLICOLOR_FORCE` would put colours into
    /// the listings that scripts cut.
    fn shows_colour(self) -> bool {
        self.is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    fn write_unescaped(self, bytes: &[u8]) -> Reader {
        let result = above_spinner(|| match self {
            Self::Stdout => write_and_flush(io::stdout().lock(), bytes),
            Self::Stderr => write_and_flush(io::stderr().lock(), bytes),
        });
        match result {
            Ok(()) => Reader::Present,
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Reader::Gone,
            // A failure of standard error has nowhere to be reported.
            Err(_) if self == Self::Stderr => Reader::Gone,
            // Output that was cut short, as by a full disk, must not pass for the whole.
            Err(error) => {
                let message = format!("Error: cannot write the output: {error}\n");
                Self::Stderr.write(&message.as_str().into());
                std::process::exit(1);
            }
        }
    }
}

fn write_and_flush(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes)?;
    stream.flush()
}
