//! Makes any text safe to show on a terminal.
//!
//! A character that a terminal would act on is written out, as in `\u001b`. That is also how JSON
//! spells it, so escaping a JSON document leaves it valid and its meaning the same.

use std::borrow::Cow;

/// Escapes the text, and keeps its tabs and line endings.
pub fn text(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        // Any other carriage return would let later text overwrite the line.
        let ends_a_line = character == '\r' && characters.peek() == Some(&'\n');
        if is_unsafe(character) && !ends_a_line {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// Escapes the text, and turns its tabs and line endings into blanks, as a table's cell needs.
pub fn line(line: &str) -> String {
    let on_one_line = line.replace(['\t', '\r', '\n'], " ");
    text(&on_one_line).into_owned()
}

/// Whether a terminal would act on the character, or let it disguise other text.
fn is_unsafe(character: char) -> bool {
    match character {
        '\t' | '\n' => false,
        // These change the direction of text, so that it reads as something else.
        '\u{061c}' | '\u{200e}' | '\u{200f}' => true,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        // These are Unicode's line and paragraph separators.
        '\u{2028}' | '\u{2029}' => true,
        // This covers C0, DEL and C1.
        _ => character.is_control(),
    }
}

/// The program of a command line, for where any role reads it. There is none if the first word is not
/// a plain path, as it may then set a variable to a password.
pub fn program(command: &str) -> Option<&str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-[".contains(c);
    command.split_whitespace().next().filter(|word| word.chars().all(is_plain))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_a_terminal_acts_on_is_written_out() {
        assert_eq!(
            text("\x1b[2J\x07\x7f\u{9b}\u{202e}a\rb"),
            r"\u001b[2J\u0007\u007f\u009b\u202ea\u000db"
        );
        assert_eq!(line("a\tb\n\x1b"), r"a b \u001b");
    }

    #[test]
    fn ordinary_text_is_kept() {
        let ordinary = "é\t日本 שלום 👩\u{200d}💻 \\x2d\r\n\n";
        assert_eq!(text(ordinary), ordinary);
    }

    proptest! {
        #[test]
        fn json_keeps_its_meaning(value in "[\\x00-\\xa0\u{2020}-\u{2070}]*") {
            let json = serde_json::to_string(&value).unwrap();
            let safe = text(&json);
            prop_assert!(!safe.contains(is_unsafe));
            prop_assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), value);
        }
    }
}
