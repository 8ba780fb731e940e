//! The names of copies. `fleetctl run` stores a copy of whatever is not a job in the cluster, and the
//! leader deletes that after its run. A copy of `report@eu.service` is `report-run-3fa9c1d2@eu.service`.

use crate::name::{InvalidName, UnitName};

const MARK: &str = "-run-";
const ID_CHARS: usize = 8;

impl UnitName {
    /// The name of the copy with that ID. It keeps the instance, so `%i` means the same.
    pub fn copy_named(&self, id: u32) -> Result<Self, InvalidName> {
        let (prefix, rest) = self.as_str().split_at(self.prefix().len());
        format!("{prefix}{MARK}{id:0ID_CHARS$x}{rest}").parse()
    }

    /// The name that this is a copy of, if it has the form of a copy's.
    pub fn original(&self) -> Option<Self> {
        let (prefix, rest) = self.as_str().split_at(self.prefix().len());
        let (prefix, id) = prefix.rsplit_once(MARK)?;
        let is_id = id.len() == ID_CHARS && id.chars().all(|c| c.is_ascii_hexdigit());
        format!("{prefix}{rest}").parse().ok().filter(|_| is_id)
    }
}
