//! Taking in new orders: whether they can be trusted, and what the machine should then hold.

use fleet_model::{Machine, MachineCondition};

use super::{Agent, Inputs, LEAVING};
use crate::desired::Desired;
use crate::disk::{DiskError, log_failure};
use crate::last_orders::LastOrders;
use crate::local::Local;
use fleet_link::{Delivery, Progress};

impl Agent {
    pub(super) fn take_orders(&mut self, inputs: &mut Inputs) {
        if inputs.has_new_orders() {
            match &*inputs.orders.borrow_and_update() {
                Some(delivery) => self.accept(delivery),
                None => _ = self.objection.get_or_insert(MachineCondition::NoOrders),
            }
        }
    }

    /// Says whether the orders are to be followed, and notes how far they have come.
    fn trusts(&mut self, delivery: &Delivery) -> Result<bool, DiskError> {
        let (ours, progress) = (self.store.cluster()?, self.progress.borrow().clone());
        let objection =
            ours.as_ref().and_then(|ours| crate::orders::objection(delivery, ours, &progress));
        // An empty machine may change clusters. After a rewind, it would start units that have moved.
        let objection = objection.filter(|trouble| {
            *trouble == MachineCondition::Rewound || !self.local.installed.is_empty()
        });
        match (std::mem::replace(&mut self.objection, objection), objection) {
            (before, Some(now)) if before != objection => {
                tracing::error!("this machine takes no orders: {now}. {}", now.advice())
            }
            (Some(_), None) => tracing::info!("this machine takes orders again"),
            _ => {}
        }
        let next = match objection {
            None => Progress { position: delivery.assignments.position.clone(), rewound: false },
            Some(trouble) => Progress {
                rewound: progress.rewound || trouble == MachineCondition::Rewound,
                ..progress
            },
        };
        if self.progress.send_replace(next.clone()) != next {
            log_failure(self.store.set_progress(&next));
        }
        if objection.is_none() && ours.as_ref() != Some(&delivery.assignments.cluster) {
            log_failure(self.store.set_cluster(&delivery.assignments.cluster));
        }
        let cluster =
            if objection.is_none() { Some(&delivery.assignments.cluster) } else { ours.as_ref() };
        let cluster = cluster.map(|id| id.0.clone());
        self.last_orders.send_replace(LastOrders { cluster, progress: next });
        Ok(objection.is_none())
    }

    fn accept(&mut self, delivery: &Delivery) {
        match self.trusts(delivery) {
            Ok(true) => {}
            Ok(false) => {
                // A daemon that has had no orders yet must still report what it has found.
                let unreadable = self.local.installed.keys().cloned().collect();
                self.desired.get_or_insert(Desired {
                    unreadable,
                    is_unordered: true,
                    ..Desired::default()
                });
                return;
            }
            Err(error) => return tracing::error!("{error}; units are left as they are"),
        }
        let orders = &delivery.assignments;
        let machine =
            Machine::new(self.settings.machine.clone(), &self.presence, orders.settings.as_ref());
        let wanted = self.desired.iter().flat_map(|desired| desired.wanted.values());
        // A unit that is on its way out has given up its room.
        let is_staying =
            |name| self.desired.as_ref().is_none_or(|desired| desired.leaves_alone(name));
        let staying = self.local.installed.iter().filter(|(name, _)| is_staying(name));
        let present = staying.map(|(_, unit)| &*unit.spec).chain(wanted.map(|unit| &*unit.spec));
        let mut desired = Desired::new(&machine, orders, present);
        desired.spare(self.local.found(), orders);
        self.local.recognise(&desired.wanted);
        // A socket may have been waiting for its template.
        if self.desired.as_ref().is_some_and(|earlier| earlier.templates != desired.templates) {
            self.local.allow_retries();
        }
        let Local { setbacks, installed, .. } = &mut self.local;
        setbacks
            .retain(|name, _| desired.wanted.contains_key(name) || installed.contains_key(name));
        self.desired = Some(if self.leaving { desired.giving_up(LEAVING) } else { desired });
    }
}
