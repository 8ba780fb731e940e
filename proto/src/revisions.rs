//! Revisions to their messages and back. Each text is carried once.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::stack::{Change, Group, Instance, Policy, Revision, Source, UnitTarget, Vars};
use fleet_model::{DesiredState, Reading, UnitFile};

use crate::v1::revision::version::State;
use crate::{Malformed, meaning, number, or_empty, parse, parse_any, v1 as pb};

const STATES: [(DesiredState, State); 3] = [
    (DesiredState::Inactive, State::Inactive),
    (DesiredState::Loaded, State::Loaded),
    (DesiredState::Launched, State::Launched),
];

/// Variables as messages carry them, each value in JSON.
pub fn vars_as_json(vars: &Vars) -> BTreeMap<String, String> {
    vars.iter().map(|(key, value)| (key.clone(), value.to_string())).collect()
}

/// The reverse of [`vars_as_json`].
pub fn parse_vars(json: BTreeMap<String, String>) -> Result<Vars, Malformed> {
    json.into_iter().map(|(key, value)| Ok((key, parse(&value)?))).collect()
}

impl From<Source> for pb::StackSource {
    fn from(Source { origin, text, files, overrides }: Source) -> Self {
        Self { origin, text, files, overrides }
    }
}

impl From<pb::StackSource> for Source {
    fn from(pb::StackSource { origin, text, files, overrides }: pb::StackSource) -> Self {
        Self { origin, text, files, overrides }
    }
}

impl From<&Revision> for pb::Revision {
    fn from(Revision { source, parent, inherited, vars, groups, pace }: &Revision) -> Self {
        let (mut texts, mut places) = (Vec::new(), BTreeMap::new());
        let mut systemd_readings = Vec::new();
        let mut version = |UnitTarget { file, state }: &UnitTarget| {
            let text = *places.entry(file.id()).or_insert_with(|| {
                let place = texts.len() as u32;
                texts.push(file.text().to_owned());
                systemd_readings.extend(file.reading().needs_mark().then_some(place));
                place
            });
            pb::revision::Version { text, state: number(&STATES, *state) }
        };
        let mut change = |Change { name, before, after, adopts }: &Change| pb::revision::Change {
            name: name.to_string(),
            before: before.as_ref().map(&mut version),
            after: after.as_ref().map(&mut version),
            adopts: *adopts,
        };
        let groups = groups.iter().map(|Group { name, policy, global, instances }| {
            let instances = instances.iter().map(|instance| pb::revision::Instance {
                changes: instance.changes().map(&mut change).collect(),
            });
            pb::revision::Group {
                name: name.clone(),
                policy: policy.settings(),
                global: *global,
                instances: instances.collect(),
            }
        });
        let (groups, pace) = (groups.collect(), pace.clone());
        let (source, parent) = (source.clone().map(Into::into), or_empty(parent.as_ref()));
        Self {
            source,
            parent,
            inherited: vars_as_json(inherited),
            vars: vars_as_json(vars),
            groups,
            texts,
            pace,
            systemd_readings,
        }
    }
}

impl TryFrom<pb::Revision> for Revision {
    type Error = Malformed;

    fn try_from(revision: pb::Revision) -> Result<Self, Malformed> {
        let pb::Revision { source, parent, inherited, vars, groups, texts, pace, systemd_readings } =
            revision;
        let files = texts.into_iter().zip(0..).map(|(text, place)| {
            let reading = Reading::of_stored(systemd_readings.contains(&place));
            UnitFile::parse_as(text, reading).map(Arc::new)
        });
        let files = files
            .collect::<Result<Vec<_>, _>>()
            .map_err(|problem| Malformed(problem.to_string()))?;
        let version = |pb::revision::Version { text, state }| {
            let file = files
                .get(text as usize)
                .ok_or_else(|| Malformed(format!("there is no text {text}")))?;
            Ok(UnitTarget { file: file.clone(), state: meaning(&STATES, state)? })
        };
        let change = |pb::revision::Change { name, before, after, adopts }| {
            Ok(Change {
                name: parse(&name)?,
                before: before.map(version).transpose()?,
                after: after.map(version).transpose()?,
                adopts,
            })
        };
        let instance = |pb::revision::Instance { changes }| {
            let mut changes = changes.into_iter().map(change);
            let main = changes
                .next()
                .unwrap_or_else(|| Err(Malformed("an instance has no units".into())))?;
            Ok(Instance { main, companions: changes.collect::<Result<_, _>>()? })
        };
        let groups =
            groups.into_iter().map(|pb::revision::Group { name, policy, global, instances }| {
                let policy = Policy::default()
                    .with(&policy)
                    .map_err(|error| Malformed(error.to_string()))?;
                Ok(Group {
                    name,
                    policy,
                    global,
                    instances: instances
                        .into_iter()
                        .map(instance)
                        .collect::<Result<_, Malformed>>()?,
                })
            });
        Ok(Self {
            source: source.map(Into::into),
            parent: parse_any(&parent)?,
            inherited: parse_vars(inherited)?,
            vars: parse_vars(vars)?,
            pace,
            groups: groups.collect::<Result<_, Malformed>>()?,
        })
    }
}
