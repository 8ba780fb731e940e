//! What each signal asks of the daemon.

use std::convert::Infallible;
use std::path::Path;

use anyhow::{Result, ensure};
use fleet_agent::Exit;
use fleet_registry::Registry;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::config::Config;
use crate::host;

pub struct Signals<'a> {
    config_file: Option<&'a Path>,
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    user1: Signal,
}

impl<'a> Signals<'a> {
    pub fn listen(config_file: Option<&'a Path>) -> Result<Self> {
        Ok(Self {
            config_file,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            user1: signal(SignalKind::user_defined1())?,
        })
    }

    /// Asks the agent to end, and leaves in `next` the configuration to go on with, if any.
    pub async fn relay(
        &mut self,
        config: &Config,
        exit: &watch::Sender<Option<Exit>>,
        next: &mut Option<Config>,
        dump: impl Fn() -> serde_json::Value,
    ) -> Infallible {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => break,
                _ = self.interrupt.recv() => break,
                _ = self.user1.recv() => if let Err(error) = crate::escaping::print_line(&dump().to_string()) {
                    tracing::warn!("cannot print the state: {error}");
                },
                _ = self.hangup.recv() => match reload(self.config_file, config).await {
                    Ok(config) => {
                        tracing::info!("reloading the configuration");
                        *next = Some(config);
                        exit.send_replace(Some(Exit::Reload));
                    }
                    Err(error) => tracing::error!("{error:#}; keeping the configuration in use"),
                },
            }
        }
        *next = None;
        exit.send_replace(Some(Exit::Terminate));
        std::future::pending().await
    }
}

async fn reload(file: Option<&Path>, current: &Config) -> Result<Config> {
    let next = Config::load(file)?;
    current.check_successor(&next)?;
    // A mistyped address or prefix would cut the machine off, and its units would be run again.
    let id = host::machine_id()?;
    let finds_us = async |config: &Config| {
        ensure!(
            Registry::new(config.etcd.clone()).is_registered(&id).await?,
            "this machine is not registered there"
        );
        Ok(())
    };
    match finds_us(&next).await {
        Err(error) if finds_us(current).await.is_ok() => {
            Err(error.context("the new etcd settings do not work"))
        }
        _ => Ok(next),
    }
}
