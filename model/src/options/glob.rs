//! The patterns of `Conflicts=` and `Replaces=`.
//!
//! They follow Go's `path.Match`, as fleet's did. Rust's glob crates differ from it: they negate
//! with `!`, and give `{a,b}` and `**` a meaning.
//!
//! Unlike in Go, `\x2d` matches itself, because that is how systemd escapes a byte in a name.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::{Chars, FromStr};

use crate::name::UnitName;

/// A pattern that matches whole unit names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Glob {
    pattern: String,
    parts: Vec<Part>,
}

/// Why a text is not a pattern.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidGlob {
    #[error("no unit name holds `{0}`")]
    NotInNames(char),
    #[error("it ends in a lone `\\`")]
    LoneBackslash,
    #[error("a `[` is not closed")]
    UnclosedClass,
    #[error("a `-` or `]` inside `[…]` needs a `\\` before it")]
    UnescapedInClass,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    /// A `*` matches any number of characters.
    Star,
    /// A `?` matches any one character.
    AnyOne,
    Literal(char),
    /// This is `[a-z]`, or if it is negated, `[^a-z]`.
    Class {
        negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
}

impl Part {
    fn accepts(&self, c: char) -> bool {
        match self {
            Part::Star | Part::AnyOne => true,
            Part::Literal(wanted) => c == *wanted,
            Part::Class { negated, ranges } => {
                let is_listed = ranges.iter().any(|range| range.contains(&c));
                is_listed != *negated
            }
        }
    }

    fn literal(&self) -> Option<char> {
        match self {
            Part::Literal(c) => Some(*c),
            _ => None,
        }
    }
}

/// How far a match has come, in the pattern's parts and in the name's bytes.
#[derive(Clone, Copy, Default)]
struct Position {
    part: usize,
    byte: usize,
}

impl Glob {
    /// Parses a pattern, and refuses the characters that suggest another syntax, such as `a,b`.
    pub(crate) fn for_unit_names(pattern: &str) -> Result<Self, InvalidGlob> {
        let is_foreign = |c: &char| !c.is_ascii() || ",;#%/\"'={}".contains(*c);
        match pattern.chars().find(is_foreign) {
            Some(c) => Err(InvalidGlob::NotInNames(c)),
            None => pattern.parse(),
        }
    }

    /// Whether the pattern matches the whole of the name.
    pub(crate) fn matches(&self, name: &UnitName) -> bool {
        self.matches_text(name.as_str())
    }

    /// Whether the pattern matches the whole of a text, which must be ASCII.
    pub(crate) fn matches_text(&self, name: &str) -> bool {
        let name = name.as_bytes();
        let mut at = Position::default();
        // Only the latest `*` ever needs to take more, which keeps matching polynomial.
        let mut after_star: Option<Position> = None;
        while let Some(&byte) = name.get(at.byte) {
            match self.parts.get(at.part) {
                Some(Part::Star) => {
                    at.part += 1;
                    after_star = Some(at);
                }
                Some(part) if part.accepts(byte.into()) => {
                    at.part += 1;
                    at.byte += 1;
                }
                _ => {
                    let Some(retry) = &mut after_star else { return false };
                    retry.byte += 1;
                    at = *retry;
                }
            }
        }
        self.parts.iter().skip(at.part).all(|part| *part == Part::Star)
    }

    /// Whether the pattern is plain text that names nothing which runs: `web` or `web@.service`.
    pub(crate) fn can_match_nothing(&self) -> bool {
        let plain_text: Option<String> = self.parts.iter().map(Part::literal).collect();
        let Some(plain_text) = plain_text else { return false };
        match plain_text.parse::<UnitName>() {
            Ok(name) => name.is_template(),
            Err(_) => true,
        }
    }

    /// The pattern that matches a part of a unit's name, and nothing else.
    pub(crate) fn escape(part_of_name: &str) -> String {
        // A name holds no other character that is special in a pattern.
        part_of_name.replace('\\', "\\\\")
    }
}

impl FromStr for Glob {
    type Err = InvalidGlob;

    fn from_str(pattern: &str) -> Result<Self, InvalidGlob> {
        let mut chars = pattern.chars();
        let mut parts = Vec::new();
        while let Some(c) = chars.next() {
            let part = match c {
                '*' => Part::Star,
                '?' => Part::AnyOne,
                '[' => parse_class(&mut chars)?,
                '\\' if is_byte_escape(chars.as_str()) => Part::Literal('\\'),
                '\\' => Part::Literal(chars.next().ok_or(InvalidGlob::LoneBackslash)?),
                _ => Part::Literal(c),
            };
            parts.push(part);
        }
        Ok(Self { pattern: pattern.to_owned(), parts })
    }
}

/// Whether the text after a `\` makes it one of systemd's escapes, such as `\x2d`.
fn is_byte_escape(after_backslash: &str) -> bool {
    match after_backslash.as_bytes() {
        [b'x', high, low, ..] => high.is_ascii_hexdigit() && low.is_ascii_hexdigit(),
        _ => false,
    }
}

/// Reads what follows a `[`, up to and with the `]`. A class has at least one member.
fn parse_class(chars: &mut Chars) -> Result<Part, InvalidGlob> {
    let negated = consume(chars, '^');
    let mut ranges = Vec::new();
    loop {
        let low = parse_class_member(chars)?;
        let high = if consume(chars, '-') { parse_class_member(chars)? } else { low };
        ranges.push(low..=high);
        if consume(chars, ']') {
            return Ok(Part::Class { negated, ranges });
        }
    }
}

fn parse_class_member(chars: &mut Chars) -> Result<char, InvalidGlob> {
    match chars.next().ok_or(InvalidGlob::UnclosedClass)? {
        '-' | ']' => Err(InvalidGlob::UnescapedInClass),
        '\\' => chars.next().ok_or(InvalidGlob::UnclosedClass),
        c => Ok(c),
    }
}

/// Steps over the next character if it is `wanted`, and says whether it was.
fn consume(chars: &mut Chars, wanted: char) -> bool {
    let is_next = chars.as_str().starts_with(wanted);
    if is_next {
        chars.next();
    }
    is_next
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.pattern)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(pattern: &str, name: &str) -> bool {
        pattern.parse::<Glob>().unwrap().matches(&name.parse().unwrap())
    }

    #[test]
    fn patterns_match_whole_names() {
        for (pattern, expected) in [
            ("web@*", true),
            ("web", false),
            ("*@?.service", true),
            ("web@??.service", false),
            ("web@[0-3].*", true),
            ("web@[^0-3].*", false),
            ("web@[!1].*", true),
            ("web@[!2].*", false),
            ("\\web@1.service**", true),
            ("web@\\*", false),
        ] {
            assert_eq!(matches(pattern, "web@1.service"), expected, "{pattern}");
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for pattern in ["[", "[a", "[]", "[^]", "[a-]", "[-a]", "a\\", "[a\\"] {
            assert!(pattern.parse::<Glob>().is_err(), "{pattern}");
        }
    }

    fn by_trying_everything(parts: &[Part], name: &str) -> bool {
        match parts {
            [] => name.is_empty(),
            [Part::Star, rest @ ..] => {
                (0..=name.len()).any(|taken| by_trying_everything(rest, &name[taken..]))
            }
            [one, rest @ ..] => {
                name.starts_with(|c| one.accepts(c)) && by_trying_everything(rest, &name[1..])
            }
        }
    }

    proptest! {
        #[test]
        fn matching_agrees_with_an_exhaustive_search(
            pattern in r"([ab*?é\\]|\[\^?[ab]\]|\[a-b\]){0,6}(\*|\.path)",
            name in r"[ab]{1,6}\.path",
        ) {
            let glob: Glob = pattern.parse().unwrap();
            let expected = by_trying_everything(&glob.parts, &name);
            prop_assert_eq!(glob.matches(&name.parse().unwrap()), expected);
        }

        #[test]
        fn an_escaped_name_matches_itself_alone(a in r"[ab\\-]{1,3}\.path", b in r"[ab\\-]{1,3}\.path") {
            let escaped: String = a.chars().flat_map(|c| ['\\', c]).collect();
            prop_assert!(matches(&escaped, &a));
            prop_assert_eq!(matches(&escaped, &b), a == b);
        }
    }
}
