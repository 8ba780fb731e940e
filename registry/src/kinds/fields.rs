//! Optional fields, which several kinds of record have.

use std::fmt::Display;
use std::str::FromStr;

/// An absent value is stored as an empty string.
pub(super) fn or_empty(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn parse_unless_empty<T: FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    if text.is_empty() { Ok(None) } else { text.parse().map(Some) }
}
