//! Standing for election, again whenever a term ends.

use std::convert::Infallible;

use fleet_link::{SessionId, SessionState};
use fleet_model::{Event, MachineId};
use fleet_registry::{ENGINE, Registry};
use tokio::sync::watch;

use crate::leader::Leader;
use crate::settings::EngineSettings;

/// Runs the engine. The caller drops this future when the session ends.
pub async fn run(
    registry: &Registry,
    machine: &MachineId,
    session: SessionId,
    session_state: &watch::Receiver<SessionState>,
    settings: EngineSettings,
) -> Infallible {
    loop {
        let leadership = registry.campaign(machine, session).await;
        let leader = Leader::new(registry.clone(), leadership, session_state.clone(), settings);
        tracing::info!("this machine now leads the cluster");
        registry.record(ENGINE, [Event::new("now leads the cluster").on(machine)]).await;
        leader.lead().await;
        tracing::warn!("this machine no longer leads the cluster");
    }
}
