//! Calls that a host makes to whichever control host answers, apart from a worker's own link.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_client::{Pem, Tls};
use fleet_pki::{CONTROL_NAME, api_url};
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::{EnrolRequest, EnrolResponse, GetAuthorityRequest, GetAuthorityResponse};
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

/// How long one control host has to answer.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The cluster's last word on a request, which asking again would not change.
pub(crate) enum Answer<T> {
    Accepted(T),
    /// The cluster has refused the host, for this reason.
    Refused(String),
}

impl<T> Answer<T> {
    pub fn accepted(self) -> Result<T> {
        match self {
            Self::Accepted(response) => Ok(response),
            Self::Refused(why) => bail!(why),
        }
    }
}

/// Asks for a certificate, both to join and to renew.
pub(crate) async fn enrol(
    controls: &[IpAddr],
    authority: Pem,
    request: &EnrolRequest,
) -> Result<Answer<EnrolResponse>> {
    let call = |channel| async move { FleetClient::new(channel).enrol(request.clone()).await };
    ask_any(controls, anonymous(authority), call).await
}

/// Asks which authority has replaced the one that the host trusts, if any has.
pub(crate) async fn present_authority(
    controls: &[IpAddr],
    trusted: Pem,
) -> Result<GetAuthorityResponse> {
    let call = |channel| async move {
        FleetClient::new(channel).get_authority(GetAuthorityRequest {}).await
    };
    ask_any(controls, anonymous(trusted), call).await?.accepted()
}

/// The host shows no certificate of its own, which may have expired or be of an earlier authority.
fn anonymous(authority: Pem) -> Tls {
    Tls { authority: Some(authority), ..Tls::default() }
}

/// Asks each control host in turn. It fails if none could answer, and may then be tried again.
pub(crate) async fn ask_any<T, F: Future<Output = Result<Response<T>, Status>>>(
    controls: &[IpAddr],
    tls: Tls,
    call: impl Fn(Channel) -> F,
) -> Result<Answer<T>> {
    let tls = Tls { server_name: Some(CONTROL_NAME.into()), ..tls };
    let mut failures = Vec::new();
    for url in controls.iter().copied().map(api_url) {
        match timeout(TIMEOUT, call(tls.channel(&url, None)?)).await {
            Ok(Ok(response)) => return Ok(Answer::Accepted(response.into_inner())),
            Ok(Err(status)) if is_refusal(&status) => {
                return Ok(Answer::Refused(status.message().into()));
            }
            Ok(Err(status)) => failures.push(format!("{url}: {}", root_cause(&status))),
            Err(_) => failures.push(format!("{url}: no answer within {TIMEOUT:?}")),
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
