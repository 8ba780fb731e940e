//! Converts revisions. A message carries each unit text once, and its changes refer to it by index.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::stack::{Change, Group, Instance, Policy, Revision, Source, UnitTarget, Vars};
use fleet_model::{DesiredState, Reading, TextId, UnitFile};

use crate::fields::{Malformed, format_optional, meaning, number, parse, parse_optional};
use crate::inputs::{decode_files, encode_files, encode_manifest, with_stored_manifest};
use crate::v1 as pb;
use crate::v1::revision::version::State;

const STATES: [(DesiredState, State); 3] = [
    (DesiredState::Inactive, State::Inactive),
    (DesiredState::Loaded, State::Loaded),
    (DesiredState::Launched, State::Launched),
];

/// Encodes variables as messages carry them, with each value in JSON.
pub fn vars_as_json(vars: &Vars) -> BTreeMap<String, String> {
    vars.iter().map(|(key, value)| (key.clone(), value.to_string())).collect()
}

/// The reverse of [`vars_as_json`].
pub fn parse_vars(json: BTreeMap<String, String>) -> Result<Vars, Malformed> {
    json.into_iter().map(|(key, value)| Ok((key, parse(&value)?))).collect()
}

impl From<Source> for pb::StackSource {
    fn from(source: Source) -> Self {
        let Source { origin, text, files, attachments, overrides, machines } = source;
        let attachments = encode_files(&attachments);
        Self { origin, text, files, attachments, overrides, machines: format_optional(machines) }
    }
}

impl TryFrom<pb::StackSource> for Source {
    type Error = Malformed;

    fn try_from(source: pb::StackSource) -> Result<Self, Malformed> {
        let pb::StackSource { origin, text, files, attachments, overrides, machines } = source;
        let attachments = decode_files(&attachments)?;
        Ok(Self {
            origin,
            text,
            files,
            attachments,
            overrides,
            machines: parse_optional(&machines)?,
        })
    }
}

impl From<&Revision> for pb::Revision {
    fn from(revision: &Revision) -> Self {
        let Revision { source, parent, inherited, vars, groups, pace } = revision;
        let mut encoder = GroupEncoder::default();
        let groups = groups.iter().map(|group| encoder.group(group)).collect();
        Self {
            source: source.clone().map(Into::into),
            parent: format_optional(parent.as_ref()),
            inherited: vars_as_json(inherited),
            vars: vars_as_json(vars),
            groups,
            texts: encoder.texts,
            pace: pace.clone(),
            systemd_readings: encoder.systemd_readings,
            manifests: encoder.manifests,
        }
    }
}

impl TryFrom<pb::Revision> for Revision {
    type Error = Malformed;

    fn try_from(revision: pb::Revision) -> Result<Self, Malformed> {
        let pb::Revision {
            source,
            parent,
            inherited,
            vars,
            groups,
            texts,
            pace,
            systemd_readings,
            manifests,
        } = revision;
        let decoder = GroupDecoder::new(texts, &systemd_readings, &manifests)?;
        let groups = groups.into_iter().map(|group| decoder.group(group));
        Ok(Self {
            source: source.map(TryInto::try_into).transpose()?,
            parent: parse_optional(&parent)?,
            inherited: parse_vars(inherited)?,
            vars: parse_vars(vars)?,
            pace,
            groups: groups.collect::<Result<_, _>>()?,
        })
    }
}

/// Encodes the groups of one revision, and collects their distinct texts on the way.
#[derive(Default)]
struct GroupEncoder {
    texts: Vec<String>,
    indexes: BTreeMap<TextId, u32>,
    /// The indexes of the texts that are stored with the mark of systemd's reading.
    systemd_readings: Vec<u32>,
    manifests: BTreeMap<u32, pb::Manifest>,
}

impl GroupEncoder {
    fn group(&mut self, group: &Group) -> pb::revision::Group {
        let Group { name, policy, global, instances } = group;
        pb::revision::Group {
            name: name.clone(),
            policy: policy.settings(),
            global: *global,
            instances: instances.iter().map(|instance| self.instance(instance)).collect(),
        }
    }

    fn instance(&mut self, instance: &Instance) -> pb::revision::Instance {
        let changes = instance.changes().map(|change| self.change(change)).collect();
        pb::revision::Instance { changes }
    }

    fn change(&mut self, change: &Change) -> pb::revision::Change {
        let Change { name, before, after, adopts } = change;
        pb::revision::Change {
            name: name.to_string(),
            before: before.as_ref().map(|target| self.target(target)),
            after: after.as_ref().map(|target| self.target(target)),
            adopts: *adopts,
        }
    }

    fn target(&mut self, target: &UnitTarget) -> pb::revision::Version {
        let UnitTarget { file, state } = target;
        pb::revision::Version { text: self.index_of(file), state: number(&STATES, *state) }
    }

    /// Adds the file's text unless it has been seen before.
    fn index_of(&mut self, file: &UnitFile) -> u32 {
        *self.indexes.entry(file.id()).or_insert_with(|| {
            let index = self.texts.len() as u32;
            self.texts.push(file.text().to_owned());
            if file.reading().needs_mark() {
                self.systemd_readings.push(index);
            }
            self.manifests.extend(encode_manifest(file).map(|manifest| (index, manifest)));
            index
        })
    }
}

/// Decodes the groups of one revision. Each text is parsed once, and shared by its changes.
struct GroupDecoder {
    files: Vec<Arc<UnitFile>>,
}

impl GroupDecoder {
    fn new(
        texts: Vec<String>,
        systemd_readings: &[u32],
        manifests: &BTreeMap<u32, pb::Manifest>,
    ) -> Result<Self, Malformed> {
        let mut files = Vec::with_capacity(texts.len());
        for (index, text) in (0..).zip(texts) {
            let reading = Reading::of_stored(systemd_readings.contains(&index));
            let file = UnitFile::parse_as(text, reading).map_err(Malformed::new)?;
            files.push(Arc::new(with_stored_manifest(file, manifests.get(&index))?));
        }
        Ok(Self { files })
    }

    fn group(&self, group: pb::revision::Group) -> Result<Group, Malformed> {
        let pb::revision::Group { name, policy, global, instances } = group;
        let policy = Policy::default().with(&policy).map_err(Malformed::new)?;
        let instances = instances.into_iter().map(|instance| self.instance(instance));
        Ok(Group { name, policy, global, instances: instances.collect::<Result<_, _>>()? })
    }

    fn instance(&self, instance: pb::revision::Instance) -> Result<Instance, Malformed> {
        let mut changes = instance.changes.into_iter().map(|change| self.change(change));
        let main = changes.next().ok_or_else(|| Malformed::new("an instance has no units"))?;
        Ok(Instance { main: main?, companions: changes.collect::<Result<_, _>>()? })
    }

    fn change(&self, change: pb::revision::Change) -> Result<Change, Malformed> {
        let pb::revision::Change { name, before, after, adopts } = change;
        Ok(Change {
            name: parse(&name)?,
            before: before.map(|version| self.target(version)).transpose()?,
            after: after.map(|version| self.target(version)).transpose()?,
            adopts,
        })
    }

    fn target(&self, version: pb::revision::Version) -> Result<UnitTarget, Malformed> {
        let pb::revision::Version { text, state } = version;
        let Some(file) = self.files.get(text as usize) else {
            return Err(Malformed::new(format!("there is no text {text}")));
        };
        Ok(UnitTarget { file: file.clone(), state: meaning(&STATES, state)? })
    }
}
