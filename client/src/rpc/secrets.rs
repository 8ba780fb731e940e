//! Secrets.

use fleet_model::SecretName;
use fleet_proto::v1 as pb;

use super::Result;
use crate::client::Client;

impl Client {
    /// Stores a value. The leader rolls it out, if units use the secret.
    pub async fn set_secret(&self, request: pb::SetSecretRequest) -> Result<pb::SetSecretResponse> {
        self.call(self.stub().set_secret(request)).await
    }

    /// Every secret with its units, or else the one of that name without them.
    pub async fn list_secrets(&self, name: Option<&SecretName>) -> Result<pb::ListSecretsResponse> {
        let request = pb::ListSecretsRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().list_secrets(request)).await
    }

    /// Says which stacks a secret belongs to.
    pub async fn assign_secret(&self, name: &SecretName, stacks: Vec<String>) -> Result<()> {
        let request = pb::AssignSecretRequest { name: name.to_string(), stacks };
        self.call(self.stub().assign_secret(request)).await.map(drop)
    }

    /// Deletes a secret that no unit uses.
    pub async fn delete_secret(&self, name: &SecretName) -> Result<()> {
        let request = pb::DeleteSecretRequest { name: name.to_string() };
        self.call(self.stub().delete_secret(request)).await.map(drop)
    }

    /// Encrypts every value with a new key.
    pub async fn rotate_secret_key(&self) -> Result<pb::RotateSecretKeyResponse> {
        self.call(self.stub().rotate_secret_key(pb::RotateSecretKeyRequest {})).await
    }

    /// The text of a key file that has all of the cluster's keys.
    pub async fn export_secret_keys(&self) -> Result<String> {
        Ok(self.call(self.stub().export_secret_keys(pb::ExportSecretKeysRequest {})).await?.keys)
    }

    /// Gives every control host the keys in that text.
    pub async fn import_secret_keys(&self, keys: String) -> Result<()> {
        self.call(self.stub().import_secret_keys(pb::SecretKeys { keys })).await.map(drop)
    }
}
