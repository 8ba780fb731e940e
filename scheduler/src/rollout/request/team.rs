//! What a deployer's request may do.
//!
//! A deployer is root on its team's machines. These rules keep it from reaching further through the
//! cluster: by reading what is another's, by having its text run elsewhere, or by being in the way.

use std::collections::BTreeSet;

use fleet_model::stack::{Catalog, Change, Revision, StackError, StackName};
use fleet_model::{Confinement, ServiceName, ServiceOrUnit, Team, UnitName, UnitSpec};

use super::options::{Confining, RolloutOptions, RolloutRequest};
use crate::rollout::input::RolloutInput;

fn forbidden<T>(why: impl Into<String>) -> Result<T, StackError> {
    Err(StackError::Forbidden(why.into()))
}

/// Checks what can be checked before anything is looked up, as an error may quote a stack.
pub(super) fn check_request(
    team: &Team,
    request: &RolloutRequest,
    options: &RolloutOptions,
) -> Result<(), StackError> {
    if options.adopt {
        return forbidden("a deployer cannot adopt units; an admin can, with the same file");
    }
    if ![Confining::Keep, Confining::To(team.machines.clone())].contains(&options.confining) {
        return forbidden(format!("this deployer's stacks are confined to {}", team.machines));
    }
    match request {
        RolloutRequest::Update(_) | RolloutRequest::Scale { .. } => {
            forbidden("a deployer changes units only by applying the file of one of its stacks")
        }
        RolloutRequest::Undo(stack, _)
        | RolloutRequest::Retry(stack)
        | RolloutRequest::Delete { stack, .. } => check_owns(team, stack),
        // Their stacks are known only once the file has been read, or the units have been found.
        RolloutRequest::Apply(_) | RolloutRequest::Restart(_) => Ok(()),
    }
}

pub(super) fn check_owns(team: &Team, stack: &StackName) -> Result<(), StackError> {
    if team.stacks.contains(stack) {
        return Ok(());
    }
    let own: Vec<_> = team.stacks.iter().map(StackName::as_str).collect();
    forbidden(format!("{stack} is not among this deployer's stacks: {}", own.join(", ")))
}

/// Checks a stack that is to be declared anew, with the stacks that share its variables.
pub(super) fn check_family(
    team: &Team,
    input: RolloutInput,
    name: &StackName,
    parent: Option<&StackName>,
) -> Result<(), StackError> {
    check_owns(team, name)?;

    let stacks = &input.catalog.stacks;
    let present_parent = stacks.get(name).and_then(|stack| stack.parent.as_ref());
    if let Some(parent) = parent
        && !team.stacks.contains(parent)
        && Some(parent) != present_parent
    {
        return forbidden(format!(
            "a child can read the variables of {parent}, so only an admin can make {name} its child"
        ));
    }

    // Variables are put into a descendant's unit files, so whoever sets them writes those files.
    for (descendant, _) in Catalog::descendants(stacks, name) {
        let is_confined = input.confinement(descendant) == Some(&team.machines);
        if !team.stacks.contains(descendant) || !is_confined {
            return forbidden(format!(
                "{descendant} inherits the variables of {name}, and is not a stack that this deployer has applied"
            ));
        }
    }
    Ok(())
}

/// Checks every unit that a complete revision declares, and returns what its author should know.
pub(super) fn check_units(
    team: &Team,
    input: RolloutInput,
    stack: &StackName,
    revision: &Revision,
) -> Result<Vec<String>, StackError> {
    let is_declared = |change: &&Change| change.after.is_some();
    let outsiders = input.units().map(|unit| &*unit.spec);
    let is_outsider =
        |spec: &&UnitSpec| input.catalog.ownership(&spec.name).owner.as_ref() != Some(stack);
    let check = UnitCheck {
        confinement: Confinement { stack: stack.clone(), machines: team.machines.clone() },
        declared: revision.changes().filter(is_declared).map(|change| &change.name).collect(),
        outsiders: outsiders.filter(is_outsider).collect(),
    };
    let reserved = check.names_of_outsiders();
    let provided = check.services_of_outsiders();

    let mut warnings = Vec::new();
    let mut seen_texts = BTreeSet::new();
    for Change { name, before, after, .. } in revision.changes() {
        let Some(after) = after else { continue };
        let spec = match UnitSpec::new(name.clone(), after.file.clone()) {
            Ok(spec) => spec,
            Err(problem) => return forbidden(format!("{name}: {problem}")),
        };
        check.stays_within_stack(&spec)?;
        if let Some(service) = spec.discovery().service.as_ref().filter(|it| provided.contains(it))
        {
            return forbidden(format!(
                "units outside {stack} provide the service {service}; name another with Provides="
            ));
        }

        let is_reserved = |name: &UnitName| reserved.contains(name);
        if before.is_none()
            && (is_reserved(name) || name.template().is_some_and(|it| is_reserved(&it)))
        {
            return forbidden(format!(
                "units outside {stack} use the name {name}, or its template's; choose another"
            ));
        }
        if seen_texts.insert(after.file.id()) {
            warnings.extend(check.warning_about_patterns(&spec));
        }
    }
    Ok(warnings)
}

struct UnitCheck<'a> {
    confinement: Confinement,
    declared: BTreeSet<&'a UnitName>,
    /// The units of the cluster that the stack does not own.
    outsiders: Vec<&'a UnitSpec>,
}

impl UnitCheck<'_> {
    /// The names that outsiders rely on. To take one would block their rollouts, draw a follower on
    /// to the team's machines, or have their units start the team's.
    fn names_of_outsiders(&self) -> BTreeSet<UnitName> {
        let mut names = BTreeSet::new();
        for spec in &self.outsiders {
            names.insert(spec.name.template().unwrap_or_else(|| spec.name.clone()));
            names.extend(spec.placement.machine_of.iter().cloned());
            names.extend(spec.connection_template());
            names.extend(spec.triggers());
            names.extend(spec.requires());
            for subject in &spec.discovery().waits_for {
                if let ServiceOrUnit::Unit(unit) = subject {
                    names.insert(unit.clone());
                }
            }
        }
        // A container and a service of one name are one unit to systemd.
        let as_services = names.iter().map(UnitName::after_generator);
        let as_containers = names.iter().filter_map(UnitName::as_container);
        let synonyms: Vec<_> = as_services.chain(as_containers).collect();
        names.extend(synonyms);
        names
    }

    /// To join one of these would draw its consumers' requests to the team's machines.
    fn services_of_outsiders(&self) -> BTreeSet<&ServiceName> {
        self.outsiders.iter().filter_map(|spec| spec.discovery().service.as_ref()).collect()
    }

    fn stays_within_stack(&self, spec: &UnitSpec) -> Result<(), StackError> {
        let Confinement { stack, machines } = &self.confinement;
        let name = &spec.name;
        if spec.placement.confinement.as_deref() != Some(&self.confinement) {
            return forbidden(format!(
                "that revision does not confine {name} to {machines}; apply its files instead"
            ));
        }
        if spec.placement.priority > 0 {
            return forbidden(format!(
                "{name} has a Priority= above 0, and so would go before others' units"
            ));
        }
        // A follower holds its target where it is. A socket has its template sent to its machine, or
        // its service restarted.
        let needed = spec.placement.machine_of.iter().cloned();
        let mut needed = needed.chain(spec.connection_template()).chain(spec.triggers());
        let is_declared = |other: &UnitName| {
            self.declared.contains(other)
                || other.as_container().is_some_and(|container| self.declared.contains(&container))
        };
        if let Some(other) = needed.find(|other| !is_declared(other)) {
            return forbidden(format!("{name} needs {other}, which is not in {stack}"));
        }

        let stopped = spec.stops();
        let is_stopped = |name| stopped.iter().any(|it| it.is_same_in_systemd(name));
        match self.outsiders.iter().find(|other| is_stopped(&other.name)) {
            Some(other) => forbidden(format!(
                "{name} would have systemd stop {}, which is not in {stack}",
                other.name
            )),
            None => Ok(()),
        }
    }

    fn warning_about_patterns(&self, spec: &UnitSpec) -> Option<String> {
        let other = self.outsiders.iter().find(|other| spec.names_in_vain(other))?;
        Some(format!(
            "the Conflicts= or Replaces= of {} has no effect on {}, which is not in {}",
            spec.name, other.name, self.confinement.stack
        ))
    }
}
