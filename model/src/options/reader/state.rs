//! What the reader keeps while it goes through a file.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::name::UnitName;
use crate::options::placement::PlacementOptions;
use crate::options::runtime::RuntimeOptions;
use crate::options::table::Key;
use crate::problem::Problem;

/// The options that have been read so far.
pub(super) struct Reader<'a> {
    pub unit: &'a UnitName,
    pub placement: PlacementOptions,
    pub runtime: RuntimeOptions,
    /// Each option that the file gives, with the place of the assignment that was read last.
    pub given: BTreeMap<Key, Range<usize>>,
    pub problems: &'a mut Vec<Problem>,
}
