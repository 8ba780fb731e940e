//! Credentials and hosts' certificates.

use fleet_model::SessionKind;
use fleet_proto::v1 as pb;

use super::Result;
use crate::client::Client;

impl Client {
    /// The caller's name and rights.
    pub async fn who_am_i(&self) -> Result<pb::WhoAmIResponse> {
        self.call(self.stub().who_am_i(pb::WhoAmIRequest {})).await
    }

    /// Makes a session of the console, or a one-time link to one.
    pub async fn open_session(&self, kind: SessionKind) -> Result<pb::OpenSessionResponse> {
        let request = pb::OpenSessionRequest { link: kind == SessionKind::Link };
        self.call(self.stub().open_session(request)).await
    }

    /// Ends the session whose secret is this client's token.
    pub async fn close_session(&self) -> Result<()> {
        self.call(self.stub().close_session(pb::CloseSessionRequest {})).await.map(drop)
    }

    /// Makes a credential or a join token. The answer holds the only copy of its secret.
    pub async fn issue_credential(
        &self,
        request: pb::IssueCredentialRequest,
    ) -> Result<pb::IssueCredentialResponse> {
        self.call(self.stub().issue_credential(request)).await
    }

    /// The credentials and join tokens, without their secrets.
    pub async fn list_credentials(&self) -> Result<pb::ListCredentialsResponse> {
        self.call(self.stub().list_credentials(pb::ListCredentialsRequest {})).await
    }

    /// Asks for the authority to be replaced, unless that is under way already.
    pub async fn rotate_authority(&self) -> Result<pb::RotateAuthorityResponse> {
        self.call(self.stub().rotate_authority(pb::RotateAuthorityRequest {})).await
    }

    /// How far the latest rotation has got.
    pub async fn rotation(&self) -> Result<pb::GetRotationResponse> {
        self.call(self.stub().get_rotation(pb::GetRotationRequest {})).await
    }

    /// The cluster's present authority and control hosts.
    pub async fn authority(&self) -> Result<pb::GetAuthorityResponse> {
        self.call(self.stub().get_authority(pb::GetAuthorityRequest {})).await
    }

    /// Ends a credential or a join token.
    pub async fn revoke_credential(&self, name: &str) -> Result<()> {
        let request = pb::RevokeCredentialRequest { name: name.to_owned() };
        self.call(self.stub().revoke_credential(request)).await?;
        Ok(())
    }

    /// Enables a credential that a restore has left disabled.
    pub async fn confirm_credential(&self, name: &str) -> Result<()> {
        let request = pb::ConfirmCredentialRequest { name: name.to_owned() };
        self.call(self.stub().confirm_credential(request)).await?;
        Ok(())
    }

    /// Gets a machine's first certificate for a join token, or renews one.
    pub async fn enrol(&self, request: pb::EnrolRequest) -> Result<pb::EnrolResponse> {
        self.call(self.stub().enrol(request)).await
    }

    /// Tells the daemon the IP address to which this control host has moved.
    pub async fn announce_control(&self, address: String) -> Result<()> {
        self.call(self.stub().announce_control(pb::AnnounceControlRequest { address })).await?;
        Ok(())
    }
}
