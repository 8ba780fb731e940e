//! Who is looking at a page.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use fleet_client::Client;
use fleet_model::stack::StackName;
use fleet_model::{Grant, Rights};

use crate::error::Error;

/// The rights only choose what a page offers. It is the API that enforces them.
#[derive(Clone)]
pub(crate) struct Viewer {
    pub client: Client,
    pub name: String,
    pub rights: Rights,
}

impl Viewer {
    pub async fn of(client: Client) -> Result<Self, Error> {
        let identity = client.who_am_i().await?;
        Ok(Self { rights: identity.rights()?, name: identity.name, client })
    }

    pub fn role(&self) -> &'static str {
        match self.rights {
            Rights::Admin => "admin",
            Rights::Reader(_) => "read-only",
            Rights::Deployer(_) => "deployer",
        }
    }

    pub fn is_admin(&self) -> bool {
        self.rights == Rights::Admin
    }

    /// Here and below, `stack` is as the API gives it, and is empty for a unit of no stack.
    pub fn may_read(&self, what: Grant, stack: &str) -> bool {
        self.rights.may_read(what, stack.parse::<StackName>().ok().as_ref())
    }

    pub fn may_change(&self, stack: &str) -> bool {
        self.rights.may_change(stack.parse::<StackName>().ok().as_ref())
    }
}

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        parts.extensions.remove().ok_or(Error::SignedOut)
    }
}
