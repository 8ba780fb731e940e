//! Questions about a unit's name that must be asked of its name in systemd.
//!
//! A unit's fleet name need not be the name that systemd runs it under. So its suffix does not say
//! what type of unit systemd sees, and another unit's `Requires=` need not spell it the same way.

use std::collections::BTreeSet;

use fleet_model::{SystemdName, UnitName};

/// The suffix of the name, such as `service`.
pub(crate) fn unit_type(name: &SystemdName) -> &str {
    name.as_str().rsplit_once('.').map_or("", |(_, suffix)| suffix)
}

/// Whether systemd runs the unit as a service.
pub(crate) fn is_service(name: &UnitName) -> bool {
    unit_type(&name.in_systemd()) == "service"
}

/// Whether systemd runs the unit as a socket.
pub(crate) fn is_socket(name: &UnitName) -> bool {
    unit_type(&name.in_systemd()) == "socket"
}

/// Whether any of `references`, which come from a unit file, refers to the unit.
pub(crate) fn refers_to(references: &BTreeSet<UnitName>, name: &UnitName) -> bool {
    let name = name.in_systemd();
    references.iter().any(|reference| reference.in_systemd() == name)
}
