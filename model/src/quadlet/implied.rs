//! What follows from a Quadlet file for its unit's placement and files, and what cannot be honoured.

use super::container::Container;
use super::image::ImageSource;
use super::kind::QuadletKind;
use super::mentions::{Mention, own_options, referenced_units, resolve};
use crate::discovery::port::PortRequest;
use crate::inputs::file::FilePath;
use crate::name::UnitName;
use crate::options::placement::{OnMachineLoss, PlacementOptions};
use crate::options::runtime::RuntimeOptions;
use crate::problem::Problem;

use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;

/// Adds to a unit's options what its file refers to, and returns the faults that this brings out.
pub(crate) fn complete(
    unit: &UnitName,
    file: &UnitFile,
    placement: &mut PlacementOptions,
    runtime: &mut RuntimeOptions,
) -> Vec<Problem> {
    let Some(kind) = unit.quadlet_kind() else { return Vec::new() };
    let mut problems = Vec::new();
    for option in own_options(unit, file) {
        for mention in Mention::all_in(option) {
            if let Err(problem) = attach(unit, option, mention, runtime) {
                problems.push(problem.at(&option.span));
            }
        }
    }

    let references = referenced_units(unit, file);
    let kinds = references.iter().filter_map(UnitName::quadlet_kind).chain([kind]);
    placement.oldest_podman = kinds.map(QuadletKind::oldest_podman).max();
    if !placement.global {
        placement.machine_of.extend(references.into_iter().filter(UnitName::is_container_or_pod));
    }
    if runtime.pull_secret.is_some()
        && matches!(ImageSource::of(unit, file), Some(ImageSource::AtStart))
    {
        let message = "PullSecret= cannot serve an image whose name is known only at its start";
        problems.push(Problem::error(message, "write the name out, or use a stack's variables"));
    }
    if let Some(container) = Container::of(unit, file) {
        problems.extend(refusals(unit, container, placement, runtime));
    }
    problems
}

fn attach(
    unit: &UnitName,
    option: &UnitOption,
    mention: Mention,
    runtime: &mut RuntimeOptions,
) -> Result<(), Problem> {
    let refuse = |why: String| {
        let help = "name a file beside this one, or give a whole path on the host";
        Problem::error(format!("{}= cannot be followed: {why}", option.name), help)
    };
    if let Mention::Quadlet(written) = mention {
        let name = resolve(unit, written).map_err(|error| refuse(error.to_string()))?;
        if name.is_template() {
            return Err(refuse(format!("{name} is a template, and {unit} has no instance")));
        }
    }
    let Some(path) = mention.file() else { return Ok(()) };
    let path = path.map_err(|error| refuse(error.to_string()))?;
    if path.as_str().contains('%') {
        return Err(refuse(format!("all instances get the same files, so {path} cannot have a %")));
    }
    // The file may be among those of a `LiveFile=` or an `Artifact=`, which are made on the host.
    let is_live = |named: &FilePath| named.rendered().as_ref() == Some(&path);
    let may_be_unpacked = matches!(mention, Mention::Relative(_)) && !runtime.artifacts.is_empty();
    if !may_be_unpacked && !runtime.files.iter().any(|it| it.covers(&path) || is_live(it)) {
        runtime.files.push(path);
    }
    Ok(())
}

/// Whether the unit is a named volume or has one, which holds data on its machine.
pub(crate) fn has_named_volume(unit: &UnitName, file: &UnitFile) -> bool {
    let is_volume = |mention| match mention {
        Mention::NamedVolume => true,
        Mention::Quadlet(name) => name.ends_with(".volume"),
        Mention::Relative(_) => false,
    };
    unit.quadlet_kind() == Some(QuadletKind::Volume)
        || own_options(unit, file).flat_map(Mention::all_in).any(is_volume)
}

fn refusals(
    unit: &UnitName,
    container: Container,
    placement: &PlacementOptions,
    runtime: &RuntimeOptions,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    if placement.on_loss == OnMachineLoss::Fence && !container.stays_in_cgroup() {
        let help = if container.is_pod() {
            "put OnMachineLoss=fence in each of the pod's containers"
        } else {
            "remove CgroupsMode=, --cgroups and --cgroup-parent"
        };
        let message = "fencing could not kill it, as its processes leave the unit's cgroup";
        problems.push(Problem::error(message, help));
    }

    // The generator's `--replace` removes any container that has the name, even a running one.
    let has_instance = |name: &str| ["%i", "%I", "%n", "%N"].iter().any(|it| name.contains(it));
    if let Some(name) = container.given_name()
        && unit.instance().is_some()
        && !has_instance(name)
    {
        let message = format!("every instance is named {name}, so one would replace another");
        problems.push(Problem::error(message, format!("write {name}-%i, or give it no name")));
    }

    let mut requests = runtime.discovery.iter().flat_map(|options| options.ports.values());
    if container.joins_another_network() && requests.any(|it| *it == PortRequest::Allocated) {
        let message = "it shares the network of a pod or a container, so it can publish no port";
        problems.push(Problem::error(message, "move Port= to that pod or container"));
    }
    problems
}
