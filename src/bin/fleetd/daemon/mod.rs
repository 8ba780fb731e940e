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
use std::time::Duration;

use anyhow::Result;
use fleet_api::Routes;
use listenfd::ListenFd;
use tokio::sync::watch;

use crate::config::Config;
use crate::host;
use generation::Generation;
use signals::Signals;

/// This many leave a thread for heartbeats while the engine or the agent is busy, on any size of host.
const WORKER_THREADS: usize = 3;
/// Freeing a large cluster's records takes seconds, in which the workers' heartbeats would go unserved.
const LONGEST_CLEANUP: Duration = Duration::from_millis(500);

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
    let mut listeners = sockets::open(passed_sockets, &host::api_socket(&config)?)?;
    if config.identity.is_some()
        && let Some(listener) = sockets::open_tls_port()
    {
        listeners.push(listener);
    }
    let first = Generation::new(config)?;
    let (routes_sender, routes) = watch::channel(first.routes());
    tokio::select! {
        biased;
        outcome = run_generations(first, &mut signals, &routes_sender) => outcome,
        never = fleet_api::serve(routes, &listeners) => match never {},
    }
}

/// Runs one generation after another, and gives the API the routes of each.
async fn run_generations(
    mut generation: Generation,
    signals: &mut Signals<'_>,
    routes: &watch::Sender<Routes>,
) -> Result<()> {
    while let Some(reloaded) = generation.run(signals).await? {
        generation = Generation::new(reloaded)?;
        routes.send_replace(generation.routes());
    }
    Ok(())
}
