//! The locks that keep a fenced unit on one machine.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{MachineId, UnitName};

/// The answer to a machine's claim of some locks.
#[derive(Debug, Default)]
pub struct LockClaims {
    pub held: BTreeSet<UnitName>,
    /// The locks that another machine holds, each with that machine if its record can be read.
    pub denied: BTreeMap<UnitName, Option<MachineId>>,
    /// The registry's revision at the time, from which the denied locks are watched, and up to which
    /// locks may be released.
    pub revision: i64,
}
