//! Gets space back in etcd, and has it take writes again if it was full.

use fleet_model::Event;
use fleet_proto::v1 as pb;
use fleet_registry::{Defragmented, Error, EtcdMember};

use crate::advice::HOW_TO_FREE_SPACE;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(crate) async fn reclaim_space(&self) -> Result<pb::ReclaimSpaceResponse, ApiError> {
        let registry = self.joined_registry().await?;
        match registry.delete_leftovers().await {
            Ok(()) => {}
            // A cluster that takes commands has a leader to collect the leftovers.
            Err(Error::Superseded) => {}
            // A restore that has filled etcd needs the space before it can be run again.
            Err(Error::Restoring) => {}
            Err(error) => return Err(error.into()),
        }
        let members = registry.etcd_members().await?;
        let defragmented = registry.defragment().await?;
        if !defragmented.iter().any(is_still_full) {
            registry.clear_space_alarms().await?;
            self.record_afterwards(Event::new("compacted and defragmented etcd")).await;
        }
        Ok(pb::ReclaimSpaceResponse {
            members: defragmented.iter().map(describe_member).collect(),
            problems: remaining_problems(&defragmented, &members),
        })
    }
}

fn is_still_full(member: &Defragmented) -> bool {
    member.after.bytes >= member.after.quota_or_default()
}

fn describe_member(member: &Defragmented) -> pb::reclaim_space_response::Member {
    pb::reclaim_space_response::Member {
        endpoint: member.endpoint.clone(),
        bytes_before: member.before.bytes,
        bytes_after: member.after.bytes,
        quota_bytes: member.after.quota_or_default(),
    }
}

/// What the operator has still to do, a line each.
fn remaining_problems(defragmented: &[Defragmented], members: &[EtcdMember]) -> Vec<String> {
    let mut problems = Vec::new();
    for member in defragmented.iter().filter(|member| is_still_full(member)) {
        problems.push(format!("{} is still full. {HOW_TO_FREE_SPACE}", member.endpoint));
    }
    for voter in members.iter().filter(|member| !member.is_learner) {
        let was_reached = defragmented.iter().any(|member| member.before.member == voter.id);
        if !was_reached {
            problems.push(format!(
                "The member at {} was not reached. Start it, or add it to etcd_servers, and run this again",
                voter.peer_url
            ));
        }
    }
    problems
}
