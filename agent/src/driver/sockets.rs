//! What a socket unit needs besides its own file.
//!
//! With `Accept=yes` systemd starts an instance of a template for each connection, so the stored
//! template must be on the machine. Otherwise it hands the socket to one service, and refuses to
//! listen while that service is running.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use fleet_model::{InvalidFiles, UnitName, UnitSpec};

use super::context::Driver;
use super::error::StepError;
use crate::fence::unit_text::binding_options;
use crate::manager::{BusError, Manager, ObservedState};
use crate::state::StartState;
use crate::storage::disk::log_failure;

/// systemd answers no questions about a template, but only about an instance of it.
const PROBE_INSTANCE: &str = "fleetd-probe";

impl<M: Manager> Driver<'_, M> {
    /// Does what must be done before systemd is asked to start the socket.
    pub(super) async fn make_way_for_socket(&mut self, socket: &UnitSpec) -> Result<(), StepError> {
        if let Some(template) = socket.connection_template() {
            return self.provide_template(socket, &template).await;
        }
        for target in socket.triggers() {
            if let Some(service) = self.host.installed.fleet_name(&target.in_systemd()) {
                self.stop_for_socket(&service, &socket.name).await?;
            }
        }
        Ok(())
    }

    /// systemd runs the stop before the socket's start, and the service then comes back with it.
    async fn stop_for_socket(
        &mut self,
        service: &UnitName,
        socket: &UnitName,
    ) -> Result<(), StepError> {
        let Some(unit) = self.host.installed.get(service) else { return Ok(()) };
        if !unit.is_up() {
            return Ok(());
        }
        let stopped_run = unit.checkpoint.run;
        self.confirm_process_is_ours(service).await?;
        tracing::info!(unit = %service, "stopping {service}, so that {socket} can listen");
        self.enqueue_stop(service, stopped_run).await?;
        self.update_checkpoint(service, |checkpoint| {
            if checkpoint.start == StartState::Started {
                checkpoint.start = StartState::StoppedWith(socket.clone(), None);
            }
        });
        Ok(())
    }

    /// Installs the stored template, if there is one. It fails unless a connection to the socket
    /// would then find a template.
    async fn provide_template(
        &mut self,
        socket: &UnitSpec,
        name: &UnitName,
    ) -> Result<(), StepError> {
        let stored = self.desired.templates.get(name);
        if !self.host.templates.contains_key(name)
            && let Ok(probe) = name.with_instance(PROBE_INSTANCE)
        {
            // Exactly one of the cluster and the host must have the template.
            match (stored, self.file_that_defines(&probe).await?) {
                (Some(_), Some(path)) => return Err(StepError::name_taken(name, path.display())),
                (None, None) => return Err(StepError::NoTemplate(name.clone())),
                (Some(_), None) | (None, Some(_)) => {}
            }
        }
        // A template that has been destroyed stays for as long as its socket does.
        let Some(template) = stored else { return Ok(()) };
        if !template.can_serve_connections() {
            return Err(InvalidFiles::PerConnection(name.clone()).into());
        }
        self.files.install_template(template, &connection_options(socket, template))?;
        log_failure(self.files.announce_changes());
        self.host.templates.insert(name.clone(), template.clone());
        Ok(())
    }

    async fn file_that_defines(&self, name: &UnitName) -> Result<Option<PathBuf>, BusError> {
        let states = self.systemd.look_up(std::slice::from_ref(name)).await?;
        if !states.iter().any(ObservedState::is_found) {
            return Ok(None);
        }
        self.systemd.fragment_path(name).await
    }

    /// Keeps the templates of the installed sockets up to date, and removes the others. A new
    /// template serves the next connection, and leaves those that are open as they are.
    pub async fn sync_templates(&mut self) -> Result<(), BusError> {
        let sockets_by_template: BTreeMap<UnitName, Arc<UnitSpec>> = self
            .host
            .installed
            .values()
            .filter_map(|unit| Some((unit.spec.connection_template()?, unit.spec.clone())))
            .collect();
        self.host.templates.retain(|name, _| {
            let is_needed = sockets_by_template.contains_key(name);
            if !is_needed {
                log_failure(self.files.remove_file_and_link(name));
            }
            is_needed
        });

        for (name, socket) in &sockets_by_template {
            let Some(stored) = self.desired.templates.get(name) else { continue };
            let installed = self.host.templates.get(name);
            let is_current = installed.is_some_and(|spec| spec.version() == stored.version());
            if !is_current && !self.host.step_failures.contains_key(&socket.name) {
                let outcome = self.provide_template(socket, name).await;
                self.record_outcome(&socket.name, outcome)?;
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
        options += &format!("[Unit]\nPartOf={}\n", socket.name.in_systemd());
    }
    if socket.is_fenced() {
        options += &binding_options(template);
    }
    options
}
