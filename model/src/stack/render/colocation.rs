//! The options that are added to the units of one instance, so that they go and stop together.

use super::files::RenderedUnit;
use crate::name::UnitName;
use crate::options::table::SECTION;
use crate::stack::error::InvalidStack;
use crate::unit::spec::UnitSpec;

/// Sees to it that a companion goes where its main unit does.
pub(super) fn colocate(companion: &mut RenderedUnit, main: &UnitSpec) -> Result<(), InvalidStack> {
    let UnitSpec { name, placement, .. } = &companion.spec;
    let must_both_be = |kind: &str| {
        let why = format!("{name} goes with {}, so both must be {kind}, or neither", main.name);
        companion.origin.error(why)
    };
    if name.is_template() != main.name.is_template() {
        return Err(must_both_be("templates"));
    }
    if placement.global != main.placement.global {
        return Err(must_both_be("global"));
    }
    let is_colocated = placement.global
        || placement.machine_of.contains(&main.name.as_instance())
        || main.placement.machine_of.contains(&name.as_instance());
    if is_colocated {
        return Ok(());
    }
    companion.append(SECTION, &format!("MachineOf={}", name_within_instance(&main.name)))
}

/// Makes each service require the socket that starts it. systemd starts no socket whose service is
/// running, so the service must stop with it.
pub(super) fn bind_to_sockets(units: &mut [RenderedUnit]) -> Result<(), InvalidStack> {
    let specs = units.iter().map(|unit| &unit.spec);
    let sockets: Vec<_> = specs.filter(|spec| spec.name.unit_type() == "socket").cloned().collect();
    for socket in &sockets {
        for unit in units.iter_mut().filter(|unit| triggers(socket, &unit.spec.name)) {
            if !unit.spec.requires().contains(&socket.name.as_instance()) {
                unit.append("Unit", &format!("Requires={}", name_within_instance(&socket.name)))?;
            }
        }
    }
    Ok(())
}

/// Whether `trigger` starts `unit`. Templates are compared as their first instances.
pub(super) fn triggers(trigger: &UnitSpec, unit: &UnitName) -> bool {
    let instance = UnitSpec { name: trigger.name.as_instance(), ..trigger.clone() };
    instance.triggers().iter().any(|name| name.is_same_in_systemd(&unit.as_instance()))
}

/// How one unit of an instance names another: `web@%i.service` for `web@.service`.
fn name_within_instance(name: &UnitName) -> String {
    if name.is_template() { name.as_str().replacen('@', "@%i", 1) } else { name.to_string() }
}
