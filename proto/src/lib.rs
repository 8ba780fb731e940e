//! The protobuf messages of the API and the registry, and their conversions to model values.
//!
//! The code is generated from the `.proto` files beside this crate's manifest. Those in `api/` define
//! the gRPC service, one file for each subject. Those in `store/` define what the registry keeps,
//! which must stay readable by every release.

pub mod assignment_sync;
pub mod codec;
mod endpoints;
mod fields;
mod inputs;
mod jobs;
mod moves;
pub mod reports;
mod revisions;
mod roles;
mod rotation;
mod stacks;

pub use fields::{
    DecodeError, Malformed, format_optional, format_set, meaning, number, parse_optional, parse_set,
};
pub use inputs::{decode_files, encode_files};
pub use revisions::{parse_vars, vars_as_json};
pub use roles::{ROLES, decode_grants, encode_grants};

/// The gRPC API, with the stored messages that it carries.
pub mod v1 {
    tonic::include_proto!("fleet.v1");
}

/// The calls that a worker makes to a control host.
pub mod workers {
    tonic::include_proto!("fleet.workers");
}

/// The records that the registry holds.
pub mod records {
    tonic::include_proto!("fleet.records");
}

/// All the `.proto` files, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));

/// The size of the pieces in which a backup is streamed. It is well below the limit on one message.
pub const PIECE_BYTES: usize = 1024 * 1024;

/// The most that the API takes in one request.
pub const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;

/// The most past entries that one request for logs may ask for.
pub const MAX_LOG_LINES: u32 = 10_000;
