//! Splits a value into words, as systemd does for lists and commands.

use std::str::Chars;

use crate::text::words::BLANKS;

/// What a `\` does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backslash {
    /// It makes the next character plain text.
    Quotes,
    /// It starts one of C's escapes, such as `\n` or `\x2d`.
    Escapes,
}

/// One word, without its quotes.
#[derive(Default)]
pub(super) struct Word {
    pub text: String,
    /// It is written with no quote and no `\`.
    pub is_bare: bool,
    /// It holds an escape that C does not have. The `\` of such an escape stays.
    pub has_unknown_escape: bool,
}

impl Word {
    /// Takes what follows a `\` from `chars`, and adds what that stands for.
    fn push_escaped(&mut self, chars: &mut Chars, backslash: Backslash) {
        if backslash == Backslash::Escapes {
            if let Some((meant, rest)) = unescape(chars.as_str()) {
                self.text.push(meant);
                *chars = rest.chars();
                return;
            }
            self.has_unknown_escape = true;
            self.text.push('\\');
        }
        if let Some(plain) = chars.next() {
            self.text.push(plain);
        }
    }
}

/// A value's words.
#[derive(Default)]
pub(super) struct Words {
    /// These are the words before any quote that is left open.
    pub complete: Vec<Word>,
    pub has_open_quote: bool,
}

/// Splits a value at the blanks that are outside quotes.
pub(super) fn split(value: &str, backslash: Backslash) -> Words {
    let mut words = Words::default();
    let mut rest = value.trim_start_matches(BLANKS);
    while !rest.is_empty() {
        let Some((word, after)) = first_word(rest, backslash) else {
            words.has_open_quote = true;
            break;
        };
        words.complete.push(word);
        rest = after.trim_start_matches(BLANKS);
    }
    words
}

/// The word and what follows it, or `None` if a quote is left open.
fn first_word(text: &str, backslash: Backslash) -> Option<(Word, &str)> {
    let mut word = Word { is_bare: true, ..Word::default() };
    let mut open_quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if matches!(c, '\\' | '"' | '\'') {
            word.is_bare = false;
        }
        match open_quote {
            _ if c == '\\' => word.push_escaped(&mut chars, backslash),
            Some(quote) if c == quote => open_quote = None,
            None if matches!(c, '"' | '\'') => open_quote = Some(c),
            None if BLANKS.contains(&c) => break,
            _ => word.text.push(c),
        }
    }
    open_quote.is_none().then_some((word, chars.as_str()))
}

/// Given the text after a `\`, the character that it stands for and the rest of the text.
fn unescape(text: &str) -> Option<(char, &str)> {
    let meant = match text.chars().next()? {
        'x' => return character_by_code(&text[1..], 2, 16),
        'u' => return character_by_code(&text[1..], 4, 16),
        'U' => return character_by_code(&text[1..], 8, 16),
        '0'..='3' => return character_by_code(text, 3, 8),
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        's' => ' ',
        itself @ ('\\' | '"' | '\'') => itself,
        _ => return None,
    };
    Some((meant, &text[1..]))
}

/// The character whose code the text starts with, and the rest of the text. NUL is not allowed.
fn character_by_code(text: &str, digits: usize, radix: u32) -> Option<(char, &str)> {
    let (number, rest) = text.split_at_checked(digits)?;
    if !number.chars().all(|c| c.is_digit(radix)) {
        return None;
    }
    let code = u32::from_str_radix(number, radix).ok()?;
    if code == 0 {
        return None;
    }
    Some((char::from_u32(code)?, rest))
}
