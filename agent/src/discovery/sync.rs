//! Ties service discovery to the agent's loop, which calls it before and after each diff.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use fleet_link::{ClusterLink, EndpointQuery, MachineAssignments};
use fleet_model::{CopyId, EndpointId, Metadata, Nonce, ServiceOrUnit, UnitName, UnitSpec};
use tokio::sync::watch;

use super::catalog::{Catalog, Feed, changed};
use super::gates::Gates;
use super::hosts_files::{HostsFiles, Uses};
use super::live::LiveTasks;
use super::ports::{self, PortFiles};
use super::renderer::{LiveContext, LocalFacts};
use crate::diff::{Action, Actions, Step};
use crate::inputs::collect::{is_being_written, list};
use crate::inputs::layout::Layout;
use crate::inputs::validate::Validator;
use crate::settings::{AgentSettings, SystemdScope};
use crate::state::{DesiredUnits, HostState, Withdrawal};
use crate::storage::disk::{self, log_failure};

pub(crate) struct Discovery {
    layout: Layout,
    scope: SystemdScope,
    catalog: Catalog,
    catalog_changes: watch::Receiver<()>,
    facts: watch::Sender<LocalFacts>,
    context: LiveContext,
    port_files: PortFiles,
    /// The units whose ports could not be provided, each with the reason.
    port_faults: BTreeMap<UnitName, String>,
    hosts_files: HostsFiles,
    gates: Gates,
    live_tasks: LiveTasks,
    /// The own endpoint of each instance that is being withdrawn.
    withdrawal_feeds: BTreeMap<UnitName, Feed>,
}

impl Discovery {
    /// Also gives `host` the ports that an earlier daemon has allocated.
    pub fn open(settings: &AgentSettings, host: &mut HostState) -> Self {
        let layout = Layout::new(settings);
        let scope = settings.systemd_scope;
        let catalog = Catalog::new(layout.saved_services());
        let facts = watch::Sender::default();
        let context = LiveContext {
            catalog: catalog.clone(),
            machine: settings.machine.clone(),
            facts: facts.subscribe(),
            validator: Arc::new(Validator::new(settings)),
        };
        let mut port_files = PortFiles::new(layout.clone());
        host.discovery.allocated = port_files.load(host.installed.values().map(|unit| &*unit.spec));
        Self {
            catalog_changes: catalog.changes(),
            hosts_files: HostsFiles::new(layout.clone(), catalog.clone()),
            live_tasks: LiveTasks::new(context.clone(), layout.clone(), scope),
            port_faults: BTreeMap::new(),
            gates: Gates::default(),
            withdrawal_feeds: BTreeMap::new(),
            layout,
            scope,
            catalog,
            facts,
            context,
            port_files,
        }
    }

    /// Returns the work that must go on beside the loop.
    pub fn connect<L: ClusterLink>(
        &self,
        link: L,
        host: &HostState,
    ) -> impl Future<Output = Infallible> + use<L> {
        self.catalog.connect(link);
        self.hosts_files.clone().keep_up_to_date(self.scope, !host.installed.is_empty())
    }

    pub fn live_context(&self) -> LiveContext {
        self.context.clone()
    }

    /// The agent has accepted these assignments, and the machine has this metadata.
    pub fn follow_cluster(&mut self, assignments: &MachineAssignments, metadata: &Metadata) {
        self.catalog.trust(&assignments.cluster, assignments.position.epoch);
        self.set_metadata(metadata);
        // A command may be about to restart or reload a unit, which then needs its files.
        self.recheck_files();
    }

    /// The agent objects to the cluster's assignments, so its endpoints do not count either.
    pub fn distrust_cluster(&self) {
        self.catalog.distrust();
    }

    /// The machine boots while the cluster is down.
    pub fn go_alone(&mut self, metadata: &Metadata) {
        self.catalog.go_alone();
        self.set_metadata(metadata);
    }

    fn set_metadata(&mut self, metadata: &Metadata) {
        if self.facts.borrow().metadata != *metadata {
            self.facts.send_modify(|facts| facts.metadata = metadata.clone());
            self.live_tasks.restart_all();
        }
    }

    /// Waits until there is something new for the loop to take in.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = changed(&mut self.catalog_changes) => {}
            () = self.live_tasks.changes.notified() => {}
        }
    }

    /// Gives the units their ports. A machine that `is_leaving` will want them again at its next boot.
    pub fn provide_ports(
        &mut self,
        desired: &DesiredUnits,
        host: &mut HostState,
        is_leaving: bool,
    ) {
        let versions = present_versions(desired, host);
        let specs: Vec<_> = versions.iter().map(|spec| &**spec).collect();
        let allocated = &mut host.discovery.allocated;
        if self.catalog.follows_cluster() && desired.unreadable.is_empty() && !is_leaving {
            ports::release_others(allocated, &specs);
        }
        ports::allocate(allocated, &specs, ports::is_free_on_host);
        self.port_files.save(allocated);
        if self.facts.borrow().allocated != *allocated {
            self.facts.send_modify(|facts| facts.allocated = allocated.clone());
        }

        self.port_faults.clear();
        for spec in specs.into_iter().filter(|spec| !spec.discovery().ports.is_empty()) {
            if let Err(why) = self.check_and_write_ports(spec, host) {
                self.port_faults.insert(spec.name.clone(), why);
            }
        }
    }

    fn check_and_write_ports(&mut self, spec: &UnitSpec, host: &HostState) -> Result<(), String> {
        let ports = host.discovery.ports(spec);
        if ports.len() < spec.discovery().ports.len() {
            return Err("the machine has no free port for it".into());
        }
        // systemd may restart the installed version at any time, so the variables are that version's.
        if host.installed.get(&spec.name).is_none_or(|unit| unit.has_version_of(spec)) {
            self.port_files
                .write_variables(&spec.name, ports)
                .map_err(|error| error.to_string())?;
        }
        host.discovery.port_clash(spec).map_or(Ok(()), Err)
    }

    /// Brings the rest of what `host` knows of services up to date.
    pub fn exchange(&mut self, desired: &DesiredUnits, host: &mut HostState, now: Instant) {
        let mut closed = self.gates.check(desired, host, &self.catalog);
        closed.extend(self.port_faults.clone());
        host.discovery.closed_gates = closed;
        // This comes second, so that a gate never opens on an answer that the files lack.
        self.hosts_files.provide(uses(&present_versions(desired, host)));
        self.live_tasks.exchange(host, now);

        for (name, withdrawal) in &mut host.discovery.withdrawals {
            if let Some(endpoints) = self.withdrawal_feeds.get(name).and_then(Feed::current) {
                withdrawal.observe(endpoints.values().next().map(|it| &it.state), now);
            }
            withdrawal.give_up_if_overdue(now);
        }
    }

    /// Begins the withdrawals that the diff calls for, and ends those that are over or called off.
    pub fn follow_actions(&mut self, actions: &Actions, host: &mut HostState, now: Instant) {
        let withdrawals = &mut host.discovery.withdrawals;
        withdrawals.retain(|name, _| {
            let Some(unit) = host.installed.get(name) else { return false };
            let is_due = matches!(
                actions.get(name),
                Some(
                    Action::Withdraw
                        | Action::WaitForWithdrawalOf(_)
                        | Action::Take(Step::Stop | Step::Remove)
                )
            );
            // A socket stays withdrawn until its service has been replaced.
            let is_changing = |service: &UnitName| {
                matches!(
                    actions.get(service),
                    Some(Action::WaitForStop | Action::Take(Step::Install))
                )
            };
            is_due || unit.is_stopping() || unit.spec.triggers().iter().any(is_changing)
        });
        self.withdrawal_feeds.retain(|name, _| withdrawals.contains_key(name));

        for (name, _) in actions.iter().filter(|(_, action)| **action == Action::Withdraw) {
            let Some(options) = host.installed.get(name).map(|unit| unit.spec.discovery()) else {
                continue;
            };
            let Some(service) = options.service.clone().filter(|_| !withdrawals.contains_key(name))
            else {
                continue;
            };
            tracing::info!(unit = %name, "withdrawing {name} from {service}");
            let copy = CopyId { unit: name.clone(), machine: self.context.machine.clone() };
            let own =
                EndpointQuery::One(EndpointId { copy, subject: ServiceOrUnit::Service(service) });
            self.withdrawal_feeds.insert(name.clone(), self.catalog.open(&own));
            let token = Nonce(fastrand::u64(..));
            withdrawals.insert(name.clone(), Withdrawal::begin(token, options.stop_delay, now));
        }
    }

    /// Puts right any files of ports, names and live files that someone has changed or removed.
    pub fn recheck_files(&mut self) {
        self.port_files.recheck_files();
        self.hosts_files.recheck_files();
        self.live_tasks.recheck_files();
    }

    /// Removes the files of units and services that have gone. `present` are installed or wanted.
    pub fn collect(&self, present: &[&UnitSpec]) {
        let layout = &self.layout;
        let mut needed = BTreeSet::from_iter(self.catalog.files_in_use());
        for UnitSpec { name, .. } in present.iter().filter(|spec| spec.runtime.discovery.is_some())
        {
            needed.extend([
                layout.port_variables_of(name),
                layout.hosts_file_of(name),
                layout.reload_mark_of(name),
            ]);
        }
        let folders = [
            layout.all_port_variables(),
            layout.all_hosts_files(),
            layout.all_reload_marks(),
            layout.saved_services(),
        ];
        for path in folders.iter().flat_map(|folder| list(folder)) {
            if !needed.contains(&path) && !is_being_written(&path) {
                log_failure(disk::remove_if_present(&path));
            }
        }
    }
}

/// The installed versions and then the wanted ones, of the few units that have to do with services.
fn present_versions(desired: &DesiredUnits, host: &HostState) -> Vec<Arc<UnitSpec>> {
    let installed = host.installed.values().map(|unit| &unit.spec);
    let all = installed.chain(desired.wanted.values().map(|unit| &unit.spec));
    all.filter(|spec| spec.runtime.discovery.is_some()).cloned().collect()
}

/// A unit's two versions share one file, since the new one is validated while the old one runs.
fn uses(versions: &[Arc<UnitSpec>]) -> Uses {
    let mut uses = Uses::new();
    for spec in versions.iter().filter(|spec| !spec.discovery().uses.is_empty()) {
        uses.entry(spec.name.clone()).or_default().extend(spec.discovery().uses.iter().cloned());
    }
    uses
}
