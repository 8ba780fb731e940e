//! The machine's copies of its units' secrets, so that it can boot while the cluster is down.
//!
//! They are encrypted with a key of this host's own, and open only under its machine ID.

use std::sync::{Mutex, PoisonError};

use fleet_model::{MachineId, SealedValue, SecretValue, ValueId};
use fleet_pki::Keyring;
use serde::{Deserialize, Serialize};

use super::error::InputError;
use super::layout::Layout;
use crate::storage::versioned;

/// A file's contents. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    sealed: Option<SealedValue>,
}

fn label(machine: &MachineId, id: &ValueId) -> String {
    format!("{machine}/{id}")
}

/// A copy that cannot be opened counts as missing, so that the value is fetched again.
pub(super) fn read(layout: &Layout, machine: &MachineId, id: &ValueId) -> Option<SecretValue> {
    let Saved { sealed } = versioned::read(&layout.sealed_secret(id)).ok()?;
    Keyring::load(&layout.host_key()).ok()?.open(label(machine, id), &sealed?).ok()
}

pub(super) fn store(
    layout: &Layout,
    machine: &MachineId,
    id: &ValueId,
    value: &SecretValue,
) -> Result<(), InputError> {
    let sealed = host_key(layout)?.seal(label(machine, id), value).map_err(not_sealed)?;
    Ok(versioned::write_lasting(&layout.sealed_secret(id), &Saved { sealed: Some(sealed) })?)
}

/// The key is made for the first secret. It guards only copies, so a damaged one is replaced.
fn host_key(layout: &Layout) -> Result<Keyring, InputError> {
    // Two units that are prepared at once must not each make one.
    static CREATING: Mutex<()> = Mutex::new(());
    let _guard = CREATING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut key = Keyring::load(&layout.host_key()).unwrap_or_default();
    if key.is_empty() {
        key.add_new_key().map_err(not_sealed)?;
        key.store(&layout.host_key()).map_err(not_sealed)?;
    }
    Ok(key)
}

fn not_sealed(cause: impl ToString) -> InputError {
    InputError::Sealing(cause.to_string())
}
