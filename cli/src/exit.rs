//! How a command ends.

use std::process::ExitCode;

/// The exit code of a command that has already printed all that it has to say.
///
/// A command that returns an error instead has that printed for it, and exits with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) struct Exit(pub u8);

impl Exit {
    /// It is done.
    pub const SUCCESS: Self = Self(0);
    /// It was refused, failed or timed out.
    pub const FAILURE: Self = Self(1);
    /// The command line is wrong.
    pub const USAGE: Self = Self(2);

    /// Success if the condition holds, and otherwise failure.
    pub fn success_if(condition: bool) -> Self {
        if condition { Self::SUCCESS } else { Self::FAILURE }
    }

    /// Whether the code is anything but 0.
    pub fn is_failure(self) -> bool {
        self != Self::SUCCESS
    }

    /// The first of the two that is a failure, or else success.
    pub fn and(self, other: Self) -> Self {
        if self.is_failure() { self } else { other }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}
