//! Does what each signal asks of the daemon.

use std::convert::Infallible;
use std::path::Path;
use std::pin::pin;

use anyhow::{Result, ensure};
use fleet_agent::Exit;
use fleet_bootstrap::take_worker_off_etcd;
use fleet_model::MachineId;
use fleet_registry::Registry;
use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::config::Config;
use crate::{escaping, host};

/// The signal handlers. They outlast reloads, so that no signal falls between two generations.
pub struct Signals<'a> {
    config_file: Option<&'a Path>,
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    user1: Signal,
}

/// What a signal asks for.
enum Request {
    Stop,
    Reload,
    /// No signal asks for this. The daemon starts afresh under the configuration that it has.
    Reconnect,
    DumpState,
}

impl<'a> Signals<'a> {
    /// Installs the handlers. A reload reads `config_file`, or the default file if there is none.
    pub fn listen(config_file: Option<&'a Path>) -> Result<Self> {
        Ok(Self {
            config_file,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            user1: signal(SignalKind::user_defined1())?,
        })
    }

    /// Answers signals until it is dropped.
    ///
    /// A reload or a stop asks the agent to end, through `exit`. That takes a while, in which a later
    /// signal may overrule a reload. So the configuration to go on with is left in `reloaded`, for the
    /// caller to take once the agent has ended.
    pub async fn handle(
        &mut self,
        config: &Config,
        exit: &watch::Sender<Option<Exit>>,
        reloaded: &mut Option<Config>,
        dump: impl Fn() -> serde_json::Value,
    ) -> Infallible {
        let mut off_etcd = pin!(take_worker_off_etcd(config.identity.as_ref()).fuse());
        loop {
            let request = tokio::select! {
                request = self.next_request() => request,
                () = &mut off_etcd => Request::Reconnect,
            };
            match request {
                Request::Reconnect => {
                    reloaded.get_or_insert_with(|| config.clone());
                    exit.send_replace(Some(Exit::Reload));
                }
                Request::Stop => {
                    *reloaded = None;
                    exit.send_replace(Some(Exit::Terminate));
                    return std::future::pending().await;
                }
                Request::Reload => match load_again(self.config_file, config).await {
                    Ok(next) => {
                        tracing::info!("reloading the configuration");
                        *reloaded = Some(next);
                        exit.send_replace(Some(Exit::Reload));
                    }
                    Err(error) => tracing::error!("{error:#}; keeping the configuration in use"),
                },
                Request::DumpState => {
                    if let Err(error) = escaping::print_line(&dump().to_string()) {
                        tracing::warn!("cannot print the state: {error}");
                    }
                }
            }
        }
    }

    async fn next_request(&mut self) -> Request {
        tokio::select! {
            _ = self.terminate.recv() => Request::Stop,
            _ = self.interrupt.recv() => Request::Stop,
            _ = self.hangup.recv() => Request::Reload,
            _ = self.user1.recv() => Request::DumpState,
        }
    }
}

/// Loads the configuration again, and fails if the daemon must not take it up.
async fn load_again(file: Option<&Path>, current: &Config) -> Result<Config> {
    let next = Config::load(file)?;
    current.check_reload(&next)?;
    if next.identity.as_ref().is_some_and(|identity| identity.is_off_etcd()) {
        return Ok(next);
    }
    // A mistyped address or prefix would cut the machine off, and its units would be run again. If
    // the current settings do not work either, there is nothing to lose.
    let machine = host::machine_id()?;
    if let Err(error) = check_registered(&next, &machine).await
        && check_registered(current, &machine).await.is_ok()
    {
        return Err(error.context("the new etcd settings do not work"));
    }
    Ok(next)
}

/// Fails unless the etcd that `config` names has this machine's registration.
async fn check_registered(config: &Config, machine: &MachineId) -> Result<()> {
    let registry = Registry::new(config.etcd.clone());
    ensure!(registry.is_registered(machine).await?, "this machine is not registered there");
    Ok(())
}
