//! Gives the units of a new revision the values of their secrets.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use fleet_model::UnitSpec;
use fleet_model::stack::{Instance, InvalidStack, Revision, Secrets, StackName};

/// Every revision that declares units passes through here, an undo's too. So no undo can bring back
/// a value that has been replaced.
pub(in crate::rollout) fn bind_secrets(
    secrets: &Secrets,
    stack: &StackName,
    revision: &mut Revision,
) -> Result<(), InvalidStack> {
    let mut bound = BTreeMap::new();
    let instances = revision.groups.iter_mut().flat_map(|group| &mut group.instances);
    for change in instances.flat_map(Instance::changes_mut) {
        let Some(target) = &mut change.after else { continue };
        let file = match bound.entry(target.file.id()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let spec = UnitSpec::new(change.name.clone(), target.file.clone())
                    .map_err(|problem| InvalidStack(format!("{}: {problem}", change.name)))?;
                let spec = spec.with_secrets(secrets, stack);
                new.insert(spec.map_err(|why| InvalidStack(why.to_string()))?.file)
            }
        };
        target.file = file.clone();
    }
    Ok(())
}
