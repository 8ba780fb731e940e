//! Lists stacks, once or after each change, and reads their revisions.

use fleet_model::stack::{Catalog, RevisionId, StackName, Stacks};
use fleet_model::{Grant, Rights};
use fleet_proto::parse_optional;
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope, Subscription};
use futures_util::{Stream, stream};

use super::describe::changed_files;
use super::redact::hide_variables;
use crate::access::Caller;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(crate) async fn list_stacks(
        &self,
        request: pb::ListStacksRequest,
    ) -> Result<pb::ListStacksResponse, ApiError> {
        let name: Option<StackName> = parse_optional(&request.name)?;
        let records = self.view(&Scope::Stacks).await?;
        let listing = list_stacks_in(&records, name.as_ref(), &Caller::current().rights);
        if let Some(name) = name
            && !listing.stacks.contains_key(name.as_str())
        {
            return Err(ApiError::UnknownStack(records.catalog().lacks(&name)));
        }
        Ok(listing)
    }

    pub(crate) async fn revision(
        &self,
        request: pb::GetRevisionRequest,
    ) -> Result<pb::GetRevisionResponse, ApiError> {
        let name: StackName = request.name.parse()?;
        Caller::current().require_read(Grant::Text, &name, Some(&name))?;
        let id = RevisionId(request.revision);
        let catalog = self.view(&Scope::Stack(name.clone())).await?.catalog();
        let Some(revision) = catalog.revision(&name, id) else {
            return Err(ApiError::NotFound(format!("{name} has not kept a revision {id}")));
        };
        let files = self.registry.read_files(&changed_files([&**revision].into_iter())).await?;
        Ok(pb::GetRevisionResponse {
            revision: Some((&**revision).into()),
            file_contents: files.to_list(),
        })
    }

    /// Sends the listing, and again whenever it changes. A stack that does not exist is no error
    /// here, because that is how a client sees its deletion end.
    pub(crate) async fn follow_stacks(
        &self,
        request: pb::ListStacksRequest,
    ) -> Result<impl Stream<Item = Result<pb::ListStacksResponse, ApiError>> + use<>, ApiError>
    {
        let name = parse_optional(&request.name)?;
        self.check_joined().await?;
        let subscription = self.subscribe(Scope::Stacks);
        let follower =
            StackFollower { subscription, name, rights: Caller::current().rights, last_sent: None };
        Ok(stream::try_unfold(follower, |mut follower| async move {
            let listing = follower.next_listing().await?;
            Ok(Some((listing, follower)))
        }))
    }
}

/// The state of one client's stream.
struct StackFollower {
    subscription: Subscription,
    name: Option<StackName>,
    last_sent: Option<pb::ListStacksResponse>,
    rights: Rights,
}

impl StackFollower {
    /// Waits until the listing differs from the one that the client was last sent.
    async fn next_listing(&mut self) -> Result<pb::ListStacksResponse, ApiError> {
        loop {
            let records = self.subscription.next().await?;
            let listing = list_stacks_in(records, self.name.as_ref(), &self.rights);
            if self.last_sent.as_ref() != Some(&listing) {
                self.last_sent = Some(listing.clone());
                return Ok(listing);
            }
        }
    }
}

/// Lists all stacks. With a name, it lists only that stack, its parent and its descendants.
pub(crate) fn list_stacks_in(
    records: &Records,
    name: Option<&StackName>,
    rights: &Rights,
) -> pb::ListStacksResponse {
    let mut all: Stacks =
        records.stacks().map(|(name, stack)| (name.clone(), stack.clone())).collect();
    hide_variables(&mut all, rights);
    let parent = name.and_then(|name| all.get(name)?.parent.as_ref());
    let is_listed = |other: &StackName| match name {
        Some(name) => Some(other) == parent || Catalog::is_within(&all, other, name),
        None => true,
    };
    let listed = all.iter().filter(|(other, _)| is_listed(other));
    pb::ListStacksResponse {
        stacks: listed.map(|(name, stack)| (name.to_string(), stack.into())).collect(),
        unreadable: records.damage(),
    }
}
