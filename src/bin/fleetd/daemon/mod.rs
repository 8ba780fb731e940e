//! Runs the daemon.
//!
//! The API's sockets and the signal handlers last as long as the process. Everything else belongs to
//! a [`Generation`], which a reload ends and replaces.

mod dump;
mod generation;
mod notify;
mod registration;
mod signals;
mod sockets;
mod unconfigured;

use std::path::Path;

use anyhow::Result;
use fleet_api::{PortState, Routes};
use listenfd::ListenFd;
use tokio::sync::watch;

use crate::config::Config;
use crate::host;
use generation::{Generation, LONGEST_CLEANUP};
use signals::Signals;

/// This many leave a thread for heartbeats while the engine or the agent is busy, on any size of host.
const WORKER_THREADS: usize = 3;

/// Returns when the daemon has been told to stop, or cannot go on.
pub fn run(config_file: Option<&Path>) -> Result<()> {
    // This edits the environment, so it comes before there are threads.
    let passed_sockets = ListenFd::from_env();
    let config = Config::load(config_file)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(serve(config, config_file, passed_sockets));
    runtime.shutdown_timeout(LONGEST_CLEANUP);
    outcome
}

async fn serve(config: Config, config_file: Option<&Path>, passed_sockets: ListenFd) -> Result<()> {
    let mut signals = Signals::listen(config_file)?;
    let listeners = sockets::open(passed_sockets, &host::api_socket(&config)?)?;
    let has_joined = config.identity.is_some();
    let port_state = watch::Sender::new(PortState::Usable);
    let first = Generation::new(config, port_state.subscribe())?;
    let (routes_sender, routes) = watch::channel(first.routes());
    // The daemon looks after its units even while it cannot have the port.
    let serve_tls_port = async {
        let listener = sockets::open_tls_port(&port_state).await;
        fleet_api::serve(routes.clone(), &[listener]).await
    };
    tokio::select! {
        biased;
        outcome = run_generations(first, &mut signals, &routes_sender, &port_state) => outcome,
        never = fleet_api::serve(routes.clone(), &listeners) => match never {},
        never = serve_tls_port, if has_joined => match never {},
    }
}

/// Runs one generation after another, and gives the API the routes of each.
async fn run_generations(
    mut generation: Generation,
    signals: &mut Signals<'_>,
    routes: &watch::Sender<Routes>,
    port_state: &watch::Sender<PortState>,
) -> Result<()> {
    while let Some(reloaded) = generation.run(signals).await? {
        generation = Generation::new(reloaded, port_state.subscribe())?;
        routes.send_replace(generation.routes());
    }
    Ok(())
}
