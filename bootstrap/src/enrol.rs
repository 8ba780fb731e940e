//! Asking the control hosts for a certificate.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_client::{Pem, Tls};
use fleet_pki::{CONTROL_NAME, api_url};
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::{EnrolRequest, EnrolResponse};
use tonic::Code;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

/// The inner error is the cluster's last word, which asking again would not change.
pub(crate) async fn enrol(
    controls: &[IpAddr],
    authority: Pem,
    request: &EnrolRequest,
) -> Result<Result<EnrolResponse, String>> {
    // It shows no certificate of its own, which may have expired.
    let tls = Tls {
        authority: Some(authority),
        server_name: Some(CONTROL_NAME.into()),
        ..Tls::default()
    };
    let mut causes = Vec::new();
    for url in controls.iter().copied().map(api_url) {
        let mut client = FleetClient::new(tls.channel(&url, None)?);
        let cause = match tokio::time::timeout(TIMEOUT, client.enrol(request.clone())).await {
            Ok(Ok(answer)) => return Ok(Ok(answer.into_inner())),
            Ok(Err(status))
                if matches!(
                    status.code(),
                    Code::Unauthenticated | Code::InvalidArgument | Code::FailedPrecondition
                ) =>
            {
                return Ok(Err(status.message().into()));
            }
            Ok(Err(status)) => std::iter::successors(status.source(), |&cause| cause.source())
                .last()
                .map_or(status.message().into(), ToString::to_string),
            Err(_) => format!("no answer within {TIMEOUT:?}"),
        };
        causes.push(format!("{url}: {cause}"));
    }
    bail!("no control host could do it ({})", causes.join("; "))
}
