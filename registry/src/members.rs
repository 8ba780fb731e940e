//! etcd's own members.

use std::time::{Duration, Instant};

use etcd_client::{Client, MemberAddOptions};
use fleet_model::MachineId;

use crate::mirror::pause_before_retry;
use crate::{Error, Registry};

/// etcd counts a member as healthy only once it has been connected for 5 s.
const SETTLING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct EtcdMember {
    pub id: u64,
    /// Empty until it has first started. Those of control hosts have their machines' IDs.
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
    pub fn set_endpoints(&self, endpoints: Vec<String>) {
        self.etcd.set_endpoints(endpoints);
    }

    pub fn key_prefix(&self) -> &str {
        &self.etcd.settings.key_prefix
    }

    pub async fn etcd_members(&self) -> Result<Vec<EtcdMember>, Error> {
        let listing =
            self.etcd.call(|mut client: Client| async move { client.member_list().await }).await?;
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

    /// It fails until the learner has caught up.
    pub async fn promote(&self, &EtcdMember { id, .. }: &EtcdMember) -> Result<(), Error> {
        let mut causes = Vec::new();
        // A follower passes the request on without the caller's name, so the leader must be found.
        for member in self.etcd.each_member() {
            let promote = |mut client: Client| async move { client.member_promote(id).await };
            match member.call(promote).await {
                Ok(_) => return Ok(()),
                Err(Error::Refused(why) | Error::Unreachable(why)) => causes.push(why),
                Err(error) => return Err(error),
            }
        }
        Err(Error::Refused(causes.join("; ")))
    }

    /// Tells the other members, and those that join later, where this member now is.
    pub async fn set_peer_url(&self, member: &EtcdMember, peer_url: &str) -> Result<(), Error> {
        let id = member.id;
        let update = |mut client: Client| async move {
            client.member_update(id, [peer_url.to_owned()]).await
        };
        self.etcd.call(update).await.map(drop)
    }

    /// etcd refuses if that would cost it its quorum.
    pub async fn remove_member(&self, &EtcdMember { id, .. }: &EtcdMember) -> Result<(), Error> {
        let deadline = Instant::now() + SETTLING_TIME;
        loop {
            let remove = |mut client: Client| async move { client.member_remove(id).await };
            match self.etcd.call(remove).await {
                Err(error) if error.is_refusal_for("not found") => return Ok(()),
                Err(Error::Unreachable(why)) if why.contains("unhealthy cluster") => {
                    if Instant::now() >= deadline {
                        let why = "without that member, too few would be left for a quorum";
                        return Err(Error::Refused(why.into()));
                    }
                    pause_before_retry().await;
                }
                outcome => return outcome.map(drop),
            }
        }
    }
}
