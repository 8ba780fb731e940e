//! Text that holds no escape codes but our own colours.

use anstyle::AnsiColor;
use fleet_model::printable;

/// The only kind of text that can be printed. Whatever is added to it is escaped.
///
/// It always has its colours. A stream that shows none takes them out as it prints.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct SafeText(String);

impl SafeText {
    /// Takes what a library has laid out and coloured. All that it was given must have been escaped.
    pub(super) fn from_escaped_input(text: String) -> Self {
        Self(text)
    }

    /// Adds the text, escaped.
    pub fn push(&mut self, text: &str) {
        self.0.push_str(&printable::text(text));
    }

    /// Adds the text, escaped and in a colour.
    pub fn push_coloured(&mut self, text: &str, colour: AnsiColor) {
        let style = colour.on_default();
        self.0.push_str(&format!("{style}{}{style:#}", printable::text(text)));
    }

    pub(super) fn with_colours(&self) -> &str {
        &self.0
    }

    pub(super) fn without_colours(&self) -> String {
        anstream::adapter::strip_str(&self.0).collect()
    }
}

impl From<&str> for SafeText {
    fn from(text: &str) -> Self {
        Self(printable::text(text).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_colours_are_escape_codes() {
        let mut text = SafeText::from("a\x1b[2J");
        text.push_coloured("\x1b[0mb", AnsiColor::Red);
        assert_eq!(text.with_colours(), "a\\u001b[2J\x1b[31m\\u001b[0mb\x1b[0m");
        assert_eq!(text.without_colours(), "a\\u001b[2J\\u001b[0mb");
    }

    #[test]
    fn taking_out_colours_takes_out_nothing_else() {
        let every_character: String = ('\0'..=char::MAX).chain(['\r', '\n']).collect();
        let text = SafeText::from(every_character.as_str());
        assert!(text.without_colours() == text.with_colours());
    }
}
