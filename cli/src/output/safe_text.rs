//! Text that holds no escape codes but our own colours.

use std::fmt::Arguments;

use clap::builder::styling::AnsiColor;
use fleet_model::printable;

/// The only kind of text that can be printed. Whatever is added to it is escaped.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct SafeText(String);

impl SafeText {
    /// Takes what a library has laid out and coloured. All that it was given must have been escaped.
    pub(super) fn from_escaped_input(text: String) -> Self {
        Self(text)
    }

    pub fn push(&mut self, text: &str) {
        self.0.push_str(&printable::text(text));
    }

    pub fn push_coloured(&mut self, text: &str, colour: Option<AnsiColor>) {
        let Some(colour) = colour else { return self.push(text) };
        let style = colour.on_default();
        self.0.push_str(&format!("{style}{}{style:#}", printable::text(text)));
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for SafeText {
    fn from(text: &str) -> Self {
        Self(printable::text(text).into_owned())
    }
}

impl From<Arguments<'_>> for SafeText {
    fn from(text: Arguments) -> Self {
        text.to_string().as_str().into()
    }
}
