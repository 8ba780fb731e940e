//! The files and secrets that an agent asks the cluster for.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    ContentDigest, FileContents, Generation, SecretName, SecretValue, UnitName, UnitSpec,
};

/// What a machine lacks for one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputRequest {
    pub unit: UnitName,
    pub files: BTreeSet<ContentDigest>,
    /// An artifact's secret has no generation, because it is fetched with the value in force.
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
            None => spec.runtime.artifacts.iter().any(|it| it.secret.as_ref() == Some(name)),
        };
        self.unit == spec.name
            && self.files.is_subset(&manifest.digests().collect())
            && self.secrets.iter().all(is_given)
    }
}
