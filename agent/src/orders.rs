//! Reading the machine's orders, and judging whether they come from the registry that it knows.

use std::collections::BTreeSet;
use std::convert::Infallible;

use fleet_model::{MachineId, Trouble, UnitName};
use fleet_registry::{Bookmark, ClusterId, Error, Mirror, News, Orders, Registry, Scope};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) struct Delivery {
    pub orders: Orders,
    /// What etcd has turned out not to have.
    lost: Option<Bookmark>,
}

/// Of the orders that were last accepted. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub bookmark: Bookmark,
    /// It is remembered, because etcd's history will be compacted, and the proof with it.
    pub rewound: bool,
}

impl Delivery {
    /// Why a machine of that cluster must not follow these orders.
    pub fn objection(&self, cluster: &ClusterId, progress: &Progress) -> Option<Trouble> {
        if self.orders.cluster != *cluster {
            return Some(Trouble::OtherCluster);
        }
        let is_rewound = progress.rewound || self.lost.as_ref() == Some(&progress.bookmark);
        (is_rewound && !self.orders.bookmark.is_vouched_for_since(&progress.bookmark))
            .then_some(Trouble::Rewound)
    }
}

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

fn connection_templates(orders: &Orders) -> BTreeSet<UnitName> {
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
    mirror: Mirror,
    progress: watch::Receiver<Progress>,
    lost: Option<Bookmark>,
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
                return Ok(Delivery { orders, lost: self.lost.clone() });
            }
            self.templates.clone_from(&templates);
            let (machine, found) = (self.machine.clone(), self.found.clone());
            self.mirror = self.registry.mirror(Scope::Agent { machine, found, templates });
        }
    }

    async fn check(&mut self, orders: Result<Orders, Error>) -> Result<Orders, Error> {
        let checked = async {
            let (orders, earlier) = (orders?, self.progress.borrow().bookmark.clone());
            self.lost =
                self.registry.has_lost(&earlier, &orders.bookmark).await?.then_some(earlier);
            Ok(orders)
        };
        // What the watch brings must not pass unchecked.
        checked.await.inspect_err(|_| self.mirror.distrust())
    }
}
