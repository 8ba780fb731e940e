//! Code generated from the `.proto` files beside this crate's manifest.

/// The gRPC API.
pub mod v1 {
    tonic::include_proto!("fleet.v1");
}

/// What the registry stores.
pub mod records {
    tonic::include_proto!("fleet.records");
}

/// The most that the API takes in one request.
pub const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;
