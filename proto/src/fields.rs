//! Converts single fields, which are strings and numbers in a message and typed in the model.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

/// Why a message cannot be converted to a model value.
///
/// It holds its cause as text, because the fields are parsed by many types and callers only show it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

impl Malformed {
    pub(crate) fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

/// Encodes an enum, by a table that pairs the model's values with the message's.
pub fn number<T: PartialEq, P: Copy + Into<i32>>(table: &[(T, P)], value: T) -> i32 {
    const UNSPECIFIED: i32 = 0;
    let pair = table.iter().find(|(known, _)| *known == value);
    pair.map_or(UNSPECIFIED, |&(_, encoded)| encoded.into())
}

/// Decodes an enum. This is the reverse of [`number`].
pub fn meaning<T: Copy, P: Copy + Into<i32>>(
    table: &[(T, P)],
    number: i32,
) -> Result<T, Malformed> {
    match table.iter().find(|&&(_, encoded)| encoded.into() == number) {
        Some(&(value, _)) => Ok(value),
        None => Err(Malformed(format!("{number} is not a known value of its enum"))),
    }
}

pub(crate) fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, Malformed> {
    text.parse().map_err(Malformed::new)
}

/// Parses a field that is empty when its value is absent.
pub fn parse_optional<T: FromStr<Err: Display>>(text: &str) -> Result<Option<T>, Malformed> {
    if text.is_empty() {
        return Ok(None);
    }
    parse(text).map(Some)
}

/// The reverse of [`parse_optional`].
pub fn format_optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Parses a repeated field whose order does not matter.
pub fn parse_set<T>(texts: &[String]) -> Result<BTreeSet<T>, Malformed>
where
    T: Ord + FromStr<Err: Display>,
{
    texts.iter().map(|text| parse(text)).collect()
}

/// The reverse of [`parse_set`].
pub fn format_set(values: &BTreeSet<impl Display>) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

/// Why a stored message is not a valid value.
pub type DecodeError = Box<dyn std::error::Error + Send + Sync>;
