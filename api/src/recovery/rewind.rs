//! Lets an operator accept an etcd that has been rewound, so that machines follow it again.

use fleet_model::{Event, MachineCondition, MachineId};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope};

use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;

/// The machines that have found etcd rewound.
pub(super) fn rewound_machines(records: &Records) -> impl Iterator<Item = &MachineId> {
    let rewound =
        records.conditions().filter(|(_, condition)| *condition == MachineCondition::Rewound);
    rewound.map(|(machine, _)| machine)
}

impl Service {
    pub(crate) async fn accept_rewind(&self) -> Result<pb::AcceptRewindResponse, ApiError> {
        let registry = self.joined_registry().await?;
        let records = registry.read(&Scope::Machines).await?;
        let machines: Vec<_> = rewound_machines(&records).map(ToString::to_string).collect();
        if machines.is_empty() {
            return Ok(pb::AcceptRewindResponse { machines });
        }
        let audit = audit([Event::new("accepted etcd as it is after a rewind")]);
        if let Some(cluster) = records.cluster_id()
            && !registry.vouch_for(&records, cluster, &audit).await?.is_stored()
        {
            let message = "the cluster has changed meanwhile; try again";
            return Err(ApiError::WriteConflict(message.into()));
        }
        log(audit);
        Ok(pb::AcceptRewindResponse { machines })
    }
}
