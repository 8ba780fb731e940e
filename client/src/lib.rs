//! How programs reach fleetd: dialling, TLS, and the typed client of the gRPC API.

mod dial;

pub use dial::{Dialer, Pem, Stream, Tls};
