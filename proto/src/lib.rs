//! Code generated from the `.proto` files beside this crate's manifest.

mod moves;
mod revisions;
mod stacks;

use std::fmt::Display;
use std::str::FromStr;

use fleet_model::Role;
pub use revisions::{parse_vars, vars_as_json};

/// The gRPC API.
pub mod v1 {
    tonic::include_proto!("fleet.v1");
}

/// What the registry stores.
pub mod records {
    tonic::include_proto!("fleet.records");
}

/// The `.proto` files, as a `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));

/// Well below the limit on one message.
pub const PIECE_BYTES: usize = 1024 * 1024;

/// The most that the API takes in one request.
pub const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;

/// Why a message has no meaning.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

/// A value's number, by a table that pairs a model's enum with a message's.
pub fn number<T: PartialEq, P: Copy + Into<i32>>(table: &[(T, P)], value: T) -> i32 {
    table.iter().find(|(known, _)| *known == value).map_or(0, |&(_, stored)| stored.into())
}

pub fn meaning<T: Copy, P: Copy + Into<i32>>(
    table: &[(T, P)],
    number: i32,
) -> Result<T, Malformed> {
    let known = table.iter().find(|&&(_, stored)| stored.into() == number);
    Ok(known.ok_or_else(|| Malformed(format!("{number} is not a known value of its enum")))?.0)
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, Malformed> {
    text.parse().map_err(|error: T::Err| Malformed(error.to_string()))
}

/// An empty field is an absent one.
fn parse_any<T: FromStr<Err: Display>>(text: &str) -> Result<Option<T>, Malformed> {
    (!text.is_empty()).then(|| parse(text)).transpose()
}

fn or_empty(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub const ROLES: [(Role, v1::Role); 4] = [
    (Role::Admin, v1::Role::Admin),
    (Role::ReadOnly, v1::Role::ReadOnly),
    (Role::JoinWorker, v1::Role::JoinWorker),
    (Role::JoinControl, v1::Role::JoinControl),
];
