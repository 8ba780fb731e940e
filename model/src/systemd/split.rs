//! Splits a value into words, as systemd does for lists and commands.

use crate::unit_file::BLANKS;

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
    /// Whether it is written with no quote and no `\`.
    pub is_bare: bool,
    /// Whether it holds an escape that C does not have. The `\` of such an escape stays.
    pub has_unknown_escape: bool,
}

/// A value's words.
#[derive(Default)]
pub(super) struct Words {
    /// Those before any quote that is left open.
    pub complete: Vec<Word>,
    pub has_open_quote: bool,
}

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
        word.is_bare &= !matches!(c, '\\' | '"' | '\'');
        match open_quote {
            _ if c == '\\' && backslash == Backslash::Quotes => word.text.extend(chars.next()),
            _ if c == '\\' => match unescape(chars.as_str()) {
                Some((meant, after)) => {
                    word.text.push(meant);
                    chars = after.chars();
                }
                None => {
                    word.has_unknown_escape = true;
                    word.text.push(c);
                    word.text.extend(chars.next());
                }
            },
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
    let code = |start: usize, digits: usize, radix| {
        let (number, rest) = text[start..].split_at_checked(digits)?;
        let number = Some(number).filter(|number| number.chars().all(|c| c.is_digit(radix)))?;
        let code = u32::from_str_radix(number, radix).ok().filter(|&code| code != 0)?;
        Some((char::from_u32(code)?, rest))
    };
    let meant = match text.chars().next()? {
        'x' => return code(1, 2, 16),
        'u' => return code(1, 4, 16),
        'U' => return code(1, 8, 16),
        '0'..='3' => return code(0, 3, 8),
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
