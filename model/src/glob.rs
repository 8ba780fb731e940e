//! The patterns of `Conflicts=` and `Replaces=`.
//!
//! They follow Go's `path.Match`, as fleet's did. Rust's glob crates differ from it: they negate
//! with `!`, and give `{a,b}` and `**` a meaning.
//!
//! Unlike in Go, `\x2d` matches itself, because that is how systemd escapes a byte in a name.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::{Chars, FromStr};

use crate::UnitName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Glob {
    pattern: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    AnyRun,
    AnyOne,
    Exactly(char),
    Class { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Part {
    fn takes(&self, c: char) -> bool {
        match self {
            Part::AnyRun | Part::AnyOne => true,
            Part::Exactly(wanted) => c == *wanted,
            Part::Class { negated, ranges } => ranges.iter().any(|r| r.contains(&c)) != *negated,
        }
    }
}

impl Glob {
    pub(crate) fn matches(&self, name: &UnitName) -> bool {
        let name = name.as_str().as_bytes();
        let (mut part, mut at) = (0, 0);
        // Only the latest `*` ever needs to take more, which keeps matching polynomial.
        let mut latest_run = None;
        while let Some(&byte) = name.get(at) {
            (part, at) = match (self.parts.get(part), latest_run) {
                (Some(Part::AnyRun), _) => {
                    latest_run = Some((part + 1, at));
                    (part + 1, at)
                }
                (Some(one), _) if one.takes(byte.into()) => (part + 1, at + 1),
                (_, Some((after_run, end))) => {
                    latest_run = Some((after_run, end + 1));
                    (after_run, end + 1)
                }
                (_, None) => return false,
            };
        }
        self.parts.iter().skip(part).all(|part| *part == Part::AnyRun)
    }

    /// Whether the pattern is plain text that names nothing which runs: `web` or `web@.service`.
    pub(crate) fn can_match_nothing(&self) -> bool {
        let literal = |part: &Part| if let Part::Exactly(c) = part { Some(*c) } else { None };
        let plain: Option<String> = self.parts.iter().map(literal).collect();
        plain.is_some_and(|text| text.parse().ok().is_none_or(|name: UnitName| name.is_template()))
    }

    /// The pattern that matches a part of a unit's name, and nothing else.
    pub(crate) fn escape(part_of_name: &str) -> String {
        // A name holds no other character that is special in a pattern.
        part_of_name.replace('\\', "\\\\")
    }
}

impl FromStr for Glob {
    type Err = &'static str;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        let mut chars = pattern.chars();
        let mut parts = Vec::new();
        while let Some(c) = chars.next() {
            parts.push(match c {
                '*' => Part::AnyRun,
                '?' => Part::AnyOne,
                '[' => class(&mut chars)?,
                '\\' if follows_as_byte_escape(chars.as_str()) => Part::Exactly('\\'),
                '\\' => Part::Exactly(chars.next().ok_or("it ends in a lone `\\`")?),
                _ => Part::Exactly(c),
            });
        }
        Ok(Self { pattern: pattern.to_owned(), parts })
    }
}

/// Whether the text after a `\` makes it one of systemd's escapes, such as `\x2d`.
fn follows_as_byte_escape(rest: &str) -> bool {
    matches!(rest.as_bytes(), [b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}

fn class(chars: &mut Chars) -> Result<Part, &'static str> {
    let negated = skip(chars, '^');
    let mut ranges = Vec::new();
    while ranges.is_empty() || !skip(chars, ']') {
        let low = class_member(chars)?;
        let high = if skip(chars, '-') { class_member(chars)? } else { low };
        ranges.push(low..=high);
    }
    Ok(Part::Class { negated, ranges })
}

fn class_member(chars: &mut Chars) -> Result<char, &'static str> {
    const UNCLOSED: &str = "a `[` is not closed";
    match chars.next().ok_or(UNCLOSED)? {
        '-' | ']' => Err("a `-` or `]` inside `[…]` needs a `\\` before it"),
        '\\' => chars.next().ok_or(UNCLOSED),
        c => Ok(c),
    }
}

fn skip(chars: &mut Chars, wanted: char) -> bool {
    chars.as_str().starts_with(wanted) && chars.next().is_some()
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
            [Part::AnyRun, rest @ ..] => {
                (0..=name.len()).any(|taken| by_trying_everything(rest, &name[taken..]))
            }
            [one, rest @ ..] => {
                name.starts_with(|c| one.takes(c)) && by_trying_everything(rest, &name[1..])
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
