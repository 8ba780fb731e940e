//! One line of the cluster's history.

use crate::{MachineId, UnitName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Event {
    pub unit: Option<UnitName>,
    pub machine: Option<MachineId>,
    pub text: String,
}

impl Event {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn of(self, unit: &UnitName) -> Self {
        Self { unit: Some(unit.clone()), ..self }
    }

    pub fn on<'a>(self, machine: impl Into<Option<&'a MachineId>>) -> Self {
        Self { machine: machine.into().cloned(), ..self }
    }
}
