//! What a socket unit needs besides its own file.
//!
//! With `Accept=yes` systemd starts an instance of a template for each connection, so the stored
//! template must be on the machine. Otherwise it hands the socket to one service, and refuses to
//! listen while that service is running.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::{UnitName, UnitSpec};

use crate::disk::log_failure;
use crate::driver::{Driver, Failure};
use crate::fence;
use crate::local::Start;
use crate::manager::{BusError, Manager};

/// systemd answers no questions about a template, but only about an instance of it.
const PROBE_INSTANCE: &str = "fleetd-probe";

impl<M: Manager> Driver<'_, M> {
    /// Does what must be done before systemd is asked to start the socket.
    pub async fn prepare_socket(&mut self, socket: &UnitSpec) -> Result<(), Failure> {
        if let Some(template) = socket.connection_template() {
            return self.provide_template(socket, &template).await;
        }
        for service in socket.triggers() {
            self.stop_for_socket(&service, &socket.name).await?;
        }
        Ok(())
    }

    /// systemd runs the stop before the socket's start, and the service then comes back with it.
    async fn stop_for_socket(
        &mut self,
        service: &UnitName,
        socket: &UnitName,
    ) -> Result<(), Failure> {
        let Some(unit) = self.local.installed.get(service).filter(|unit| !unit.seen.is_down())
        else {
            return Ok(());
        };
        let run = unit.memory.run;
        self.confirm_process_is_ours(service).await?;
        tracing::info!(unit = %service, "stopping {service}, so that {socket} can listen");
        self.queue_stop(service, run).await?;
        self.amend(service, |memory| {
            if memory.start == Start::Made {
                memory.start = Start::StoppedWith(socket.clone(), None);
            }
        });
        Ok(())
    }

    /// Fails unless a connection to the socket would find its template.
    async fn provide_template(
        &mut self,
        socket: &UnitSpec,
        name: &UnitName,
    ) -> Result<(), Failure> {
        let stored = self.desired.templates.get(name);
        let has_ours = self.local.templates.contains_key(name);
        if let (false, Ok(probe)) = (has_ours, name.with_instance(PROBE_INSTANCE)) {
            let seen = self.systemd.look_up(std::slice::from_ref(&probe)).await?.pop();
            let hosts_own = match seen.filter(|seen| seen.is_found()) {
                Some(_) => self.systemd.fragment(&probe).await?,
                None => None,
            };
            match (stored, hosts_own) {
                (Some(_), Some(path)) => {
                    return Err(Failure::NameTaken(name.clone(), path.display().to_string()));
                }
                (None, None) => return Err(Failure::NoTemplate(name.clone())),
                (Some(_), None) | (None, Some(_)) => {}
            }
        }
        // A template that has been destroyed stays for as long as its socket does.
        let Some(template) = stored else { return Ok(()) };
        self.files.install_template(template, &connection_options(socket, template))?;
        log_failure(self.files.announce_changes());
        self.local.templates.insert(name.clone(), template.clone());
        Ok(())
    }

    /// Keeps the templates of the installed sockets up to date, and removes the others. A new
    /// template serves the next connection, and leaves those that are open as they are.
    pub async fn sync_templates(&mut self) -> Result<(), BusError> {
        let sockets: BTreeMap<UnitName, Arc<UnitSpec>> = (self.local.installed.values())
            .filter_map(|unit| Some((unit.spec.connection_template()?, unit.spec.clone())))
            .collect();
        self.local.templates.retain(|name, _| {
            let is_needed = sockets.contains_key(name);
            if !is_needed {
                log_failure(self.files.remove_file(name));
            }
            is_needed
        });
        for (name, socket) in &sockets {
            let Some(stored) = self.desired.templates.get(name) else { continue };
            let installed = self.local.templates.get(name);
            let is_due = installed.is_none_or(|installed| installed.version() != stored.version());
            if is_due && !self.local.setbacks.contains_key(&socket.name) {
                let outcome = self.provide_template(socket, name).await;
                self.note(&socket.name, outcome)?;
            }
        }
        Ok(())
    }
}

/// Ties each connection's process to the socket, so that none is left when the socket has gone.
fn connection_options(socket: &UnitSpec, template: &UnitSpec) -> String {
    let mut options = String::new();
    // The instances of a socket template share one service template, so it can name none of them.
    if socket.name.template().is_none() {
        options += &format!("[Unit]\nPartOf={}\n", socket.name);
    }
    if socket.is_fenced() {
        options += &fence::drop_in(template);
    }
    options
}
