//! Adding and removing etcd's own members, in an etcd that `fleetd init` has set up.

use std::time::Duration;

use backon::Retryable;
use etcd_client::{Client, MemberAddOptions};
use fleet_link::retry;
use fleet_model::MachineId;

use super::leader::Members;
use crate::error::{Error, Refusal, RefusalKind, allowing};
use crate::registry::Registry;

/// etcd counts a member as healthy only once it has been connected for 5 s. So a removal that it
/// refuses for poor health is tried again for twice as long.
const REMOVAL_RETRY_PAUSE: Duration = Duration::from_millis(500);
const REMOVAL_RETRIES: usize = 20;

#[derive(Clone, Debug)]
pub struct EtcdMember {
    pub id: u64,
    /// It is empty until the member has first started. A control host's is its machine ID.
    pub name: String,
    pub peer_url: String,
    pub is_learner: bool,
}

impl EtcdMember {
    pub fn belongs_to(&self, machine: &MachineId, peer_url: &str) -> bool {
        self.name == machine.as_str() || (self.name.is_empty() && self.peer_url == peer_url)
    }
}

impl Registry {
    pub async fn etcd_members(&self) -> Result<Vec<EtcdMember>, Error> {
        let list = |mut client: Client| async move { client.member_list().await };
        let listing = self.etcd.call(list).await?;
        let members = listing.members().iter().map(|member| EtcdMember {
            id: member.id(),
            name: member.name().into(),
            peer_url: member.peer_urls().first().cloned().unwrap_or_default(),
            is_learner: member.is_learner(),
        });
        Ok(members.collect())
    }

    /// A learner does not count towards the quorum, so one that never starts cannot break it.
    pub async fn add_learner(&self, peer_url: &str) -> Result<(), Error> {
        let add = |mut client: Client| async move {
            client.member_add([peer_url], Some(MemberAddOptions::new().with_is_learner())).await
        };
        self.etcd.call(add).await.map(drop)
    }

    /// Gives a learner a vote. This fails until the learner has caught up.
    pub async fn promote(&self, learner: &EtcdMember) -> Result<(), Error> {
        let id = learner.id;
        // A follower passes the request on without the caller's name. The leader then refuses it,
        // and the follower repeats it thousands of times.
        let leader = Members::of(&self.etcd).find_leader().await;
        let leader = leader.ok_or(Error::Refused(Refusal::NoLeader))?;
        let promote = |mut client: Client| async move { client.member_promote(id).await };
        leader.client.call(promote).await.map(drop)
    }

    /// Tells the other members, and those that join later, where this member now is.
    pub async fn set_peer_url(&self, member: &EtcdMember, peer_url: &str) -> Result<(), Error> {
        let id = member.id;
        let update = |mut client: Client| async move {
            client.member_update(id, [peer_url.to_owned()]).await
        };
        self.etcd.call(update).await.map(drop)
    }

    /// etcd refuses if the removal would cost it its quorum.
    pub async fn remove_member(&self, member: &EtcdMember) -> Result<(), Error> {
        let id = member.id;
        let remove = || {
            self.etcd.call(move |mut client: Client| async move { client.member_remove(id).await })
        };
        let pauses = retry::every(REMOVAL_RETRY_PAUSE).with_max_times(REMOVAL_RETRIES);
        match remove.retry(pauses).when(is_unhealthy_cluster).await {
            Err(error) if is_unhealthy_cluster(&error) => {
                Err(Error::Refused(Refusal::WouldLoseQuorum))
            }
            outcome => allowing(RefusalKind::NotFound, outcome),
        }
    }
}

fn is_unhealthy_cluster(error: &Error) -> bool {
    matches!(error, Error::Unreachable(failures) if failures.is_unhealthy_cluster())
}
