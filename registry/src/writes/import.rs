//! Storing the units that are taken over from fleet, each on the machine that already runs it.

use fleet_model::{History, Intent, Location, MachineId, Placement, UnitName, Write};

use crate::audit::{Audit, Subject};
use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::assignment::{AssignmentRecord, StoredAssignment};
use crate::kinds::imported::ImportedRecord;
use crate::kinds::placement::PlacementRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::UnitOnMachine;

/// A unit to take over from fleet, and the machine that has it.
pub struct Imported {
    pub name: UnitName,
    pub write: Write,
    pub machine: Option<MachineId>,
}

impl Registry {
    /// Stores each unit with its placement, and has the leader wait for machines that are not here.
    pub async fn import_units(
        &self,
        seen: &Records,
        units: &[Imported],
        audit: &Audit,
    ) -> Result<Vec<WriteOutcome>, Error> {
        self.store_texts(seen, units.iter().map(|unit| &unit.write).collect()).await?;
        self.await_machines(units.iter().filter_map(|unit| unit.machine.as_ref()).collect())
            .await?;

        let mut writes = Vec::new();
        for Imported { name, write, machine } in units {
            let mut txn = self.unit_transaction(seen, name, write);
            txn.put::<ImportedRecord>(name, &());
            if let (Write::Put(unit, _), Some(machine)) = (write, machine) {
                add_placement(&mut txn, name, unit.intent, machine);
            }
            writes.push((Subject::Unit(name), txn));
        }
        self.commit_units(writes, audit).await
    }
}

fn add_placement(txn: &mut Transaction, name: &UnitName, intent: Intent, machine: &MachineId) {
    let history = History::default();
    let placement = Placement {
        request: intent.request,
        location: Location::On(machine.clone()),
        reason: "fleet had put it there".into(),
        tied_to: None,
        refused_by: [].into(),
        history,
    };
    txn.put::<PlacementRecord>(name, &placement);
    txn.put::<AssignmentRecord>(
        &UnitOnMachine::new(name, machine),
        &StoredAssignment { intent, history },
    );
}
