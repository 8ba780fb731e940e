//! Following one machine's assignments.

use std::collections::BTreeSet;
use std::convert::Infallible;

use fleet_link::{Delivery, MachineAssignments, Position, Progress};
use fleet_model::{MachineId, UnitName};
use tokio::sync::watch;

use crate::{Error, News, Registry, Scope, WatchCache};

/// It sends `None` when etcd answers, but not with orders that can be read.
pub(crate) async fn read_orders(
    registry: &Registry,
    machine: &MachineId,
    found: BTreeSet<UnitName>,
    progress: watch::Receiver<Progress>,
    sender: &watch::Sender<Option<Delivery>>,
) -> Infallible {
    let templates = BTreeSet::new();
    let scope = Scope::Agent {
        machine: machine.clone(),
        found: found.clone(),
        templates: templates.clone(),
    };
    let mirror = registry.mirror(scope);
    let mut reader = Reader { registry, machine, found, templates, mirror, progress, lost: None };
    let mut failing = false;
    loop {
        let delivery = reader.next().await;
        if let (Err(error), false) = (&delivery, failing) {
            tracing::warn!("cannot read this machine's orders: {error}; units keep running");
        }
        failing = delivery.is_err();
        match delivery {
            Ok(delivery) => _ = sender.send_replace(Some(delivery)),
            // These last, and the heartbeat would not show them.
            Err(Error::Restoring | Error::Unreadable(_)) => {
                _ = sender.send_if_modified(|last| last.take().is_some())
            }
            Err(_) => {}
        }
    }
}

fn connection_templates(orders: &MachineAssignments) -> BTreeSet<UnitName> {
    let assigned = orders.assigned.iter().map(|assignment| &assignment.unit);
    let units = assigned.chain(orders.globals.iter().map(|global| &global.unit));
    units.filter_map(|unit| unit.spec.connection_template()).collect()
}

struct Reader<'a> {
    registry: &'a Registry,
    machine: &'a MachineId,
    found: BTreeSet<UnitName>,
    /// The templates that the mirror follows.
    templates: BTreeSet<UnitName>,
    mirror: WatchCache,
    progress: watch::Receiver<Progress>,
    lost: Option<Position>,
}

impl Reader<'_> {
    async fn next(&mut self) -> Result<Delivery, Error> {
        loop {
            let news = self.mirror.advance().await?;
            tracing::debug!("{} has read its orders: {news:?}", self.machine);
            let mut orders = self.mirror.records().orders(self.machine);
            // No watch outlasts a rewind, so only a listing can show one.
            if news == News::Listing {
                let was_lost = self.lost.is_some();
                orders = self.check(orders).await;
                // Some releases of etcd give one stale answer after a pause, so it is asked again.
                if self.lost.is_some() && !was_lost {
                    self.mirror.distrust();
                    continue;
                }
            }
            let orders = orders?;
            // A socket must not be delivered ahead of its template, or its start would fail.
            let templates = connection_templates(&orders);
            if templates == self.templates {
                return Ok(Delivery { assignments: orders, lost: self.lost.clone() });
            }
            self.templates.clone_from(&templates);
            let (machine, found) = (self.machine.clone(), self.found.clone());
            self.mirror = self.registry.mirror(Scope::Agent { machine, found, templates });
        }
    }

    async fn check(
        &mut self,
        orders: Result<MachineAssignments, Error>,
    ) -> Result<MachineAssignments, Error> {
        let checked = async {
            let (orders, earlier) = (orders?, self.progress.borrow().position.clone());
            self.lost =
                self.registry.has_lost(&earlier, &orders.position).await?.then_some(earlier);
            Ok(orders)
        };
        // What the watch brings must not pass unchecked.
        checked.await.inspect_err(|_| self.mirror.distrust())
    }
}
