//! Finding etcd's own leader, for the requests that a follower passes on badly.

use etcd_client::Client;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::client::EtcdClient;

/// etcd's members, each with a connection of its own.
pub(crate) struct Members(Vec<EtcdClient>);

pub(crate) struct EtcdLeader {
    pub id: u64,
    /// It makes requests of this member alone.
    pub client: EtcdClient,
}

/// What one member says of who leads.
struct Answer {
    client: EtcdClient,
    own_id: u64,
    leader_id: u64,
}

impl Members {
    pub fn of(etcd: &EtcdClient) -> Self {
        Self(etcd.each_member())
    }

    /// The first member to say that it leads.
    pub async fn find_leader(&self) -> Option<EtcdLeader> {
        let Answer { client, own_id, .. } = self.first(|it| it.leader_id == it.own_id).await?;
        Some(EtcdLeader { id: own_id, client })
    }

    /// Whether the first member to name a leader names another. Any member can say, so this works
    /// while the leader is too busy to answer.
    pub async fn have_replaced(&self, leader: &EtcdLeader) -> bool {
        // A member that knows of no leader gives the ID 0.
        self.first(|it| it.leader_id != 0).await.is_some_and(|it| it.leader_id != leader.id)
    }

    /// Asks all members at once, so that one which is down holds nothing up.
    async fn first(&self, is_wanted: fn(&Answer) -> bool) -> Option<Answer> {
        let mut answers: FuturesUnordered<_> = self.0.iter().cloned().map(ask).collect();
        while let Some(answer) = answers.next().await {
            if answer.as_ref().is_some_and(is_wanted) {
                return answer;
            }
        }
        None
    }
}

/// It is `None` if the member does not answer in time.
async fn ask(client: EtcdClient) -> Option<Answer> {
    let request = client.call(|mut client: Client| async move { client.status().await });
    let status = timeout(client.settings.request_timeout, request).await.ok()?.ok()?;
    Some(Answer { own_id: status.header()?.member_id(), leader_id: status.leader(), client })
}
