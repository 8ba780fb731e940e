//! What a control host does on behalf of workers, which have no account in etcd.
//!
//! Each call is confined to the machine that the caller's certificate names. Nothing is kept between
//! calls, so a worker may make each one to another host. `proto/api/workers.proto` lists them.

mod assignments;
mod endpoints;
mod grpc;
mod identify;
mod inputs;
mod locks;
mod reports;
mod rotation;
mod session;

pub(crate) use grpc::WorkersApi;
