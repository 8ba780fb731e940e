//! Stands for election and, while leading, plans on every change and stores the plan.

use std::convert::Infallible;

use fleet_model::MachineId;
use fleet_registry::{Error, Leadership, Lease, News, Registry, Scope, Stored};

use crate::plan;

/// Runs the engine for as long as the caller holds the lease.
pub async fn run(registry: &Registry, machine: &MachineId, lease: Lease) -> Infallible {
    loop {
        let leadership = registry.campaign(machine, lease).await;
        tracing::info!("this machine now leads the cluster");
        lead(registry, leadership).await;
        tracing::warn!("this machine no longer leads the cluster");
    }
}

async fn lead(registry: &Registry, mut leadership: Leadership) {
    let mut mirror = registry.mirror(Scope::Everything);
    let mut stored = Stored::default();
    let mut must_plan = false;
    let mut failing = false;
    loop {
        let pass = async {
            let news = mirror.advance().await?;
            let records = mirror.records();
            must_plan |= news != News::Reports;
            // A plan made without the last one's writes would hand out the same places again.
            if must_plan && (news == News::Listing || stored.is_reflected_in(records)) {
                // Heartbeats move to another thread while this one is busy.
                let plan = tokio::task::block_in_place(|| plan(&records.cluster()));
                stored = leadership.store(records, &plan.groups).await?;
                must_plan = false;
            }
            if news == News::Listing {
                leadership.collect_texts(records).await?;
            }
            Ok(())
        };
        match pass.await {
            Ok(()) => failing = false,
            Err(Error::Superseded) => return,
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("scheduling is held up: {error}");
                }
                mirror.distrust();
            }
        }
    }
}
