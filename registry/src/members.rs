//! etcd's own members.

use etcd_client::{Client, MemberAddOptions};
use fleet_model::MachineId;

use crate::{Error, Registry};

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
        let mut outcome = Ok(());
        // A follower passes the request on without the caller's name, so the leader must be found.
        for member in self.etcd.each_member() {
            outcome = member
                .call(|mut client: Client| async move { client.member_promote(id).await })
                .await
                .map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// etcd refuses if that would cost it its quorum.
    pub async fn remove_member(&self, &EtcdMember { id, .. }: &EtcdMember) -> Result<(), Error> {
        match self
            .etcd
            .call(|mut client: Client| async move { client.member_remove(id).await })
            .await
        {
            Err(error) if error.is_refusal_for("not found") => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
