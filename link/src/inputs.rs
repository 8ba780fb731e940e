//! The files and secrets that an agent asks the cluster for.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    ContentDigest, FileContents, Generation, PinId, SecretName, SecretValue, UnitName, UnitSpec,
};

/// What a machine lacks for one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputRequest {
    pub unit: UnitName,
    pub files: BTreeSet<ContentDigest>,
    /// The secret of an artifact or an image has no generation, as the value in force is used.
    pub secrets: BTreeMap<SecretName, Option<Generation>>,
}

/// The answer to an [`InputRequest`].
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub files: FileContents,
    pub secrets: BTreeMap<SecretName, SecretValue>,
}

impl InputRequest {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.secrets.is_empty()
    }

    /// Whether it asks for nothing but what that version of its unit is given.
    pub fn is_within(&self, spec: &UnitSpec) -> bool {
        let manifest = spec.file.manifest();
        let is_given = |(name, generation): (&SecretName, &Option<Generation>)| match generation {
            Some(generation) => manifest.secrets.get(name) == Some(generation),
            None => spec.download_secrets().any(|it| it == name),
        };
        self.unit == spec.name
            && self.files.is_subset(&manifest.digests().collect())
            && self.secrets.iter().all(is_given)
    }
}

/// Asks which digest a unit's image is pinned to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinRequest {
    pub unit: UnitName,
    pub id: PinId,
    /// What the machine has just pulled. It becomes the pin, unless there is one by now.
    pub proposal: Option<ContentDigest>,
}

impl PinRequest {
    /// Whether it is about the image of that version of its unit.
    pub fn is_about(&self, spec: &UnitSpec) -> bool {
        self.unit == spec.name && PinId::of(&spec.name, &spec.file) == Some(self.id)
    }
}
