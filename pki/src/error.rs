//! Why a key, a certificate or a token cannot be used.

use std::io;
use std::net::AddrParseError;
use std::path::PathBuf;

use tokio_rustls::rustls;

/// An error of this crate.
///
/// Each message includes its cause, because the API sends the message alone. So the cause is kept in
/// a field, and is not also returned by `source`, which would have it printed twice.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file of keys for secrets cannot be read.
    #[error("{}: {cause}", path.display())]
    Keyring { path: PathBuf, cause: KeyringError },
    /// A file cannot be read, written or understood.
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: FileError },
    /// A key or a certificate cannot be generated or signed.
    #[error("a certificate cannot be made: {0}")]
    Signing(rcgen::Error),
    /// A token or a signing request that came from outside is not valid.
    #[error("{0}")]
    Malformed(String),
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// It cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not exist.
    #[error("it is missing")]
    Missing,
    /// It is not valid PEM of the expected kind.
    #[error(transparent)]
    Pem(#[from] rustls::pki_types::pem::Error),
    /// It holds no key that can sign.
    #[error(transparent)]
    Key(#[from] rcgen::Error),
    /// It holds no certificate, or one that lacks what was looked for.
    #[error("it holds no such certificate as is needed")]
    NoCertificate,
    /// TLS does not accept its certificate.
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    /// Clients cannot be verified against its certificate.
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    /// It is not the JSON that was stored.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The key in it is not the one that a certificate is for.
    #[error("it is not the key of the certificate")]
    OtherKey,
    /// It holds something else than IP addresses.
    #[error(transparent)]
    Address(#[from] AddrParseError),
}

impl Error {
    /// Returns a function, for `map_err`, that blames a cause on the file.
    pub(crate) fn in_file<E: Into<FileError>>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { path: path.into(), cause: cause.into() }
    }
}

impl From<rcgen::Error> for Error {
    fn from(cause: rcgen::Error) -> Self {
        Self::Signing(cause)
    }
}

/// Why a keyring cannot be read, or cannot seal or open a value.
#[derive(Debug, thiserror::Error)]
pub enum KeyringError {
    #[error("line {0} is not a key that fleetctl has written")]
    BadLine(usize),
    #[error("there is no key")]
    Empty,
    #[error("the key {0} is missing")]
    UnknownKey(String),
    #[error("the value has been altered, or is another secret's")]
    Forged,
    #[error("the system gives no random numbers")]
    NoRandomness,
}
