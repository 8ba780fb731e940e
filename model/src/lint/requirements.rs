//! Finds a `Requires=` whose unit may be placed on another machine, where systemd cannot see it.

use std::collections::BTreeSet;

use crate::name::UnitName;
use crate::options::table::SECTION;
use crate::problem::Problem;
use crate::unit::dependencies::REQUIREMENT_OPTIONS;
use crate::unit::spec::UnitSpec;

/// Warns of each fleet unit that `spec` requires, but that nothing puts on the same machine.
/// `find` gives the fleet unit of a name, if there is one.
pub fn untied_requirements(
    spec: &UnitSpec,
    find: impl Fn(&UnitName) -> Option<UnitSpec>,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    for option in spec.file.section("Unit") {
        if !REQUIREMENT_OPTIONS.contains(&option.name.as_str()) {
            continue;
        }
        for name in spec.unit_names_in(&option.value) {
            let Some(required) = find(&name).or_else(|| find(&name.as_container()?)) else {
                continue;
            };
            // A network, a volume or an image that the unit refers to is made where the unit is.
            if !name.is_container_or_pod() && spec.quadlet_references().contains_key(&name) {
                continue;
            }
            if !is_colocated(spec, &required, &find) {
                problems.push(warning(spec, &required.name).at(&option.span));
            }
        }
    }
    problems
}

/// Whether `required` is sure to be on the machine that `spec` is on.
fn is_colocated(
    spec: &UnitSpec,
    required: &UnitSpec,
    find: impl Fn(&UnitName) -> Option<UnitSpec>,
) -> bool {
    if required.placement.global {
        return true;
    }
    let pinned_to = &spec.placement.machine_id;
    if pinned_to.is_some() && *pinned_to == required.placement.machine_id {
        return true;
    }
    !machine_of_closure(spec, &find).is_disjoint(&machine_of_closure(required, &find))
}

/// The unit, and all the regular units that it reaches through `MachineOf=`.
fn machine_of_closure(
    unit: &UnitSpec,
    find: impl Fn(&UnitName) -> Option<UnitSpec>,
) -> BTreeSet<UnitName> {
    let mut reached = BTreeSet::from([unit.name.as_instance()]);
    let mut pending: Vec<_> = unit.placement.machine_of.iter().cloned().collect();
    while let Some(name) = pending.pop() {
        let target = find(&name);
        // Two units that follow one global can still be on different machines.
        if target.as_ref().is_some_and(|target| target.placement.global) {
            continue;
        }
        let is_new = reached.insert(name);
        if is_new && let Some(target) = target {
            pending.extend(target.placement.machine_of.iter().cloned());
        }
    }
    reached
}

fn warning(spec: &UnitSpec, required: &UnitName) -> Problem {
    let message = format!("{required} is required, but may be placed on another machine");
    let help = if spec.placement.global {
        format!("make {required} global too")
    } else {
        format!("add MachineOf={required} to [{SECTION}]")
    };
    Problem::warning(message, help)
}
