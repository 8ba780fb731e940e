//! Reads a URL over HTTP or HTTPS, with the host's trust store and proxy.

use std::fmt;
use std::io::{self, Read, Write};
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use fleet_model::ContentDigest;
use serde::{Deserialize, Serialize};
use ureq::Agent;
use ureq::config::RedirectAuthHeaders;
use ureq::http::StatusCode;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::error::FetchError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A download may take any time, but not without a byte for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The pauses between attempts that get no further.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(4)];
const BUFFER_BYTES: usize = 256 * 1024;

/// How far a download has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub bytes: u64,
    /// Not every server says how much there is.
    pub total: Option<u64>,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        write!(f, "{:.1}", mebibytes(self.bytes))?;
        if let Some(total) = self.total {
            write!(f, " of {:.1}", mebibytes(total))?;
        }
        f.write_str(" MiB")
    }
}

/// Why one attempt has ended early.
enum Interruption {
    /// Another attempt may do better.
    Transient(String),
    Final(FetchError),
}

impl From<ureq::Error> for Interruption {
    fn from(error: ureq::Error) -> Self {
        match error {
            // This message would quote the URL, which may hold a token.
            ureq::Error::BadUri(_) => {
                Self::Final(FetchError::Download("a URL is not valid".into()))
            }
            ureq::Error::Timeout(_) => Self::Transient("the server does not answer".into()),
            other => Self::Transient(other.into_io().to_string()),
        }
    }
}

struct Transfer<'a> {
    agent: Agent,
    url: &'a str,
    authorization: Option<&'a str>,
    max_bytes: u64,
    progress: Progress,
    digest: Context,
}

/// Copies what is at the URL to `output`, and returns its digest. This blocks.
pub fn download(
    url: &str,
    authorization: Option<&str>,
    max_bytes: u64,
    mut output: impl Write,
    mut on_progress: impl FnMut(Progress),
) -> Result<ContentDigest, FetchError> {
    let mut transfer = Transfer {
        agent: agent(),
        url,
        authorization,
        max_bytes,
        progress: Progress::default(),
        digest: Context::new(&SHA256),
    };
    let mut pauses = RETRY_PAUSES.iter();
    loop {
        let bytes_before = transfer.progress.bytes;
        let cause = match transfer.attempt(&mut output, &mut on_progress) {
            Ok(()) => break,
            Err(Interruption::Final(error)) => return Err(error),
            Err(Interruption::Transient(cause)) => cause,
        };
        if transfer.progress.bytes > bytes_before {
            pauses = RETRY_PAUSES.iter();
        }
        std::thread::sleep(*pauses.next().ok_or(FetchError::Download(cause))?);
    }
    let digest = ContentDigest::try_from(transfer.digest.finish().as_ref());
    digest.map_err(|error| FetchError::Process(error.to_string()))
}

/// The proxy comes from the environment, as `HTTPS_PROXY` and `NO_PROXY`.
fn agent() -> Agent {
    let trusted = rustls_native_certs::load_native_certs().certs;
    let roots = trusted.iter().map(|certificate| Certificate::from_der(certificate).to_owned());
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::from(roots)).build())
        .user_agent(concat!("fleetd/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        // A redirection to another server, such as a bucket, must not be given the secret.
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(STALL_TIMEOUT))
        .timeout_per_write(Some(STALL_TIMEOUT))
        .input_buffer_size(BUFFER_BYTES)
        .build()
        .new_agent()
}

impl Transfer<'_> {
    /// Reads on from where the last attempt has stopped.
    fn attempt(
        &mut self,
        output: &mut impl Write,
        on_progress: &mut impl FnMut(Progress),
    ) -> Result<(), Interruption> {
        let mut body = self.open()?;
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = body.read(&mut buffer).map_err(ureq::Error::from)?;
            if length == 0 {
                return Ok(());
            }
            self.progress.bytes += length as u64;
            self.check_size(self.progress.bytes)?;
            self.digest.update(&buffer[..length]);
            let written = output.write_all(&buffer[..length]);
            written.map_err(|error| Interruption::Final(FetchError::of_disk(error)))?;
            on_progress(self.progress);
        }
    }

    /// Returns the bytes that have yet to be read.
    fn open(&mut self) -> Result<impl Read + use<>, Interruption> {
        let offset = self.progress.bytes;
        let mut request = self.agent.get(self.url);
        if let Some(value) = self.authorization {
            request = request.header("Authorization", value);
        }
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        let response = request.call()?;
        let status = response.status();
        let body = response.into_body();
        match status {
            StatusCode::PARTIAL_CONTENT if offset > 0 => Ok(body.into_reader()),
            StatusCode::OK => {
                self.progress.total = body.content_length();
                self.check_size(body.content_length().unwrap_or(0))?;
                // A server that knows no ranges begins again.
                let mut reader = body.into_reader();
                io::copy(&mut reader.by_ref().take(offset), &mut io::sink())
                    .map_err(ureq::Error::from)?;
                Ok(reader)
            }
            _ => Err(refusal(status)),
        }
    }

    fn check_size(&self, bytes: u64) -> Result<(), Interruption> {
        if bytes > self.max_bytes {
            return Err(Interruption::Final(FetchError::TooLarge(self.max_bytes)));
        }
        Ok(())
    }
}

fn refusal(status: StatusCode) -> Interruption {
    let cause = format!("the server answers {status}");
    let is_busy = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    if is_busy || status.is_server_error() {
        return Interruption::Transient(cause);
    }
    Interruption::Final(FetchError::Download(cause))
}
