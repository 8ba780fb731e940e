//! Standing for election, again whenever a term ends.

use std::convert::Infallible;

use fleet_link::{SessionId, SessionState};
use fleet_model::{Event, MachineId};
use fleet_registry::{ENGINE, Registry, SharedCache};
use tokio::sync::watch;

use crate::leader::Leader;
use crate::settings::EngineSettings;
use crate::standby::Standby;

/// Runs the engine. The caller drops this future when the session ends.
pub async fn run(
    registry: &Registry,
    cache: &SharedCache,
    machine: &MachineId,
    session: SessionId,
    session_state: &watch::Receiver<SessionState>,
    settings: EngineSettings,
) -> Infallible {
    loop {
        let mut standby = Standby::new(cache);
        let leadership = tokio::select! {
            leadership = registry.campaign(machine, session) => leadership,
            never = standby.stay_ready(), if settings.is_hot_standby => match never {},
        };
        let leader =
            Leader::new(registry.clone(), leadership, standby, session_state.clone(), settings);
        tracing::info!("this machine now leads the cluster");
        registry.record(ENGINE, [Event::new("now leads the cluster").on(machine)]).await;
        leader.lead().await;
        tracing::warn!("this machine no longer leads the cluster");
    }
}
