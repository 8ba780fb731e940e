//! Getting space back in etcd.

use fleet_model::Event;
use fleet_proto::v1 as pb;
use fleet_registry::{Defragmented, Error, EtcdMember};

use crate::Service;
use crate::error::ApiError;

/// The advice wherever etcd is found full, or nearly so.
pub(crate) const HOW_TO_FREE_SPACE: &str = "Remove what you can spare with `fleetctl destroy` or `fleetctl stack delete`, and then run `fleetctl reclaim-space`";

fn is_still_full(member: &Defragmented) -> bool {
    member.after.bytes >= member.after.quota_or_default()
}

/// What the operator has still to do, a line each.
fn problems(done: &[Defragmented], members: &[EtcdMember]) -> Vec<String> {
    let full = done.iter().filter(|member| is_still_full(member));
    let full = full.map(|member| format!("{} is still full. {HOW_TO_FREE_SPACE}", member.endpoint));
    let missed = members.iter().filter(|member| {
        !member.is_learner && done.iter().all(|other| other.before.member != member.id)
    });
    let missed = missed.map(|member| {
        format!(
            "The member at {} was not reached. Start it, or add it to etcd_servers, and run this again",
            member.peer_url
        )
    });
    full.chain(missed).collect()
}

impl Service {
    pub(crate) async fn reclaim_space(&self) -> Result<pb::ReclaimSpaceResponse, ApiError> {
        let registry = self.registry().await?;
        match registry.delete_leftovers().await {
            // A cluster that takes commands has a leader to collect them. A restore that filled
            // etcd needs the space before it can be run again.
            Ok(()) | Err(Error::Superseded | Error::Restoring) => {}
            Err(error) => return Err(error.into()),
        }
        let members = registry.etcd_members().await?;
        let done = registry.defragment().await?;
        if !done.iter().any(is_still_full) {
            registry.clear_space_alarms().await?;
            self.note([Event::new("compacted and defragmented etcd")]).await;
        }
        let sizes = done.iter().map(|member| pb::reclaim_space_response::Member {
            endpoint: member.endpoint.clone(),
            bytes_before: member.before.bytes,
            bytes_after: member.after.bytes,
            quota_bytes: member.after.quota_or_default(),
        });
        Ok(pb::ReclaimSpaceResponse {
            members: sizes.collect(),
            problems: problems(&done, &members),
        })
    }
}
