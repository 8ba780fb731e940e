//! Giving the space of deleted records back to etcd.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions};

use super::client::EtcdClient;
use super::health::{MemberHealth, health_of};
use crate::error::{Error, RefusalKind, allowing};
use crate::registry::Registry;

/// How long one member may take to compact, and then to rewrite its file.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(120);

/// One member whose file has been rewritten.
pub struct Defragmented {
    pub endpoint: String,
    pub before: MemberHealth,
    pub after: MemberHealth,
}

/// Drops the history before `revision`, and returns when this member has done so on its disk.
async fn compact(member: &EtcdClient, revision: i64) -> Result<(), Error> {
    let request = |mut client: Client| async move {
        client.compact(revision, Some(CompactionOptions::new().with_physical())).await
    };
    // The first member's request covers the others. They still answer only when they are done.
    allowing(RefusalKind::Compacted, member.call(request).await)
}

impl Registry {
    /// Drops all of etcd's history, and shrinks the file of each member that answers.
    /// A member serves nothing while it does so, so they take turns.
    pub async fn defragment(&self) -> Result<Vec<Defragmented>, Error> {
        let revision = self.current_revision().await?;
        let mut done: Vec<Defragmented> = Vec::new();
        for member in self.etcd.each_member() {
            let endpoint = member.only_endpoint();
            let before = match health_of(&member).await {
                Err(error @ Error::Unreachable(_)) => {
                    tracing::warn!("cannot defragment {endpoint}: {error}");
                    continue;
                }
                health => health?,
            };
            // Two endpoints may be addresses of one member.
            if done.iter().any(|other| other.before.member == before.member) {
                continue;
            }
            let patient = member.with_timeout(MAINTENANCE_TIMEOUT);
            compact(&patient, revision).await?;
            patient.call(|mut client: Client| async move { client.defragment().await }).await?;
            let after = health_of(&member).await?;
            done.push(Defragmented { endpoint, before, after });
        }
        Ok(done)
    }

    /// Lets etcd take writes again. A member that is still full raises the alarm anew.
    pub async fn clear_space_alarms(&self) -> Result<(), Error> {
        let list = |mut client: Client| async move {
            client.alarm(AlarmAction::Get, AlarmType::Nospace, None).await
        };
        let raised = self.etcd.call(list).await?;
        for alarm in raised.alarms().iter().filter(|alarm| alarm.alarm() == AlarmType::Nospace) {
            let member = alarm.member_id();
            let clear = |mut client: Client| async move {
                let mut options = AlarmOptions::new();
                options.with_member(member);
                client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await
            };
            self.etcd.call(clear).await?;
        }
        Ok(())
    }
}
