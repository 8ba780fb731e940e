//! Asks the control hosts for a certificate, both to join and to renew.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_client::{Pem, Tls};
use fleet_pki::{CONTROL_NAME, api_url};
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::{EnrolRequest, EnrolResponse};
use tokio::time::timeout;
use tonic::{Code, Status};

/// How long one control host has to answer.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The cluster's last word on a request, which asking again would not change.
pub(crate) enum EnrolOutcome {
    Accepted(EnrolResponse),
    /// The cluster has refused the host, for this reason.
    Refused(String),
}

/// Asks each control host in turn. It fails if none could answer, and may then be tried again.
pub(crate) async fn enrol(
    controls: &[IpAddr],
    authority: Pem,
    request: &EnrolRequest,
) -> Result<EnrolOutcome> {
    // The host shows no certificate of its own, which may have expired.
    let tls = Tls {
        authority: Some(authority),
        server_name: Some(CONTROL_NAME.into()),
        ..Tls::default()
    };
    let mut failures = Vec::new();
    for url in controls.iter().copied().map(api_url) {
        let mut client = FleetClient::new(tls.channel(&url, None)?);
        let Ok(answer) = timeout(TIMEOUT, client.enrol(request.clone())).await else {
            failures.push(format!("{url}: no answer within {TIMEOUT:?}"));
            continue;
        };
        match answer {
            Ok(response) => return Ok(EnrolOutcome::Accepted(response.into_inner())),
            Err(status) if is_refusal(&status) => {
                return Ok(EnrolOutcome::Refused(status.message().into()));
            }
            Err(status) => failures.push(format!("{url}: {}", root_cause(&status))),
        }
    }
    bail!("no control host could do it ({})", failures.join("; "))
}

fn is_refusal(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unauthenticated | Code::InvalidArgument | Code::FailedPrecondition
    )
}

/// A transport error's own message says little. Its innermost source names the fault.
fn root_cause(status: &Status) -> String {
    let sources = std::iter::successors(status.source(), |&cause| cause.source());
    match sources.last() {
        Some(innermost) => innermost.to_string(),
        None => status.message().into(),
    }
}
