//! The one place where fleetctl writes to standard output and standard error.
#![allow(clippy::disallowed_methods, reason = "this is the module that the rule points to")]

use std::io::{ErrorKind, IsTerminal, Write};

use clap::builder::styling::AnsiColor;

use super::complain;
use super::safe_text::SafeText;
use super::terminal::above_spinner;

#[derive(Clone, Copy, PartialEq, Eq)]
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
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => std::io::stdout().is_terminal(),
            Self::Stderr => std::io::stderr().is_terminal(),
        }
    }

    pub fn has_colour(self) -> bool {
        self.is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    /// That colour, if this stream shows any.
    pub fn colour(self, colour: AnsiColor) -> Option<AnsiColor> {
        self.has_colour().then_some(colour)
    }

    pub fn write(self, text: &SafeText) -> Reader {
        self.write_unescaped(text.as_str().as_bytes())
    }

    /// Writes bytes that came from elsewhere, and need not be UTF-8.
    pub fn relay(self, bytes: &[u8], content: Content) -> Reader {
        if content == Content::Data && !self.is_terminal() {
            return self.write_unescaped(bytes);
        }
        self.write(&String::from_utf8_lossy(bytes).as_ref().into())
    }

    fn write_unescaped(self, bytes: &[u8]) -> Reader {
        let write = |to: &mut dyn Write| to.write_all(bytes).and_then(|()| to.flush());
        let outcome = above_spinner(|| match self {
            Self::Stdout => write(&mut std::io::stdout().lock()),
            Self::Stderr => write(&mut std::io::stderr().lock()),
        });
        match outcome {
            Ok(()) => Reader::Present,
            // A failure of standard error has nowhere to be reported.
            Err(error) if self == Self::Stderr || error.kind() == ErrorKind::BrokenPipe => {
                Reader::Gone
            }
            Err(error) => {
                complain!("Error: cannot write the output: {error}");
                std::process::exit(1);
            }
        }
    }
}
