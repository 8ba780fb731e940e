//! The addresses of pages, from the console's base.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The characters of ordinary names stay as they are, so that an address can be read.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

fn under(folder: &str, name: impl Display) -> String {
    format!("{folder}/{}", utf8_percent_encode(&name.to_string(), ESCAPED))
}

pub(crate) fn machine(id: impl Display) -> String {
    under("machines", id)
}

pub(crate) fn unit(name: impl Display) -> String {
    under("units", name)
}

pub(crate) fn stack(name: impl Display) -> String {
    under("stacks", name)
}

pub(crate) fn revision(name: impl Display, number: impl Display) -> String {
    format!("{}/revisions/{number}", stack(name))
}

pub(crate) fn service(name: impl Display) -> String {
    under("services", name)
}

pub(crate) fn job(name: impl Display) -> String {
    under("jobs", name)
}

/// The path with those of the parameters that have a value.
pub(crate) fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}
